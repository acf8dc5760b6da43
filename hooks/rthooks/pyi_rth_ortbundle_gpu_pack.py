# Runtime hooks share the namespace of the app's script, so this one leaves no name behind.
def _start_ortbundle():
    import sys

    from ortbundle._app.packs.startup import start

    start(sys._MEIPASS)


_start_ortbundle()
del _start_ortbundle

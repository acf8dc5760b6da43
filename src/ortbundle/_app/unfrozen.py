"""Start the runtime in a Python that `ortbundle run` has started, and in its workers.

It is copied beside the manifest and imported from there, so no package of the builder is imported.
"""

import os
import sys

_FOLDER = os.path.dirname(__file__)


def in_program() -> None:
    """Start the runtime as `sitecustomize`, and then import the environment's own, if any."""
    if others := os.environ.pop("PYTHONPATH").partition(os.pathsep)[2]:
        os.environ["PYTHONPATH"] = others
    script = os.path.realpath("" if sys.argv[0] == "-m" else sys.argv[0])
    start(script if os.path.isdir(script) else os.path.dirname(script))
    del sys.modules["sitecustomize"]
    # If there is none, this raises an ImportError that `site` ignores.
    __import__("sitecustomize")


def start(own_folder: str) -> None:
    """`own_folder` is the one that Python searches first for the app's imports."""
    sys.path.remove(_FOLDER)
    del sys.modules[__name__]
    modules, path = set(sys.modules), sys.path[:]
    # In a worker, the empty entry would let the app's modules shadow the standard library.
    sys.path[:] = filter(None, path)
    import json
    from importlib.machinery import PathFinder

    from ortbundle._app import startup
    from ortbundle._app.boot import libraries

    with open(os.path.join(_FOLDER, "sources.json"), "rb") as file:
        libraries.real_paths = json.load(file)["places"]
    startup.start_in_python_folder(_FOLDER)
    _start_in_workers(own_folder)
    sys.path[:] = path

    # An app may have a `json.py` of its own, so forget the modules that only we have imported. The
    # runtime keeps its references to them.
    for name in set(sys.modules) - modules:
        top = name.partition(".")[0]
        spec = PathFinder.find_spec(top, [own_folder])
        if spec and spec.has_location and top != "ortbundle":
            del sys.modules[name]


def _start_in_workers(own_folder: str) -> None:
    """Add the runtime to the command line of `multiprocessing`'s workers.

    An environment variable would also reach every other Python that the app starts.
    """
    from ortbundle._app.boot.imports import ImportWatcher
    from ortbundle._app.common import host

    # On Windows the command is put in double quotes as it is, so it must hold none itself.
    ours, own = (
        "'{}'".format("".join(c if c.isascii() and c.isalnum() else rf"\U{ord(c):08x}" for c in p))
        for p in (_FOLDER, own_folder)
    )
    code = f"import sys; sys.path.insert(0, {ours}); __import__('{__name__}').start({own}); "

    def with_runtime(command: list[str]) -> list[str]:
        # The app may have chosen another Python for its workers.
        if "-c" not in command or os.fsdecode(command[0]) != sys.executable:
            return command
        at = command.index("-c") + 1
        is_worker = "multiprocessing.spawn" in command[at] or "forkserver" in command[at]
        return [*command[:at], code * is_worker + command[at], *command[at + 1 :]]

    def patch(module: object) -> None:
        names = vars(module)
        if host.OS == "windows":
            command = names["get_command_line"]
            names["get_command_line"] = lambda **options: with_runtime(command(**options))
        else:
            spawn = names["spawnv_passfds"]
            names["spawnv_passfds"] = lambda path, args, fds: spawn(path, with_runtime(args), fds)

    ImportWatcher().after(f"multiprocessing.{'spawn' if host.OS == 'windows' else 'util'}", patch)

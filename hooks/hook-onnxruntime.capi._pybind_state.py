# PyInstaller runs one hook per module. On this module, ours runs beside the user's or the
# contributed hook-onnxruntime.py instead of competing with it.
from ortbundle.build.hook import hook  # noqa: F401

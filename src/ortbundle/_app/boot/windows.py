"""Set up the search for DLLs on Windows, in ways that a child program does not inherit."""

import contextlib
import os
from collections.abc import Iterable

from ortbundle._app.common import host, win32


def prepare_dll_search(folders: Iterable[str], runtime: Iterable[str]) -> None:
    """Add `folders` to the search for extension modules' DLLs, and load the Visual C++ `runtime`.

    The bootloader names the bundle with SetDllDirectory, which the app or Qt may call again. And
    a package's own, older msvcp140.dll would serve the whole process if it were the first to load.
    """
    for folder in folders:
        with contextlib.suppress(OSError):
            win32.add_dll_directory(folder)
    for path in runtime:
        try:
            host.load_by_path(path)
        except OSError as error:
            from ortbundle._app.boot.output import warn

            fix = "start" if host.may_be_held(error) else "unpack or install"
            warn(f"cannot load {path}: {error}; {fix} the app again")


def load_onnxruntime_by_short_path(root: str) -> None:
    """Load ONNX Runtime's Python module by a short path, where its real one is too long.

    It looks for its providers beside the first 259 characters of the path that it was loaded by.
    """
    folder = os.path.join(root, "onnxruntime", "capi")
    module = "onnxruntime_pybind11_state.pyd"
    if len(folder) + len(module) + 1 < host.MAX_PATH:
        return
    short = win32.get_short_path(host.lift_path_limit(folder), host.MAX_PATH)
    if 0 < len(short) < host.MAX_PATH - len(module):
        short = short.replace("\\\\?\\UNC", "\\").removeprefix("\\\\?\\")
        # The import that follows finds this file already loaded, or reports the error itself.
        with contextlib.suppress(OSError):
            host.load_by_path(os.path.join(short, module))
    else:
        from ortbundle._app.boot.output import warn

        # Short names can be turned off for a drive.
        fix = "move the app to a folder with a shorter path"
        warn(f"ONNX Runtime may not find CUDA in a path as long as {root}; {fix}")

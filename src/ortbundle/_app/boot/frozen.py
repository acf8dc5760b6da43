"""Make the standard library, and Numba, behave in a frozen app as they do unfrozen.

Every start of an app runs this, so `children` is imported only when the app starts a program.
"""

import functools
import os
import sys
from types import CodeType, ModuleType
from typing import Any

from ortbundle._app.boot import numba_cache
from ortbundle._app.boot.imports import ImportWatcher
from ortbundle._app.common import host, stored

#: The functions of `os` that start a program, each with its counterpart in `children`.
_WINDOWS_STARTERS = {"system": "system", "startfile": "startfile"}
_STARTERS = {
    "system": "system",
    "execv": "execv",
    "execve": "execve",
    "posix_spawn": "execve",
    "posix_spawnp": "execve",
}
#: How the commands of `multiprocessing`'s fork server and resource tracker begin.
_HELPER_COMMANDS = ("from multiprocessing.", "import sys; from multiprocessing.")


def apply_patches(root: str, watcher: ImportWatcher) -> None:
    starters = _WINDOWS_STARTERS if host.OS == "windows" else _STARTERS
    for name, counterpart in starters.items():
        if hasattr(os, name):
            _route_to_children(os, name, counterpart)
    watcher.after("subprocess", lambda m: _route_to_children(m.Popen, "__init__", "popen"))
    # PyInstaller replaces the function on Windows only.
    if host.OS != "windows":
        watcher.after("ctypes.util", functools.partial(_patch_find_library, root))
    numba_cache.relocate(root, watcher)
    is_helper = sys.argv[-2:-1] == ["-c"] and sys.argv[-1].startswith(_HELPER_COMMANDS)
    if is_helper or sys.argv[1:2] == ["--multiprocessing-fork"]:
        from ortbundle._app.boot import entry_script

        entry_script.call_before_script(_run_as_worker)


def _route_to_children(owner: object, name: str, counterpart: str) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def start_program(*args: Any, **kwargs: Any) -> Any:
        from ortbundle._app.boot import children

        return getattr(children, counterpart)(original, *args, **kwargs)

    setattr(owner, name, start_program)


def _patch_find_library(root: str, util: ModuleType) -> None:
    """The original asks `ldconfig` and the compiler, which know only the machine's libraries."""
    original = util.find_library

    @functools.wraps(original)
    def find_library(name: str) -> Any:
        # Like the original, return a bare name. The loader searches the bundle first.
        copies = (
            file for file in stored.list_folder(root) if f"{file}.".startswith(f"lib{name}.so.")
        )
        return next(copies, None) or original(name)

    vars(util)["find_library"] = find_library


def _run_as_worker(script: CodeType) -> None:
    """Do what `multiprocessing` has started this process for, and exit.

    A worker is the same program with other arguments, so it would start the app again if the
    script did not call `freeze_support()`.
    """
    # A script that makes this call has itself chosen how much of it runs in a worker.
    if _uses_name(script, "freeze_support"):
        return
    # PyInstaller's hook imports the package wherever the app has it.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return
    is_tracker = "multiprocessing.resource_tracker" in sys.argv[-1]
    # A script with no `__main__` guard only launches a package, so running it would start the app.
    if "__main__" in script.co_consts and not is_tracker:
        # As Python does for a worker, define the script's functions and skip its guarded part.
        main = vars(sys.modules["__main__"])
        main["__name__"] = "__mp_main__"
        exec(script, main)
    multiprocessing.freeze_support()
    # That returns only for a command which PyInstaller does not know.
    sys.exit(f"this program cannot be started as a Python: {sys.argv[-1]}")


def _uses_name(code: CodeType, name: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return name in code.co_names or any(_uses_name(function, name) for function in inner)

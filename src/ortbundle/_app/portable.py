"""Start a portable app. `set_up` runs in every process of its Python, and the rest in launchers."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ortbundle._app import startup
from ortbundle._app.boot import libraries, numba_cache, program, relocated
from ortbundle._app.boot.imports import ImportWatcher
from ortbundle._app.common.folders import SCRIPT_FOLDER

#: Runs the doctor, or another task of ours, if the first argument asks for one. Set by `set_up`.
_run_requested_task: Callable[[], None] | None = None


def set_up(main_launcher: str) -> None:
    """A `.pth` file calls this, so that it also covers workers and `sys.executable -m`."""
    global _run_requested_task
    # In a virtual environment, Python reads each `.pth` file twice.
    if _run_requested_task:
        return
    root, watcher = sys.prefix, ImportWatcher()
    program.launcher = os.path.join(os.path.dirname(root), main_launcher)
    relocated.apply_patches(os.path.dirname(sys.executable), watcher)
    numba_cache.relocate(root, watcher)
    watcher.after("ctypes.util", _patch_find_library)

    bundle = startup.set_up(root)
    _run_requested_task = partial(startup.run_doctor_or_probe, bundle)
    if bundle and bundle.manifest.packs:
        from ortbundle._app.packs import startup as packs

        _run_requested_task = partial(packs.run_requested_task, packs.set_up(root))

    # Python normally puts a script's folder on `sys.path`, but this one is isolated and does not.
    if sys.argv[0].endswith(".py"):
        sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))


def _patch_find_library(util: ModuleType) -> None:
    from ortbundle._app.boot import added_libraries

    # `add-data` starts from the folder of a script, and from `site-packages` in a project.
    site = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    added_libraries.patch_find_library([os.path.join(sys.prefix, SCRIPT_FOLDER), site], util)


def begin_program(name: str) -> None:
    """Each launcher calls this first. It returns unless the program was started for a task."""
    program.launcher = os.path.realpath(sys.argv[0])
    # Python runs a Windows launcher as a zip file, and so puts it on the search path.
    if sys.path[0].lower().endswith(".exe"):
        del sys.path[0]
    if libraries.current and startup.is_import_check():
        from ortbundle._app.doctor import import_check

        import_check.run(libraries.current.manifest.imports, name)
    if _run_requested_task:
        _run_requested_task()


def run_script(place: str) -> None:
    """Run the script at `place` in the contents folder, as `python SCRIPT` would.

    `runpy` would take its globals away once it returns, while threads and exit handlers go on.
    """
    sys.argv[0] = path = os.path.join(sys.prefix, *place.split("/"))
    loader, main = SourceFileLoader("__main__", path), vars(sys.modules["__main__"])
    # With no spec, `multiprocessing` has its workers load `__file__`.
    main.update(__file__=path, __loader__=loader, __spec__=None, __package__=None, __cached__=None)
    exec(loader.get_code("__main__") or "", main)

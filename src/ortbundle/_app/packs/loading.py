"""Load an installed pack: its libraries, and its packages in place of the app's."""

import importlib
import os
import sys
from collections.abc import Container
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from ortbundle._app.boot import libraries
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import host, manifest
from ortbundle._app.packs import child

#: A virus scanner reads each library at its first load.
TRIAL_SECONDS = 120.0
#: More than the longest path in a pack's Python packages, with that of its bytecode.
_ROOM_FOR_MODULES = 130
_EXTENSION = "onnxruntime.capi.onnxruntime_pybind11_state"
#: The statuses of a child that was ended from outside: by the Task Manager or Ctrl+C on Windows,
#: and else by SIGHUP, SIGINT, SIGKILL or SIGTERM.
_KILLED_ON_WINDOWS, _KILLED = (1, 0xC000013A), (-1, -2, -9, -15)


def open_pack(app: Libraries, folder: str) -> Libraries:
    """Return a pack's libraries, with the app's settings. Nothing is loaded."""
    found = manifest.read(host.lift_path_limit(folder, len(manifest.NAME)))
    pack = Libraries(folder, found._replace(settings=app.manifest.settings, app=app.manifest.app))
    if not has_package(folder, "onnxruntime"):
        pack.for_onnxruntime = app.for_onnxruntime
    return pack


def has_package(folder: str, name: str) -> bool:
    return os.path.isdir(os.path.join(host.lift_path_limit(folder, _ROOM_FOR_MODULES), name))


def try_in_child(folder: str) -> str | None:
    """Try a pack in a child process. Return why it fails, "" if it loads, or None if unknown."""
    try:
        status, cause = child.run_task(folder, TRIAL_SECONDS)
    except TimeoutError:
        return f"it did not load in {TRIAL_SECONDS:g} seconds"
    except OSError:
        return None
    if status in (_KILLED_ON_WINDOWS if host.OS == "windows" else _KILLED):
        return None
    if status:
        how = f"signal {-status}" if status < 0 else f"status {status:#x}"
        return f"it crashed with {how}"
    return cause or ""


def import_from(pack: Libraries, module: ModuleType) -> None:
    """Run the pack's package in `module`, which other threads may be waiting for already."""
    folder = pack.root
    if host.OS == "windows" and module.__name__ == "onnxruntime":
        from ortbundle._app.boot import windows

        windows.load_onnxruntime_by_short_path(folder)
    if module.__name__ in pack.manifest.activate_before:
        pack.load()
    package = os.path.join(host.lift_path_limit(folder, _ROOM_FOR_MODULES), module.__name__)
    source = os.path.join(package, "__init__.py")
    loader, spec = SourceFileLoader(module.__name__, source), module.__spec__
    assert spec is not None
    names, fields, prefix = dict(vars(module)), dict(vars(spec)), f"{module.__name__}."
    spec.loader, spec.origin, spec.submodule_search_locations = loader, source, [package]
    vars(module).update(__loader__=loader, __file__=source, __path__=[package])
    try:
        loader.exec_module(module)
    except BaseException:
        vars(module).clear()
        vars(module).update(names)
        vars(spec).update(fields)
        # The extension stays if it has loaded, since pybind11 refuses its types a second time.
        for name in [name for name in sys.modules if name.startswith(prefix)]:
            if name != _EXTENSION:
                del sys.modules[name]
        raise


class PlugInFinder:
    """Find the package of a plug-in in the pack that is used, ahead of any copy in the app."""

    def __init__(self, modules: Container[str]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        # Importing ONNX Runtime chooses the pack.
        importlib.import_module("onnxruntime")
        bundle = libraries.current
        if bundle and any(provider.module == name for provider in bundle.manifest.providers):
            return PathFinder.find_spec(
                name, [host.lift_path_limit(bundle.root, _ROOM_FOR_MODULES)]
            )
        return None

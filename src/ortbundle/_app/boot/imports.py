"""Run a function just before, around or just after the first import of a package."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: This module defines `InferenceSession`. Once it is imported, so is the native module.
ONNXRUNTIME_CLASSES = "onnxruntime.capi.onnxruntime_inference_collection"

#: This module of ONNX Runtime imports the native one.
ONNXRUNTIME_NATIVE_IMPORTER = "onnxruntime.capi._pybind_state"

_Execute = Callable[[ModuleType], None]


class ImportWatcher:
    """A finder on `sys.meta_path` that finds nothing itself."""

    def __init__(self) -> None:
        self._before: dict[str, Callable[[], object]] = {}
        self._after: dict[str, Callable[[ModuleType], None]] = {}
        self._around: dict[str, Callable[[ModuleType, _Execute], None]] = {}
        sys.meta_path.insert(0, self)

    def before(self, name: str, callback: Callable[[], object]) -> None:
        if name in sys.modules:
            callback()
        else:
            self._before[name] = callback

    def after(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        # The spec's own runtime hooks run before ours, and may have imported the package.
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._after[name] = callback

    def around(self, name: str, callback: Callable[[ModuleType, _Execute], None]) -> None:
        """Call `callback(module, execute)` in place of the package's code, which `execute` runs."""
        self._around[name] = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._before and name not in self._after and name not in self._around:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    loader: Any = _Loader(spec.loader, self)
                    spec.loader = loader
                return spec
        return None


class _Loader:
    """Runs the callbacks at the import. `find_spec` is too early, as apps use it to look around."""

    def __init__(self, loader: Any, watcher: ImportWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        # Code that looks for resources goes by the loader's type, so put the real one back.
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        if name in self._watcher._before:
            self._watcher._before[name]()
        if name in self._watcher._around:
            self._watcher._around[name](module, self._loader.exec_module)
        else:
            self._loader.exec_module(module)
        if name in self._watcher._after:
            self._watcher._after.pop(name)(module)

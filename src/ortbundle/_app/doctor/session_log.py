"""Log for the smoke test whether the app makes sessions, and whether it asks for a GPU."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortbundle._app.boot.imports import ONNXRUNTIME_CLASSES, ImportWatcher
from ortbundle._app.common import providers
from ortbundle._app.common.probing import GPU_REQUEST, SESSION
from ortbundle._app.ort.patches import wrap

#: An app that makes one of these calls may have asked for a GPU if the machine had one.
_REQUESTS = (
    "get_ep_devices",
    "register_execution_provider_library",
    "SessionOptions.add_provider",
    "SessionOptions.add_provider_for_devices",
    "SessionOptions.set_provider_selection_policy",
    "SessionOptions.set_provider_selection_policy_delegate",
)

_Function = Callable[..., Any]


def start(path: str) -> None:
    log, watcher = _Log(path), ImportWatcher()
    watcher.after(ONNXRUNTIME_CLASSES, log.patch_onnxruntime)
    watcher.after("ortbundle._app.ort.trials", log.patch_trials)


class _Log:
    def __init__(self, path: str) -> None:
        self._path = path
        self._written: set[str] = set()

    def patch_onnxruntime(self, classes: ModuleType) -> None:
        ort = sys.modules["onnxruntime"]
        wrap(classes, "InferenceSession.__init__", functools.partial(self._create, 3))
        wrap(classes, "Session.set_providers", functools.partial(self._create, 1))
        wrap(ort, "get_available_providers", self._list_providers)
        for name in _REQUESTS:
            wrap(ort, name, self._request)

    def patch_trials(self, trials: ModuleType) -> None:
        wrap(trials, "execution_providers", self._request)

    def _create(self, position: int, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        wanted = args[position] if len(args) > position else kwargs.get("providers")
        # Reading an iterator would use it up.
        is_gpu = isinstance(wanted, Iterator) or _has_gpu(wanted)
        self._write(GPU_REQUEST if is_gpu else SESSION)
        return original(*args, **kwargs)

    def _list_providers(self, original: _Function) -> Any:
        available = original()
        # With no GPU pack in use, an app that chooses from this list has nothing to ask for.
        if not _has_gpu(available):
            self._write(GPU_REQUEST)
        return available

    def _request(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        self._write(GPU_REQUEST)
        return original(*args, **kwargs)

    def _write(self, line: str) -> None:
        if line not in self._written:
            self._written.add(line)
            with contextlib.suppress(OSError), open(self._path, "a", encoding="ascii") as file:
                file.write(f"{line}\n")


def _has_gpu(wanted: Any) -> bool:
    return any(name not in providers.ON_CPU for name in providers.list_names(wanted))

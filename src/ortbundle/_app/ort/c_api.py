"""Prepare for a package that makes its sessions through ONNX Runtime's C library.

No patch sees those sessions, so all is done around the import of the package.
"""

import contextlib
import ctypes
import functools
import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortbundle._app.boot.imports import ImportWatcher
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.boot.output import debug
from ortbundle._app.common import cudart, host, telemetry

#: The places of functions in `OrtApi`, which ONNX Runtime never changes.
_FUNCTIONS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "CreateSessionOptions": 10,
}
#: The position of `env` among the arguments of `Popen`.
_PLACE_OF_ENV = 10
_Table = ctypes.POINTER(ctypes.c_void_p)


def get_function(library: ctypes.CDLL, name: str, *parameters: Any) -> Callable[..., Any]:
    """Return a function of the C API. It returns a pointer, which is usually to an error."""
    base = ctypes.CFUNCTYPE(_Table)(("OrtGetApiBase", library))()
    table = ctypes.CFUNCTYPE(_Table, ctypes.c_uint32)(base[0])(1)
    return ctypes.CFUNCTYPE(ctypes.c_void_p, *parameters)(table[_FUNCTIONS[name]])


def read_release(library: ctypes.CDLL) -> tuple[int, ...]:
    base = ctypes.CFUNCTYPE(_Table)(("OrtGetApiBase", library))()
    version = ctypes.CFUNCTYPE(ctypes.c_char_p)(base[1])()
    return tuple(map(int, re.findall(rb"\d+", version)[:2]))


@contextlib.contextmanager
def importing(package: str, *bundles: Libraries) -> Iterator[None]:
    """Wrap the import of `package`. The first of `bundles` that lists it has its C library."""
    rows = ((b, row) for b in bundles for row in b.manifest.c_api_users if row.package == package)
    bundle, row = next(rows, (None, None))
    if bundle is None or row is None:
        yield
        return
    path = bundle.path(row.library)
    # glibc crashes on a file that is cut off.
    is_whole = not bundle.check(file for file in bundle.manifest.files if file.path == row.library)
    has_choice = row.is_shared and len(bundles) > 1 and package != "onnxruntime"
    if row.cudart:
        _set_cudart_variable(row.cudart)
    if package in bundle.manifest.activate_before:
        bundle.load()
    with (
        _finding_onnxruntime_at(path) if has_choice else contextlib.nullcontext(),
        telemetry.silenced_loading(),
    ):
        if row.preload and is_whole:
            _try_to_load(path)
        yield
        # The Linux builds read a variable. Loading a library there early would gain nothing.
        if host.OS == "windows" and is_whole and telemetry.is_disabled():
            disable_telemetry_events(path)


@functools.cache
def _set_cudart_variable(name: str) -> None:
    """Set the variable in C's environment only, as another program may be for another CUDA."""
    os.putenv(cudart.VARIABLE, name)
    if not getattr(sys, "frozen", False):
        # A frozen app gives other programs a copy of `os.environ` anyway.
        ImportWatcher().after("subprocess", _pass_only_os_environ)


def _pass_only_os_environ(subprocess: ModuleType) -> None:
    original = subprocess.Popen.__init__

    @functools.wraps(original)
    def start(process: Any, *args: Any, **options: Any) -> None:
        if len(args) <= _PLACE_OF_ENV and options.get("env") is None:
            options["env"] = os.environ
        original(process, *args, **options)

    subprocess.Popen.__init__ = start


def disable_telemetry_events(path: str) -> None:
    """Each copy of ONNX Runtime has its own switch. The call ignores its `OrtEnv` argument."""
    if (library := _try_to_load(path)) and hasattr(library, "OrtGetApiBase"):
        get_function(library, "DisableTelemetryEvents", ctypes.c_void_p)(None)


def _try_to_load(path: str) -> ctypes.CDLL | None:
    """The package's own import reports a library that does not load."""
    try:
        return host.load_by_path(path)
    except OSError as error:
        debug(f"cannot load {path}: {error}")
        return None


@contextlib.contextmanager
def _finding_onnxruntime_at(library: str) -> Iterator[None]:
    """GenAI asks `find_spec` where `onnxruntime` is. That may be in the app or in a GPU pack."""
    spec = importlib.import_module("onnxruntime").__spec__
    assert spec is not None
    folders = spec.submodule_search_locations
    spec.submodule_search_locations = [os.path.dirname(os.path.dirname(library))]
    try:
        yield
    finally:
        spec.submodule_search_locations = folders

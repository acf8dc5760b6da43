"""Keep ONNX Runtime from sending telemetry that the app's author did not choose."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import ModuleType

from ortbundle._app.common import host

#: The Linux builds read this as they start, and then make no uploader and no device identifier.
VARIABLE = "ORT_DISABLE_TELEMETRY"
#: The Windows builds do not read that. All have `disable_telemetry_events`, and newer ones stay
#: silent where this variable, which is meant for their own tests, is set as they load.
WINDOWS_VARIABLE = "ORT_RUNNING_UNIT_TESTS"
#: Any value but an empty one, `0`, `false`, `no` and `off` counts.
_SET_BY_US = "ortbundle"
_TRUE = ("1", "true", "yes", "on", "y")


def disable_by_default() -> None:
    """Set the variable for this process and its children, unless the user has set it."""
    if not os.environ.get(VARIABLE):
        os.environ[VARIABLE] = "1"


def is_disabled() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() in _TRUE


@contextlib.contextmanager
def silenced_loading() -> Iterator[None]:
    """Wrap the import of a package that loads a copy of ONNX Runtime's C library."""
    is_ours = host.OS == "windows" and WINDOWS_VARIABLE not in os.environ
    if is_ours:
        silence_loading()
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(WINDOWS_VARIABLE, None)


def silence_loading() -> None:
    """On Windows, call this just before ONNX Runtime's native module is imported."""
    if is_disabled():
        os.environ[WINDOWS_VARIABLE] = _SET_BY_US


def disable_events(_: ModuleType) -> None:
    """Call this just after the native module has been imported."""
    if os.environ.get(WINDOWS_VARIABLE) == _SET_BY_US:
        del os.environ[WINDOWS_VARIABLE]
    if is_disabled():
        with contextlib.suppress(Exception):
            sys.modules["onnxruntime"].disable_telemetry_events()

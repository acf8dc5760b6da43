"""Keep ONNX Runtime from sending telemetry that the app's author did not choose."""

import contextlib
import os
import sys
from types import ModuleType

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


def _is_disabled() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() in _TRUE


def silence_loading() -> None:
    """On Windows, call this just before ONNX Runtime's native module is imported."""
    if _is_disabled():
        os.environ[WINDOWS_VARIABLE] = _SET_BY_US


def disable_events(_: ModuleType) -> None:
    """Call this just after the native module has been imported."""
    if os.environ.get(WINDOWS_VARIABLE) == _SET_BY_US:
        del os.environ[WINDOWS_VARIABLE]
    if _is_disabled():
        with contextlib.suppress(Exception):
            sys.modules["onnxruntime"].disable_telemetry_events()

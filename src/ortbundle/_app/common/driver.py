"""Ask NVIDIA's driver, through its public API, what this machine has.

Asking initialises CUDA, after which a forked child cannot use it. So nothing asks at start.
"""

import contextlib
import ctypes
import functools
from typing import Any, NamedTuple

from ortbundle._app.common import host

#: The driver's API and its management library, NVML: on Linux, and on Windows.
API, NVML = ("libcuda.so.1", "nvcuda.dll"), ("libnvidia-ml.so.1", "nvml.dll")
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
MAX_GPUS = 64


class Gpu(NamedTuple):
    name: str
    #: The compute capability, as in 86 for 8.6.
    sm: int


class Driver(NamedTuple):
    #: Such as `535.104.05`. Empty where the driver's management library does not tell.
    version: str
    #: The newest CUDA that it supports, as in 12020 for 12.2.
    cuda: int
    #: What `cuInit` returned. 0 is success.
    error: int
    gpus: tuple[Gpu, ...]


#: A driver that did not answer in time. The number is CUDA's for a timeout.
STUCK = Driver("", 0, 909, ())
#: What the choice of a GPU pack has found out. It is reused, because NVML is slow to start and a
#: driver that hung once would hang again.
known_without_cuinit: Driver | None = None


def is_installed() -> bool:
    """Unlike `query`, this does not initialise CUDA."""
    try:
        load_library(API)
    except OSError:
        return False
    return True


@functools.cache
def query() -> Driver | None:
    """Return None where there is no driver."""
    if known_without_cuinit == STUCK:
        return STUCK
    try:
        api = load_library(API)
        cuda, count = ctypes.c_int(), ctypes.c_int()
        api.cuDriverGetVersion(ctypes.byref(cuda))
        error = api.cuInit(0) or api.cuDeviceGetCount(ctypes.byref(count))
        gpus = tuple(_query_gpu(api, index) for index in range(min(count.value, MAX_GPUS)))
    except (OSError, AttributeError):
        return None
    # A toolkit's link-time stub answers every call with this error.
    return None if error == 34 else Driver(_query_version(), cuda.value, error, gpus)


def load_library(names: tuple[str, str]) -> ctypes.CDLL:
    return host.load_driver(names[host.OS == "windows"])


def _query_gpu(api: ctypes.CDLL, index: int) -> Gpu:
    device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    api.cuDeviceGet(ctypes.byref(device), index)
    api.cuDeviceGetName(name, len(name) - 1, device)
    api.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
    api.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(errors="replace"), major.value * 10 + minor.value)


def _query_version() -> str:
    if known_without_cuinit:
        return known_without_cuinit.version
    version = ctypes.create_string_buffer(96)
    with contextlib.suppress(OSError, AttributeError):
        management = load_library(NVML)
        if management.nvmlInit_v2() == 0:
            management.nvmlSystemGetDriverVersion(version, len(version) - 1)
            management.nvmlShutdown()
    return version.value.decode(errors="replace")


def to_json(found: Driver | None) -> dict[str, Any]:
    return {
        "driver": found and {"version": found.version, "cuda": found.cuda, "error": found.error},
        "gpus": [gpu._asdict() for gpu in found.gpus] if found else [],
    }


def describe_machine(report: dict[str, Any]) -> list[str]:
    """Return lines of text for a report that has the fields of `to_json`."""
    found = report["driver"]
    if found is None:
        return ["driver: none"]
    cuda = f"{found['cuda'] // 1000}.{found['cuda'] % 1000 // 10}"
    lines = [f"driver: {found['version'] or 'version unknown'}, for CUDA up to {cuda}"]
    for index, gpu in enumerate(report["gpus"]):
        lines.append(f"GPU {index}: {gpu['name']}, compute capability {gpu['sm'] / 10}")
    return lines if report["gpus"] else [*lines, "GPU: none"]

"""This machine's driver and GPUs, learnt without `cuInit`, after which an app could not fork."""

import ctypes
import glob
import os
import re
import threading
from collections.abc import Iterator

from ortbundle._app.common import driver, host
from ortbundle._app.common.driver import Driver, Gpu
from ortbundle._app.packs import child

#: Waking several idle GPUs takes seconds.
LIMIT_SECONDS = 10.0
#: AMD, Intel, NVIDIA and Qualcomm. A virtual machine's adapter, or a server's console, is no GPU.
_GPU_VENDOR = re.compile(r"(VEN_|0x)(1002|8086|10DE)|QCOM", re.IGNORECASE)
_RENDER_NODES = "/sys/class/drm/renderD*/device/vendor"


def has_any_gpu() -> bool:
    """Ask the system, which loads no driver."""
    if host.OS == "windows":
        from ortbundle._app.common import win32

        return any(map(_GPU_VENDOR.search, win32.list_display_adapters()))
    for path in glob.glob(_RENDER_NODES):
        with open(path, encoding="ascii") as file:
            if _GPU_VENDOR.match(file.read()):
                return True
    return False


def query_driver() -> Driver | None:
    """Return None where there is no driver. The GPUs are those that CUDA will see."""
    answers: list[Driver | None] = []
    thread = threading.Thread(target=lambda: answers.append(_query_nvml()), daemon=True)
    try:
        thread.start()
        thread.join(LIMIT_SECONDS)
    except RuntimeError:
        # No more threads are allowed.
        answers.append(None)
    driver.known_without_cuinit = (answers[0] or _query_in_child()) if answers else driver.STUCK
    return driver.known_without_cuinit


def _query_nvml() -> Driver | None:
    """Return None if NVML cannot tell, as in some containers and on a Jetson."""
    version, cuda = ctypes.create_string_buffer(96), ctypes.c_int()
    try:
        nvml = driver.load_library(driver.NVML)
        _check(nvml.nvmlInit_v2())
        try:
            _check(nvml.nvmlSystemGetDriverVersion(version, len(version) - 1))
            _check(nvml.nvmlSystemGetCudaDriverVersion_v2(ctypes.byref(cuda)))
            gpus = _select_visible(list(_list_devices(nvml)))
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return None
    return Driver(version.value.decode(errors="replace"), cuda.value, 0, gpus)


def _check(status: int) -> None:
    if status:
        raise OSError(f"NVML error {status}")


def _list_devices(nvml: ctypes.CDLL) -> Iterator[tuple[str, Gpu]]:
    """Yield each GPU with its UUID, in the order of the PCI bus."""
    count, major, minor, handle = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    name, uuid = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
    _check(nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)))
    for index in range(min(count.value, driver.MAX_GPUS)):
        _check(nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)))
        capability = ctypes.byref(major), ctypes.byref(minor)
        _check(nvml.nvmlDeviceGetCudaComputeCapability(handle, *capability))
        _check(nvml.nvmlDeviceGetName(handle, name, len(name) - 1))
        _check(nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid) - 1))
        gpu = Gpu(name.value.decode(errors="replace"), major.value * 10 + minor.value)
        yield uuid.value.decode(errors="replace"), gpu


def _select_visible(devices: list[tuple[str, Gpu]]) -> tuple[Gpu, ...]:
    """NVML ignores the variables that choose and order CUDA's devices."""
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA puts the fastest first, by a rule of its own. The newest is our guess at it.
        devices = sorted(devices, key=lambda device: -device[1].sm)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or chosen.startswith("MIG-"):
        return tuple(gpu for _, gpu in devices)
    visible = []
    for word in map(str.strip, chosen.split(",")):
        named = [
            gpu
            for index, (uuid, gpu) in enumerate(devices)
            if word == str(index) or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        # CUDA reads up to the first word that does not name one device.
        if len(named) != 1:
            break
        visible += named
    return tuple(visible)


def _query_in_child() -> Driver | None:
    if not driver.is_installed():
        return None
    try:
        status, answer = child.run_task(child.DRIVER, LIMIT_SECONDS)
    except OSError:
        return driver.STUCK
    if answer is None:
        return driver.STUCK if status else None
    version, cuda, error, gpus = answer
    return Driver(version, cuda, error, tuple(Gpu(*gpu) for gpu in gpus))

"""The real wheels of the providers other than CUDA, and a plug-in that no table knows."""

import shutil
from pathlib import Path

from support import stand_ins
from support.bundles import project

CPU, DIRECTML = "onnxruntime==1.32.0", "onnxruntime-directml==1.24.4"
WEBGPU, RTX = "onnxruntime-ep-webgpu==0.4.0", "onnxruntime-ep-nv-tensorrt-rtx-cu13==0.5.0"
WEBGPU_MODULE, RTX_MODULE = "onnxruntime_ep_webgpu", "onnxruntime_ep_nv_tensorrt_rtx"
SOFTWARE = {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
#: WebGPU lists a device, and fails to make a session on it.
NO_VULKAN = {**SOFTWARE, "VK_ICD_FILENAMES": "/none", "VK_DRIVER_FILES": "/none"}
#: What TensorRT-RTX links of the driver, besides what the stand-in has anyway.
OF_THE_DRIVER = f"""{stand_ins.OF_THE_DRIVER} cuCtxCreate_v4 cuCtxDestroy_v2 cuDestroyExternalMemory
    cuDestroyExternalSemaphore cuExternalMemoryGetMappedBuffer cuImportExternalMemory
    cuImportExternalSemaphore cuSignalExternalSemaphoresAsync cuStreamGetCtx
    cuWaitExternalSemaphoresAsync"""


def app(folder):
    shutil.copy(Path(__file__).parent / "apps/providers.py", project(folder) / "app.py")
    return folder


def acme(site, *, provider=None, needs=()):
    """Install `onnxruntime-ep-acme`. Its provider is a copy of a real one, or else a tiny one."""
    package = site / "onnxruntime_ep_acme"
    core = stand_ins.library(package / "libacme.so.2.1", soname="libacme.so.2", needs=needs)
    tools = stand_ins.library(package / "tools/libacme_tools.so", needs=[core])
    library = package / "libacme_ep.so"
    shutil.copy(provider, library) if provider else stand_ins.library(library, needs=[core])
    (package / "kernels.json").write_text("{}")
    (package / "__init__.py").write_text(
        "import os, wave\n"
        "here = os.path.dirname(__file__)\n"
        "open(os.path.join(here, 'kernels.json')).close()\n"
        "get_ep_name = lambda: 'WebGpuExecutionProvider'\n"
        "get_library_path = lambda: os.path.join(here, 'libacme_ep.so')\n"
    )
    files = [core, tools, library, package / "kernels.json", package / "__init__.py"]
    stand_ins.record(site, "onnxruntime-ep-acme", "1.0", files)
    return package

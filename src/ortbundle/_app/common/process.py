"""Find the CUDA libraries that are loaded in this process, and where they came from."""

import os
import re
from collections.abc import Iterable

from ortbundle._app.common import host

# The driver has a `cudart_hybrid` of its own.
_TOOLKIT = re.compile(
    r"(lib)?(cudart(?!_hybrid)|cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|nccl"
    r"|npp[a-z]*[.6]|nvblas|nvfatbin|nvinfer|nvjitlink|nvjpeg|nvonnxparser|nvrtc|nvtoolsext|nvvm)"
    r"[\w.-]*?(\.?so[.\d]*|\.dll)"
)


def is_toolkit_library(name: str) -> bool:
    """Say whether a file is one of CUDA's, cuDNN's or TensorRT's, in the catalogue or not."""
    return _TOOLKIT.fullmatch(name.lower()) is not None


def is_main_cudnn(path: str) -> bool:
    """Say whether this is the main library of cuDNN, which loads the other parts."""
    return path.rpartition("/")[2].startswith(("libcudnn.so", "cudnn64_"))


def list_cuda_libraries(vendored: Iterable[str] = ()) -> list[str]:
    """Return the loaded files that are the toolkit's, or have the name of one of `vendored`."""
    # The dot lets `libx.so.9` match `libx.so.9.1`, its link's target, but not `libx.so.90`.
    names = tuple(f"{path.rpartition('/')[2].lower()}." for path in vendored)
    found = []
    for path in host.list_loaded_files():
        *folders, name = path.lower().split(os.sep)
        # Windows keeps the driver there, and its nvvm64.dll is named as the toolkit's is.
        if "driverstore" in folders:
            continue
        if is_toolkit_library(name) or f"{name}.".startswith(names):
            found.append(path)
    return found


def is_inside(path: str, folder: str) -> bool:
    """Compare the folders themselves, as one path has many spellings on Windows."""
    while (parent := os.path.dirname(path)) != path:
        path = parent
        try:
            if os.path.samefile(path, folder):
                return True
        except OSError:
            continue
    return False

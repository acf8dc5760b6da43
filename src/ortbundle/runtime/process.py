"""Which libraries are in this process, and from where."""

import os
import re
from collections.abc import Iterable

from ortbundle.runtime import host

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
    """This one opens the other parts."""
    return path.rpartition("/")[2].startswith(("libcudnn.so", "cudnn64_"))


def cuda_libraries(vendored: Iterable[str] = ()) -> list[str]:
    """Return the loaded files that are the toolkit's, or have the name of one of `vendored`."""
    # With the dot, a name also stands for its longer versions, as a link's target has them.
    names = tuple(f"{path.rpartition('/')[2].lower()}." for path in vendored)
    found = []
    for path in host.loaded_files():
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

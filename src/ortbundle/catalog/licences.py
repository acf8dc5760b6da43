"""Which libraries may be redistributed as part of an application, and under what terms.

Each grant was read from the licence text in the library's wheel. A library with no grant here is
not forbidden; its terms have just not been reviewed.
"""

import re
from typing import NamedTuple

from ortbundle.catalog import msvc, nvidia


class Grant(NamedTuple):
    #: Where the permission is written.
    terms: str


#: No wheel carries this text. Microsoft publishes these files as its redistributable.
MSVC = Grant("Microsoft Visual C++ Redistributable")
# For the libraries that have no row in `nvidia`: a pattern for their stems, in lower case.
_OTHERS = {
    nvidia.CUDA_EULA: "cusolver|cusparse|cupti|nvjpeg|nvtoolsext|nvvm"
    "|npp(c|ial|icc|icom|idei|if|ig|im|ist|isu|itc|s)",
    nvidia.CUDA_EULA_2026: "cufile|cufile_rdma|nvtx3interop",
    nvidia.CUDNN_LICENCE: "cudnn_.*",
    "cuSPARSELt supplement to NVIDIA's SDK licence, section 2": "cusparselt",
    "BSD-3-Clause": "nccl",
    "Apache-2.0": "nvshmem_.*|onnxruntime_providers_nv_tensorrt_rtx",
    "MIT": "onnxruntime(_providers_(shared|cuda|tensorrt|webgpu)|_pybind11_state.*|-genai.*)?",
}
# As in libcublas.so.12, cublas64_12.dll, nvJitLink_120_0.dll and cupti64_2025.2.1.dll.
_FILE_NAME = re.compile(r"(?:lib)?(.+?)(?:(?:(?:32|64)?_[\d_.]+)?(?:\.alt)?\.dll|\.(?:alt\.)?so.*)")


def find_grant(name: str) -> Grant | None:
    """Return the terms that allow the file `name`, of either platform, to be redistributed."""
    if name.lower() in msvc.MEMBERS:
        return MSVC
    match = _FILE_NAME.fullmatch(name.lower())
    stem = match[1] if match else name.lower()
    if (row := nvidia.LIBRARIES.get(stem)) and row.licence:
        return Grant(row.licence)
    return next((Grant(t) for t, stems in _OTHERS.items() if re.fullmatch(stems, stem)), None)

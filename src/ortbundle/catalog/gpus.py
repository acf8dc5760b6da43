"""GPU generations, drivers, and what CUDA, cuDNN and ONNX Runtime's releases run on.

A GPU is its compute capability, as in 86 for 8.6. A CUDA version is a major and a minor.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ortbundle._app.common.gpu_support import find_oldest_gpu

Cuda = tuple[int, int]


class Generation(NamedTuple):
    name: str
    #: The CUDA version of the first driver that supports the GPU. Omitted if it is before 11.
    since: Cuda = (0, 0)


GENERATIONS = {
    35: Generation("Kepler"),
    37: Generation("Kepler"),
    50: Generation("Maxwell"),
    52: Generation("Maxwell"),
    60: Generation("Pascal"),
    61: Generation("Pascal"),
    70: Generation("Volta"),
    75: Generation("Turing"),
    80: Generation("Ampere", (11, 0)),
    86: Generation("Ampere", (11, 1)),
    87: Generation("Ampere", (11, 4)),
    89: Generation("Ada", (11, 8)),
    90: Generation("Hopper", (11, 8)),
    100: Generation("Blackwell", (12, 8)),
    103: Generation("Blackwell", (12, 9)),
    110: Generation("Blackwell", (13, 0)),
    120: Generation("Blackwell", (12, 8)),
    121: Generation("Blackwell", (12, 9)),
}
#: Stands for a GPU of a major that is newer than all of those.
FUTURE = 9990

_OLDEST_DRIVER = {
    11: {"linux": "450.80.02", "windows": "452.39"},
    12: {"linux": "525.60.13", "windows": "528.33"},
}
# The branch that first reports each CUDA version. Its first build differs by system and product.
_BRANCHES = {
    11: (450, 455, 460, 465, 470, 495, 510, 515, 520),
    12: (525, 530, 535, 545, 550, 555, 560, 565, 570, 575),
    13: (580, 590, 595),
}
# PTX 7.x came with CUDA 11.x, 8.x with 12.x and so on, but CUDA 12.6 brought no new version.
_PTX_EXCEPTIONS = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}
#: The first cuDNN without Maxwell, Pascal and Volta.
CUDNN_FROM_TURING = (9, 11)
#: A model with one of these calls cuDNN. Others, such as Softmax, do so only for some shapes.
CUDNN_OPERATORS = (
    *("Conv", "ConvTranspose", "com.microsoft.FusedConv", "com.microsoft.NhwcConv"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("BatchNormalization", "InstanceNormalization", "LRN"),
    *("GRU", "LSTM", "RNN"),
)


def find_oldest_driver(cuda: Cuda, os: str) -> str:
    """Return the oldest driver for a CUDA version. Past the table's end, that is a lower bound."""
    major, minor = cuda
    if major < min(_BRANCHES):
        return ""
    if minor == 0 and major in _OLDEST_DRIVER:
        return _OLDEST_DRIVER[major][os]
    if major not in _BRANCHES:
        return str(_BRANCHES[max(_BRANCHES)][-1])
    return str(_BRANCHES[major][: minor + 1][-1])


def find_driver_branch(driver: int) -> int:
    """Return 525 for 528: on Windows, a branch's releases count on from its number."""
    return max((b for branches in _BRANCHES.values() for b in branches if b <= driver), default=0)


def cuda_for_ptx(isa: tuple[int, int]) -> Cuda:
    """Return the first CUDA version whose driver compiles this version of PTX."""
    return _PTX_EXCEPTIONS.get(isa, (isa[0] + 4, isa[1]))


def cuda_range(cuda: int | None) -> range:
    """Return the GPUs that the libraries of a CUDA major run on."""
    return range(find_oldest_gpu(cuda) if cuda else 0, FUTURE + 1)


def cudnn_range(cudnn: tuple[int, ...], cuda: int | None) -> range:
    """Return the GPUs that a cuDNN runs on. Its version may be a major alone, or empty."""
    oldest = 75 if cudnn >= CUDNN_FROM_TURING else 50 if cudnn >= (8, 9) else 0
    # Only cuDNN 9 and later, built for CUDA 12 and later, run on GPUs that came after them.
    ends = cuda == 11 or (0,) < cudnn < (9,)
    return range(oldest, 91 if ends else FUTURE + 1)


class Release(NamedTuple):
    """A release of onnxruntime-gpu on PyPI. Only advice uses this: a build reads its provider."""

    version: str
    cuda: int
    #: The newest cuDNN that an installer is known to pick for it.
    cudnn: tuple[int, ...]
    #: The targets of its general kernels, for each system, and the version of its PTX.
    targets: dict[str, str]
    ptx: tuple[int, int] | None
    #: The minors of Python 3 that it has wheels for.
    pythons: range

    @property
    def requirements(self) -> tuple[str, ...]:
        if self.cuda > 11:
            return (f"onnxruntime-gpu[cuda,cudnn]=={self.version}",)
        # The releases for CUDA 11 have no extras.
        components = ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand")
        wheels = (f"nvidia-{component}-cu11" for component in components)
        return (f"onnxruntime-gpu=={self.version}", "numpy<2", "nvidia-cudnn-cu11==8.*", *wheels)


_CU13_TARGETS = {
    "linux": "sm_75 sm_80 sm_86 sm_89 sm_90a sm_120a",
    "windows": "sm_75 sm_80 sm_86 sm_89 sm_120a",
}
_CU12_TARGETS = {
    "linux": "sm_60 sm_70 sm_75 sm_80 sm_86 sm_90a compute_90",
    "windows": "sm_52 sm_61 sm_75 sm_86 sm_89 compute_90",
}
_CU11_TARGETS = dict.fromkeys(
    ("linux", "windows"), " ".join(f"sm_{sm} compute_{sm}" for sm in (52, 60, 61, 70, 75, 80))
)

#: The last release for each CUDA major, newest first. 1.23 is the last for Python 3.10 on both
#: systems, and its PTX suits older drivers than that of 1.26.
RELEASES = (
    Release("1.32.0", 13, (9, 29), _CU13_TARGETS, None, range(11, 15)),
    Release("1.26.0", 12, (9, 29), _CU12_TARGETS, (8, 7), range(11, 15)),
    Release("1.23.2", 12, (9, 29), _CU12_TARGETS, (8, 2), range(10, 14)),
    Release("1.18.1", 11, (8, 9), _CU11_TARGETS, (7, 8), range(8, 13)),
)

#: The sets of GPU packs that the setting `gpu-pack-extra` knows by name. For each pack, its CUDA
#: major and what it needs besides the newest release for that major.
PRESETS = {"pascal-to-blackwell": ((13, ()), (12, ("nvidia-cudnn-cu12>=9,<9.11",)))}


def expand_preset(entry: str, python_minor: int) -> Iterator[tuple[str, ...]]:
    """Yield the requirements of each pack that an entry of the setting stands for."""
    if entry not in PRESETS:
        yield tuple(entry.split())
    for cuda, more in PRESETS.get(entry, ()):
        releases = [r for r in RELEASES if r.cuda == cuda and python_minor in r.pythons]
        yield from ((*release.requirements, *more) for release in releases[:1])

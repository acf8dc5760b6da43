"""NVIDIA's libraries, one row each: their file names, wheels, licences, and who opens them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ortbundle._app.common import process

_CUDA_MAJORS = range(11, 20)
#: Some releases of cuDNN 8 for Windows link this, and no nvidia wheel has it.
ZLIB_FOR_CUDNN = "zlibwapi.dll"


@dataclass(frozen=True)
class Stack:
    """The CUDA and cuDNN majors that a program was built for, where they are known."""

    cuda: int | None = None
    cudnn: int | None = None


class ByName(NamedTuple):
    """A library that is opened at run time. `name` has a `*` where its version is not known."""

    name: str
    required: bool = True


@dataclass(frozen=True)
class Library:
    stem: str
    #: The middle of the wheel's name: `cublas` in `nvidia-cublas-cu12`.
    component: str
    #: The terms that allow it to be redistributed. Empty if they have not been reviewed.
    licence: str
    #: The version in the file's name. `{cuda}`, `{cudnn}` and `{cufft}` stand for those majors.
    version: str = "{cuda}"
    #: What follows the stem in the DLL's name, if that is not `64_VERSION`.
    windows_version: str = ""
    #: The stems of the libraries that open it by name, with spaces between them.
    opened_by: str = ""
    #: The libraries that open it only in some releases, or that work without it.
    maybe_opened_by: str = ""
    #: The one cuDNN major that has this part.
    only_cudnn: int | None = None
    since_cuda: int = 0
    #: Why ONNX Runtime never uses it.
    unused: str = ""
    #: The status that a stand-in's functions return. A library with 0 never gets a stand-in.
    error: int = 0


CUDA_EULA = "CUDA Toolkit EULA, Attachment A"
#: This edition adds libraries. Their CUDA 12 wheels still carry an older text that omits them.
CUDA_EULA_2026 = "CUDA Toolkit EULA of 26 January 2026, Attachment A"
CUDNN_LICENCE = "cuDNN supplement to NVIDIA's SDK licence, section 2"
#: Stands for ONNX Runtime's CUDA provider in `opened_by`, for releases that do not link cuDNN.
PROVIDER = "provider"
_CUFFT_NOT_SUPPORTED, _CURAND_INITIALIZATION_FAILED = 16, 203

_CUDNN = Library("cudnn", "cudnn", CUDNN_LICENCE, "{cudnn}")


def _cudnn_rows(major: int, parts: str, **openers: Any) -> list[Library]:
    return [replace(_CUDNN, stem=f"cudnn_{p}", only_cudnn=major, **openers) for p in parts.split()]


# A library opens others in the order of their rows.
_ROWS = (
    replace(_CUDNN, opened_by=PROVIDER),
    *_cudnn_rows(9, "graph ops cnn adv", opened_by="cudnn"),
    *_cudnn_rows(9, "ext", maybe_opened_by="cudnn"),
    *_cudnn_rows(
        9, "engines_precompiled engines_runtime_compiled heuristic", opened_by="cudnn_graph"
    ),
    *_cudnn_rows(9, "engines_tensor_ir", maybe_opened_by="cudnn_graph"),
    # cuDNN 8.9.5 also names zlibwapi.dll, but has zlib compiled in. A release that needs that file
    # has it in its import table.
    *_cudnn_rows(
        8, "ops_infer ops_train cnn_infer cnn_train adv_infer adv_train", opened_by="cudnn"
    ),
    Library("cublas", "cublas", CUDA_EULA, opened_by="cudnn_ops_infer"),
    Library("cublasLt", "cublas", CUDA_EULA, opened_by="cudnn_graph cudnn_ops_infer"),
    Library("nvblas", "cublas", CUDA_EULA, unused="a stand-in for CPU BLAS libraries"),
    Library("cufft", "cufft", CUDA_EULA, "{cufft}", opened_by=PROVIDER, error=_CUFFT_NOT_SUPPORTED),
    Library("cufftw", "cufft", CUDA_EULA, "{cufft}", unused="a stand-in for FFTW"),
    Library("curand", "curand", CUDA_EULA, "10", error=_CURAND_INITIALIZATION_FAILED),
    Library(
        "nvJitLink",
        "nvjitlink",
        CUDA_EULA_2026,
        windows_version="_{cuda}0_0",
        opened_by="cufft",
        since_cuda=12,
    ),
    Library(
        "nvrtc",
        "cuda-nvrtc",
        CUDA_EULA,
        windows_version="64_{cuda}0_0",
        opened_by=f"{PROVIDER} cudnn_graph cudnn_ops_infer",
        maybe_opened_by="cublasLt cufft",
    ),
    Library(
        "nvrtc-builtins", "cuda-nvrtc", CUDA_EULA, "{cuda}.*", "64_{cuda}*[0-9]", opened_by="nvrtc"
    ),
    # cuDNN's front end, compiled into the provider, opens it even on Windows, where the provider's
    # own code links it statically.
    Library("cudart", "cuda-runtime", CUDA_EULA, opened_by=PROVIDER),
)
LIBRARIES = {library.stem.lower(): library for library in _ROWS}

# CUDA 11 froze these names at the minor release that began the promise of compatibility.
_CUDA_11_NAMES = {
    "libcudart.so.11": "libcudart.so.11.0",
    "libnvrtc.so.11": "libnvrtc.so.11.2",
    "cudart64_11.dll": "cudart64_110.dll",
    "nvrtc64_110_0.dll": "nvrtc64_112_0.dll",
}
_FILE_NAME = re.compile(r"lib(?P<so>[\w-]+)\.so[.\d]*|(?P<dll>[\w-]+?)(64)?_[\d_]+\.dll")


def identify(name: str) -> Library | None:
    """Return the row for a file name of either platform, in any letter case, or for its pattern."""
    match = _FILE_NAME.fullmatch(name.lower().replace("*[0-9]", "0").replace("*", "0"))
    return LIBRARIES.get(match["so"] or match["dll"]) if match else None


def is_toolkit_library(name: str) -> bool:
    """Say whether a file is one of CUDA's, cuDNN's or TensorRT's, with a row or without."""
    return process.is_toolkit_library(name) or ("*" not in name and identify(name) is not None)


def is_tensorrt(name: str) -> bool:
    return re.match(r"(lib)?(nvinfer|nvonnxparser)", name.lower()) is not None


def find_component(name: str) -> str:
    """Return the component that a file is part of, even one that the table lacks, or nothing."""
    library = identify(name.replace(".alt.", "."))
    if library is None and re.match("(lib)?cudnn", name.lower()):
        return "cudnn"
    return library.component if library else "tensorrt" if is_tensorrt(name) else ""


def why_unused(name: str) -> str:
    """Return the reason why ONNX Runtime never needs this file, or nothing."""
    if re.match(r"(lib)?nvrtc.*\.alt\.", name.lower()):
        return "a second build of NVRTC"
    # Both come in CUDA 11's runtime wheel.
    if name.lower().startswith("cudart32_"):
        return "the CUDA runtime for 32-bit programs"
    if name.startswith("libOpenCL.so"):
        return "the loader for OpenCL programs"
    library = identify(name)
    return library.unused if library else ""


def format_file_name(stem: str, stack: Stack, *, windows: bool) -> str | None:
    """Return a library's file name, or None if this stack has no such library.

    A major that is not known becomes `*`.
    """
    library = LIBRARIES[stem.lower()]
    if library.only_cudnn not in (None, stack.cudnn) or (stack.cuda or 99) < library.since_cuda:
        return None
    if windows:
        template = f"{library.stem}{library.windows_version or '64_' + library.version}.dll"
    else:
        template = f"lib{library.stem}.so.{library.version}"
    cufft = stack.cuda - 1 if stack.cuda else "*"
    name = template.format(cuda=stack.cuda or "*", cudnn=stack.cudnn or "*", cufft=cufft)
    return _CUDA_11_NAMES.get(name, name)


def detect_stack(*names: str) -> Stack:
    """Return the CUDA and cuDNN majors in these file names. Earlier names take precedence."""
    cuda = cudnn = None
    for name in names:
        library = identify(name)
        if library is None:
            continue
        if library.component == "cudnn":
            version = re.search(r"(?:\.so\.|64_)(\d+)", name.lower())
            cudnn = cudnn or (int(version[1]) if version else None)
        elif "{" in library.version:
            cuda = cuda or next(
                (m for m in _CUDA_MAJORS if _is_file_of_major(name, library, m)), None
            )
    return Stack(cuda, cudnn)


def _is_file_of_major(name: str, library: Library, cuda: int) -> bool:
    expected = format_file_name(library.stem, Stack(cuda), windows=is_dll(name))
    forms = (expected, f"{expected}.*") if expected else ()
    return any(fnmatchcase(name.lower(), form.lower()) for form in forms)


def is_dll(name: str) -> bool:
    return name.lower().endswith((".dll", ".pyd"))


def list_loaded_by_name(name: str, stack: Stack) -> list[ByName]:
    """Return what the library called `name` opens at run time, in a program built for `stack`."""
    library = identify(name)
    if library is None:
        return []
    own = detect_stack(name)
    stack = Stack(own.cuda or stack.cuda, own.cudnn or stack.cudnn)
    return list_opened_by(library.stem, stack, windows=is_dll(name))


def list_opened_by(opener: str, stack: Stack, *, windows: bool) -> list[ByName]:
    """Return the files whose rows name this opener, the required ones first."""
    rows = [(row, True) for row in LIBRARIES.values() if opener in row.opened_by.split()]
    rows += [(row, False) for row in LIBRARIES.values() if opener in row.maybe_opened_by.split()]
    names = (
        (format_file_name(row.stem, stack, windows=windows), required) for row, required in rows
    )
    return [ByName(name, required) for name, required in names if name]


def full_version_names(name: str, wheel_version: str) -> tuple[str, ...]:
    """Return the names that cuDNN tries, along the whole search path, before `name` itself."""
    match = re.fullmatch(r"(libcudnn_\w+\.so)\.(\d+)", name)
    numbers = wheel_version.split(".")
    if match is None or len(numbers) < 3 or numbers[0] != match[2]:
        return ()
    return tuple(".".join([match[1], *numbers[:count]]) for count in (3, 2))


def wheel_name(component: str, cuda: int) -> str:
    """From CUDA 13 on, only cuDNN's wheel keeps the major in its name."""
    suffixed = cuda < 13 or component == "cudnn"
    return f"nvidia-{component}-cu{cuda}" if suffixed else f"nvidia-{component}"


def find_requirement(name: str, stack: Stack) -> str | None:
    """Return the pip requirement that installs the file `name`, if it is known."""
    library, own = identify(name), detect_stack(name)
    cuda = own.cuda or stack.cuda
    if library is None or cuda is None:
        return None
    wheel = wheel_name(library.component, cuda)
    if library.component == "cudnn":
        return f"{wheel}=={own.cudnn}.*" if own.cudnn else wheel
    if cuda < 13:
        return wheel
    major = library.version.format(cuda=cuda, cufft=cuda - 1).partition(".")[0]
    return f"{wheel}=={major}.*"


def find_cudnn_version(files: Iterable[Any]) -> str:
    """Return the version of cuDNN's wheel among a plan's or a manifest's files, or ""."""
    return next((file.version for file in files if "cudnn" in file.wheel), "")

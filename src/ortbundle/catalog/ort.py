"""ONNX Runtime's own files and releases."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ortbundle.catalog import nvidia, providers
from ortbundle.catalog.nvidia import ByName, Stack
from ortbundle.catalog.providers import CUDA, SHARED

#: The releases on PyPI for each CUDA major. Only advice uses this: other feeds have the same
#: version numbers built for another major, so a provider's real needs come from its imports.
RELEASES_FOR_CUDA = {11: "<1.19", 12: ">=1.23,<1.27", 13: ">=1.28"}

#: The oldest supported release. Earlier providers do not list NVIDIA's libraries as imports.
OLDEST = (1, 16)

#: Earlier releases were compiled against NumPy 1, and 1.17 does not tell the installer so.
FIRST_FOR_NUMPY_2 = (1, 19)

#: Between these releases, the CUDA provider opens the cudart of two majors whatever it is told.
#: Only advice uses them. What a provider does is read from its strings.
LAST_WITH_ONE_CUDART, FIRST_WITH_CUDART_VARIABLE = "1.27", "1.30"

#: What ONNX Runtime calls in a library of custom operators, or in a plug-in.
EXTENSION_ENTRY_POINTS = ("RegisterCustomOps", "CreateEpFactories")

# A provider that does not link cuDNN leaves no trace of its major in the import tables.
_CUDNN_WHEN_LOADED_BY_NAME = 9


def parse_release(version: str) -> tuple[int, ...]:
    """Return the major and the minor, or nothing for a text that is no version."""
    # Imported late, because it is slow to import and `deps` does not need it.
    from packaging.version import Version

    try:
        return (*Version(version).release, 0)[:2]
    except ValueError:
        return ()


def cuda_on_pypi(version: str) -> int:
    """Return the CUDA major of a release on PyPI, for advice where there is no provider to read."""
    release = parse_release(version)
    return 11 if release < (1, 19) else 12 if release < (1, 27) else 13


def is_python_module(name: str) -> bool:
    return re.fullmatch(r"onnxruntime_pybind11_state\.(.*\.)?(so|pyd)", name.lower()) is not None


def is_c_library(name: str) -> bool:
    """The Python module holds its own copy of the runtime, so only other programs load this."""
    return re.fullmatch(r"libonnxruntime\.so[.\d]*|onnxruntime\.dll", name.lower()) is not None


def is_own_file(name: str) -> bool:
    """Say whether a file is ONNX Runtime, or a provider, which only ONNX Runtime may load."""
    provider = re.match(r"(lib)?onnxruntime_providers_", name.lower()) is not None
    return provider or is_runtime(name)


def is_runtime(name: str) -> bool:
    return is_python_module(name) or is_c_library(name)


def list_opened_beside(name: str) -> list[str]:
    """Return what ONNX Runtime takes from its own folder for the file `name`, with no search."""
    windows = nvidia.is_dll(name)
    if providers.find_by_file(name, "toolkit", "optional"):
        return [SHARED.file(windows=windows)]
    linked = providers.list_by_kind("linked") if windows and is_runtime(name) else ()
    return [provider.file(windows=True).lower() for provider in linked]


def is_required_delay_load(importer: str, name: str) -> bool:
    """Say whether a delay-loaded library is required, because it is the build's provider."""
    return is_runtime(importer) and providers.find_by_file(name, "linked") is not None


def detect_stack(name: str, linked: Sequence[str]) -> Stack:
    """Return the majors that the file `name`, which links `linked`, was built for."""
    stack = nvidia.detect_stack(name, *linked)
    if CUDA.is_file(name) and stack.cuda and stack.cudnn is None:
        return replace(stack, cudnn=_CUDNN_WHEN_LOADED_BY_NAME)
    return stack


def lacks_cuda_imports(name: str, linked: Sequence[str]) -> bool:
    """Say whether this is a CUDA provider that lists none of NVIDIA's libraries as imports.

    The Linux wheels up to 1.15 have those imports removed.
    """
    return CUDA.is_file(name) and not any(map(nvidia.is_toolkit_library, linked))


def list_loaded_by_name(name: str, linked: Sequence[str], stack: Stack) -> list[ByName]:
    """Return what any file of ONNX Runtime or NVIDIA needs besides the libraries that it links."""
    edges = nvidia.list_loaded_by_name(name, stack)
    if CUDA.is_file(name):
        windows = nvidia.is_dll(name)
        # On Linux the provider takes its symbols from this file without linking it.
        edges = [ByName(SHARED.file(windows=windows))]
        if stack.cuda and nvidia.detect_stack(*linked).cudnn is None:
            edges += nvidia.list_opened_by(nvidia.PROVIDER, stack, windows=windows)
    already = {link.lower() for link in linked}
    return [edge for edge in edges if edge.name.lower() not in already]

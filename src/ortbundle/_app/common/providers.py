"""ONNX Runtime's execution providers, and the arguments with which an app asks for them."""

import re
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
#: The providers that need an NVIDIA GPU, each with the word that is in its library's name too.
ON_GPU = {CUDA: "cuda", TENSORRT: "tensorrt"}
#: The providers that compile their own code for a GPU. ONNX Runtime falls back to CUDA if they
#: fail. An app has to ask for them, as their first session takes minutes.
COMPILING = (TENSORRT,)
#: The providers for a GPU that ortbundle can ship. An app may ask for one that its bundle lacks.
KNOWN_GPU_PROVIDERS = (
    *ON_GPU,
    "DmlExecutionProvider",
    "NvTensorRTRTXExecutionProvider",
    "WebGpuExecutionProvider",
)
#: Given their libraries and no usable GPU, 1.18 to 1.22 segfault and older releases raise.
FIRST_WITHOUT_CRASH = (1, 23)
#: Azure's is in every list of the available ones, and takes only its own operators.
AZURE = "AzureExecutionProvider"
ON_CPU = (CPU, AZURE)
NOT_OFFERED = (*COMPILING, AZURE)
#: The options under which a provider's results can be compared with the CPU's.
EXACT = {CUDA: {"use_tf32": 0}}
#: With this variable the end user overrules our choice: `force` or `off`.
VARIABLE = "ORTBUNDLE_GPU"
_GPU_POLICIES = ("PREFER_GPU", "MAX_PERFORMANCE")
_CUDA_WORDS = {"cuda", "gpu", *map(str.lower, ON_GPU)}


def parse_release(ort: ModuleType) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ort.__version__)[:2]))


def list_fallbacks(names: list[str]) -> list[str]:
    """Return the providers that take over when the first of these fails: CUDA, if it is listed.

    No other GPU is a second choice, since DirectML refuses a session that has another.
    """
    return [CUDA, CPU] if CUDA in names[1:] else [CPU]


def is_on_cpu(session: Any) -> bool:
    return all(name in ON_CPU for name in session.get_providers())


def is_policy_for_gpu(*arguments: object) -> bool:
    return any(getattr(argument, "name", "") in _GPU_POLICIES for argument in arguments)


def names_cuda(argument: object) -> bool:
    """Say whether this is the name of a provider of CUDA or its device, or lists its devices."""
    if isinstance(argument, list | tuple):
        return any(names_cuda(getattr(device, "ep_name", None)) for device in argument)
    return isinstance(argument, str) and argument.lower() in _CUDA_WORDS


def may_name_cuda(providers: object) -> bool:
    """Say whether a `providers` argument, however malformed, may be meant for CUDA."""
    text = str(providers).lower()
    return isinstance(providers, Iterator) or any(word in text for word in ON_GPU.values())


def may_name_gpu(providers: object) -> bool:
    """Say whether a `providers` argument, however malformed, may be meant for any GPU."""
    names = re.findall(r"\w+ExecutionProvider", str(providers))
    return may_name_cuda(providers) or any(name not in ON_CPU for name in names)


def list_names(providers: Any) -> list[Any]:
    """Return the names in a `providers` argument. What is malformed is ONNX Runtime's to refuse."""
    if not isinstance(providers, Collection):
        return []
    return [item[0] if isinstance(item, tuple) and item else item for item in providers]


def find_cuda_devices(providers: Any, options: Any) -> dict[str, int]:
    """Return the number of the GPU for each provider that needs one."""
    names = list_names(providers)
    return {
        name: _find_device_id(providers, options, names.index(name))
        for name in ON_GPU
        if name in names
    }


def _find_device_id(providers: Any, options: Any, index: int) -> int:
    try:
        return int((options[index] if options else providers[index][1])["device_id"])
    except (LookupError, TypeError, ValueError):
        return 0


def remove_providers(unwanted: list[str], providers: Any, options: Any) -> tuple[Any, Any]:
    names = list_names(providers)
    paired = isinstance(options, list | tuple) and len(options) == len(names)
    if not (names and unwanted and (paired or options is None)):
        return providers, options

    def keep_wanted(items: Any) -> list[Any]:
        return [item for item, name in zip(items, names, strict=True) if name not in unwanted]

    return keep_wanted(providers), keep_wanted(options) if paired and keep_wanted(options) else None


def replace_providers(
    unwanted: Collection[str], substitute: str, providers: Any, options: Any
) -> tuple[Any, Any]:
    """Put `substitute`, with no options, in the place of these. A malformed list stays as it is."""
    if not (pairs := pair_with_options(providers, options)):
        return providers, options
    replaced = dict((substitute, {}) if name in unwanted else (name, own) for name, own in pairs)
    return list(replaced.items()), None


def pair_with_options(providers: Any, options: Any) -> list[tuple[str, dict[str, str]]]:
    """Return each provider's name with its options as text, or nothing for malformed arguments."""
    if not isinstance(providers, list | tuple):
        return []
    pairs: list[Any]
    if options is None:
        pairs = [(item, {}) if isinstance(item, str) else item for item in providers]
    elif isinstance(options, list | tuple) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        return []
    if not all(map(_is_name_with_options, pairs)):
        return []
    return [(name, {str(key): str(own[key]) for key in own}) for name, own in pairs]


def _is_name_with_options(item: object) -> bool:
    if not (isinstance(item, tuple) and len(item) == 2):
        return False
    return isinstance(item[0], str) and isinstance(item[1], dict)

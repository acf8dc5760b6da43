"""The packages besides ONNX Runtime that use CUDA, one row each.

A package with a row gets CUDA even beside the CPU build of ONNX Runtime, and can use a GPU pack.
Whether an installed build uses CUDA at all, and which major, is read from its binaries.
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Consumer:
    #: What an app imports. `verify` imports it too.
    package: str
    title: str
    #: Patterns for the binary that `opens` and `beside` describe.
    files: tuple[str, ...] = ()
    #: The stems of the NVIDIA libraries that it opens by name. Their major versions are read from
    #: the binary's strings.
    opens: tuple[str, ...] = ()
    #: Patterns for what it opens by path, from its own folder or from ONNX Runtime's.
    beside: tuple[str, ...] = ()
    #: A folder with its own CUDA libraries. It loads all of them, so the app must use those too.
    own_cuda: str = ""
    #: Its private copies of libraries, which can be left out if the bundle has them anyway. If it
    #: links such a copy, it also needs the other parts of NVIDIA's library of that name.
    spare: tuple[str, ...] = ()
    #: Whether it runs on ONNX Runtime's CUDA provider, and so cannot use a GPU without that.
    needs_provider: bool = False
    #: Whether its build for CUDA differs from that for the CPU, and goes whole into a GPU pack.
    differs: bool = False
    #: Patterns for the files of that build that it works without on the CPU. An app with GPU packs
    #: leaves them out.
    gpu_only: tuple[str, ...] = ()
    #: The module whose classes and functions take a `device` of "cpu", "cuda" or "auto". Where the
    #: app cannot use the GPU, "auto" becomes "cpu", and "cuda" raises an error that says why.
    device_module: str = ""
    #: The function of that module that counts the GPUs. It then returns 0.
    device_counter: str = ""
    #: For a package that reads the device from a model's files: the class that loads the model.
    #: If that fails because CUDA is not available, the error says why.
    model_class: str = ""


CONSUMERS = (
    Consumer("torch", "PyTorch", own_cuda="torch/lib", differs=True),
    Consumer("torchvision", "torchvision", differs=True),
    Consumer("torchaudio", "torchaudio", differs=True),
    Consumer(
        "ctranslate2",
        "CTranslate2",
        files=("libctranslate2*.so*", "ctranslate2.dll"),
        opens=("cublas",),
        # Up to 4.6.2 it links this copy of cuDNN's main library.
        spare=("cudnn64_*.dll", "libcudnn-*.so.*"),
        device_module="ctranslate2._ext",
        device_counter="get_cuda_device_count",
    ),
    Consumer(
        "onnxruntime_genai",
        "ONNX Runtime GenAI",
        files=("libonnxruntime-genai.so", "onnxruntime-genai.dll"),
        beside=("*onnxruntime-genai-cuda.*", "libonnxruntime.so*", "onnxruntime.dll"),
        needs_provider=True,
        differs=True,
        gpu_only=("*onnxruntime-genai-cuda.*",),
        device_module="onnxruntime_genai.onnxruntime_genai",
        model_class="Model",
    ),
    # It carries its own ONNX Runtime. The row is what lets its build for CUDA go into a GPU pack.
    Consumer(
        "sherpa_onnx",
        "sherpa-onnx",
        differs=True,
        gpu_only=("*onnxruntime_providers_cuda.*", "*onnxruntime_providers_tensorrt.*"),
    ),
)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def find_by_file(name: str) -> Consumer | None:
    return next((user for user in CONSUMERS if matches(name, user.files)), None)


def searches_own_folder(name: str) -> bool:
    """Say whether a library opens others in the folder that it was loaded from."""
    return any(user.beside and matches(name, user.files) for user in CONSUMERS)


def is_gpu_part(name: str) -> bool:
    """Say whether some package opens a file of this name only to use the GPU."""
    return any(matches(name, user.gpu_only) for user in CONSUMERS)


def find_by_package(package: str) -> Consumer | None:
    return next((user for user in CONSUMERS if user.package == package), None)

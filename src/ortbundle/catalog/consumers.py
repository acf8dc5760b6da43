"""Other packages that use NVIDIA's libraries in ways that their import tables do not show.

A binary that links a CUDA library needs no row here.
"""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Consumer:
    #: What an app imports. `verify` imports it too.
    package: str
    #: Patterns for the binary that `opens` and `beside` describe.
    files: tuple[str, ...] = ()
    #: The stems of the NVIDIA libraries that it opens by name. Their major versions are read from
    #: the binary's strings.
    opens: tuple[str, ...] = ()
    #: Patterns for what it opens by path, from its own folder or from ONNX Runtime's.
    beside: tuple[str, ...] = ()
    #: A folder with its own CUDA libraries. It loads all of them, so the app must use those too.
    own_cuda: str = ""
    #: Its private copies of libraries, which can be left out if the bundle has them anyway.
    spare: tuple[str, ...] = ()


CONSUMERS = (
    Consumer("torch", own_cuda="torch/lib"),
    Consumer(
        "ctranslate2",
        files=("libctranslate2*.so*", "ctranslate2.dll"),
        opens=("cublas",),
        spare=("cudnn64_9.dll",),
    ),
    Consumer(
        "onnxruntime_genai",
        files=("libonnxruntime-genai.so", "onnxruntime-genai.dll"),
        beside=("*onnxruntime-genai-cuda.*", "libonnxruntime.so*", "onnxruntime.dll"),
    ),
)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def find_by_file(name: str) -> Consumer | None:
    return next((user for user in CONSUMERS if matches(name, user.files)), None)


def find_by_package(package: str) -> Consumer | None:
    return next((user for user in CONSUMERS if user.package == package), None)

"""Small sites in which made-up binaries stand for ONNX Runtime, NVIDIA and other users of CUDA."""

from support import stand_ins
from support.released import inputs
from support.released.binaries import elf

CTRANSLATE2 = "ctranslate2.libs/libctranslate2-1a2b3c4d.so.4.9.5"


def install(site, name, version, files, requires=()):
    inputs.write(site, files)
    stand_ins.record(site, name, version, [site / path for path in files])
    with (site / f"{name.replace('-', '_')}-{version}.dist-info/METADATA").open("a") as metadata:
        metadata.writelines(f"Requires-Dist: {each}\n" for each in requires)
    return {path: site / path for path, data in files.items() if data.startswith(b"\x7fELF")}


def naming(path, name, needs=()):
    """Return a library that has `name` among its strings."""
    return stand_ins.library(path, f'const char name[] = "{name}";', needs=needs).read_bytes()


def cpu_onnxruntime(site):
    files = {"onnxruntime/__init__.py": b"", f"onnxruntime/capi/{inputs.MODULE}": elf("module")}
    install(site, "onnxruntime", "1.32.0", files)
    return site


def onnxruntime_for_cuda_13(site):
    provider = elf("provider", ["libcublas.so.13", "libcudnn.so.9"])
    files = {
        "onnxruntime/__init__.py": b"",
        f"onnxruntime/capi/{inputs.MODULE}": elf("module"),
        "onnxruntime/capi/libonnxruntime_providers_shared.so": elf("shared"),
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": provider,
    }
    install(site, "onnxruntime-gpu", "1.32.0", files)
    return site


def ctranslate2(site, needs=(), more=None):
    """Like the real one, it names cuBLAS only in a string."""
    library = naming(site / CTRANSLATE2, "libcublas.so.12", needs)
    files = {"ctranslate2/__init__.py": b"", CTRANSLATE2: library, **(more or {})}
    return install(site, "ctranslate2", "4.9.5", files)


def torch(site, *, cuda):
    files = {"torch/__init__.py": b"", "torch/lib/libtorch_cpu.so": elf("libtorch_cpu.so")}
    if cuda:
        files["torch/lib/libtorch_cuda.so"] = elf("libtorch_cuda.so", ["libcudart.so.12"])
        files |= {"torch/include/torch.h": b"", "torchgen/__init__.py": b""}
    return install(site, "torch", "2.9.0+cu128" if cuda else "2.9.0+cpu", files)


#: A package that takes its device as CTranslate2 does. On the GPU it opens a library by its name.
SPEECH = b"""import ctypes
def count_gpus():
    return 1
class Model:
    def __init__(self, path, device="cpu", *, device_index=0):
        self.device = "cpu" if device == "cpu" else "cuda"
        self.device_index = device_index
        if self.device == "cuda":
            ctypes.CDLL("%s")
"""

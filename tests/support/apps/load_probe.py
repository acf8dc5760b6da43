"""An app that asks for CUDA in the way named by its argument, and reports what happened as JSON.

It opens libraries by bare name, as ONNX Runtime and cuDNN do.
"""

import ctypes
import importlib
import json
import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
MODEL = os.path.join(os.path.dirname(os.path.abspath(__file__)), "model.onnx")
NVIDIA = re.compile(r"(lib)?(cudart|cublas|cudnn|cufft|curand|nvrtc|nvjitlink)", re.IGNORECASE)


class Subclass(ort.InferenceSession):
    def __init__(self, path):
        with open(path, "rb") as file:
            super().__init__(file.read(), providers=[(CUDA, {"device_id": 0}), CPU])


def on_cpu():
    return ort.InferenceSession(MODEL, providers=[CPU])


def session():
    return ort.InferenceSession(MODEL, providers=[CUDA, CPU])


def subclass():
    assert pickle.loads(pickle.dumps(ort.InferenceSession)) is ort.InferenceSession
    return Subclass(MODEL)


def preload():
    ort.preload_dlls(directory=os.environ.get("APP_CUDA", "/a/folder/on/the/authors/machine"))
    return on_cpu()


def every_provider():
    providers = ort.get_available_providers()
    assert providers[0] == "TensorrtExecutionProvider"
    return ort.InferenceSession(MODEL, providers=providers, provider_options=[{}] * len(providers))


def set_providers():
    made = on_cpu()
    try:
        made.set_providers([CUDA, CPU])
    except RuntimeError as error:
        print(error)
    return on_cpu()


def ort_value():
    try:
        ort.OrtValue.ortvalue_from_numpy(np.zeros(1, np.float32), device_type="cuda")
    except Exception as error:
        print(error)
    return on_cpu()


def threads():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: session(), range(4)))[-1]


def with_callback():
    """The one way that does know of ortbundle. Unfrozen, or with no hook, it is never called."""
    runtime = importlib.import_module("ortbundle.runtime")
    runtime.on_cpu_fallback(lambda problem: print("told:", problem.code, problem.facts))
    made = threads()
    print("status:", json.dumps(runtime.status()))
    return made


def prefer_gpu():
    options = ort.SessionOptions()
    options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
    return ort.InferenceSession(MODEL, options)


def second_gpu():
    return ort.InferenceSession(MODEL, providers=[(CUDA, {"device_id": 1}), CPU])


def one_string():
    return ort.InferenceSession(MODEL, providers=CUDA)


def pairs_from_json():
    return ort.InferenceSession(MODEL, providers=[[CUDA, {"device_id": 0}], CPU])


def too_few_options():
    return ort.InferenceSession(MODEL, providers=[CUDA, CPU], provider_options=[{}])


def mapped():
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
    return sorted({os.fsdecode(row[5]) for row in rows if len(row) == 6})


def by_name(pattern):
    """Open a library that is already in the process, by its name alone."""
    names = [name for path in mapped() if re.match(pattern, name := os.path.basename(path))]
    return ctypes.CDLL(names[0]) if names else None


def cudnn_answers():
    cudnn = by_name(r"libcudnn\.so")
    parts = ("Ops", "Cnn", "Adv") if cudnn else ()
    return {part: getattr(cudnn, f"cudnn{part}VersionCheck")() for part in parts}


def nvrtc_compiles():
    nvrtc = by_name(r"libnvrtc\.so")
    if nvrtc is None:
        return False
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    source = b'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"twice.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, 0, None) != 0:
        return False
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    ptx = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetPTX(program, ptx)
    return b".entry twice" in ptx.value


def engines_as_graph_opens_them(version):
    """cuDNN opens these only on a GPU. Like its graph library, we search LD_LIBRARY_PATH first."""
    for part in ("engines_precompiled", "engines_runtime_compiled", "heuristic"):
        for form in (version, version.rpartition(".")[0]):
            ctypes.CDLL(f"libcudnn_{part}.so.{form}")


def child_environment():
    return subprocess.run(["/usr/bin/env", "-0"], capture_output=True).stdout


def main(way, depth="shallow", cudnn_version=None):
    before = child_environment()
    made = globals()[way]()
    image = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    report = {
        "provider": made.get_providers()[0],
        "result": made.run(None, {"image": image})[0].ravel().tolist(),
    }
    if depth == "deep":
        report |= {"cudnn": cudnn_answers(), "nvrtc": nvrtc_compiles()}
        if report["cudnn"]:
            engines_as_graph_opens_them(cudnn_version)
    report["libraries"] = [path for path in mapped() if NVIDIA.match(os.path.basename(path))]
    report["environment_changed"] = child_environment() != before
    print("\n" + json.dumps(report))


main(*sys.argv[1:])

"""`app FOLDER [PATTERN...]`: use ONNX Runtime as apps do, and write down what came of it.

Each pattern runs in a child that is forked before anything has asked for CUDA. FOLDER has the
models, and gets for each pattern its standard output and error, and its result as JSON.
"""

import json
import multiprocessing
import os
import pathlib
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnxruntime as ort

CUDA, CPU, TENSORRT = (f"{name}ExecutionProvider" for name in ("CUDA", "CPU", "Tensorrt"))
MODEL = "flatten.onnx"
X = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
PATTERNS = {}


def pattern(function):
    PATTERNS[function.__name__] = function
    return function


def used(session):
    device = session.get_provider_options().get(CUDA, {}).get("device_id")
    return [session.get_providers(), device, session.run(None, {"x": X})[0].tolist()]


def session(*arguments, **keywords):
    return ort.InferenceSession(MODEL, *arguments, **keywords)


def on_gpu(_=None):
    return used(session(providers=[CUDA, CPU]))


def on_device(number):
    return used(session(providers=[(CUDA, {"device_id": number}), CPU]))


def options_with(method, *arguments):
    options = ort.SessionOptions()
    getattr(options, method)(*arguments)
    return options


def value(*arguments, **keywords):
    made = ort.OrtValue.ortvalue_from_numpy(X, *arguments, **keywords)
    return [made.device_name(), made.numpy().tolist()]


def bound(providers, *device):
    made = session(providers=providers)
    binding = made.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", *device)
    print("bound")
    made.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0].tolist()


def in_workers(method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(on_gpu).result()


PATTERNS |= {
    "no_providers": lambda: used(session()),
    "cpu": lambda: used(session(providers=[CPU])),
    "cuda_and_cpu": on_gpu,
    "cuda_alone": lambda: used(session(providers=[CUDA])),
    "cpu_first": lambda: used(session(providers=[CPU, CUDA])),
    "positional_tuple": lambda: used(session(None, (CUDA, CPU))),
    "paired_options": lambda: used(session(None, [CUDA, CPU], [{"device_id": 1}, {}])),
    "second_gpu": lambda: on_device("1"),
    "absent_gpu": lambda: on_device(7),
    "unknown_option": lambda: used(session(providers=[(CUDA, {"no_such": 1}), CPU])),
    "unknown_provider": lambda: used(session(providers=["NoSuchProvider", CUDA, CPU])),
    "every_provider": lambda: used(session(providers=ort.get_available_providers())),
    "tensorrt_alone": lambda: used(session(providers=[TENSORRT])),
    "generator": lambda: used(session(providers=(name for name in (CUDA, CPU)))),
    "filter": lambda: used(session(providers=filter(None, [CUDA, CPU]))),
    "one_string": lambda: used(session(providers=CUDA)),
    "pairs_from_json": lambda: used(session(providers=[[CUDA, {}], CPU])),
    "malformed_pair": lambda: used(session(providers=[(CUDA, "fast"), CPU])),
    "no_fallback": lambda: used(session(providers=[CUDA, CPU], enable_fallback=0)),
    "bytes": lambda: used(ort.InferenceSession(pathlib.Path(MODEL).read_bytes(), None, [CUDA])),
    "absent_model": lambda: ort.InferenceSession("absent.onnx", providers=[CUDA, CPU]),
    "damaged_model": lambda: ort.InferenceSession(b"\xff" * 9, providers=[CUDA, CPU]),
    "wrong_input": lambda: session(providers=[CUDA, CPU]).run(None, {"x": X.astype(int)}),
    "add_provider": lambda: used(session(options_with("add_provider", CUDA, {}))),
    "add_provider_unused": lambda: options_with("add_provider", CUDA, {}).has_providers(),
    "no_cpu_nodes": lambda: used(
        session(
            options_with("add_session_config_entry", "session.disable_cpu_ep_fallback", "1"), [CUDA]
        )
    ),
    "what_is_available": lambda: [ort.get_device(), ort.get_available_providers()],
    "value_on_cpu": value,
    "value_on_gpu": lambda: value("cuda"),
    "value_on_second_gpu": lambda: value(device_type="cuda", device_id=1),
    "value_on_absent_gpu": lambda: value("cuda", 7),
    "empty_value": lambda: ort.OrtValue.ortvalue_from_shape_and_type([2], "f4", "cuda").shape(),
    "device": lambda: ort.OrtDevice.make("cuda", 1).device_id(),
    "memory_info": lambda: bool(memory_info()),
    "bind_to_cpu": lambda: bound([CUDA, CPU]),
    "bind_to_gpu": lambda: bound([CUDA, CPU], "cuda"),
    "bind_to_second_gpu": lambda: bound([(CUDA, {"device_id": 1}), CPU], "cuda", 1),
    "bind_cpu_session_to_gpu": lambda: bound([CPU], "cuda"),
    "pickled_session": lambda: len(pickle.dumps(session(providers=[CUDA, CPU]))),
    "pickled_class": lambda: pickle.loads(pickle.dumps(ort.InferenceSession)).__name__,
    "threads": lambda: list(ThreadPoolExecutor(4).map(on_gpu, range(4))),
    "fork": lambda: in_workers("fork"),
    "spawn": lambda: in_workers("spawn"),
}


def memory_info():
    allocator = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    return ort.OrtMemoryInfo("Cuda", allocator, 0, ort.OrtMemType.DEFAULT)


@pattern
def shared_allocator():
    ort.create_and_register_allocator_v2(CUDA, memory_info(), {}, ort.OrtArenaCfg({}))


def preferring_gpu():
    policy = ort.OrtExecutionProviderDevicePolicy.PREFER_GPU
    return options_with("set_provider_selection_policy", policy)


@pattern
def prefer_gpu():
    return used(session(preferring_gpu()))


@pattern
def preload():
    ort.preload_dlls()
    return on_gpu()


@pattern
def set_providers():
    made = session(providers=[CPU])
    made.set_providers([CUDA, CPU])
    return used(made)


@pattern
def back_to_cpu():
    made = session(providers=[CUDA, CPU])
    made.set_providers([CPU])
    return used(made)


@pattern
def own_fallback():
    try:
        return value("cuda")
    except RuntimeError:
        return value("cpu")


@pattern
def sparse_to_gpu():
    shape, indices, cpu = [2, 2], np.array([0], np.int64), ort.OrtDevice.make("cpu", 0)
    sparse = ort.SparseTensor.sparse_coo_from_numpy(shape, X.ravel()[:1], indices, cpu)
    return sparse.to_cuda(ort.OrtDevice.make("cuda", 0)).device_name()


class Picklable(ort.InferenceSession):
    def __init__(self):
        super().__init__(pathlib.Path(MODEL), providers=[CUDA, CPU])

    def __reduce__(self):
        return Picklable, ()


@pattern
def subclass():
    return used(pickle.loads(pickle.dumps(Picklable())))


def from_package(options):
    package = ort.ModelPackageContext("package")
    component = package.select_component("flatten", ort.ModelPackageOptions(options))
    return used(component.create_session())


@pattern
def package_on_gpu():
    return from_package(options_with("add_provider", CUDA, {}))


@pattern
def package_preferring_gpu():
    return from_package(preferring_gpu())


def first_provider(model, device, *names):
    """The pattern `MODEL,DEVICE,PROVIDER...` only makes a session."""
    providers = [(f"{name}ExecutionProvider", {"device_id": device}) for name in names]
    return ort.InferenceSession(f"{model}.onnx", providers=[*providers, CPU]).get_providers()[0]


def run(name):
    for number, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{name}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    try:
        outcome = {"result": first_provider(*name.split(",")) if "," in name else PATTERNS[name]()}
    except Exception as error:
        print(repr(error), file=sys.stderr)
        outcome = {"raised": [kind.__name__ for kind in type(error).__mro__]}
    pathlib.Path(f"{name}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    multiprocessing.freeze_support()
    os.chdir(sys.argv[1])
    for name in sys.argv[2:] or PATTERNS:
        pathlib.Path(f"{name}.json").write_text('{"crashed": true}')
        child = multiprocessing.get_context("fork").Process(target=run, args=(name,))
        child.start()
        child.join()

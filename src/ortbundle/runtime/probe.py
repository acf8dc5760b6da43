"""The part of `ortbundle verify` that runs inside the bundle. It observes; `verify` judges.

`APP --ortbundle-probe FOLDER` reads `request.json` there and writes `answer.json`. The answer is
written again before each step, so that after a crash it names the step. A newer `verify` talks to
this code in older bundles: add fields to either file, and change none.
"""

import ctypes
import importlib
import itertools
import json
import os
import re
from collections.abc import Callable
from typing import Any

from ortbundle.runtime import compute, diagnosis, host, libraries, process, sessions, trials
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.manifest import Provider
from ortbundle.runtime.providers import CPU, CUDA, is_on_cpu

_CUDNN_CHECKS = {
    8: ("OpsInfer", "OpsTrain", "CnnInfer", "CnnTrain", "AdvInfer", "AdvTrain"),
    9: ("Ops", "Cnn", "Adv"),
}
_KERNEL = b'extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }'


def run(bundle: Libraries, folder: str) -> int:
    with open(os.path.join(folder, "request.json"), encoding="utf-8") as file:
        request = json.load(file)
    # An older probe does not repeat this, which is how `verify` knows that it was ignored.
    answer: dict[str, Any] = {"given": request.get("given")}
    bundle.manifest.settings["on-cpu-fallback"] = "silent"

    def step(name: str, work: Callable[[], object]) -> None:
        _write(folder, {**answer, "step": name})
        try:
            answer[name] = work()
        except Exception as error:
            answer.setdefault("errors", {})[name] = str(error.__cause__ or error)

    if libraries.packs:
        step("pack", lambda: libraries.packs.impose(request.get("pack", "")))
        bundle = libraries.current or bundle
    bundle.probing, others = True, bundle.manifest.other_providers
    if bundle.manifest.target.cuda is None:
        if "errors" not in answer:
            step("alone", lambda: _alone(request["models"][0]))
        if not (others or bundle.no_pack):
            step("compute", lambda: _compute(request, folder, CPU))
    else:
        step("machine", lambda: _machine(bundle, request["stand_in"]))
        step("libraries", lambda: _libraries(bundle))
    if bundle.manifest.target.cuda is not None and not bundle.faults:
        step("names", lambda: {name: _open(name) for name in request["names"]})
        step("imports", lambda: [importlib.import_module(n).__name__ for n in request["imports"]])
        step("cudnn", lambda: _cudnn(bundle))
        step("nvrtc", lambda: _nvrtc(bundle))
        step("provider", lambda: _provider(request["models"][0], answer.get("machine") is None))
        if answer.get("machine") is None and answer.get("provider", {}).get("on_gpu"):
            step("compute", lambda: _compute(request, folder, CUDA))
    if others and "errors" not in answer:
        step("others", lambda: [_other(bundle, provider, request) for provider in others])
        usable = [row for row in answer.get("others", ()) if not (row["error"] or row["problem"])]
        if usable and answer.get("machine", True):
            answer["computed_by"] = usable[0]["title"]
            step("compute", lambda: _compute(request, folder, usable[0]["name"]))
    step("outside", lambda: _outside(bundle))
    _write(folder, {**answer, "step": None})
    return 0


def _write(folder: str, answer: dict[str, Any]) -> None:
    with open(os.path.join(folder, "answer.json"), "w", encoding="utf-8") as file:
        json.dump(answer, file)


def _alone(model: str) -> bool:
    compute.on_cpu(model, {})
    return True


def _machine(bundle: Libraries, stand_in: str | None) -> dict[str, Any] | None:
    problem = diagnosis.of_machine(bundle.manifest)
    if stand_in and problem and problem.code in ("no-driver", "driver-too-old"):
        # An old driver is in the process already, and lacks functions that the provider binds.
        ctypes.CDLL(stand_in, ctypes.RTLD_GLOBAL)
    return problem._asdict() if problem else None


def _libraries(bundle: Libraries) -> dict[str, str]:
    bundle.load()
    return {path: fault.cause for path, fault in bundle.faults.items()}


def _open(name: str) -> str | None:
    """Open a library as NVIDIA's do, by its bare name. Return the loader's error, if any."""
    try:
        host.load_by_name(name)
    except OSError as error:
        return str(error)
    return None


def _vendored(bundle: Libraries, is_wanted: Callable[[str], object]) -> ctypes.CDLL | None:
    for path in bundle.manifest.load_order:
        if is_wanted(path.rpartition("/")[2]):
            return host.load_by_path(bundle.path(path))
    return None


def _cudnn(bundle: Libraries) -> dict[str, int] | None:
    """Each of these calls makes cuDNN open one of its parts, in its own way."""
    cudnn = _vendored(bundle, process.is_main_cudnn)
    if cudnn is None:
        return None
    parts = _CUDNN_CHECKS[8 if bundle.manifest.target.cudnn == 8 else 9]
    # Asked for a part that was left out, cuDNN would end the process.
    absent = " ".join(entry.name.replace("_", "") for entry in bundle.manifest.left_out)
    present = (part for part in parts if f"cudnn{part.lower()}" not in absent)
    return {part: getattr(cudnn, f"cudnn{part}VersionCheck")() for part in present}


def _nvrtc(bundle: Libraries) -> int | None:
    """Compiling makes NVRTC open its builtins."""
    nvrtc = _vendored(bundle, re.compile(r"libnvrtc\.so|nvrtc64_[\d_]+\.dll").match)
    if nvrtc is None:
        return None
    program = ctypes.c_void_p()
    status: int = nvrtc.nvrtcCreateProgram(ctypes.byref(program), _KERNEL, b"k.cu", 0, None, None)
    return status or nvrtc.nvrtcCompileProgram(program, 0, None)


def _provider(model: str, gpu_is_usable: bool) -> dict[str, Any]:
    ort = importlib.import_module("onnxruntime")
    if not gpu_is_usable and sessions.crashes_without_gpu(ort):
        return {"tried": False}
    try:
        session = ort.InferenceSession(model, providers=[CUDA], enable_fallback=0)
    except RuntimeError as error:
        # With no GPU, an error from the driver call is as far as it can get.
        if not re.search(r"CUDA failure \d+", str(error)):
            raise
        return {"tried": True, "loaded": True, "on_gpu": False}
    # A provider that fails to load gives a session on the CPU, and no error.
    on_gpu = not is_on_cpu(session)
    return {"tried": True, "loaded": on_gpu, "on_gpu": on_gpu}


def _other(bundle: Libraries, provider: Provider, request: dict[str, Any]) -> dict[str, Any]:
    """Load it on any machine. `problem` says why it could not compute on this one."""
    ort, problem = importlib.import_module("onnxruntime"), trials.obstacle(bundle, provider)
    for path in request["stand_ins"] if provider.cuda else ():
        try:
            host.load_driver(os.path.basename(path))
        except OSError:
            host.load_by_path(path)
    error, name = trials.start(ort, bundle, provider), trials.name_of(provider)
    problem = problem or trials.absent(ort, provider)
    if not (error or problem):
        try:
            ort.InferenceSession(request["models"][0], providers=[name], enable_fallback=0)
        except Exception as failure:
            # A virtual machine lists a display adapter that no provider can use.
            problem = trials.failed(provider, str(failure))
    facts = {"title": provider.title, "name": name, "error": error}
    return {**facts, "problem": problem and problem._asdict()}


def _compute(request: dict[str, Any], folder: str, provider: str) -> list[dict[str, Any]]:
    models = itertools.zip_longest(request["models"], request.get("given", ()))
    return [compute.compare(model, provider, folder, given or {}) for model, given in models]


def _outside(bundle: Libraries) -> list[str]:
    theirs = (path for provider in bundle.manifest.providers for path in provider.files)
    loaded = process.cuda_libraries((*bundle.manifest.load_order, *theirs))
    return [path for path in loaded if not process.is_inside(path, bundle.root)]

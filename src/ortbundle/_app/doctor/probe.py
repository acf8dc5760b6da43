"""The part of `ortbundle verify` that runs inside the bundle. It only records what happens.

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
from types import ModuleType
from typing import Any

from ortbundle._app.boot import libraries
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import driver, gpu_support, host, process
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.providers import CPU, CUDA, FIRST_WITHOUT_CRASH, is_on_cpu, parse_release
from ortbundle._app.doctor import c_api, compute
from ortbundle._app.ort import consumers, diagnosis, patches, trials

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
    app = bundle

    def step(name: str, work: Callable[[], object]) -> None:
        _write_answer(folder, {**answer, "step": name})
        try:
            answer[name] = work()
        except Exception as error:
            answer.setdefault("errors", {})[name] = str(error.__cause__ or error)

    if packs := libraries.packs:
        step("pack", lambda: packs.force_pack(request.get("pack", "")))
        bundle = libraries.current or bundle
    bundle.probing, others = True, bundle.manifest.other_providers
    has_provider = bundle.manifest.target.cuda is not None
    has_cuda = has_provider or any(row.cuda for row in bundle.manifest.consumers)
    has_module = libraries.has_onnxruntime()
    if has_provider:
        step("machine", lambda: _check_machine(bundle, request["stand_in"]))
    elif "errors" not in answer:
        # A provider binds to the first ONNX Runtime that was loaded, so the module has to wait.
        step("copies", lambda: _try_c_libraries(bundle, request))
        answer["alone"] = bool(answer.get("copies")) and not has_module
        if has_module:
            step("alone", lambda: _run_on_cpu(request["models"][0]))
        if has_module and not (others or packs):
            step("compute", lambda: _compare_models(request, folder, CPU))
    if has_cuda:
        step("libraries", lambda: _load_libraries(bundle))
    if has_cuda and not bundle.bad_files:
        step("imports", lambda: [importlib.import_module(n).__name__ for n in request["imports"]])
        step("names", lambda: {name: _open_by_name(name) for name in request["names"]})
        step("parts", lambda: _load_parts(bundle, request.get("parts", ())))
        step("unguarded", lambda: _list_unguarded(bundle))
        step("cudnn", lambda: _check_cudnn(bundle))
        step("nvrtc", lambda: _check_nvrtc(bundle))
    if has_provider and not bundle.bad_files:
        step("provider", lambda: _try_cuda(request["models"][0], answer.get("machine") is None))
        if answer.get("machine") is None and answer.get("provider", {}).get("on_gpu"):
            step("compute", lambda: _compare_models(request, folder, CUDA))
        step("copies", lambda: _try_c_libraries(bundle, request))
    if others and "errors" not in answer:
        step("others", lambda: [_try_other_provider(bundle, each, request) for each in others])
        usable = [row for row in answer.get("others", ()) if not (row["error"] or row["problem"])]
        if usable and answer.get("machine", True):
            answer["computed_by"] = usable[0]["title"]
            step("compute", lambda: _compare_models(request, folder, usable[0]["name"]))
    if (
        has_module
        and patches.is_needed(bundle.for_onnxruntime)
        and "errors" not in answer
        and not bundle.bad_files
    ):
        step("renamed", lambda: _find_renamed(request["models"][0]))
    step("outside", lambda: _list_loaded_from_outside(bundle, app))
    _write_answer(folder, {**answer, "step": None})
    return 0


def _write_answer(folder: str, answer: dict[str, Any]) -> None:
    with open(os.path.join(folder, "answer.json"), "w", encoding="utf-8") as file:
        json.dump(answer, file)


def _run_on_cpu(model: str) -> bool:
    compute.run_on_cpu(model, {})
    return True


def _try_c_libraries(bundle: Libraries, request: dict[str, Any]) -> list[str]:
    """A process can have the CUDA provider of one build only, so no second one is loaded."""
    rows = bundle.manifest.c_api_users
    # A package's own copy is preloaded only for the sake of its provider.
    served = [row.library for row in rows if row.preload and not row.is_shared]
    if bundle.manifest.target.cuda:
        served = [row.library for row in rows if row.is_shared]
    paths = list(dict.fromkeys(row.library for row in rows))
    for library in sorted(paths, key=lambda path: path not in served[:1]):
        if with_cuda := library in served[:1] and bundle.load():
            _load_driver(request["stand_ins"])
        c_api.try_library(bundle.path(library), request["models"][0], with_cuda=with_cuda)
    return paths


def _load_driver(stand_ins: list[str]) -> None:
    for path in stand_ins:
        try:
            host.load_driver(os.path.basename(path))
        except OSError:
            host.load_by_path(path)


def _load_parts(bundle: Libraries, paths: list[str]) -> None:
    """Load what a package opens by its path once it uses the GPU."""
    for path in paths:
        host.load_by_path(bundle.path(path))


def _check_machine(bundle: Libraries, stand_in: str | None) -> dict[str, Any] | None:
    problem = diagnosis.check_machine(bundle.manifest)
    found, needed = driver.query(), (bundle.manifest.target.cuda or 0) * 1000
    # If no driver would help this GPU, the problem does not mention that the driver is old.
    is_old = found is not None and gpu_support.is_driver_too_old(found.cuda, needed)
    if stand_in and problem and (is_old or problem.code in ("no-driver", "driver-too-old")):
        # An old driver is in the process already, and lacks functions that the provider binds.
        ctypes.CDLL(stand_in, ctypes.RTLD_GLOBAL)
    return problem._asdict() if problem else None


def _load_libraries(bundle: Libraries) -> dict[str, str]:
    bundle.load()
    return {path: bad.cause for path, bad in bundle.bad_files.items()}


def _open_by_name(name: str) -> str | None:
    """Open a library as NVIDIA's do, by its bare name. Return the loader's error, if any."""
    try:
        host.load_by_name(name)
    except OSError as error:
        return str(error)
    return None


def _list_unguarded(bundle: Libraries) -> list[str]:
    rows = (row for row in bundle.manifest.consumers if row.device_module)
    return [row.title for row in rows if row.package not in consumers.guarded]


def _load_vendored(bundle: Libraries, is_wanted: Callable[[str], object]) -> ctypes.CDLL | None:
    for path in bundle.manifest.load_order:
        if is_wanted(path.rpartition("/")[2]):
            return host.load_by_path(bundle.path(path))
    return None


def _check_cudnn(bundle: Libraries) -> dict[str, int] | None:
    """Each of these calls makes cuDNN open one of its parts, in its own way."""
    cudnn = _load_vendored(bundle, process.is_main_cudnn)
    if cudnn is None:
        return None
    parts = _CUDNN_CHECKS[8 if cudnn._name.endswith((".so.8", "_8.dll")) else 9]
    # Asked for a part that was left out, cuDNN would end the process.
    absent = " ".join(entry.name.replace("_", "") for entry in bundle.manifest.left_out)
    present = (part for part in parts if f"cudnn{part.lower()}" not in absent)
    return {part: getattr(cudnn, f"cudnn{part}VersionCheck")() for part in present}


def _check_nvrtc(bundle: Libraries) -> int | None:
    """Compiling makes NVRTC open its builtins."""
    nvrtc = _load_vendored(bundle, re.compile(r"libnvrtc\.so|nvrtc64_[\d_]+\.dll").match)
    if nvrtc is None:
        return None
    program = ctypes.c_void_p()
    status: int = nvrtc.nvrtcCreateProgram(ctypes.byref(program), _KERNEL, b"k.cu", 0, None, None)
    return status or nvrtc.nvrtcCompileProgram(program, 0, None)


def _try_cuda(model: str, gpu_is_usable: bool) -> dict[str, Any]:
    ort = importlib.import_module("onnxruntime")
    if not gpu_is_usable and parse_release(ort) < FIRST_WITHOUT_CRASH:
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


def _try_other_provider(
    bundle: Libraries, provider: Provider, request: dict[str, Any]
) -> dict[str, Any]:
    """Load it on any machine. `problem` says why it could not compute on this one."""
    ort = importlib.import_module("onnxruntime")
    problem = trials.check_without_loading(bundle, provider)
    _load_driver(request["stand_ins"] if provider.cuda else [])
    error, name = trials.load_and_register(ort, bundle, provider), trials.get_name(provider)
    problem = problem or trials.check_device_list(ort, provider)
    if not (error or problem):
        problem = _try_session(ort, provider, request["models"][0])
    facts = {"title": provider.title, "name": name, "error": error}
    return {**facts, "problem": problem and problem._asdict()}


def _try_session(ort: ModuleType, provider: Provider, model: str) -> Problem | None:
    """A virtual machine lists a display adapter that no provider can use."""
    names = [trials.get_name(provider)]
    try:
        session = ort.InferenceSession(model, providers=names, enable_fallback=0)
    except Exception as error:
        return trials.explain_failure(provider, str(error))
    if is_on_cpu(session):
        return trials.explain_failure(provider, "the session did not get it")
    return None


def _compare_models(request: dict[str, Any], folder: str, provider: str) -> list[dict[str, Any]]:
    models = itertools.zip_longest(request["models"], request.get("given", ()))
    return [
        compute.compare_with_cpu(model, provider, folder, given or {}) for model, given in models
    ]


def _find_renamed(model: str) -> list[str]:
    ort = importlib.import_module("onnxruntime")
    return patches.find_renamed(ort.InferenceSession(model, providers=[CPU]))


def _list_loaded_from_outside(bundle: Libraries, app: Libraries) -> list[str]:
    of_providers = (path for provider in bundle.manifest.providers for path in provider.files)
    loaded = process.list_cuda_libraries((*bundle.manifest.load_order, *of_providers))
    # A package of the app may bring a library of its own, as CTranslate2 does cuDNN's main one.
    roots = [bundle.root, app.root] if app.manifest.consumers else [bundle.root]
    return [path for path in loaded if not any(process.is_inside(path, root) for root in roots)]

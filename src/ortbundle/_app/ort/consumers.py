"""Keep the app's other users of CUDA, such as CTranslate2, off a GPU that they cannot use.

Left alone, such a package takes any GPU that the driver reports. It finds out that cuBLAS is
missing only in the middle of its work, and a missing part of cuDNN ends the process.
"""

import functools
import itertools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ortbundle._app.boot import libraries
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common.manifest import Consumer
from ortbundle._app.common.problem import Problem
from ortbundle._app.ort import diagnosis, fallback

_Function = Callable[..., Any]
_ON_CPU = {"device": "cpu", "device_index": 0}
#: The packages in which a call that takes a device was found and guarded.
guarded: set[str] = set()


def check_without_loading(bundle: Libraries, consumer: Consumer, device: int = 0) -> Problem | None:
    """Return what the files and NVIDIA's driver tell. No library of the bundle is loaded."""
    manifest, override = bundle.manifest, diagnosis.get_override()
    if override == "off":
        return diagnosis.explain_turned_off()
    bad_files = bundle.select_for_cuda(bundle.check(manifest.files) | bundle.bad_files)
    if problem := diagnosis.check_files(bundle, bad_files):
        return problem
    if (row := _find_row(bundle, consumer)) is None:
        return diagnosis.explain_not_in_pack(consumer.title)
    target = manifest.target._replace(cuda=row.cuda)
    own = manifest._replace(target=target, oldest_driver=row.oldest_driver, gpus=row.gpus)
    return None if override else diagnosis.check_machine(own, device)


def check(consumer: Consumer, device: int = 0) -> Problem | None:
    """Return why a package cannot use the GPU with this number."""
    bundle = libraries.current
    assert bundle is not None
    bundle.load()
    if problem := check_without_loading(bundle, consumer, device):
        return problem
    row = _find_row(bundle, consumer)
    assert row is not None
    return diagnosis.check_libraries_by_name(row.opens, row.cuda, None)


def _find_row(bundle: Libraries, consumer: Consumer) -> Consumer | None:
    """An app with GPU packs only names its users of CUDA. The pack says what they need."""
    return next((row for row in bundle.manifest.consumers if row.package == consumer.package), None)


def guard_devices(consumer: Consumer, module: ModuleType) -> None:
    """Wrap each function and constructor of `module` that has a parameter `device`."""
    for name, member in list(vars(module).items()):
        owner, attribute = (member, "__init__") if isinstance(member, type) else (module, name)
        original = getattr(owner, attribute)
        parameters = _list_parameters(original)
        if name == consumer.device_counter:
            setattr(owner, attribute, _guard_counter(consumer, original))
        elif name == consumer.model_class:
            setattr(owner, attribute, _explain_failure(consumer, original))
            guarded.add(consumer.package)
        elif "device" in parameters and not consumer.model_class:
            setattr(owner, attribute, _guard_call(consumer, original, parameters))
            guarded.add(consumer.package)


def _list_parameters(function: object) -> list[str]:
    if code := getattr(function, "__code__", None):
        return list(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    # pybind11 gives a signature only as the first line of the docstring.
    signature = (function.__doc__ or "").partition("\n")[0] if callable(function) else ""
    return re.findall(r"(?:\(|, )(\w+): ", signature)


def _guard_call(consumer: Consumer, original: _Function, parameters: list[str]) -> _Function:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(parameters, args, strict=False)) | kwargs
        device = given.get("device")
        if not (isinstance(device, str) and device.lower() in ("auto", "cuda")):
            return original(*args, **kwargs)
        index = given.get("device_index", 0)
        numbers = index if isinstance(index, list | tuple) else [index]
        problems = (check(consumer, number) for number in numbers if isinstance(number, int))
        if problem := next(filter(None, problems), None):
            if device.lower() == "cuda":
                raise fallback.CudaUnavailable(problem)
            _report(problem)
            named = itertools.zip_longest(parameters[: len(args)], args)
            args = tuple(_ON_CPU.get(name, value) for name, value in named)
            kwargs = {name: _ON_CPU.get(name, value) for name, value in kwargs.items()}
        return original(*args, **kwargs)

    return call


def _explain_failure(consumer: Consumer, original: _Function) -> _Function:
    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except RuntimeError as error:
            # Ignore paths, because that of a model often has "cuda" in it.
            text = re.sub(r"\S*[/\\]\S*", "", str(error))
            if "cuda" in text.lower() and (problem := check(consumer)):
                raise fallback.CudaUnavailable(problem) from error
            raise

    return call


def _guard_counter(consumer: Consumer, original: _Function) -> _Function:
    @functools.wraps(original)
    def count() -> Any:
        if not (found := original()):
            return found
        problems = [check(consumer, number) for number in range(found)]
        if all(problems) and problems[0]:
            _report(problems[0], may_raise=False)
            return 0
        return found

    return count


def _report(problem: Problem, may_raise: bool = True) -> None:
    """Act on the setting `on-cpu-fallback`, unless the app's user has asked for the CPU."""
    assert libraries.current is not None
    policy = libraries.current.manifest.fallback_policy
    if diagnosis.get_override() != "off":
        fallback.report(problem, "warn" if policy == "error" and not may_raise else policy)

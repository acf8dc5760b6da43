"""Which of the bundle's providers can be used on this machine, and why the others cannot."""

import contextlib
import importlib
import sys
from types import ModuleType

from ortbundle._app.boot import forks, libraries
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import providers
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.problem import Problem
from ortbundle._app.ort import diagnosis, fallback, plug_ins


def execution_providers() -> list[str]:
    """Return the `providers` for a session on this machine: the best that works, and the CPU.

    CUDA comes between them where a plug-in is preferred to it.
    It imports ONNX Runtime and registers a plug-in. It may initialise NVIDIA's driver, so fork
    before, not after. Where only the CPU is left, the setting `on-cpu-fallback` applies.
    """
    ort = importlib.import_module("onnxruntime")
    bundle = libraries.current and libraries.current.for_onnxruntime
    if bundle and bundle.manifest.providers:
        name, problem = find_best_provider(ort, bundle)
        names = [name, *_list_working_fallbacks(bundle, name)] if name else [providers.CPU]
    else:
        names = [n for n in ort.get_available_providers() if n not in providers.NOT_OFFERED]
        problem = None
        wants_cuda = bundle and bundle.manifest.settings.get("cuda") is not False
        if bundle and bundle.changes and wants_cuda and len(names) == 1:
            problem = diagnosis.explain_changed_packages(bundle)
    if bundle and problem and diagnosis.get_override() != "off":
        fallback.report(problem, bundle.manifest.fallback_policy)
    return names


def _list_working_fallbacks(bundle: Libraries, first: str) -> list[str]:
    """Return the providers for a model that the best one cannot take."""
    rows = {get_name(row): row for row in bundle.manifest.providers}
    names = list(rows)
    fallbacks = providers.list_fallbacks(names[names.index(first) :])
    return [
        name
        for name in fallbacks
        if not (rows[name].runs_on and check_without_loading(bundle, rows[name]))
    ]


def find_best_provider(ort: ModuleType, bundle: Libraries) -> tuple[str, Problem | None]:
    """Return the name of the first provider for a GPU that works, or else why there is none."""
    problems = []
    for provider in (provider for provider in bundle.manifest.providers if provider.runs_on):
        if (problem := try_provider(ort, bundle, provider)) is None:
            return get_name(provider), None
        problems.append(problem)
    return "", choose_problem(
        [bundle.explain_no_pack(), *problems] if bundle.explain_no_pack else problems
    )


def choose_problem(problems: list[Problem]) -> Problem | None:
    """Return the first, but put a missing NVIDIA driver last: another GPU would have done."""
    return min(problems, key=lambda problem: problem.code == "no-driver", default=None)


def get_name(provider: Provider) -> str:
    """Return the provider's name. For some plug-ins it is empty until their package is imported."""
    module = sys.modules.get(provider.module)
    one = getattr(module, "get_ep_name", str)
    return provider.name or str(one() or next(iter(getattr(module, "get_ep_names", list)()), ""))


def find_named(bundle: Libraries, argument: object) -> list[Provider]:
    """Return the other providers that a `providers` argument, however malformed, is meant for."""
    rows, text = bundle.manifest.other_providers, str(argument)
    return [row for row in rows if (name := get_name(row)) and name in text]


def check_without_loading(bundle: Libraries, provider: Provider) -> Problem | None:
    """Return what the files and NVIDIA's driver tell. No library of the bundle is loaded."""
    manifest, override = bundle.manifest, diagnosis.get_override()
    if override == "off":
        return diagnosis.explain_turned_off()
    if not provider.files:
        problem = diagnosis.check_files(
            bundle, bundle.select_for_cuda(bundle.check(manifest.files))
        )
        return problem or (None if override else diagnosis.check_machine(manifest))
    if bad_files := plug_ins.find_bad_files(bundle, provider):
        return diagnosis.check_files(bundle, bad_files)
    if provider.cuda and not override:
        target = manifest.target._replace(cuda=provider.cuda)
        own = manifest._replace(target=target, oldest_driver=provider.oldest_driver)
        return diagnosis.check_machine(own._replace(gpus=provider.gpus))
    return None


def try_provider(ort: ModuleType, bundle: Libraries, provider: Provider) -> Problem | None:
    """Load and register a provider once, and check that ONNX Runtime lists a device for it."""
    if (problem := check_without_loading(bundle, provider)) or not provider.files:
        return problem
    with forks.lock:
        if provider not in bundle.tried_providers:
            error = load_and_register(ort, bundle, provider)
            bundle.tried_providers[provider] = (
                explain_failure(provider, error) if error else check_device_list(ort, provider)
            )
    return bundle.tried_providers[provider]


def load_and_register(ort: ModuleType, bundle: Libraries, provider: Provider) -> str:
    """Load a provider's libraries and register its plug-in. Return the error, if any."""
    if (error := plug_ins.load(bundle, provider)) or not provider.module:
        return error
    try:
        module = importlib.import_module(provider.module)
        if check_device_list(ort, provider):
            with bundle.guard():
                ort.register_execution_provider_library(
                    get_name(provider), module.get_library_path()
                )
    except Exception as exception:
        # The app may have registered it under this name.
        return "" if "already registered" in str(exception) else str(exception)
    return ""


def check_device_list(ort: ModuleType, provider: Provider) -> Problem | None:
    """Return a problem if ONNX Runtime lists no device for it. Before 1.22 it has no list."""
    with contextlib.suppress(AttributeError):
        if all(device.ep_name != get_name(provider) for device in ort.get_ep_devices()):
            return _explain_no_device(provider)
    return None


def _explain_no_device(provider: Provider) -> Problem:
    return Problem(
        "no-device",
        f"{provider.title} finds no GPU that it can use.",
        f"It needs {provider.runs_on}. If this computer has one, update its graphics driver.",
        {"provider": provider.title, "device": 0, "visible": None},
    )


def explain_missing(bundle: Libraries, name: str) -> Problem:
    """Explain a session that asks for a provider that the bundle does not have."""
    if bundle.explain_no_pack:
        return bundle.explain_no_pack()
    title = name.removesuffix("ExecutionProvider")
    return Problem(
        "provider-failed",
        f"It asks for {name}, which this build does not have.",
        "Send this to the app's author: ortbundle.runtime.execution_providers() returns the "
        "providers that work here.",
        {"provider": title, "error": "this build does not have it"},
    )


def explain_failure(provider: Provider, error: str) -> Problem:
    return Problem(
        "provider-failed",
        f"ONNX Runtime could not use {provider.title}.",
        f"It needs {provider.runs_on}. If this computer has one, update its graphics driver, or "
        "run the app with --ortbundle-doctor and send the report to its author.",
        {"provider": provider.title, "error": error},
    )

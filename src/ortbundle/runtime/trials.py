"""Which of the bundle's providers can be used on this machine, and why the others cannot."""

import contextlib
import importlib
import sys
from types import ModuleType

from ortbundle.runtime import diagnosis, fallback, forks, libraries, plug_ins, providers
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.manifest import Provider


def execution_providers() -> list[str]:
    """Return the `providers` for a session on this machine: the best that works, and the CPU.

    It imports ONNX Runtime and registers a plug-in. It may initialise NVIDIA's driver, so fork
    before, not after. Where only the CPU is left, the setting `on-cpu-fallback` applies.
    """
    ort = importlib.import_module("onnxruntime")
    bundle = libraries.current
    if bundle and bundle.manifest.providers:
        name, problem = best(ort, bundle)
        # DirectML refuses a session with any other provider for a GPU.
        names = [name, providers.CPU] if name else [providers.CPU]
    else:
        names = [n for n in ort.get_available_providers() if n not in providers.NOT_OFFERED]
        stale = bundle and bundle.changes and bundle.manifest.settings.get("cuda") is not False
        problem = diagnosis.changed(bundle) if bundle and stale and len(names) == 1 else None
    if bundle and problem and providers.override() != "off":
        fallback.report(problem, bundle.manifest.fallback_policy)
    return names


def best(ort: ModuleType, bundle: Libraries) -> tuple[str, Problem | None]:
    """Return the name of the first provider for a GPU that works, or else why there is none."""
    problems = []
    for provider in (provider for provider in bundle.manifest.providers if provider.runs_on):
        if (problem := trial(ort, bundle, provider)) is None:
            return name_of(provider), None
        problems.append(problem)
    return "", most_telling([bundle.no_pack(), *problems] if bundle.no_pack else problems)


def most_telling(problems: list[Problem]) -> Problem | None:
    """That NVIDIA's driver is absent says little where another vendor's GPU would have done."""
    return min(problems, key=lambda problem: problem.code == "no-driver", default=None)


def name_of(provider: Provider) -> str:
    """Return nothing for a plug-in that only its package can name, until that is imported."""
    module = sys.modules.get(provider.module)
    one = getattr(module, "get_ep_name", str)
    return provider.name or str(one() or next(iter(getattr(module, "get_ep_names", list)()), ""))


def named_in(bundle: Libraries, argument: object) -> list[Provider]:
    """Return the other providers that a `providers` argument, however malformed, is meant for."""
    rows, text = bundle.manifest.other_providers, str(argument)
    return [row for row in rows if (name := name_of(row)) and name in text]


def obstacle(bundle: Libraries, provider: Provider) -> Problem | None:
    """Return what the files and NVIDIA's driver tell. No library of the bundle is loaded."""
    manifest, override = bundle.manifest, providers.override()
    if override == "off":
        return diagnosis.turned_off()
    if not provider.files:
        problem = diagnosis.of_files(bundle, bundle.check(manifest.files))
        return problem or (None if override else diagnosis.of_machine(manifest))
    if faults := plug_ins.faults_of(bundle, provider):
        return diagnosis.of_files(bundle, faults)
    if provider.cuda and not override:
        target = manifest.target._replace(cuda=provider.cuda)
        own = manifest._replace(target=target, oldest_driver=provider.oldest_driver)
        return diagnosis.of_machine(own._replace(gpus=provider.gpus))
    return None


def trial(ort: ModuleType, bundle: Libraries, provider: Provider) -> Problem | None:
    """Go as far as ONNX Runtime's list of devices."""
    if (problem := obstacle(bundle, provider)) or not provider.files:
        return problem
    with forks.lock:
        if provider not in bundle.trials:
            error = start(ort, bundle, provider)
            bundle.trials[provider] = failed(provider, error) if error else absent(ort, provider)
    known: Problem | None = bundle.trials[provider]
    return known


def start(ort: ModuleType, bundle: Libraries, provider: Provider) -> str:
    """Load a provider's libraries and register its plug-in. Return the error, if any."""
    if (error := plug_ins.load(bundle, provider)) or not provider.module:
        return error
    try:
        module = importlib.import_module(provider.module)
        if absent(ort, provider):
            with bundle.guard():
                ort.register_execution_provider_library(
                    name_of(provider), module.get_library_path()
                )
    except Exception as failure:
        # The app may have registered it under this name.
        return "" if "already registered" in str(failure) else str(failure)
    return ""


def absent(ort: ModuleType, provider: Provider) -> Problem | None:
    """Return a problem if ONNX Runtime lists no device for it. Before 1.22 it has no list."""
    with contextlib.suppress(AttributeError):
        if all(device.ep_name != name_of(provider) for device in ort.get_ep_devices()):
            return no_device(provider)
    return None


def no_device(provider: Provider) -> Problem:
    return Problem(
        "no-device",
        f"{provider.title} finds no GPU that it can use.",
        f"It needs {provider.runs_on}. If this computer has one, update its graphics driver.",
        {"provider": provider.title, "device": 0, "visible": None},
    )


def failed(provider: Provider, error: str) -> Problem:
    return Problem(
        "provider-failed",
        f"ONNX Runtime could not use {provider.title}.",
        f"It needs {provider.runs_on}. If this computer has one, update its graphics driver, or "
        "run the app with --ortbundle-doctor and send the report to its author.",
        {"provider": provider.title, "error": error},
    )

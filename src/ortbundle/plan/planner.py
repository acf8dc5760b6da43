"""Make the plan for an environment."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle.binary import Binary, read
from ortbundle.catalog import nvidia, ort, providers
from ortbundle.checks.lock_file import check_lock_file
from ortbundle.findings import Fault, Finding, diagnose, spelled
from ortbundle.plan import msvc
from ortbundle.plan.c_library import with_c_library
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.cuda import plan_cuda
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan
from ortbundle.plan.naming import is_named, unmatched
from ortbundle.plan.providers import chosen, with_providers
from ortbundle.runtime.manifest import LeftOut, Target
from ortbundle.runtime.text import first_few
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment


def make_plan(environment: Environment, settings: Settings, layout: Layout | None = None) -> Plan:
    """Return what to vendor from `environment` and where, or raise `Fault`. The plan is final."""
    layout = layout or Layout()
    collected = layout.app_binaries or {}
    packages = {path.partition("/")[0] for path in collected}
    installer = environment.installer
    spell = installer.commands
    environment = environment.with_sources([Path(folder) for folder in settings.from_], packages)
    try:
        others = chosen(environment, settings)
        # With no provider for a GPU at all, the author has to say that the CPU is meant.
        if settings.cuda and (environment.has_cuda or not others):
            plan = plan_cuda(environment, settings, layout)
        else:
            runtime = _runtime(environment)
            plan = Plan(Target(runtime.os, runtime.machine), settings)
            if settings.gpu_pack and not settings.cuda:
                plan = _leaving_cuda_to_packs(plan, environment, collected)
        plan = with_providers(plan, environment, others)
        plan = with_c_library(msvc.with_runtime(plan, environment), environment, collected)
        left_out = (*_unused_parts_of_ort(plan, environment), *plan.left_out)
        plan = replace(plan, left_out=left_out, sources=environment.sources)
        if layout.app_binaries is not None:
            plan = plan.judged(*_keeping_nothing(plan, environment, collected))
        plan = layout.place(plan).with_stand_ins_apart().judged()
        # After any error, whose fix changes the lock file.
        plan = plan.judged(*check_lock_file(installer))
    except Fault as fault:
        raise Fault(*(spelled(finding, spell) for finding in fault.findings)) from None
    return replace(plan, findings=tuple(spelled(finding, spell) for finding in plan.findings))


def _leaving_cuda_to_packs(
    plan: Plan, environment: Environment, collected: Mapping[str, Path]
) -> Plan:
    """A pack comes with the import of ONNX Runtime, if at all, so nothing else can count on it."""
    app = Consumers(collected, environment, replace(plan.settings, roots=()))
    lines = [f"{request.name} is {request.reason}" for request in app.requests]
    lines += [f"{place} is {reason}" for place, (_, reason) in app.companions.items()]
    lines += [f"{path} is a package's own copy" for path, _ in app.private_copies()]
    linked = filter(nvidia.is_toolkit_library, (n.name for n in _runtime(environment).needs))
    lines += [f"{name} is linked by ONNX Runtime's Python module" for name in linked]
    if lines:
        message = "the app uses NVIDIA's libraries by itself, so a GPU pack cannot hold them"
        fix = "build without --gpu-pack, or use a build of that package for the CPU"
        plan = plan.judged(diagnose("gpu-pack-unfit", message, fix, first_few(lines)))
    names = [file.name for file in environment.sources.vendor_files if file.source.is_nvidias]
    names += [environment.provider.name] if environment.provider else []
    return replace(plan, left_out=tuple(LeftOut(n, "left to the GPU packs") for n in names))


def _runtime(environment: Environment) -> Binary:
    if environment.runtime is None:
        message = "ONNX Runtime is not installed in the environment that runs ortbundle"
        raise Fault(diagnose("no-onnxruntime", message, "install the app's requirements"))
    return read(environment.runtime)


def _unused_parts_of_ort(plan: Plan, environment: Environment) -> Iterator[LeftOut]:
    decided = {entry.name.lower() for entry in plan.files + plan.left_out}
    for path in sorted(environment.native_files, key=lambda path: path != environment.provider):
        if path.name.lower() in decided or is_named(path.name, plan.settings.keep):
            continue
        if path == environment.provider:
            yield LeftOut(path.name, "the build is without CUDA")
        elif ort.is_c_library(path.name) and environment.python_module:
            yield LeftOut(path.name, "the Python module has its own copy of the runtime")
        elif provider := providers.of_file(path.name, "optional"):
            yield LeftOut(path.name, f"the bundle has no {provider.title}")


def _keeping_nothing(
    plan: Plan, environment: Environment, collected: Mapping[str, Path]
) -> Iterator[Finding]:
    """Only a warning: one project's settings serve its builds for Linux and for Windows."""
    names = [file.name for file in plan.files + environment.native_files]
    names += map(posixpath.basename, collected)
    offered = (*names, *(entry.name for entry in plan.left_out))
    for pattern, fix in unmatched(plan.settings.keep, names, offered):
        message = f"the setting keep has {pattern!r}, which is none of the app's libraries"
        yield diagnose("keep-matches-nothing", message, fix)

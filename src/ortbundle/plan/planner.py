"""Make the plan for an environment."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.manifest import LeftOut
from ortbundle.catalog import ort, providers
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, Finding, diagnose, format_remedies
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.environment import Environment
from ortbundle.native.binary import Binary, read
from ortbundle.plan import msvc
from ortbundle.plan.app_with_packs import leave_cuda_to_packs
from ortbundle.plan.c_api import CApi
from ortbundle.plan.c_library import add_carried_copies, add_shared_library
from ortbundle.plan.checks.ignored_settings import check_cuda_settings
from ortbundle.plan.checks.lock_file import check_lock_file
from ortbundle.plan.checks.requirements import compute_glibc_requirement
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.cuda import plan_provider, plan_without_provider
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, Role
from ortbundle.plan.naming import find_unmatched, matches_patterns
from ortbundle.plan.providers import add_providers, select_providers


def make_plan(
    environment: Environment,
    settings: Settings,
    layout: Layout | None = None,
    role: Role = Role.WHOLE_APP,
    some_binaries: Mapping[str, Path] | None = None,
) -> Plan:
    """Return what to vendor from `environment` and where, or raise `Fault`. The plan is final.

    A pack's or a preview's layout does not know the app's binaries. `some_binaries` then stand in.
    """
    layout = layout or Layout()
    collected = layout.app_binaries or some_binaries or {}
    packages = {path.partition("/")[0] for path in collected}
    installer = environment.installer
    commands = installer.commands
    environment = environment.with_sources([Path(folder) for folder in settings.from_], packages)
    target = environment.target
    wanted = WantedGpus.parse(target, settings.gpu, settings.min_driver)
    wanted = wanted if role is Role.WHOLE_APP else WantedGpus(target)
    plan = Plan(target, settings, role)
    try:
        others = select_providers(environment, settings, role)
        c_api = layout.find_c_api(collected, environment)
        with_cuda = collected if settings.cuda else {}
        app = Consumers(with_cuda, layout.read, environment, settings, c_api)
        plan = _plan_cuda(plan, app, layout, wanted, has_other_provider=bool(others))
        plan = add_carried_copies(add_providers(plan, environment, others, wanted), c_api)
        plan = msvc.add_runtime(plan, environment, map(layout.read, collected.values()))
        plan = add_shared_library(plan, c_api)
        left_out = (*_find_unused_ort_files(plan, environment), *plan.left_out)
        plan = replace(plan, left_out=left_out, sources=environment.sources)
        if layout.app_binaries is not None:
            plan = plan.with_findings(*_check_keep_patterns(plan, environment, collected))
        plan = layout.place(plan).separate_stand_ins().with_findings()
        plan = _add_glibc_requirement(plan, environment, layout)
        # This comes last, because the fix for any error changes the lock file.
        plan = plan.with_findings(*check_lock_file(installer, plan.target))
    except Fault as fault:
        raise Fault(*(format_remedies(finding, commands) for finding in fault.findings)) from None
    return replace(
        plan, findings=tuple(format_remedies(finding, commands) for finding in plan.findings)
    )


def _plan_cuda(
    plan: Plan, app: Consumers, layout: Layout, wanted: WantedGpus, *, has_other_provider: bool
) -> Plan:
    environment, settings = app.environment, plan.settings
    if plan.role is Role.APP_WITH_PACKS:
        return leave_cuda_to_packs(plan, app, _require_runtime(app.c_api))
    # With no user of a GPU at all, the author has to say that the CPU is meant.
    # An app with only a carried copy gets a warning instead, as no wheel that we know would help.
    only_carried = plan.role is Role.WHOLE_APP and environment.runtime is None and app.c_api.copies
    has_reason = has_other_provider or app.independent_users or only_carried
    if settings.cuda and (environment.has_cuda or not has_reason):
        app.add_roots()
        return plan_provider(plan, app, layout, wanted)
    if plan.role is Role.WHOLE_APP or not app.independent_users:
        _require_runtime(app.c_api)
    if app.independent_users:
        app.add_roots()
        return plan_without_provider(plan, app, layout, wanted, required=not has_other_provider)
    if plan.role is Role.WHOLE_APP:
        return plan.with_findings(*check_cuda_settings(settings))
    return plan


def _add_glibc_requirement(plan: Plan, environment: Environment, layout: Layout) -> Plan:
    """Count every binary that is known to ship, whatever the app's providers are."""
    if plan.target.os != "linux":
        return plan
    # The requirements of a plan with CUDA cover the libraries that it loads.
    paths = [file.source for file in plan.files if not (plan.requirements and file.preload)]
    paths += [item.source for item in plan.kept if item.is_native]
    paths += [environment.runtime] if environment.runtime else []
    binaries = filter(None, map(layout.read, paths))
    if plan.requirements is None:
        return replace(plan, requirements=compute_glibc_requirement(binaries))
    return replace(plan, requirements=plan.requirements.with_binaries(binaries))


def _require_runtime(c_api: CApi) -> Binary:
    environment = c_api.environment
    if runtime := environment.runtime:
        return read(runtime)
    if not c_api.copies:
        message = f"ONNX Runtime is not installed in {environment.title}"
        fix = "install the app's requirements"
        if environment.managed_by:
            fix = environment.managed_by.commands(Remedy(install=["onnxruntime"]))
        raise Fault(diagnose("no-onnxruntime", message, fix))
    return c_api.copies[0].library


def _find_unused_ort_files(plan: Plan, environment: Environment) -> Iterator[LeftOut]:
    decided = {file.name.lower() for file in plan.files if not file.in_place}
    decided |= {entry.name.lower() for entry in plan.left_out}
    for path in sorted(environment.native_files, key=lambda path: path != environment.provider):
        if path.name.lower() in decided or matches_patterns(path.name, plan.settings.keep):
            continue
        if path == environment.provider:
            yield LeftOut(path.name, "the build is without CUDA")
        elif ort.is_c_library(path.name) and environment.python_module:
            yield LeftOut(path.name, "the Python module has its own copy of the runtime")
        elif provider := providers.find_by_file(path.name, "optional"):
            yield LeftOut(path.name, f"the bundle has no {provider.title}")


def _check_keep_patterns(
    plan: Plan, environment: Environment, collected: Mapping[str, Path]
) -> Iterator[Finding]:
    """Only a warning: one project's settings serve its builds for Linux and for Windows."""
    names = [file.name for file in plan.files + environment.native_files]
    names += map(posixpath.basename, collected)
    offered = (*names, *(entry.name for entry in plan.left_out))
    for pattern, fix in find_unmatched(plan.settings.keep, names, offered):
        message = f"the setting keep has {pattern!r}, which is none of the app's libraries"
        yield diagnose("keep-matches-nothing", message, fix)

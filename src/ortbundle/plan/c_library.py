"""Plan ONNX Runtime's C library: the shared one for those that use it, and the carried copies."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.manifest import AT_START, CApiUser
from ortbundle.catalog import nvidia
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import read
from ortbundle.plan.c_api import CApi, CarriedCopy, SharedUser
from ortbundle.plan.cudart import check_c_api_user, find_cudart_variable_value
from ortbundle.plan.model import Plan, PlannedFile, Role
from ortbundle.plan.vendoring import plan_file


def add_carried_copies(plan: Plan, c_api: CApi) -> Plan:
    """Add each copy where it is, and beside it the CUDA provider of its build if CUDA ships."""
    with_cuda = plan.settings.cuda and plan.role is not Role.APP_WITH_PACKS
    for copy in c_api.copies:
        providers = copy.list_providers() if with_cuda else {}
        if plan.role is Role.PACK and not providers:
            continue
        files = [_plan_in_place(copy.place, copy.library.path, "a package's own copy", c_api)]
        reason = f"loaded by path by {copy.place}"
        files += [_plan_in_place(place, path, reason, c_api) for place, path in providers.items()]
        # Loaded through a link somewhere else, it would look for its providers there.
        row = CApiUser(copy.package, copy.place, preload=bool(providers))
        plan = replace(plan, files=(*plan.files, *files))
        plan = _add_user(plan, row, next(iter(providers.values()), None), c_api)
    return plan.with_findings(*_report_copies_on_cpu(plan, c_api.copies))


def add_shared_library(plan: Plan, c_api: CApi) -> Plan:
    """Add the library of the `onnxruntime` package, if a binary links it or opens it by name.

    A linked one is loaded by its path, since no search would find it: the wheel lacks the file
    that its soname names, and Windows has an old one in System32.
    """
    library, environment = c_api.shared, c_api.environment
    places = {path for provider in plan.providers if provider.module for path in provider.files}
    of_plug_ins = c_api.find_users({f.path: f.source for f in plan.files if f.path in places})
    users = [*c_api.users, *(user._replace(makes_sessions=False) for user in of_plug_ins)]
    if library is None or not users:
        return plan
    place, linked = f"onnxruntime/capi/{library.path.name}", [u for u in users if u.is_linked]
    if linked or all(file.path != place for file in plan.files):
        name = posixpath.basename((linked or users)[0].place)
        reason = f"{'linked' if linked else 'loaded by name'} by {name}"
        wheel = next(iter(environment.onnxruntime_wheels), None)
        file = plan_file(library.path, place, wheel, reason, required=False)
        plan = replace(plan, files=(*(f for f in plan.files if f.path != place), file))

    # The first library of a name serves the whole process. So where there is another, in a GPU
    # pack or in a package, this one waits for the import of a package that uses it.
    has_rival = plan.role is not Role.WHOLE_APP or c_api.has_same_named_file
    waits = has_rival and any(u.makes_sessions and u.package != AT_START for u in linked)
    if linked and not waits:
        plan = replace(plan, load_at_start=(*plan.load_at_start, place))
        # The C library of 1.27 links the CUDA runtime.
        if any(nvidia.is_toolkit_library(need.name) for need in library.needs):
            plan = _activate_before(plan, AT_START)
    provider = environment.provider if plan.stack.cuda else None
    for user in sorted(users, key=lambda user: (not user.is_linked, not user.makes_sessions)):
        preload = waits and user.is_linked
        if user.makes_sessions or preload:
            package = "onnxruntime" if preload and user.package == AT_START else user.package
            row = CApiUser(package, place, preload, is_shared=True)
            plan = _add_user(plan, row, provider if user.makes_sessions else None, c_api)
    if plan.role is Role.APP_WITH_PACKS and environment.has_cuda:
        plan = plan.with_findings(*_check_can_choose_pack(users))
    return plan


def _add_user(plan: Plan, row: CApiUser, provider: Path | None, c_api: CApi) -> Plan:
    """`provider` is the CUDA provider for the package's sessions, which our patches do not see."""
    if provider:
        plan = _activate_before(plan, row.package)
        row = row._replace(cudart=find_cudart_variable_value(read(provider)))
        if c_api.runs_our_code:
            user = "a library of the app" if row.package == AT_START else row.package
            findings = check_c_api_user(read(provider), user, is_shared=row.is_shared)
            plan = plan.with_findings(*findings)
    if any(known.package == row.package for known in plan.c_api_users):
        return plan
    return replace(plan, c_api_users=(*plan.c_api_users, row))


def _activate_before(plan: Plan, package: str) -> Plan:
    return replace(plan, activate_before=tuple(dict.fromkeys((*plan.activate_before, package))))


def _plan_in_place(place: str, source: Path, reason: str, c_api: CApi) -> PlannedFile:
    owner = c_api.environment.sources.owner(source)
    file = plan_file(source, place, owner.source if owner else None, reason, required=False)
    return replace(file, in_place=True)


def _report_copies_on_cpu(plan: Plan, copies: list[CarriedCopy]) -> Iterator[Finding]:
    """Installing onnxruntime-gpu does nothing for a package that has its own ONNX Runtime."""
    if not plan.settings.cuda or plan.role is Role.PACK:
        return
    for copy in (copy for copy in copies if copy.providers_from is None):
        message = f"{copy.title} runs its models on the CPU"
        why = f"{copy.place} has no CUDA provider beside it, and cannot use one from another build"
        fix = "for the GPU, use that package's build for CUDA"
        other = "" if plan.cuda else "if the app is meant for the CPU, add --no-cuda"
        yield diagnose("no-cuda-provider", message, fix, [why], other, severity="warning")


def _check_can_choose_pack(users: list[SharedUser]) -> Iterator[Finding]:
    if loose := [user.place for user in users if user.makes_sessions and user.package == AT_START]:
        message = "these libraries use ONNX Runtime from outside any package, so they get no pack"
        fix = "move them into the package that loads them, or build without --gpu-pack"
        other = "if they run their models on the CPU, add --waive gpu-pack-unfit"
        yield diagnose("gpu-pack-unfit", message, fix, loose, other)

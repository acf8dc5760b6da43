"""Plan an app that leaves CUDA to its GPU packs."""

import posixpath
from dataclasses import replace

from ortbundle._app.common.manifest import LeftOut
from ortbundle._app.common.text import first_few
from ortbundle.catalog import consumers, nvidia
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.plan.consumers import Consumers, LibraryRequest, find_row, is_gpu_only
from ortbundle.plan.model import Plan


def leave_cuda_to_packs(plan: Plan, app: Consumers, runtime: Binary | None) -> Plan:
    """Plan an app without CUDA, and refuse one that cannot start without NVIDIA's libraries."""
    environment = app.environment
    needed = [request for request in app.requests if not _can_wait_for_pack(request)]
    lines = [f"{request.name} is {request.reason}" for request in needed]
    copies = [path for path, _ in app.find_private_copies() if not is_gpu_only(path)]
    lines += [f"{path} is a package's own copy" for path in copies]
    linked = (n.name for n in (runtime.needs if runtime else ()))
    lines += [
        f"{name} is linked by ONNX Runtime's Python module"
        for name in filter(nvidia.is_toolkit_library, linked)
    ]
    if lines:
        plan = plan.with_findings(_report_unfit(needed, lines))

    names = [file.name for file in environment.sources.vendor_files if file.source.is_nvidias]
    names += [environment.provider.name] if environment.provider else []
    names += map(posixpath.basename, filter(is_gpu_only, {**app.collected, **app.companions}))
    return replace(
        plan,
        left_out=tuple(LeftOut(name, "left to the GPU packs") for name in names),
        consumers=tuple(user.to_manifest() for user in app.users),
    )


def _can_wait_for_pack(request: LibraryRequest) -> bool:
    """Only the import of a catalogued package chooses a pack, and it must work without one too."""
    is_catalogued = consumers.find_by_package(request.package) is not None
    return is_catalogued and (not request.is_linked or is_gpu_only(request.importer))


def _report_unfit(needed: list[LibraryRequest], lines: list[str]) -> Finding:
    message = "a part of the app uses NVIDIA's libraries directly, so they cannot go into a pack"
    fix = "build without --gpu-pack, or use a build of that package for the CPU"
    other = ""
    rows = (find_row(request.importer) for request in needed)
    if row := next((row for row in rows if row and row.differs), None):
        message = f"this build of {row.title} cannot be imported without NVIDIA's libraries"
        fix = (
            f"build with --portable, depend on the CPU build of {row.package}, and name its CUDA "
            "build in gpu-pack-extra; conflicting extras in uv.lock can name the two builds too"
        )
        other = "build without --gpu-pack"
    return diagnose("gpu-pack-unfit", message, fix, first_few(lines), other)

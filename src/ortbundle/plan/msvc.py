"""Give a Windows bundle one release of the Visual C++ runtime.

A process has one module of each name, and the first to load serves every library. So an old copy
anywhere in the bundle can crash ONNX Runtime, and may load before any runtime hook of ours.
"""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle.catalog import msvc
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.native.binary import Binary, read, try_read
from ortbundle.plan.checks.msvc import MsvcRuntime, choose_runtime, describe_version, get_release
from ortbundle.plan.model import Plan, PlannedFile, Reader

REASON = "Visual C++ runtime"


def is_runtime_dll(path: str) -> bool:
    return posixpath.basename(path).lower() in msvc.MEMBERS


def add_runtime(plan: Plan, environment: Environment, app: Iterable[Binary | None]) -> Plan:
    """Add the newest runtime that the environment has, or raise `Fault` if none is new enough.

    `app` are the app's other binaries, which get the same runtime.
    """
    if plan.target.os != "windows" or not environment.dll_folders:
        return plan
    sources = [environment.runtime, *(file.source for file in plan.files)]
    users = [read(source) for source in sources if source]
    users += _find_python_dll(users[0], environment)
    others = [b for b in app if b and b.machine == plan.target.machine]
    # PySide6, for one, brings a whole runtime, often newer than the machine's.
    in_wheels = (source.parent for source in find_copies_in_wheels(environment.sources).values())
    runtime = choose_runtime(users, [*environment.dll_folders, *in_wheels], others)
    if runtime is None:
        return plan
    # The small parts of the C++ library go in whether or not ONNX Runtime links them. Otherwise
    # another package would get its part from whatever release the end user has.
    core = [_plan_runtime_file(name, runtime) for name in runtime.files if name in msvc.CORE]
    paths = tuple(file.path for file in core)
    return replace(plan, files=(*plan.files, *core), load_at_start=paths, msvc_runtime=runtime)


def find_copies_in_wheels(sources: Sources) -> dict[str, Path]:
    """Return the parts of the runtime that installed wheels bring, by their place in a bundle."""
    files = (file for wheel in sources.wheels for file in wheel.libraries)
    return {str(file.relative): file.path for file in files if is_runtime_dll(file.name)}


def plan_replacements(
    plan: Plan, collected: Mapping[str, Path]
) -> tuple[list[PlannedFile], list[Finding]]:
    """Return the chosen release for each further place where `collected` has a part of the runtime.

    A copy is replaced where it lies and not removed, as some packages open theirs by full path.
    """
    runtime = plan.msvc_runtime
    if runtime is None:
        return [], []
    planned = {file.path.lower() for file in plan.files}
    added, replaced, mixed = [], [], []
    for path, source in sorted(collected.items()):
        if not is_runtime_dll(path):
            continue
        copy = try_read(source)
        # In a folder of its own, a 32-bit copy serves a helper program.
        if copy and copy.machine != plan.target.machine and "/" in path:
            continue
        name = posixpath.basename(path).lower()
        version = get_release(copy) if copy else None
        line = f"{path} {describe_version(version)} (from {source.parent})"
        if name not in runtime.files:
            if name not in msvc.INDEPENDENT and version != runtime.version:
                mixed.append(f"{line} stays, as {runtime.folder} has no such file")
            continue
        if path.lower() not in planned:
            added.append(_plan_runtime_file(path, runtime))
        if version and version[:2] > runtime.version[:2]:
            mixed.append(f"{line} is replaced by an older one, as its own set is incomplete")
        elif version != runtime.version:
            replaced.append(line)
    description = (
        f"the Visual C++ runtime {describe_version(runtime.version)} from {runtime.folder}"
    )
    findings = []
    if replaced:
        message = f"{description} takes the place of other copies"
        findings.append(diagnose("msvc-runtime-replaced", message, details=replaced))
    if mixed:
        message = f"{description} may not serve every package in the bundle"
        fix = f"install {msvc.installer_url(plan.target.machine)} on this machine, and build again"
        findings.append(diagnose("msvc-runtime-mixed", message, fix, mixed))
    return added, findings


def add_runtime_for_programs(plan: Plan, read_file: Reader) -> Plan:
    """Put the runtime beside each of the app's programs that needs it. Paths must be final.

    Windows does not look in Python's folder for a program that a package brings.
    """
    runtime = plan.msvc_runtime
    if runtime is None:
        return plan
    kept = {item.path.lower(): item for item in plan.kept}
    taken = {*kept, *(file.path.lower() for file in plan.files)}
    added = []
    for program in (item for path, item in kept.items() if path.endswith(".exe")):
        folder, names = posixpath.dirname(program.path), [program.name.lower()]
        for name in names:
            place = posixpath.join(folder, name)
            item = kept.get(place.lower())
            binary = runtime.files.get(name) or (item and read_file(item.source))
            if binary and binary.machine == plan.target.machine:
                names += sorted({need.name.lower() for need in binary.needs} - {*names})
            if name in runtime.files and place.lower() not in taken:
                taken.add(place.lower())
                added.append(_plan_runtime_file(place, runtime))
    return replace(plan, files=(*plan.files, *added))


def _find_python_dll(module: Binary, environment: Environment) -> list[Binary]:
    """Python's own vcruntime140.dll is replaced too, so its toolset counts as well."""
    names = [need.name for need in module.needs if need.name.lower().startswith("python3")]
    found = (try_read(folder / name) for name in names for folder in environment.dll_folders)
    return next(([binary] for binary in found if binary), [])


def _plan_runtime_file(path: str, runtime: MsvcRuntime) -> PlannedFile:
    file = runtime.files[posixpath.basename(path).lower()]
    return PlannedFile(file.path, path, file.size, "", describe_version(runtime.version), REASON)

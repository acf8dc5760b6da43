"""Read what a lock file has for a target, and refuse one that no longer fits its project."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.text import first_few, format_version
from ortbundle.config.settings import read_toml
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose
from ortbundle.env.installer import UV_GLIBC_MINORS, InstallerFailed
from ortbundle.env.resolving.declared import BUILD_TOOLS, CUDA_EXTRAS, Declared
from ortbundle.env.resolving.packages import (
    Package,
    Table,
    describe_target,
    get_address,
    marker_holds,
    read_packages,
)
from ortbundle.env.resolving.python_version import allows_python, parse_requires_python
from ortbundle.env.resolving.solver import Solver, run_on_metadata
from ortbundle.env.resolving.texts import get_table, parse_toml, read_inline_metadata, read_text
from ortbundle.env.resolving.uv import NoSolution
from ortbundle.env.target import Target

_CUDA_EXTRA_EDGE = re.compile(r'\{ name = "ortbundle",.* extras? = \[[^]]*"cu\d')


def read_lock(lock: Path, solver: Solver, target: Target) -> list[Package]:
    """Return the locked packages that the app needs on `target`."""
    if lock.name == "pylock.toml":
        # Such a lock does not say who needs what, and often has the development groups too.
        return _keep_needed(_read_pylock(lock, solver.declared, target), lock, solver, target)
    declared, text = solver.declared, read_text(lock)
    # The rest of a large lock is slow to parse.
    header = parse_toml(text.partition("\n[[package]]")[0], lock)
    _check_target(header, header.get("supported-markers", ()), lock, declared, target)
    # uv would look for it on the index while finding out that the lock is out of date.
    if any(entry.name == "ortbundle" for entry in declared.listed) and '"ortbundle"' not in text:
        raise _refuse_outdated(lock, declared, ["it does not have ortbundle"])
    if _can_uv_check(header, lock, declared):
        return _export(lock, text, solver, target, "--locked", "--python", sys.executable)
    return _keep_needed(_export(lock, text, solver, target, "--frozen"), lock, solver, target)


def _export(lock: Path, text: str, solver: Solver, target: Target, *mode: str) -> list[Package]:
    """Return what a lock of uv has for the app, without the build's tools."""
    declared, scratch = solver.declared, solver.scratch
    options = [*mode, "--format=pylock.toml"]
    if declared.is_project:
        options += ["--no-default-groups", "--no-emit-project", *declared.extra_options]
    else:
        options += ["--script", str(declared.source)]

    def export(*pruned: str) -> list[Package]:
        command = ("export", *options, *(f"--prune={name}" for name in pruned))
        try:
            output = run_on_metadata(*command, output=scratch / "pylock.toml", declared=declared)
        except InstallerFailed as error:
            if isinstance(error, NoSolution) or "--locked" in " ".join(error.args):
                details = error.args if isinstance(error, NoSolution) else ()
                raise _refuse_outdated(lock, declared, details) from None
            raise
        return read_packages(parse_toml(output, "the output of uv"), scratch, target)

    packages = export(*BUILD_TOOLS)
    if not _CUDA_EXTRA_EDGE.search(text):
        return packages
    names = {package.name for package in packages} | _list_for_cuda_extras(parse_toml(text, lock))
    return [package for package in export() if package.name in names]


def _read_pylock(lock: Path, declared: Declared, target: Target) -> list[Package]:
    document = parse_toml(read_text(lock), lock)
    try:
        _check_target(document, document.get("environments", ()), lock, declared, target)
        return read_packages(document, lock.parent, target, declared.extras)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{lock} is damaged ({type(error).__name__}); {declared.relock}") from None


def _keep_needed(
    packages: list[Package], lock: Path, solver: Solver, target: Target
) -> list[Package]:
    """Resolve the project again, with nothing to choose from but the locked files."""
    declared, locked = solver.declared, {package.name: package for package in packages}
    pins = [_pin(package, target) for package in packages if package.is_from_an_index]
    newest = target if target.is_windows else replace(target, glibc=(2, UV_GLIBC_MINORS[-1]))
    try:
        needed = replace(solver, constraints=pins).solve_once(newest).packages
    except NoSolution as error:
        raise _refuse_outdated(lock, declared, error.args) from None
    if lacking := [p.name for p in needed if p.name not in locked and not p.folder]:
        details = [f"it has no {name} for {describe_target(target)}" for name in lacking]
        raise _refuse_outdated(lock, declared, first_few(details))
    return [package if package.folder else locked[package.name] for package in needed]


def _pin(package: Package, target: Target) -> str:
    """Name the file itself, since the lock may be from an index that uv does not know."""
    source = package.table.get("sdist") if package.can_be_built else None
    if file := package.choose_wheel_for_any_glibc(target) or source:
        return f"{package.name} @ {get_address(file)}"
    return f"{package.name}=={package.version}"


def _can_uv_check(header: Table, lock: Path, declared: Declared) -> bool:
    """uv needs a Python that the project allows, and trusts its cache for dynamic dependencies."""
    if declared.is_project:
        stated = get_table(read_toml(declared.source), "project")
    else:
        stated = read_inline_metadata(declared.source) or {}
    allowed = parse_requires_python(header, lock) & parse_requires_python(stated, declared.source)
    return allowed.contains(format_version(sys.version_info[:3])) and not declared.dynamic_names


def _list_for_cuda_extras(lock: Table) -> set[str]:
    """Name the packages that ortbundle's extras for CUDA lead to."""
    tables = lock.get("package", ())
    users = [get_table(lock, "manifest").get("requirements", ())]
    users += [table.get("dependencies", ()) for table in tables]
    users += [
        edges for table in tables for edges in table.get("optional-dependencies", {}).values()
    ]
    ours = (edge for edges in users for edge in edges if edge["name"] == "ortbundle")
    extras = {extra for edge in ours for extra in edge.get("extra") or edge.get("extras", ())}
    reached = [("ortbundle", extra) for extra in CUDA_EXTRAS if extra in extras]
    for name, extra in reached:
        for table in (table for table in tables if table["name"] == name):
            by_extra = {"": table.get("dependencies", ()), **table.get("optional-dependencies", {})}
            for edge in by_extra.get(extra, ()):
                nodes = ((edge["name"], each) for each in ("", *edge.get("extra", ())))
                reached += [node for node in nodes if node not in reached]
    return {name for name, _ in reached}.difference(BUILD_TOOLS)


def _check_target(
    header: Table, environments: Sequence[str], lock: Path, declared: Declared, target: Target
) -> None:
    required = parse_requires_python(header, lock)
    if not allows_python(required, target.python):
        cause = f"it is for Python {required}"
        fix = f"choose such a version with --python, or widen requires-python\n{declared.relock}"
    elif environments and not any(marker_holds(marker, target) for marker in environments):
        cause = f"it is only for: {'; '.join(environments)}"
        fix = (
            f"add the target to the environments that the project is locked for\n{declared.relock}"
        )
    else:
        return
    message = f"{lock.name} has nothing for {describe_target(target)}"
    raise Fault(diagnose("lock-unusable", message, fix, [cause]))


def _refuse_outdated(lock: Path, declared: Declared, details: Iterable[str]) -> Fault:
    message = f"{lock.name} is out of date with {declared.title}"
    return Fault(diagnose("lock-unusable", message, declared.relock, details))

"""Choose among the resolved packages: one ONNX Runtime, a glibc, and one file for each package."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortbundle._app.common.text import first_few, format_version, join_first_few
from ortbundle.catalog import providers
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.env.resolving.declared import Declared
from ortbundle.env.resolving.packages import Package, describe_target, find_needed_glibc
from ortbundle.env.target import Target

#: The wheels that are each a whole ONNX Runtime, in the order in which one is kept.
_RUNTIMES = (
    providers.CUDA.distribution,
    "ort-nightly-gpu",
    "onnxruntime-directml",
    "onnxruntime-openvino",
    "onnxruntime-webgpu",
    "onnxruntime-migraphx",
    "onnxruntime-rocm",
    providers.CPU.distribution,
    "ort-nightly",
)


@dataclass(frozen=True)
class Selection:
    #: With the glibc that the packages need.
    target: Target
    #: Each with the one file to install.
    packages: list[Package]
    local_projects: tuple[Path, ...]
    findings: tuple[Finding, ...]


def select(
    packages: Sequence[Package],
    declared: Declared,
    target: Target,
    *,
    cuda: bool,
    glibc_is_named: bool,
) -> Selection:
    folders = {package.folder for package in packages if package.folder}
    own = {declared.source.parent} if declared.is_project else set()
    wanted = [package for package in packages if not package.folder]

    findings = []
    if len(runtimes := _rank_runtimes(wanted, cuda=cuda)) > 1:
        wanted = [package for package in wanted if package not in runtimes[1:]]
        others = " and ".join(map(str, runtimes[1:]))
        message = f"{runtimes[0]} ships without {others}, which would overwrite its files"
        findings.append(diagnose("dependencies-adjusted", message))

    if (glibc := find_needed_glibc(wanted, target)) != target.glibc:
        causes = [str(p) for p in wanted if p.find_needed_glibc(target) == glibc]
        findings.append(_report_glibc(causes, glibc, declared, target, is_named=glibc_is_named))
        target = replace(target, glibc=glibc)

    if lacking := [p for p in wanted if not (p.choose_wheel(target) or p.can_be_built)]:
        details = first_few([_describe_wheels(package) for package in lacking])
        raise Fault(report_no_wheel(list(map(str, lacking)), details, declared, target))
    narrowed = [package.narrow(target) for package in wanted]
    if errors := list(_check_hashes(narrowed, declared)):
        raise Fault(*errors)
    return Selection(target, narrowed, tuple(sorted(folders - own)), tuple(findings))


def report_no_wheel(
    names: Sequence[str], details: Sequence[str], declared: Declared, target: Target
) -> Finding:
    message = f"there is no wheel of {join_first_few(names)} for {describe_target(target)}"
    fix = f"in {declared.title}, require a release that has one, or limit it with a marker"
    fix += f"\n{declared.relock}" if declared.lock else ""
    other = "choose another --python, or build a wheel on that system and name it as a source"
    return diagnose("dependency-unavailable", message, fix, details, other)


def _rank_runtimes(packages: Sequence[Package], *, cuda: bool) -> list[Package]:
    order = list(_RUNTIMES)
    if not cuda:
        # Another GPU's provider is then of more use. The CPU wheel still comes last.
        order.insert(order.index(providers.CPU.distribution) - 1, order.pop(0))
    return sorted((p for p in packages if p.name in order), key=lambda p: order.index(p.name))


def _report_glibc(
    causes: list[str], glibc: tuple[int, ...], declared: Declared, target: Target, *, is_named: bool
) -> Finding:
    needed, wanted = format_version(glibc), format_version(target.glibc)
    cause = f"there is no wheel of {join_first_few(causes)} for glibc {wanted}"
    older = f"in {declared.title}, require an older release"
    if is_named:
        message = f"{cause}; its wheels need glibc {needed} or newer"
        raise Fault(diagnose("dependency-unavailable", message, older, (), f"--glibc {needed}"))
    message = f"the app needs glibc {needed} or newer, because {cause}"
    return diagnose("glibc-raised", message, details=[f"to serve older systems: {older}"])


def _describe_wheels(package: Package) -> str:
    tags = [tag for tags, _ in package.wheels for tag in tags]
    if not tags:
        return f"the lock file has no file of {package} at all"
    pythons = join_first_few(sorted({tag.interpreter for tag in tags}), 8)
    platforms = join_first_few(sorted({tag.platform for tag in tags}))
    return f"{package} has wheels only for {pythons}, on {platforms}"


def _check_hashes(packages: Sequence[Package], declared: Declared) -> Iterator[Finding]:
    """uv resolves a requirements file without regard to its hashes."""
    for package in (package for package in packages if package.name in declared.hashes):
        if package.file.get("hashes", {}).get("sha256") not in declared.hashes[package.name]:
            message = f"the file of {package} for the target has none of the listed hashes"
            fix = f"if you trust the index, add the hashes for that system to {declared.title}"
            yield diagnose("dependency-unavailable", message, fix)

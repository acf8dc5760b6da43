"""Install a portable app's dependencies, with the wheels of NVIDIA that its binaries need."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from ortbundle.build.write.licences import make_unique_name
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env.contents import parse_requirement_list
from ortbundle.env.environment import Environment
from ortbundle.env.resolving import Resolved, resolve
from ortbundle.env.resolving.builds import find_builds
from ortbundle.env.target import Target
from ortbundle.plan.layouts import Layout
from ortbundle.plan.planner import make_plan

#: The findings that say no more than that a wheel is absent.
_ABSENT = ("wheels-missing", "not-vendored")


def install_dependencies(
    source: Path,
    target: Target,
    settings: Settings,
    work: Path,
    progress: Callable[[str], None],
    *,
    glibc_is_named: bool,
) -> Resolved:
    def install(folder: Path, extras: tuple[str, ...]) -> Resolved:
        own = replace(settings, extras=extras)
        find_missing = partial(_find_missing_wheels, settings=own) if settings.cuda else None
        return resolve(
            source,
            target,
            own,
            folder,
            progress,
            glibc_is_named=glibc_is_named,
            find_missing=find_missing,
        )

    builds = find_builds(source, target, settings.extras) if settings.makes_packs else None
    if builds is None:
        return install(work, settings.extras)
    app = install(work, (*builds.others, builds.cpu))
    packs = [
        install(work / "builds" / make_unique_name(name, ()), (*builds.others, name))
        for name in builds.cuda
    ]
    message = (
        f"the app has the extra {builds.cpu}, and leaves {' and '.join(builds.cuda)} to GPU packs"
    )
    notes = (diagnose("dependencies-adjusted", message), *(f for p in packs for f in p.findings))
    environment = replace(app.environment, cuda_builds=tuple(p.environment for p in packs))
    return replace(
        app, environment=environment, findings=(*dict.fromkeys((*app.findings, *notes)),)
    )


class _RequirementLister(Installer):
    """Gives a remedy's requirements, one to a line, in place of commands."""

    def commands(self, remedy: Remedy) -> str:
        return "\n".join(remedy.install)


def _find_missing_wheels(environment: Environment, settings: Settings) -> list[str]:
    """Plan the environment, and return what the plan asks for. The build reports other faults."""
    wheels = (wheel for wheel in environment.sources.wheels if not wheel.is_nvidias)
    binaries = {str(file.place): file.path for wheel in wheels for file in wheel.libraries}
    listing = replace(environment, managed_by=_RequirementLister(uv=True))
    try:
        findings = make_plan(listing, settings, Layout(binaries)).findings
    except Fault as fault:
        findings = fault.findings
    lines = (line for f in findings if f.code in _ABSENT for line in f.fix.split("\n"))
    return sorted(
        {
            str(entry)
            for entry in parse_requirement_list(lines)
            if entry.name.startswith("nvidia-") and not environment.sources.wheel(entry.name)
        }
    )

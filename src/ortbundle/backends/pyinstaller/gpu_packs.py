"""The GPU packs of one build: their environments, their plans, and their folders in `dist`."""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ortbundle.backends.pyinstaller.workspace import Workspace
from ortbundle.bundle.gpu_packs import built_beside
from ortbundle.catalog import presets
from ortbundle.checks.gpu_packs import check_packs_serve, chosen_somewhere
from ortbundle.findings import BadInput, Fault, Finding, diagnose
from ortbundle.install import filesystem, gpu_packs
from ortbundle.install.copying import link_text
from ortbundle.install.licences import check_licences, unique_name
from ortbundle.install.metadata import check_records
from ortbundle.install.staging import replacing
from ortbundle.plan import Plan, PlannedFile, make_plan, providers
from ortbundle.plan.layouts import PackLayout
from ortbundle.remedies import Installer, Remedy
from ortbundle.settings import Settings
from ortbundle.sources import installer
from ortbundle.sources.environment import Environment
from ortbundle.sources.index import Sources
from ortbundle.sources.published import Published
from ortbundle.sources.source import LibrarySource


def plan_own(environment: Environment, settings: Settings) -> Plan:
    """Return the plan of this environment's pack, or of the app where only further ones exist.

    A provider that is compiled into ONNX Runtime is small, and stays in the app.
    """
    others = providers.chosen(environment, settings)
    if environment.has_cuda or any(provider.module for provider in others):
        return plan_pack(environment, settings)
    if settings.gpu_pack_extra:
        return make_plan(environment, replace(settings, cuda=False))
    if others:
        raise BadInput(
            "this environment has nothing for a GPU pack; name one with --gpu-pack-extra"
        )
    return plan_pack(environment, settings)


def plan_pack(environment: Environment, settings: Settings) -> Plan:
    return make_plan(environment, settings.for_one_pack(), PackLayout(environment))


class GpuPacks:
    """Making one does all that can fail before the slow part, and needs no hash."""

    def __init__(
        self, own: Plan, environment: Environment, settings: Settings, workspace: Workspace
    ) -> None:
        self._environment, self._workspace = environment, workspace
        plans = [own] if own.package else []
        for entry in settings.gpu_pack_extra:
            for requirements in presets.expanded(entry, sys.version_info[1]):
                if not (own.package and all(map(self._is_met, map(Requirement, requirements)))):
                    plans.append(
                        plan_pack(self._installed(requirements), replace(settings, from_=()))
                    )
        plans.sort(key=_preference)
        outlines = [gpu_packs.outline(plan, str(n)) for n, plan in enumerate(plans)]
        chosen = chosen_somewhere(outlines)
        for pack in (pack for pack in outlines if pack.id not in chosen):
            workspace.progress(f"leaving out the pack of {pack.title}: others serve all its GPUs")
        self.plans = [plan for plan, pack in zip(plans, outlines, strict=True) if pack.id in chosen]
        self.findings = own.judge(*(finding for plan in self.plans for finding in plan.findings))
        unserved = check_packs_serve(outlines, settings.gpu, settings.min_driver, own.target.os)
        self.findings.stop_at_errors(*unserved)
        self._published = [None if settings.gpu_pack_url else self._find(p) for p in self.plans]

    @property
    def files(self) -> list[PlannedFile]:
        return [file for plan in self.plans for file in (*plan.files, *plan.package)]

    @property
    def other_packages(self) -> list[str]:
        """The folders of the packages that the analysis does not see."""
        files = (file for plan in self.plans for file in plan.package)
        folders = (
            file.source.parent for file in files if re.fullmatch(r"\w+/__init__.py", file.path)
        )
        return [str(folder) for folder in folders if folder != self._environment.package]

    def write(self, app: Plan, output: Path) -> tuple[Plan, dict[str, bytes]]:
        """Put the packs beside `output`. Return the app's plan with them, and what it ships."""
        place, cache = built_beside(output), self._workspace.cache
        cache.start(self.files, copy=True, into=place)
        hashes, described = cache.hashes(self.files), {}
        for plan, published in zip(self.plans, self._published, strict=True):
            made = gpu_packs.describe(plan, hashes, published)
            described[made.pack.id] = plan, made
            self.findings.add(*check_records(plan, hashes), *check_licences(plan))
        files = [
            replace(file, path=f"{name}/{file.path}")
            for name, (plan, _) in described.items()
            for file in (*plan.files, *plan.package)
        ]
        self._workspace.progress(f"writing {place}")
        with self._workspace.writing(place, "", files) as new:
            for name, (plan, made) in described.items():
                for path, content in made.generated.items():
                    filesystem.write(new / name / path, content)
                for link in plan.links:
                    filesystem.link(new / name / link.path, link_text(link))
        packs = tuple(made.pack for _, made in described.values())
        shipped = {p: c for _, made in described.values() for p, c in made.in_the_app.items()}
        return replace(app, packs=packs, data_folder=_data_folder(app.settings, output)), shipped

    def _is_met(self, requirement: Requirement) -> bool:
        wheel = self._environment.sources.wheel(canonicalize_name(requirement.name))
        return wheel is not None and requirement.specifier.contains(wheel.version, True)

    def _installed(self, requirements: Sequence[str]) -> Environment:
        """Return an environment of the work folder. It is kept for the next build."""
        wanted, workspace = " ".join(requirements), self._workspace
        site = workspace.own / "packs" / _hash(f"{sys.version} {wanted}")
        if not site.is_dir():
            workspace.progress(f"installing a pack: {wanted}")
            site.parent.mkdir(parents=True, exist_ok=True)
            try:
                with replacing(site) as new:
                    installer.install_into(new, requirements, self._environment, workspace.project)
            except installer.InstallerFailed as error:
                message = f"the GPU pack of {wanted} cannot be installed"
                fix = "correct the cause above, or the setting gpu-pack-extra"
                raise Fault(diagnose("build-failed", message, fix, error.args)) from None
        package = site / "onnxruntime"
        return replace(
            self._environment,
            sources=Sources([site]),
            package=package if package.is_dir() else None,
            managed_by=_Entry(uv=False, wanted=wanted),
        )

    def _find(self, plan: Plan) -> Published:
        self._workspace.progress(f"looking up the wheels of {gpu_packs.outline(plan, '').title}")
        loose = LibrarySource("ONNX Runtime", "", plan.package[0].source.parent)
        sources = dict.fromkeys(file.origin or loose for file in (*plan.files, *plan.package))
        published = Published(sources, self._environment, self._workspace.project)
        lacking = defaultdict(list)
        for source in (source for source in sources if not published.archives[source]):
            lacking[published.causes[source]].append(str(source))
        if lacking:
            raise Fault(_no_address([f"{', '.join(v)}: {cause}" for cause, v in lacking.items()]))
        return published


@dataclass(frozen=True)
class _Entry(Installer):
    """What cures the environment of a further pack is a change to its entry in the setting."""

    wanted: str = ""

    def commands(self, remedy: Remedy) -> str:
        return f"in gpu-pack-extra, have {self.wanted!r} bring: {' '.join(remedy.install)}"


def _preference(plan: Plan) -> tuple[bool, bool, int]:
    """Put first what serves fewer GPUs. Among equals, a newer CUDA has newer kernels."""
    cuda = plan.target.cuda or max(provider.cuda for provider in plan.providers)
    return gpu_packs.outline(plan, "").any_gpu, plan.target.cuda is not None, -cuda


def _no_address(lines: list[str]) -> Finding:
    message = "the app's users could not fetch these from their wheels"
    other = "install them from an index that needs no password, and that can be reached now"
    return diagnose("wheel-not-published", message, gpu_packs.HOST_THEM, lines, other)


def _data_folder(settings: Settings, output: Path) -> str:
    """It is the same for every version of an app, even one that has its version in its name."""
    name = re.sub(r"[-_ ]v?\d+(\.\d+)+.*|\.exe$", "", output.name)
    return f"{unique_name(name, ())}-{_hash(f'{settings.project}/{name}')[:8]}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]

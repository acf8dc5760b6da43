"""The GPU packs of one build: their environments, their plans, and their folders in `dist`."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ortbundle._app.common.pack import Pack
from ortbundle.build.write import gpu_packs
from ortbundle.build.write.copying import Hashes
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.staging import replacing
from ortbundle.build.write.workspace import Workspace
from ortbundle.catalog import consumers
from ortbundle.catalog.gpus import expand_preset
from ortbundle.config.pack_settings import select_requirements
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env import installer
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.published import Published
from ortbundle.env.resolving.builds import has_two_builds
from ortbundle.env.source import LibrarySource
from ortbundle.native.binary import try_read
from ortbundle.plan import providers
from ortbundle.plan.c_api import CApi
from ortbundle.plan.checks.consumers import check_consumers_serve
from ortbundle.plan.checks.gpu_packs import check_packs_serve, find_reachable_packs
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.consumers import Consumers, find_row, list_binaries, select_catalogued
from ortbundle.plan.layouts import PackLayout
from ortbundle.plan.model import PackPlan, Plan, PlannedFile, Role
from ortbundle.plan.planner import make_plan


def plan_own_pack(
    environment: Environment, settings: Settings, app_binaries: Mapping[str, Path]
) -> Plan:
    """Return the plan of this environment's pack, or of the app if it has only extra packs."""
    if _has_provider_for_pack(environment, settings):
        return plan_pack(environment, settings, app_binaries)
    if Consumers(app_binaries, try_read, environment, settings).independent_users:
        return plan_pack(replace(environment, package=None), settings, app_binaries)
    if environment.cuda_builds or _select_extra_packs(environment, settings):
        role, catalogued = Role.APP_WITH_PACKS, select_catalogued(app_binaries)
        return make_plan(environment, settings, role=role, some_binaries=catalogued)
    if providers.select_providers(environment, settings):
        raise BadInput(
            "the app's dependencies have nothing for a GPU pack; name one with --gpu-pack-extra"
        )
    return plan_pack(environment, settings)


def plan_pack(
    environment: Environment, settings: Settings, app_binaries: Mapping[str, Path] | None = None
) -> PackPlan:
    """A package of the app whose GPU build differs is taken from `environment` instead."""
    app_binaries, differing = app_binaries or {}, set()
    others = {place: path for place, path in app_binaries.items() if not find_row(place)}
    binaries = {
        user.place: others[user.place] for user in CApi(others, try_read, environment).users
    }
    for place, path in app_binaries.items():
        if (row := find_row(place)) and row.differs:
            differing.add(row.package)
        elif row:
            binaries[place] = path
    binaries |= list_binaries(environment.sources, differing)
    layout = PackLayout(environment)
    plan = make_plan(environment, settings, layout, Role.PACK, binaries)
    return PackPlan(**vars(plan), package=layout.list_package_files(plan))


def _check_wanted_gpus(plans: Sequence[PackPlan], own: Plan) -> list[Finding]:
    users = [row for plan in plans for row in plan.consumers]
    wanted = WantedGpus.parse(own.target, own.settings.gpu, own.settings.min_driver)
    wanted = replace(wanted, cuda=next((row.cuda for row in users), None))
    outlines = [gpu_packs.outline_pack(plan, "") for plan in plans]
    return [*check_consumers_serve(users, wanted)] or [*check_packs_serve(outlines, wanted)]


def _has_provider_for_pack(environment: Environment, settings: Settings) -> bool:
    """A provider that is compiled into ONNX Runtime is small, and stays in the app."""
    others = providers.select_providers(environment, settings)
    return environment.has_cuda or any(provider.module for provider in others)


@dataclass(frozen=True)
class WrittenPacks:
    """What an app's GPU packs add to its output."""

    packs: tuple[Pack, ...] = ()
    #: The name of the customer's folder for them.
    data_folder: str = ""
    #: The small files that the app itself ships for them, by their places.
    in_the_app: dict[str, bytes] = field(default_factory=dict)
    folders: Sequence[PackFolder] = ()


class GpuPacks:
    """The planned GPU packs of one app.

    The constructor installs, plans and checks them, so that they fail before the slow analysis.
    """

    def __init__(
        self,
        own: Plan,
        environment: Environment,
        settings: Settings,
        workspace: Workspace,
        app_binaries: Mapping[str, Path],
    ) -> None:
        """Of `app_binaries`, only those of the users of CUDA or of the C library matter."""
        self._environment, self._settings, self._workspace = environment, settings, workspace
        self._rows = set(filter(None, map(find_row, app_binaries)))
        self._others = {place for place in app_binaries if not find_row(place)}
        # What links this environment's C library does not work with that of another release.
        app_binaries = select_catalogued(app_binaries)
        plans = [own] if isinstance(own, PackPlan) else []
        for other in environment.cuda_builds:
            self._require_cuda_build(other, "the lock file")
            package = other.package if _has_provider_for_pack(other, settings) else None
            plans.append(plan_pack(replace(other, package=package), settings, app_binaries))
        for entry in _select_extra_packs(environment, settings):
            for requirements in expand_preset(entry, environment.target.python[1]):
                parsed = list(map(Requirement, requirements))
                # The app's own build of such a package is for the CPU, whatever its version.
                differs = any(has_two_builds(each.name) for each in parsed)
                is_installed = not differs and all(map(self._is_met, parsed))
                if not (is_installed and isinstance(own, PackPlan)):
                    extra = self._install_environment(requirements)
                    if differs:
                        self._require_cuda_build(extra, "gpu-pack-extra")
                    plans.append(plan_pack(extra, settings, app_binaries))
        plans.sort(key=_rank_pack)
        outlines = [gpu_packs.outline_pack(plan, str(n)) for n, plan in enumerate(plans)]
        chosen = find_reachable_packs(outlines)
        for pack in (pack for pack in outlines if pack.id not in chosen):
            workspace.progress(f"leaving out the pack of {pack.title}: others serve all its GPUs")
        self.plans = [plan for plan, pack in zip(plans, outlines, strict=True) if pack.id in chosen]
        self.findings = own.apply_waivers(
            *(finding for plan in self.plans for finding in plan.findings)
        )
        self.findings.stop_at_errors(*_check_wanted_gpus(plans, own))
        self._published = [
            None if settings.gpu_pack_url else self._look_up_wheels(p) for p in self.plans
        ]

    def for_app(self, app_binaries: Mapping[str, Path], environment: Environment) -> "GpuPacks":
        """Plan the packs again if the app has other users of CUDA than was expected."""
        rows, settings = set(filter(None, map(find_row, app_binaries))), self._settings
        others = {place for place in app_binaries if not find_row(place)}
        if (rows, others, environment) == (self._rows, self._others, self._environment):
            return self
        own = plan_own_pack(environment, settings, app_binaries)
        return GpuPacks(own, environment, settings, self._workspace, app_binaries)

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
        # It sees the app's build of a catalogued package, whose tools may import much besides.
        unseen = (folder for folder in folders if not consumers.find_by_package(folder.name))
        return [str(folder) for folder in unseen if folder != self._environment.package]

    def describe(
        self, settings: Settings, app_name: str, hashes: Mapping[PlannedFile, Hashes]
    ) -> WrittenPacks:
        described = {}
        for plan, published in zip(self.plans, self._published, strict=True):
            description = gpu_packs.describe(plan, hashes, published)
            described[description.pack.id] = plan, description
        folders = [
            PackFolder(name, (*plan.files, *plan.package), plan.links, description.generated)
            for name, (plan, description) in described.items()
        ]
        packs = tuple(description.pack for _, description in described.values())
        shipped: dict[str, bytes] = {}
        for _, description in described.values():
            shipped |= description.in_the_app
        data_folder = gpu_packs.name_data_folder(settings, app_name)
        return WrittenPacks(packs, data_folder, shipped, folders)

    def _is_met(self, requirement: Requirement) -> bool:
        wheel = self._environment.sources.wheel(canonicalize_name(requirement.name))
        return wheel is not None and requirement.specifier.contains(wheel.version, True)

    def _require_cuda_build(self, other: Environment, named_in: str) -> None:
        """Refuse a pack that is meant for a package such as torch, and could not serve it."""
        rows = [row for row in consumers.CONSUMERS if row.differs]
        wheels = {row: wheel for row in rows if (wheel := other.sources.wheel(row.package))}
        binaries = list_binaries(other.sources, [row.package for row in wheels])
        for_cuda = {u.row for u in Consumers(binaries, try_read, other, self._settings).users}
        if not wheels or for_cuda & self._rows:
            return
        names = " and ".join(map(str, wheels.values()))
        message = f"{named_in} gives a GPU pack {names}, which is not a build for CUDA"
        fix = "name a version such as 2.9.0+cu128, and the index that has it in uv's settings"
        if for_cuda:
            message = f"{named_in} gives a GPU pack {names}, which the app does not have"
            fix = "make its build for the CPU a dependency of the app, or remove that pack"
        raise Fault(diagnose("gpu-pack-unfit", message, fix))

    def _install_site(self, requirements: Sequence[str]) -> Path:
        """Install an extra pack's wheels into the work folder, where the next build reuses them."""
        wanted, workspace, own = " ".join(requirements), self._workspace, self._environment
        site = workspace.own / "packs" / _hash(f"{own.target} {wanted}")
        # A portable build has no `--clean`, and takes the releases that a first build would.
        key = "kept-until-clean"
        if self._settings.is_portable:
            key = _hash(installer.resolve_all(requirements, own, workspace.project))
        if not (site / f".{key}").exists():
            workspace.progress(f"installing a pack: {wanted}")
            site.parent.mkdir(parents=True, exist_ok=True)
            with replacing(site) as new:
                installer.install_into(new, requirements, own, workspace.project)
                (new / f".{key}").touch()
        return site

    def _install_environment(self, requirements: Sequence[str]) -> Environment:
        wanted = " ".join(requirements)
        try:
            site = self._install_site(requirements)
        except installer.InstallerFailed as error:
            message = f"the GPU pack of {wanted} cannot be installed"
            fix = "correct the cause above, or the setting gpu-pack-extra"
            raise Fault(diagnose("build-failed", message, fix, error.args)) from None
        own, sites = self._environment, [site]
        package: Path | None = site / "onnxruntime"
        # A pack with no ONNX Runtime of its own, as one for torch, adds to this environment's.
        if not (site / "onnxruntime").is_dir():
            sites += own.sources.sites
            package = own.package if _has_provider_for_pack(own, self._settings) else None
        return replace(
            own,
            sources=Sources(sites),
            package=package,
            managed_by=_PackSettingInstaller(uv=False, wanted=wanted),
            isolated=True,
            cuda_builds=(),
        )

    def _look_up_wheels(self, plan: PackPlan) -> Published:
        self._workspace.progress(
            f"looking up the wheels of {gpu_packs.outline_pack(plan, '').title}"
        )
        loose = LibrarySource("ONNX Runtime", "", (*plan.package, *plan.files)[0].source.parent)
        sources = dict.fromkeys(file.origin or loose for file in (*plan.files, *plan.package))
        hosts = plan.settings.gpu_pack_wheel_host
        published = Published(sources, self._environment, self._workspace.project, hosts)
        unpublished = defaultdict(list)
        for source in (source for source in sources if not published.archives[source]):
            unpublished[published.causes[source]].append(str(source))
        if unpublished:
            lines = [f"{', '.join(names)}: {cause}" for cause, names in unpublished.items()]
            raise Fault(_report_unpublished(lines))
        return published


@dataclass(frozen=True)
class _PackSettingInstaller(Installer):
    """Words a remedy for an extra pack as a change to its entry in `gpu-pack-extra`."""

    wanted: str = ""

    def commands(self, remedy: Remedy) -> str:
        return f"in gpu-pack-extra, have {self.wanted!r} bring: {' '.join(remedy.install)}"


def _select_extra_packs(environment: Environment, settings: Settings) -> list[str]:
    """Return the entries of `gpu-pack-extra`, as far as their markers hold on the target."""
    variables = environment.target.marker_variables()
    entries = (select_requirements(entry, variables) for entry in settings.gpu_pack_extra)
    return list(filter(None, entries))


def _rank_pack(plan: PackPlan) -> tuple[bool, bool, int, int]:
    """Sort first the packs that serve fewer GPUs, then more of the app, then with a newer CUDA."""
    cuda = plan.cuda or max(provider.cuda for provider in plan.providers)
    users = len(plan.consumers) + (plan.stack.cuda is not None)
    return gpu_packs.outline_pack(plan, "").any_gpu, plan.cuda is not None, -users, -cuda


def _report_unpublished(lines: list[str]) -> Finding:
    message = "the app's users could not fetch these from their wheels"
    other = "install the releases that the public index has, and build where it can be reached"
    return diagnose("wheel-not-published", message, gpu_packs.HOST_THEM, lines, other)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]

"""The GPU packs of one build: their environments, their plans, and their folders in `dist`."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ortbundle._app.common.pack import Pack
from ortbundle.build.write import gpu_packs
from ortbundle.build.write.copying import Hashes
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.staging import replacing
from ortbundle.build.write.workspace import Workspace
from ortbundle.catalog.gpus import expand_preset
from ortbundle.config.pack_settings import select_requirements
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env import installer
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.published import Published
from ortbundle.env.source import LibrarySource
from ortbundle.plan import providers
from ortbundle.plan.checks.gpu_packs import check_packs_serve, find_reachable_packs
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.layouts import PackLayout
from ortbundle.plan.model import PackPlan, Plan, PlannedFile, Role
from ortbundle.plan.planner import make_plan


def plan_own_pack(environment: Environment, settings: Settings) -> Plan:
    """Return the plan of this environment's pack, or of the app if it has only extra packs.

    A provider that is compiled into ONNX Runtime is small, and stays in the app.
    """
    others = providers.select_providers(environment, settings)
    if environment.has_cuda or any(provider.module for provider in others):
        return plan_pack(environment, settings)
    if _select_extra_packs(environment, settings):
        return make_plan(environment, settings, role=Role.APP_WITH_PACKS)
    if others:
        raise BadInput(
            "this environment has nothing for a GPU pack; name one with --gpu-pack-extra"
        )
    return plan_pack(environment, settings)


def plan_pack(environment: Environment, settings: Settings) -> PackPlan:
    layout = PackLayout(environment)
    plan = make_plan(environment, settings, layout, Role.PACK)
    return PackPlan(**vars(plan), package=layout.list_package_files(plan))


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
        self, own: Plan, environment: Environment, settings: Settings, workspace: Workspace
    ) -> None:
        self._environment, self._workspace = environment, workspace
        plans = [own] if isinstance(own, PackPlan) else []
        for entry in _select_extra_packs(environment, settings):
            for requirements in expand_preset(entry, environment.target.python[1]):
                is_installed = all(map(self._is_met, map(Requirement, requirements)))
                if not (is_installed and isinstance(own, PackPlan)):
                    plans.append(plan_pack(self._install_environment(requirements), settings))
        plans.sort(key=_rank_pack)
        outlines = [gpu_packs.outline_pack(plan, str(n)) for n, plan in enumerate(plans)]
        chosen = find_reachable_packs(outlines)
        for pack in (pack for pack in outlines if pack.id not in chosen):
            workspace.progress(f"leaving out the pack of {pack.title}: others serve all its GPUs")
        self.plans = [plan for plan, pack in zip(plans, outlines, strict=True) if pack.id in chosen]
        self.findings = own.apply_waivers(
            *(finding for plan in self.plans for finding in plan.findings)
        )
        wanted = WantedGpus.parse(own.target, settings.gpu, settings.min_driver)
        self.findings.stop_at_errors(*check_packs_serve(outlines, wanted))
        self._published = [
            None if settings.gpu_pack_url else self._look_up_wheels(p) for p in self.plans
        ]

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

    def _install_environment(self, requirements: Sequence[str]) -> Environment:
        """Install an extra pack's wheels into the work folder, where the next build reuses them."""
        wanted, workspace = " ".join(requirements), self._workspace
        site = workspace.own / "packs" / _hash(f"{self._environment.target} {wanted}")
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
            managed_by=_PackSettingInstaller(uv=False, wanted=wanted),
            isolated=True,
        )

    def _look_up_wheels(self, plan: PackPlan) -> Published:
        self._workspace.progress(
            f"looking up the wheels of {gpu_packs.outline_pack(plan, '').title}"
        )
        loose = LibrarySource("ONNX Runtime", "", plan.package[0].source.parent)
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


def _rank_pack(plan: PackPlan) -> tuple[bool, bool, int]:
    """Sort the packs that serve fewer GPUs first, and then those with the newer CUDA."""
    cuda = plan.stack.cuda or max(provider.cuda for provider in plan.providers)
    return gpu_packs.outline_pack(plan, "").any_gpu, plan.stack.cuda is not None, -cuda


def _report_unpublished(lines: list[str]) -> Finding:
    message = "the app's users could not fetch these from their wheels"
    other = "install the releases that the public index has, and build where it can be reached"
    return diagnose("wheel-not-published", message, gpu_packs.HOST_THEM, lines, other)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]

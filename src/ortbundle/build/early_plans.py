"""The plans that can be made before the app's files are known: a preview, and the GPU packs."""

from collections.abc import Collection, Mapping
from pathlib import Path

from ortbundle.build.packs import GpuPacks, plan_own_pack
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.licences import check_licences
from ortbundle.build.write.workspace import Workspace
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.consumers import list_binaries
from ortbundle.plan.model import Plan, Role
from ortbundle.plan.planner import make_plan
from ortbundle.plan.preview import plan_for_likely_app


class EarlyPlans:
    """Each plan is cached by its settings, because a spec may have several outputs."""

    def __init__(
        self, environment: Environment, reporter: Reporter, imports: Collection[str] | None = None
    ) -> None:
        """`imports` are the packages that the app seems to have. None stands for all."""
        self._environment, self._reporter, self._imports = environment, reporter, imports
        self._previews: dict[Settings, Plan] = {}
        self._plans: dict[tuple[Settings, frozenset[str]], Plan] = {}
        self._packs: dict[Settings, GpuPacks] = {}

    def preview(self, settings: Settings) -> Plan:
        """Plan without the app's files, which may still change the findings."""
        if settings not in self._previews:
            self._reporter.progress("checking the environment")
            self._previews[settings] = plan_for_likely_app(
                self._environment, lambda binaries: self._plan(settings, binaries), self._imports
            )
        return self._previews[settings]

    def predict(self, settings: Settings, workspace: Workspace) -> list[Plan]:
        """For a dry run, take the guess for true, and refuse what the build then would.

        Return the plans of the app's GPU packs, or else its own.
        """
        self._reporter.progress("checking the environment")
        binaries = list_binaries(self._environment.sources, self._imports or ())
        plans = [own := self._plan(settings, binaries)]
        if settings.makes_packs:
            plans = [*GpuPacks(own, self._environment, settings, workspace, binaries).plans]
        return [plan.with_findings(*check_licences(plan)) for plan in plans]

    def resolve_packs(self, settings: Settings, workspace: Workspace) -> GpuPacks | None:
        """Install and plan the GPU packs that the settings ask for."""

        def plan_packs(binaries: Mapping[str, Path]) -> GpuPacks:
            own = self._plan(settings, binaries)
            return GpuPacks(own, self._environment, settings, workspace, binaries)

        if settings.makes_packs and settings not in self._packs:
            self.preview(settings)
            self._packs[settings] = plan_for_likely_app(
                self._environment, plan_packs, self._imports
            )
        return self._packs.get(settings)

    def _plan(self, settings: Settings, binaries: Mapping[str, Path]) -> Plan:
        environment, key = self._environment, (settings, frozenset(binaries))
        if key in self._plans:
            return self._plans[key]
        if settings.makes_packs:
            if binaries:
                # This refuses an app that cannot wait for a pack.
                make_plan(environment, settings, role=Role.APP_WITH_PACKS, some_binaries=binaries)
            self._plans[key] = plan_own_pack(environment, settings, binaries)
        else:
            self._plans[key] = make_plan(environment, settings, some_binaries=binaries)
        return self._plans[key]

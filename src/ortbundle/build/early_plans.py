"""The plans that can be made before the app's files are known: a preview, and the GPU packs."""

from ortbundle.build.packs import GpuPacks, plan_own_pack
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.workspace import Workspace
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.model import Plan
from ortbundle.plan.planner import make_plan


class EarlyPlans:
    """Each plan is cached by its settings, because a spec may have several outputs."""

    def __init__(self, environment: Environment, reporter: Reporter) -> None:
        self._environment, self._reporter = environment, reporter
        self._previews: dict[Settings, Plan] = {}
        self._packs: dict[Settings, GpuPacks] = {}

    def preview(self, settings: Settings) -> Plan:
        """Plan without the app's files, which may still change the findings."""
        if settings not in self._previews:
            self._reporter.progress("checking the environment")
            plan = plan_own_pack if settings.makes_packs else make_plan
            self._previews[settings] = plan(self._environment, settings)
        return self._previews[settings]

    def resolve_packs(self, settings: Settings, workspace: Workspace) -> GpuPacks | None:
        """Install and plan the GPU packs that the settings ask for."""
        if settings.makes_packs and settings not in self._packs:
            own = self.preview(settings)
            self._packs[settings] = GpuPacks(own, self._environment, settings, workspace)
        return self._packs.get(settings)

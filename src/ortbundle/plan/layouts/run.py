"""The layout of `ortbundle run`: only a manifest, over the libraries where they lie."""

from dataclasses import replace

from ortbundle.plan.layouts.base import Layout
from ortbundle.plan.model import Plan


class RunLayout(Layout):
    name = "run"

    def place(self, plan: Plan) -> Plan:
        return replace(plan, layout=self.name, probe="")

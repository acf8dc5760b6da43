"""The layout of `ortbundle run`: only a manifest, over the libraries where they lie."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle.plan.layouts.base import Layout
from ortbundle.plan.model import Launch, Plan


class RunLayout(Layout):
    name = "run"

    def __init__(self, installed: Mapping[str, Path] | None) -> None:
        """`installed` are the libraries of every package, or None to plan without them."""
        super().__init__(installed)
        # A package that the plan does not know of may need the real library.
        self.takes_stand_ins = installed is not None

    def place(self, plan: Plan) -> Plan:
        return replace(plan, launch=Launch(self.name, probe=""))

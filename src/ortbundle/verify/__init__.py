"""Prove that a finished folder works, to the highest level that this machine allows.

Start at `levels.verify`. The closure level is in `dependencies`, and the load and compute levels
are in `probe`. `imports` and `smoke` run the app's own code.
"""

from ortbundle.verify.levels import LEVELS, Request, Verdict, run_smoke, verify
from ortbundle.verify.smoke import Smoke
from ortbundle.verify.tracebacks import BuiltFrom

__all__ = ["LEVELS", "BuiltFrom", "Request", "Smoke", "Verdict", "run_smoke", "verify"]

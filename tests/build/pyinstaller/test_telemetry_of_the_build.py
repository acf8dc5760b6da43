"""PyInstaller imports the app's packages during a build, and they must send no telemetry."""

import os
import sys

from support.process import run
from support.projects import write
from support.released import inputs

# The spec stops before the slow analysis.
SPEC = """
import os
print("variable:", os.environ["ORT_DISABLE_TELEMETRY"], flush=True)
os._exit(0)
"""


def test_spec_and_its_children_run_with_telemetry_off(tmp_path):
    write(tmp_path, {"app.spec": SPEC})
    site = inputs.site(tmp_path / "site")
    env = os.environ | {"ORT_DISABLE_TELEMETRY": "", "PYTHONPATH": str(site)}
    command = (sys.executable, "-m", "ortbundle", "build", "app.spec", "--no-cuda")
    result = run(*command, cwd=tmp_path, env=env)
    assert "variable: 1" in result.stdout + result.stderr

"""The switches for ONNX Runtime's telemetry, seen with the real package."""

import sys

import pytest

from support.environments import Environment
from support.prerequisites import tool, unavailable
from support.process import run

pytestmark = [pytest.mark.wheels, pytest.mark.skipif(sys.platform != "linux", reason="unshares")]

START = """
import os, sys
from ortbundle._app.common import host
from ortbundle._app import startup
from ortbundle._app.boot import imports
host.OS = sys.argv[2]
startup._apply_telemetry_setting({"telemetry": sys.argv[1] == "True"}, imports.ImportWatcher())
def on_event(event, arguments):
    if event == "import" and arguments[0].endswith("pybind11_state") and arguments[1]:
        print(os.environ.get("ORT_RUNNING_UNIT_TESTS"))
sys.addaudithook(on_event)
import onnxruntime
print(os.environ.get("ORT_RUNNING_UNIT_TESTS"))
"""


@pytest.fixture(scope="module")
def start(module_scratch):
    python = Environment.create(module_scratch / "env", "onnxruntime==1.32.0").scripts / "python"
    # A new network namespace has no way out, so nothing can be sent.
    offline = (tool("unshare"), "--map-root-user", "--net")
    if run(*offline, "true", status=None).returncode:
        unavailable("this user cannot make a network namespace")

    def start_python(home, setting, system):
        return run(*offline, python, "-c", START, str(setting), system, env={"HOME": str(home)})

    return start_python


@pytest.mark.parametrize("setting", [False, True])
def test_onnxruntime_stores_a_device_identifier_only_with_the_setting(start, tmp_path, setting):
    start(tmp_path, setting, "linux")
    assert any(tmp_path.rglob("deviceid")) == setting


@pytest.mark.parametrize(("setting", "while_loading"), [(False, "ortbundle"), (True, "None")])
def test_switch_for_windows_is_set_only_while_the_module_loads(
    start, tmp_path, setting, while_loading
):
    assert start(tmp_path, setting, "windows").stdout.split() == [while_loading, "None"]

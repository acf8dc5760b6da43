"""The environment that the probe gets."""

import sys
from pathlib import Path

import pytest

from ortbundle.verify.child import run_probe
from support import stand_ins

ANSWER = "import json, os; open('answer.json', 'w').write(json.dumps(dict(os.environ)))"


def test_users_folders_are_the_scratch_folder_and_no_elevation_is_asked_for(tmp_path):
    seen = run_probe([sys.executable, "-c", ANSWER], {}, tmp_path, (), 60).answer
    for name in ("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"):
        assert seen[name] == str(tmp_path)
    assert seen["__COMPAT_LAYER"] == "RunAsInvoker"


@pytest.mark.skipif(sys.platform != "linux", reason="Windows has its driver in one place")
def test_driver_on_the_path_is_no_stub_and_for_this_machine(tmp_path, monkeypatch):
    """Each driver is a stand-in."""
    folders = [stand_ins.driver(tmp_path / name) for name in ("stubs", "foreign", "real")]
    with (folders[1] / "libcuda.so.1").open("r+b") as file:
        file.seek(18)
        file.write(b"\x15\0")
    monkeypatch.setenv("LD_LIBRARY_PATH", ":".join(map(str, folders)))
    seen = run_probe([sys.executable, "-c", ANSWER], {}, tmp_path, (), 60).answer
    assert Path(seen["LD_LIBRARY_PATH"], "libcuda.so.1").resolve().parent.name == "real"


def test_probe_sends_no_telemetry_whatever_the_authors_environment_says(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    seen = run_probe([sys.executable, "-c", ANSWER], {}, tmp_path, (), 60).answer
    assert seen["ORT_DISABLE_TELEMETRY"] == "1"

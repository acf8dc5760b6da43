"""The app's doctor, in a folder of tiny libraries. The driver is a stand-in."""

import json
import os
import subprocess
import sys

import pytest

from support import stand_ins
from support.process import run
from support.released import inputs
from support.released.commands import command

STARTS = {
    "frozen": "from ortbundle._app.startup import start; start('.')",
    "vendored": "from ortbundle.runtime.folder import start; start('.')",
}


def vendored(project, monkeypatch, pyproject):
    inputs.project(project)
    (project / "pyproject.toml").write_text(pyproject)
    monkeypatch.chdir(project)
    command("vendor", inputs.python_folder(project / "app"), "--from", "wheels", "--no-verify")
    monkeypatch.chdir(project / "app")
    return project / "app"


@pytest.fixture
def app(tmp_path, monkeypatch):
    return vendored(tmp_path, monkeypatch, "project = {name = 'viewer', version = '2.1'}")


def doctor(*options, driver="", status=0):
    env = {**os.environ, "LD_LIBRARY_PATH": str(driver)}
    words = ("-c", STARTS["vendored"], "--ortbundle-doctor", *options)
    return run(sys.executable, *words, env=env, status=status).stdout


def test_verdict_comes_first_and_then_the_version(app):
    fit = doctor(driver=stand_ins.driver(app / "fit")).splitlines()
    assert fit[0] == "verdict: Nothing was found that keeps this app from using the GPU."
    assert fit[1] == "app: viewer 2.1"
    assert doctor(driver=stand_ins.driver(app / "bare", gpus=())).startswith(
        "verdict: This app cannot use the GPU. The NVIDIA driver sees no GPU. (no-device)\n"
    )
    assert json.loads(doctor("--json"))["app"] == "viewer 2.1"
    next(app.rglob("libcudnn_ops.so.9")).unlink()
    verdict = doctor(status=1).splitlines()[0]
    assert verdict.startswith("verdict: This app is damaged. Its file ")
    assert verdict.endswith("libcudnn_ops.so.9 is missing. (file-missing)")


def test_app_without_cuda_is_not_told_first_to_get_a_driver(app):
    manifest = json.loads((app / "ortbundle.json").read_text())
    manifest["target"] |= {"cuda": None, "cudnn": None}
    manifest["providers"] = manifest["providers"][-1:]
    (app / "ortbundle.json").write_text(json.dumps(manifest))
    assert doctor().startswith("verdict: This app was built without CUDA")


@pytest.mark.parametrize(
    "pyproject",
    ["", "[[[", "project = 1", "project = {name = 'a', dynamic = ['version']}"],
)
def test_version_that_the_project_does_not_state_is_unknown(tmp_path, monkeypatch, pyproject):
    vendored(tmp_path, monkeypatch, pyproject)
    assert doctor().splitlines()[1] == "app: version unknown"


def test_sound_provider_is_called_intact(app):
    (line,) = (line for line in doctor().splitlines() if "providers_cuda" in line)
    assert line.endswith("): intact; ONNX Runtime loads it when it is needed")


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    ("redirect", "cause"),
    [(">&-", "is closed"), (">/dev/full", "No space left"), ("", "Broken pipe")],
)
def test_report_that_cannot_be_printed_is_one_line_and_status_2(app, start, redirect, cause):
    reader, writer = os.pipe()
    os.close(reader)
    words = ("sh", "-c", f'"$@" {redirect}', "sh", sys.executable, "-Ec", STARTS[start])
    with open(writer, "wb") as pipe:
        result = subprocess.run(
            [*words, "--ortbundle-doctor"], stdout=pipe, stderr=subprocess.PIPE, text=True
        )
    (line,) = result.stderr.splitlines()
    assert line.startswith("ortbundle: cannot write the report") and cause in line
    assert result.returncode == 2


def test_help_that_cannot_be_printed_ends_quietly(app):
    words = (sys.executable, "-Ec", STARTS["frozen"], "--ortbundle-doctor", "--help")
    assert run("sh", "-c", '"$@" >/dev/full', "sh", *words).stderr == ""

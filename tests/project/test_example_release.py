"""The installers of the window example, as a portable app with the real wheels and a GPU pack."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support import launchers, real
from support.dpkg import Root, control_of, validate_desktop_entries
from support.environments import PROJECT, from_conda_forge
from support.prerequisites import tool
from support.process import ortbundle, run
from support.setups import Certificate, unpack_setup
from support.verdicts import verify

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's tools, and runs a Linux app"),
]
WORKFLOW = PROJECT / "examples/release/release.yml"


@pytest.fixture
def project(scratch):
    return shutil.copytree(PROJECT / "examples/window", scratch / "project")


def build_and_pack(project, target, *options):
    """Return the installer, which must not be much larger than the archive."""
    quick = ("--hardlink", "--no-verify")
    ortbundle("build", ".", "--target", target, "--gpu-pack", *quick, cwd=project, timeout=1500)
    archive, installer = (
        Path(ortbundle("pack", project / f"dist/window-{target}", *kind).stdout.splitlines()[0])
        for kind in ((), ("--installer", *options))
    )
    assert installer.stat().st_size <= 1.1 * archive.stat().st_size
    return installer


def test_setup_is_signed_and_holds_an_app_that_verifies(project, scratch):
    certificate = Certificate(scratch)
    setup = build_and_pack(project, "windows", "--sign", shlex.join(certificate.command))
    assert setup.name == "window-1.0-setup.exe"
    app = unpack_setup(setup, scratch / "installed")
    # A setup unpacks these to a temporary folder.
    shutil.rmtree(app / "$PLUGINSDIR")
    program = app / "window.exe"
    signed = (setup, program, app / "uninstall-com.example.window.exe")
    interpreters = (app / f"_internal/python/{name}.exe" for name in ("python", "pythonw"))
    assert all(map(certificate.has_signed, (*signed, *interpreters)))
    assert not certificate.has_signed(project / "dist/window-windows/window.exe")

    shebang = launchers.find_shebang(program.read_bytes())
    assert shebang == r"#!<launcher_dir>\_internal\python\pythonw.exe -E"
    # Python finds the script as it does on Windows. Without the app's packages, it then fails.
    started = run(sys.executable, "-IS", program, status=1)
    assert f'File "{program}/__main__.py"' in started.stderr

    (project / "dist/window-windows.gpu-packs").rename(scratch / "installed.gpu-packs")
    verdict = verify(app, "--require=closure")
    assert [f for f in verdict["findings"] if f["severity"] != "note"] == []
    next(app.rglob("model.onnx")).write_text("another model")
    shutil.rmtree(scratch / "installed.gpu-packs")
    assert "model.onnx" in str(verify(app, status=1).errors)


def test_deb_installs_an_app_that_runs_and_goes_without_a_trace(project, scratch):
    deb = build_and_pack(project, "linux")
    assert re.search(r"libc6 \(>= 2\.2[0-8]\)", control_of(deb)["Depends"])
    root = Root(scratch / "root")
    root.dpkg("--install", deb)
    (entry,) = validate_desktop_entries(root.path)
    assert "Name=Window Example\n" in entry.read_text()

    for folder in ("dist", "build"):
        shutil.rmtree(project / folder)
    # With a GPU, the window would wait for an answer to its offer of the pack.
    env = {"PATH": os.defpath, "HOME": str(scratch), "CUDA_VISIBLE_DEVICES": ""}
    program, result = root.path / "usr/bin/window", scratch / "result"
    run(tool("xvfb-run"), "--auto-servernum", program, result, env=env)
    assert result.read_text().startswith("Result: [207.0, 306.0, 351.0, 522.0]\n")
    root.dpkg("--remove", "window")
    assert root.files() == set()


def test_workflows_pass_actionlint(scratch):
    actionlint = from_conda_forge(scratch / "tools", "actionlint") / "bin/actionlint"
    run(actionlint, WORKFLOW, *PROJECT.glob(".github/workflows/*.yml"))


@pytest.mark.slow
def test_linux_job_of_the_workflow_makes_the_release(project):
    if real.has_gpu():
        pytest.skip("the window would wait for an answer to its offer of the pack")
    text = WORKFLOW.read_text().partition("\n  try-the-setup:")[0]
    install, *commands = re.findall(r"run: (.*)", text)
    assert install.startswith("uv tool install")
    env = os.environ | dict(re.findall(r"(?m)^  ([A-Z]+): (.*)", text))
    env["PATH"] = os.pathsep.join((str(Path(sys.executable).parent), env["PATH"]))
    env["GITHUB_REF_NAME"] = "v1.0"
    output = run("bash", "-ec", "\n".join(commands), cwd=project, env=env, timeout=1800).stdout
    assert re.findall("level reached: (.*)", output) == ["load", "closure"]
    assert "passed its smoke test" in output
    files = {"window-linux.tar.zst", "window_1.0_amd64.deb"}
    files |= {"window-windows.zip", "window-1.0-setup.exe"}
    assert set(os.listdir(project / "release")) == files | {f"{name}.sha256" for name in files}

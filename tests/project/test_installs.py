"""Each way of installing, and the ends of each range that we claim."""

import re
import shutil

import pytest

from support import real
from support.bundles import EXAMPLE, out_of_reach, run_bare
from support.environments import PROJECT, RELEASES, Environment, from_conda_forge, uv
from support.process import run
from support.verdicts import verify

pytestmark = [*real.MARKS, pytest.mark.slow]
METADATA = (PROJECT / "pyproject.toml").read_text()
PYTHONS = re.findall(r"Python :: (3\.\d+)", METADATA)
OLDEST_PYINSTALLER = re.search(r'"pyinstaller>=([\d.]+)', METADATA)[1]


def assert_main_job_runs(environment, scratch):
    for command in (("pyinstaller", "-y"), ("ortbundle", "build", "--no-verify")):
        app = shutil.copytree(EXAMPLE, scratch / "app")
        log = environment.run(*command, "app.spec", cwd=app).stderr
        assert "pyinstaller-changed" not in log
        verify(app / "dist/hello", "--require", "load")
        with out_of_reach(environment.root):
            assert "207.0, 306.0" in run_bare(app / "dist/hello/hello").stdout
        shutil.rmtree(app)


def wheel_from_sdist(scratch):
    uv("build", "--out-dir", scratch / "dist", PROJECT)
    return list(scratch.glob("dist/*.whl"))


@pytest.mark.parametrize(
    "requirement",
    [
        wheel_from_sdist,
        lambda _: [f"git+{PROJECT.as_uri()}"],
        lambda _: ["--editable", PROJECT],
        lambda _: [PROJECT, f"pyinstaller=={OLDEST_PYINSTALLER}"],
    ],
    ids=["sdist", "git", "editable", "oldest PyInstaller"],
)
def test_install_runs_the_main_job(scratch, requirement):
    environment = Environment(scratch / "env")
    uv("venv", environment.root)
    environment.install(*requirement(scratch), *RELEASES["1.32"])
    assert_main_job_runs(environment, scratch)


@pytest.mark.parametrize("version", [PYTHONS[0], PYTHONS[-1]])
def test_quick_lane_passes_on_this_python(scratch, version):
    environment = Environment(scratch / "env")
    from_conda_forge(scratch / "base", f"python={version}")
    uv("venv", "--python", scratch / "base/bin/python", environment.root)
    environment.install("--editable", f"{PROJECT}[test]")
    environment.run("pytest", "-p", "no:cacheprovider", cwd=PROJECT, timeout=1800)


def test_first_command_of_the_readme_in_a_new_clone(scratch):
    run("git", "clone", PROJECT, scratch / "clone")
    command = re.search(r"```sh\n(.*)\n", (PROJECT / "README.md").read_text())[1]
    output = run("sh", "-c", command, cwd=scratch / "clone", timeout=1800).stdout
    assert f"level reached: {real.top_level()}" in output
    assert "207.0, 306.0" in run_bare(scratch / "clone/dist/hello/hello").stdout

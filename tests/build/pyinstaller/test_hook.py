"""Plain `pyinstaller`, with ortbundle merely installed."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

from support.bundles import ANALYSIS, FOLDER, probe, project, regular_files
from support.environments import PROJECT, Environment, uv
from support.stand_ins import MINIATURE_CLOSURE

pytestmark = pytest.mark.wheels


def test_hook_holds_beside_the_users_own_hooks(miniature, scratch):
    own = 'hookspath=["hooks"], runtime_hooks=["early.py"], datas='
    project(scratch, ANALYSIS.replace("datas=", own) + FOLDER)
    (scratch / "hooks").mkdir()
    (scratch / "hooks/hook-onnxruntime.py").write_text("datas = [('early.py', 'from-my-hook')]\n")
    # The spec's runtime hooks run before ours.
    (scratch / "early.py").write_text("import onnxruntime\n")
    miniature.run("pyinstaller", "app.spec", cwd=scratch)
    contents = scratch / "dist/app/_internal"
    assert (contents / "from-my-hook/early.py").is_file()
    assert (contents / "onnxruntime/capi/libonnxruntime_providers_cuda.so").is_file()
    report = probe(scratch / "dist/app/app", "session")
    assert {Path(path).name for path in report["libraries"]} == MINIATURE_CLOSURE


@pytest.mark.slow
def test_hook_sees_changed_settings_and_works_on_wheels_outside_site_packages(miniature, scratch):
    bare = Environment.create(scratch / "env")
    env = {"PYTHONPATH": str(miniature.site)}
    project(scratch)
    for settings in ("", "[tool.ortbundle]\nkeep = ['libnvblas*']"):
        (scratch / "pyproject.toml").write_text(settings)
        bare.run("pyinstaller", "-y", "app.spec", cwd=scratch, env=env)
    shipped = regular_files(scratch / "dist", "lib*.so*")
    expected = sorted({*MINIATURE_CLOSURE, "libnvblas.so.12"})
    assert sorted(p.name for p in shipped if p.name in expected) == expected


def contents_of(environment, folder, **env):
    environment.run("pyinstaller", "-y", "app.py", cwd=folder, env=env)
    program = next((folder / "dist/app").glob("app*"))
    modules = environment.run("pyi-archive_viewer", "--recursive", "--brief", program).stdout
    return sorted((folder / "dist").rglob("*")), modules


def test_app_with_the_cpu_wheel_builds_as_it_did_before(scratch):
    environment = Environment.create(scratch / "env", "onnxruntime")
    project(scratch)
    files, modules = contents_of(environment, scratch)
    assert "onnxruntime.capi" in modules
    assert (files, modules) == contents_of(environment, scratch, ORTBUNDLE_DISABLE="1")


@pytest.mark.slow
def test_app_without_onnxruntime_builds_even_from_a_broken_environment(scratch):
    environment = Environment.create(scratch / "env", "onnxruntime-gpu==1.26.0")
    (scratch / "app.py").write_text("print('plain')\n")
    files, modules = contents_of(environment, scratch)
    assert "ortbundle" not in modules + " ".join(file.name for file in files)


def test_wrong_environment_stops_both_ways_with_the_same_message(scratch):
    environment = Environment.create(scratch / "env", "onnxruntime-gpu==1.26.0")
    project(scratch)
    ours = environment.run("ortbundle", "build", "app.spec", cwd=scratch, status=1).stderr
    assert not (scratch / "build").exists()
    plain = environment.run("pyinstaller", "app.spec", cwd=scratch, status=1).stderr
    assert ours[ours.index("error[wheels-missing]") :] in plain
    assert "ORTBUNDLE_DISABLE=1" in plain
    assert "Traceback" not in plain
    assert "Looking for dynamic libraries" not in plain


def test_hooks_ship_in_the_wheel_and_are_found_there(scratch):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", scratch, PROJECT)
    wheel = next(scratch.glob("*.whl"))
    environment = Environment.create(scratch / "env")
    environment.install("--reinstall-package", "ortbundle", wheel)
    code = (
        "from ortbundle.build.collect.pyinstaller.discovery import hook_dirs; print(*hook_dirs())"
    )
    hooks = Path(environment.run("python", "-c", code, cwd=scratch).stdout.strip())
    assert hooks.is_relative_to(environment.root.resolve())
    assert {"hook-onnxruntime.capi._pybind_state.py", "rthooks.dat"} < set(os.listdir(hooks))
    assert "ortbundle/_hooks/rthooks/pyi_rth_ortbundle.py" in zipfile.ZipFile(wheel).namelist()

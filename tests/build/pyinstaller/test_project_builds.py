"""`ortbundle build PROJECT` from each kind of environment, to programs that run."""

import json
import os
import sys

import pytest
from uv import find_uv_bin

from support import stand_ins
from support.bundles import manifest_of, out_of_reach, regular_files
from support.environments import PROJECT, Environment
from support.process import run
from support.projects import write

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="tools/prove.py builds one on Windows"),
]

CLI = """
import importlib, json, multiprocessing, os, sys
from importlib import metadata, resources

import onnxruntime


def main():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        worker = pool.apply_async(os.getpid).get(120)
    print(json.dumps({
        "version": metadata.version("demo"),
        "data": (resources.files("demo") / "data" / "a.txt").read_text(),
        "plugin": importlib.import_module("demo.plugins." + sys.argv[1]).VALUE,
        "worker": worker != os.getpid(),
    }))
    return int(sys.argv[2])


def window():
    print("window")
"""
PACKAGE = {
    "__init__.py": '__version__ = "1.2rc1"',
    "cli.py": CLI,
    "data/a.txt": "today",
    "plugins/__init__.py": "",
    "plugins/first.py": "VALUE = 1",
}
MEMBER = {
    "pyproject.toml": 'project = {name = "member", version = "1"}\n'
    'build-system = {requires = ["uv_build"], build-backend = "uv_build"}',
    "src/member/__init__.py": "from importlib import metadata, resources\n"
    "VALUE = int((resources.files('member') / 'labels.txt').read_text())\n"
    "assert metadata.version('member') == '1'",
    "src/member/labels.txt": "1",
    "src/member/key.pem": "",
}
SEEN = {"version": "1.2rc1", "data": "today", "plugin": 1, "worker": True}
STATED = '[project]\nname = "demo"\nversion = "1.2rc1"\nscripts.demo = "demo.cli:main"\n'
DYNAMIC = STATED.replace('version = "1.2rc1"', 'dynamic = ["version"]')
ORT = "onnxruntime-gpu==1.26.0"


def lay_out(folder, home, pyproject):
    write(folder / home, PACKAGE)
    return write(folder, {"pyproject.toml": pyproject})


def seen(program):
    return json.loads(run(program, "first", "3", env={}, cwd="/", status=3).stdout)


def test_uv_project(scratch):
    pyproject = f"""{DYNAMIC}gui-scripts.demo-window = "demo.cli:window"
requires-python = "=={sys.version_info.major}.{sys.version_info.minor}.*"
dependencies = ["{ORT}", "member"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[tool.hatch.version]
path = "src/demo/__init__.py"
[tool.ortbundle]
add-data = ["notes"]
[tool.uv]
workspace.members = ["member"]
sources.member.workspace = true
"""
    folder = write(lay_out(scratch / "my project", "src/demo", pyproject), {"notes/a.txt": ""})
    write(folder / "member", MEMBER)
    write(folder, {".gitignore": "*.pem", "src/demo/key.pem": ""})
    write(folder, {"src/demo/plugins/first.py": "from member import VALUE"})
    uv = (find_uv_bin(), "--quiet")
    run(*uv, "sync", "--python", sys.executable, cwd=folder)
    environment = Environment(folder / ".venv")
    environment.install("--editable", PROJECT)
    stand_ins.miniature_cuda(environment.site)
    build = (*uv, "run", "--no-sync", "ortbundle", "build", ".", "--no-verify")

    assert "libcudart.so.12" in run(*build, "--dry-run", cwd=folder).stdout
    assert not (folder / "build").exists()
    log = run(*build, "--smoke=first 0", cwd=folder).stderr
    assert "WARNING" not in log
    assert "INFO" not in log
    assert 'add-data = ["src/demo/key.pem:demo"]  # git ignores it' in log

    app = (folder / "dist/demo").rename(scratch / "moved")
    with out_of_reach(folder):
        assert seen(app / "demo") == SEEN
        assert run(app / "demo-window", env={}).stdout == "window\n"
    manifest = manifest_of(app / "_internal")
    assert manifest["app"] == "demo 1.2rc1"
    assert manifest["product"] == {"name": "demo", "version": "1.2rc1"}
    programs = [(program["name"], program["windowed"]) for program in manifest["programs"]]
    assert programs == [("demo", False), ("demo-window", True)]
    assert {os.path.basename(f["path"]) for f in manifest["files"]} >= stand_ins.MINIATURE_CLOSURE
    assert (app / "_internal/notes/a.txt").is_file()
    assert list(app.rglob("key.pem")) == []
    metadata = regular_files(app / "_internal/demo-1.2rc1.dist-info")
    assert sorted(path.name for path in metadata) == ["METADATA", "entry_points.txt"]


def test_a_script_imports_by_a_computed_name_and_reads_its_packages_files(miniature, scratch):
    core = """
import importlib, pathlib, sys
here = pathlib.Path(__file__).parent
print(importlib.import_module("plugins." + sys.argv[1]).VALUE, (here / "starter.py").read_text())
"""
    files = {"modules/__init__.py": "", "modules/core.py": core, "modules/starter.py": "{{ a b }}"}
    files |= {"plugins/test_pattern.py": "from colorsys import ONE_THIRD\nVALUE = 3 * ONE_THIRD"}
    write(scratch, files | {"run.py": "import modules.core", "locales/de.json": ""})
    log = miniature.run("ortbundle", "build", "run.py", cwd=scratch).stderr
    assert run(scratch / "dist/run/run", "test_pattern", cwd="/").stdout == "1.0 {{ a b }}\n"
    assert '--add-data "locales:locales"' in log


@pytest.mark.slow
def test_pip_environment_whose_editable_installs_only_an_import_hook_finds(scratch):
    setuptools = '[tool.setuptools]\npackages = ["demo", "demo.plugins"]\n'
    setuptools += 'package-dir.demo = "code/app"\npackage-data.demo = ["data/*"]\n'
    folder = lay_out(scratch / "project", "code/app", STATED + setuptools)
    write(folder, {"code/app/plugins/first.py": "from sibling import VALUE"})
    sibling = {"pyproject.toml": 'project = {name = "sibling", version = "1"}'}
    write(scratch / "sibling", sibling | {"sibling/__init__.py": "VALUE = 1"})
    run(sys.executable, "-m", "venv", scratch / "env")
    environment = Environment(scratch / "env")
    # pip would copy the large wheels, where uv links them.
    environment.install("--editable", PROJECT, ORT)
    environment.run("pip", "install", "-e", folder, "-e", scratch / "sibling")
    assert len(list(environment.site.glob("__editable__*finder.py"))) == 2

    options = ("--no-cuda", "--smoke=first 0", "--", "--distpath=out")
    environment.run("ortbundle", "build", "project/pyproject.toml", *options, cwd=scratch)
    with out_of_reach(folder, scratch / "sibling", environment.root):
        assert seen(scratch / "out/demo/demo") == SEEN


@pytest.mark.slow
@pytest.mark.parametrize("installed", [False, True])
def test_the_sources_are_built_whether_or_not_an_older_copy_is_installed(scratch, installed):
    folder = lay_out(scratch / "project", "demo", STATED.replace("1.2rc1", "1.1"))
    write(folder / "demo", {"data/a.txt": "old", "data/gone.txt": "", "plugins/first.py": ""})
    environment = Environment.create(scratch / "env", ORT)
    if installed:
        backend = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"'
        write(folder, {"pyproject.toml": STATED.replace("1.2rc1", "1.1") + backend})
        environment.install(folder)
    (folder / "demo/data/gone.txt").unlink()
    write(lay_out(folder, "demo", STATED), {"demo/training.py": "import pefile"})
    options = ("--no-cuda", "--", "--exclude-module=demo.training")
    assert "ERROR" not in environment.run("ortbundle", "build", ".", *options, cwd=folder).stderr
    assert seen(folder / "dist/demo/demo") == SEEN
    contents = folder / "dist/demo/_internal"
    assert sorted(path.name for path in contents.glob("demo*")) == ["demo", "demo-1.2rc1.dist-info"]
    assert {path.name for path in regular_files(contents / "demo")} == {"a.txt", "first.py"}
    assert b"demo.training" not in (folder / "dist/demo/demo").read_bytes()

"""A portable project behaves as it does when installed, wherever the customer puts it."""

import json
import os
import shutil
import sys

import pytest

from ortbundle.env.contents import format_record_hash
from support import portable
from support.bundles import EXAMPLE, QUIET, RIGHT_RESULT, manifest_of, run_bare
from support.environments import CACHE, PROJECT
from support.process import ortbundle, run
from support.projects import write

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's launchers"),
]
PYPROJECT = f"""
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "viewer"
dynamic = ["version"]
dependencies = ["{portable.CPU_RUNTIME}", "labels"]
scripts = {{ viewer = "viewer.cli:main", "viewer tool" = "viewer.cli:Tool.run" }}
entry-points."viewer.filters" = {{ blur = "viewer.filters.blur:NAME" }}

[dependency-groups]
dev = ["six"]

[tool.hatch.version]
path = "src/viewer/__init__.py"

[tool.uv.sources]
labels = {{ path = "labels" }}

[tool.ortbundle]
cuda = false
add-data = ["notes.txt:viewer"]
"""
LABELS = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "labels"
version = "0.3"
scripts = { count-labels = "labels:count" }
optional-dependencies.more = ["private @ https://me:TOKEN@127.0.0.1/private-1-py3-none-any.whl"]

[tool.hatch]
metadata.allow-direct-references = true
build.targets.wheel.shared-data = { share = "share/labels" }
build.targets.wheel.shared-scripts = { tools = "/" }
"""
TOOL = '''#!/usr/bin/env python
"""A docstring must stay the first statement."""
from __future__ import annotations
import labels
labels.count()
'''
CLI = """
import importlib, importlib.metadata as metadata, importlib.resources as resources
import json, multiprocessing, os, subprocess, sys


def predict(_=None):
    import numpy, onnxruntime

    session = onnxruntime.InferenceSession(resources.files("viewer") / "model.onnx")
    image = numpy.arange(16, dtype="float32").reshape(1, 1, 4, 4)
    return session.run(None, {"image": image})[0].ravel().tolist()


def describe():
    (point,) = metadata.entry_points(group="viewer.filters")
    return {
        "by name": importlib.import_module("viewer.filters." + "blur").NAME,
        "entry point": point.load(),
        "versions": [metadata.version(name) for name in ("viewer", "labels", "onnxruntime")],
        "files": "viewer/model.onnx" in map(str, metadata.files("viewer")),
        "data": [(resources.files(p) / f).read_text() for p, f in DATA],
        "argv": sys.argv,
        "asserts": __debug__,
        "path": sys.path,
        "intruders": [name for name in ("intruder", "usercustomize") if can_import(name)],
    }


def can_import(name):
    return importlib.util.find_spec(name) is not None


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def in_workers(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.map(predict, [0])[0]


DATA = ("viewer", "notes.txt"), ("labels", "labels.txt")
TASKS = {
    "predict": predict,
    "describe": describe,
    "spawn": lambda: in_workers("spawn"),
    "forkserver": lambda: in_workers("forkserver"),
    "module": lambda: json.loads(output_of(sys.executable, "-m", "viewer", "describe")),
    "again": lambda: json.loads(output_of(sys.executable, sys.argv[0], "predict")),
    "child": lambda: output_of("/usr/bin/env").splitlines(),
    "status": lambda: importlib.import_module("ortbundle.runtime").status(),
}


def main():
    print(json.dumps(TASKS[sys.argv[1]]()))


class Tool:
    def run():
        return 7
"""
FILES = {
    "pyproject.toml": PYPROJECT,
    "notes.txt": "notes",
    ".gitignore": "secret.json\n",
    "src/viewer/__init__.py": '__version__ = "1.4"',
    "src/viewer/__main__.py": "from viewer.cli import main\nmain()",
    "src/viewer/cli.py": CLI,
    "src/viewer/filters/blur.py": 'NAME = "blur"',
    "src/viewer/secret.json": "{}",
    "labels/pyproject.toml": LABELS,
    "labels/labels/__init__.py": "import sys\ndef count(): print(sys.argv[1:], __debug__)",
    "labels/share/table.txt": "table",
    "labels/share/.env": "",
    "labels/tools/old-tool": TOOL,
    "labels/labels/labels.txt": "cat",
}


@pytest.fixture(scope="module")
def built(module_scratch):
    project = write(module_scratch / "the author's project", FILES)
    shutil.copy(EXAMPLE / "model.onnx", project / "src/viewer")
    result = portable.build(project, ".", "--smoke=predict")
    app = (project / "dist/viewer").rename(module_scratch / "Müller's $HOME 测试 (x86)")
    shutil.rmtree(project)
    before = portable.read_tree(app)
    yield app, result
    # This covers every run of the module.
    assert portable.read_tree(app) == before


@pytest.fixture
def app(built):
    return built[0]


def test_build_ends_with_the_command_for_an_installer(built):
    assert built[1].stderr.endswith("next: ortbundle pack dist/viewer --installer -o release\n")


def ask(app, task, **options):
    return json.loads(run_bare(app / "viewer", task, **options).stdout)


def test_build_proves_the_app_and_its_glibc_floor(built):
    _, result = built
    assert "level reached: load" in result.stdout
    assert "needs glibc 2.28 or newer" in result.stdout or "glibc 2.27" in result.stdout
    assert "checking the imports of viewer tool" in result.stderr
    assert "warning[" not in result.stderr


def test_top_has_only_the_programs_and_the_contents(app):
    assert sorted(os.listdir(app)) == ["_internal", "viewer", "viewer tool"]
    assert run_bare(app / "viewer tool", status=7).stdout == ""
    assert manifest_of(app / "_internal")["app"] == "viewer 1.4"


def test_imports_by_name_entry_points_metadata_and_data_work(app):
    facts = ask(app, "describe")
    assert (facts["by name"], facts["entry point"], facts["files"]) == ("blur", "blur", True)
    assert facts["versions"] == ["1.4", "0.3", "1.26.0"]
    assert facts["data"] == ["notes", "cat"]


def test_only_what_is_declared_ships(app):
    names = {path.name for path in app.rglob("*")}
    assert names.isdisjoint({"secret.json", "six.py", "direct_url.json", "tkinter", "pip"})
    assert "secret" not in next(app.rglob("viewer-1.4.dist-info/RECORD")).read_text()


def test_address_in_a_requirement_does_not_ship(app):
    info = portable.find_site(app) / "labels-0.3.dist-info"
    metadata = (info / "METADATA").read_bytes()
    assert b"Requires-Dist: private ; extra ==" in metadata and b"TOKEN" not in metadata
    assert format_record_hash(metadata) in (info / "RECORD").read_text()


def test_shared_data_of_the_authors_wheels_lies_under_the_prefix(built):
    app, result = built
    assert os.listdir(app / "_internal/share/labels") == ["table.txt"]
    assert "labels/share/.env" in result.stderr


@pytest.mark.parametrize("name", ["count-labels", "old-tool"])
def test_programs_of_dependencies_run_with_the_apps_python(app, name):
    result = run(app / "_internal/bin" / name, "a b", env={"PYTHONOPTIMIZE": "1"})
    assert result.stdout == "['a b'] True\n"
    assert run_bare(app / "_internal/bin/numpy-config", "--version").stdout[0].isdigit()


@pytest.mark.parametrize("task", ["predict", "spawn", "forkserver", "again"])
def test_model_runs_in_the_app_in_workers_and_after_a_restart(app, task):
    assert ask(app, task) == RIGHT_RESULT


def test_it_starts_through_a_link_on_the_path_and_gets_its_arguments_whole(app, tmp_path):
    (tmp_path / "view").symlink_to(app / "viewer")
    arguments = ["describe", "", "a b", "'\"$x", "-I"]
    result = run("view", *arguments, env={"PATH": str(tmp_path)})
    assert json.loads(result.stdout)["argv"] == [str(tmp_path / "view"), *arguments]


@pytest.mark.parametrize("task", ["describe", "module"])
def test_customers_python_settings_and_current_folder_stay_out(app, tmp_path, task):
    user_site = f".local/lib/{portable.find_site(app).parent.name}/site-packages"
    crash = "import os; os._exit(9)"
    files = {"intruder.py": "", "json.py": crash, f"{user_site}/intruder.py": ""}
    write(tmp_path, files | {f"{user_site}/a.pth": crash, f"{user_site}/usercustomize.py": crash})
    env = dict.fromkeys(("HOME", "PYTHONPATH", "PYTHONHOME"), str(tmp_path))
    facts = json.loads(run(app / "viewer", task, env=env, cwd=tmp_path).stdout)
    assert facts["intruders"] == []
    assert [entry for entry in facts["path"] if not entry.startswith(str(app))] == []


def test_customers_python_options_stay_out(app):
    env = {"PYTHONOPTIMIZE": "2", "PYTHONINSPECT": "1", "PYTHONEXECUTABLE": sys.executable}
    assert ask(app, "describe", env=env)["asserts"]


def test_time_zones_are_found(app):
    code = "import zoneinfo; zoneinfo.ZoneInfo('Asia/Tokyo'); print(*zoneinfo.TZPATH)"
    assert str(app) in run_bare(app / "_internal/python/python3", "-c", code).stdout


def test_children_get_the_customers_own_variables(app):
    env = {"LD_LIBRARY_PATH": "/theirs", "PYTHONPATH": "/also-theirs", "LANG": "C.UTF-8"}
    expected = {f"{name}={value}" for name, value in (env | QUIET).items()}
    # The shell always sets PWD.
    assert set(ask(app, "child", env=env)) - {"PWD=/"} == expected


def test_nothing_is_compiled_as_the_app_runs(app):
    python = app / "_internal/python/python3"
    log = run_bare(python, "-v", "-m", "viewer", "predict").stderr.splitlines()
    loaded = [line for line in log if line.startswith("# code object from")]
    assert len(loaded) > 100
    assert [line for line in loaded if not line.endswith(".pyc'") and ".pyc" not in line] == []


def test_no_file_holds_a_path_of_the_build_machine(app):
    places = (CACHE, PROJECT, os.path.expanduser("~/.cache"), sys.base_prefix)
    paths = [os.fsencode(place) for place in places]
    contents = ((path, path.read_bytes()) for path in app.rglob("*") if path.is_file())
    assert [path for path, data in contents if any(place in data for place in paths)] == []


def test_doctor_and_status_name_the_launcher(app):
    assert ask(app, "status")["program"] == str(app / "viewer")
    report = json.loads(run_bare(app / "viewer", "--ortbundle-doctor", "--json").stdout)
    assert report["program"] == str(app / "viewer")


def test_archive_unpacks_to_an_app_that_verifies_and_changed_bytecode_does_not(app, scratch):
    ortbundle("pack", app, "--level", "1", "-o", scratch / "app.tar.zst")
    run("tar", "-xf", "app.tar.zst", cwd=scratch)
    unpacked = scratch / app.name
    assert portable.read_tree(unpacked) == portable.read_tree(app)
    next(unpacked.rglob("viewer/__pycache__/cli.*.pyc")).write_bytes(b"other")
    error = ortbundle("verify", unpacked, status=1).stdout
    assert "error[app-file-changed]" in error and "cli.cpython" in error

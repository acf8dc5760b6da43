"""A portable script keeps its own files beside it, and a rebuild equals a clean build."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from support import portable
from support.bundles import run_bare
from support.process import ortbundle
from support.projects import write

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's launchers"),
]
SCRIPT = """\
import atexit, importlib, json, multiprocessing, os, sys

import modules

HERE = os.path.dirname(__file__)


def double(number):
    return 2 * number


if __name__ == "__main__":
    import onnxruntime

    with open(os.path.join(HERE, "locales", "de.json")) as file:
        print(json.load(file), importlib.import_module("modules." + sys.argv[1]).VALUE)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(double, [21]), sys.argv[0] == __file__)
    atexit.register(lambda: print(double(2)))
"""
FILES = {
    "run.py": SCRIPT,
    "requirements.txt": f"{portable.CPU_RUNTIME}\r\n",
    "modules/__init__.py": "",
    "modules/swap.py": "VALUE = 100",
    "modules/old.py": "VALUE = 100",
    "locales/de.json": "100",
    "locales/.env": "TOKEN=1",
    "drafts/notes.txt": "",
}
ARGUMENTS = ("run.py", "--no-cuda", "--add-data", "locales")


def build(project, *more, **options):
    return portable.build(project, *ARGUMENTS, *(more or ["--no-verify"]), **options)


@pytest.fixture(scope="module")
def first(module_scratch):
    project = write(module_scratch / "project", FILES)
    return project, build(project, "--smoke=swap")


@pytest.fixture
def project(first):
    """Each test starts from the first sources, and from whatever the last one built."""
    return write(first[0], FILES)


def test_script_runs_with_its_modules_its_data_and_its_workers(first):
    project, result = first
    assert run_bare(project / "dist/run/run", "swap").stdout == "100 100\n[42] True\n4\n"
    beside = portable.read_tree(project / "dist/run/_internal/app")
    sources = {path for path in beside if "__pycache__" not in path}
    assert sources == {"run.py", "locales/de.json", *(f for f in FILES if f.startswith("modules/"))}
    assert '--add-data "drafts:drafts"' in result.stderr and "locales/.env" in result.stderr


def test_rebuild_touches_only_what_changed_and_equals_a_clean_build(project, scratch):
    app, generator = project / "dist/run", random.Random(1)
    inodes = {path: path.stat().st_ino for path in app.rglob("*") if path.is_file()}
    for name, text in (("modules/swap.py", "VALUE = {}"), ("locales/de.json", "{}")):
        # The size and the time stay the same.
        before = (project / name).stat()
        (project / name).write_text(text.format(generator.randrange(101, 1000)))
        os.utime(project / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    (project / "modules/old.py").unlink()
    build(project)
    assert "100" not in run_bare(app / "run", "swap").stdout
    installed = [path for path in inodes if {"numpy", "encodings"} & set(path.parts)]
    installed.append(app / "_internal/app/run.py")
    assert [path for path in installed if path.stat().st_ino != inodes[path]] == []

    clean = scratch / "elsewhere"
    shutil.copytree(project, clean, ignore=shutil.ignore_patterns("build", "dist"))
    build(clean)
    assert portable.read_tree(app) == portable.read_tree(clean / "dist/run")


def test_no_file_is_shared_with_a_cache_or_with_the_authors_folder(project):
    build(project, "--no-verify", "--hardlink")
    files = (path for path in (project / "dist").rglob("*") if path.is_file())
    linked = {path.name for path in files if path.stat().st_nlink > 1}
    assert linked <= {"libonnxruntime_providers_shared.so"}


def test_edited_output_stops_a_rebuild_and_is_restored_on_request(project):
    build(project)
    edited = portable.find_site(project / "dist/run") / "numpy/version.py"
    original = edited.read_bytes()
    edited.write_bytes(original + b"# mine\n")
    (project / "dist/run/_internal/user.db").write_text("data")
    error = build(project, status=1).stderr
    assert "output-not-ours" in error and "numpy/version.py" in error and "user.db" in error
    assert edited.read_bytes().endswith(b"# mine\n")
    build(project, "--no-verify", "--", "--noconfirm")
    assert edited.read_bytes() == original


def test_build_that_is_killed_as_it_writes_leaves_the_earlier_app_whole(project):
    build(project)
    before = portable.read_tree(project / "dist/run")
    (project / "modules/swap.py").write_text("VALUE = 5")
    command = (sys.executable, "-m", "ortbundle", "build", "--portable", *ARGUMENTS)
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as child:
        next(line for line in child.stderr if "writing" in line)
        while not (project / "dist/.run.ortbundle-new/_internal").exists():
            assert child.poll() is None
        child.send_signal(signal.SIGKILL)
    assert portable.read_tree(project / "dist/run") == before
    build(project)
    assert run_bare(project / "dist/run/run", "swap").stdout.startswith("100 5\n")
    assert [name for name in os.listdir(project / "dist") if name != "run"] == []


def test_syntax_error_and_undeclared_import_fail_the_build(project):
    write(project, {"modules/__init__.py": "\nVALUE = = 1"})
    error = build(project, status=1).stderr
    assert "error[import-failed]" in error and "__init__.py:2: invalid syntax" in error
    write(project, {"modules/__init__.py": "import yaml"})
    error = portable.build(project, *ARGUMENTS, status=1).stderr
    assert "it lacks the module yaml" in error and "the app's dependencies" in error


def test_dry_run_leaves_the_output_alone(project):
    result = build(project, "--dry-run", "--", "--distpath", "other")
    assert "needs glibc" in result.stdout and "built" not in result.stdout
    assert not (project / "other/run").exists()


def test_tk_ships_if_it_is_imported(project):
    write(project, {"modules/swap.py": "import tkinter\nVALUE = 1"})
    build(project)
    assert run_bare(project / "dist/run/run", "swap").stdout.startswith("100 1\n")


def test_app_that_failed_its_build_is_not_released(project, scratch):
    pack = ("pack", project / "dist/run", "-o", scratch / "release", "--level", "1")
    build(project, "--no-verify", "--smoke=absent", status=1)
    refusal = ortbundle(*pack, status=1).stderr
    assert "error[build-failed]: the build of run has failed, with smoke-" in refusal
    assert not list(scratch.glob("release/*"))
    ortbundle(*pack, "--waive", "build-failed")
    build(project)
    assert "build-failed" not in ortbundle(*pack).stderr

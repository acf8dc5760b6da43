"""The tool itself, run by a Windows Python."""

import json
import shutil
import subprocess

import pytest

from ortbundle.diagnostics.remedies import Installer, Remedy
from support.environments import PROJECT
from support.windows import lane
from support.windows.bundles import AWKWARD, project
from support.windows.machine import NATIVE, link_tree, windows_path

pytestmark = [pytest.mark.wine, pytest.mark.xdist_group("wine")]
BUILD = ("-m", "ortbundle", "build")
REPLACE = """
import pathlib, sys
from ortbundle.build.write.staging import replacing
from ortbundle.diagnostics.findings import Fault
try:
    with replacing(pathlib.Path(sys.argv[1])) as new:
        new.write_text("new")
except Fault as fault:
    sys.exit(str(fault))
"""
# No analysis, so it takes seconds.
COPYING_SPEC = """
exe = EXE([], exclude_binaries=True, name="new")
COLLECT(exe, [("model.onnx", "model.onnx", "DATA")], name="app")
"""


@pytest.fixture
def running(builder):
    """Return a function that starts the probe app, which then stays until the test ends."""
    processes = []

    def start(program):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        processes.append(builder.start(program, "unused", "stay", **streams))
        assert processes[-1].stdout.readline().strip() == b"running"
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_running_app_is_named_and_left_whole(builder, python, by_build, running, scratch):
    app = project(scratch / "project", COPYING_SPEC)
    old = link_tree(by_build.folder, app / "dist" / "app")
    before = sorted(old.rglob("*"))
    process = running(old / "app.exe")

    output = builder.run(python, *BUILD, "app.spec", cwd=app, status=1).stdout
    assert f"error[output-locked]: {windows_path(old / 'app.exe')} is still running" in output
    assert "Traceback" not in output
    assert sorted(old.rglob("*")) == before
    assert list(old.parent.iterdir()) == [old]

    process.kill()
    process.wait()
    builder.run(python, *BUILD, "app.spec", cwd=app)
    assert [path.name for path in old.glob("*.exe")] == ["new.exe"]


def test_output_that_is_held_open_is_named_and_left_whole(builder, python, scratch):
    output = scratch / "app.exe"
    output.write_text("old")
    script = "import sys; held = open(sys.argv[1])\n" + REPLACE
    result = builder.run(python, "-c", script, output, status=1)
    assert f"error[output-locked]: {windows_path(output)} cannot be moved" in result.stdout
    assert [path.read_text() for path in scratch.iterdir()] == ["old"]


def test_read_only_file_in_the_old_output_is_no_obstacle(builder, python, scratch):
    (scratch / "app").mkdir()
    (scratch / "app" / "licence.txt").touch(mode=0o444)
    builder.run(python, "-c", REPLACE, scratch / "app")
    assert [path.name for path in scratch.iterdir()] == ["app"]


@pytest.mark.parametrize("encoding", ["", "cp437", "ascii"])
def test_path_outside_the_code_page_comes_out_as_escapes(builder, python, scratch, encoding):
    app = project(scratch / AWKWARD, COPYING_SPEC)
    command = (python, *BUILD, app / "app.spec", "--", "--distpath", app / "dist")
    output = builder.run(*command, cwd=scratch, env={"PYTHONIOENCODING": encoding}).stdout
    assert r"ller \u6d4b\u8bd5 (x86)\dist\app" in output.splitlines()[-1]


def test_wrong_environment_gives_a_command_with_the_windows_wheels(builder, bare_python, scratch):
    app = project(scratch / "project", COPYING_SPEC)
    output = builder.run(bare_python, *BUILD, "app.spec", cwd=app, status=1).stdout
    assert "error[wheels-missing]" in output
    (fix,) = (line for line in output.splitlines() if "fix:" in line)
    assert '"nvidia-cudnn-cu12==9.*"' in fix
    assert "curand" not in fix


@pytest.mark.parametrize("uv", [False, True])
def test_cmd_hands_an_install_command_over_word_for_word(builder, python, scratch, uv):
    wanted = ["onnxruntime-gpu[cuda,cudnn]>=1.23,<1.27", "nvidia-cudnn-cu12==9.*"]
    interpreter = r"C:\Program Files (x86)\R&D\python.exe"
    command = Installer(uv, interpreter, windows=True).commands(Remedy(install=wanted))
    (scratch / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (scratch / "paste.bat").write_text(f'@"{windows_path(python)}" echo.py {command}\n')
    words = json.loads(builder.run("cmd", "/c", "paste.bat", cwd=scratch).stdout)
    assert words[-2:] == wanted
    assert words[words.index("--python") + 1] == interpreter
    # PowerShell would take a quoted first word for a string.
    assert command.startswith(words[0])


def test_cmd_starts_the_interpreter_that_is_to_get_pip(builder, scratch):
    interpreter = scratch / "my env (x86)" / "python.bat"
    interpreter.parent.mkdir()
    interpreter.write_text("@echo %*\n")
    installer = Installer(False, windows_path(interpreter), windows=True, lacks_pip=True)
    (scratch / "paste.bat").write_text(f"@{installer.commands()}\n")
    assert builder.run("cmd", "/c", "paste.bat", cwd=scratch).stdout.strip() == "-m ensurepip"


@pytest.mark.skipif(NATIVE, reason="the machine has a redistributable")
def test_machine_with_only_an_old_runtime_is_told_where_to_get_one(customer, python, scratch):
    app = project(scratch / "project", COPYING_SPEC)
    old = lane.msvc_runtime(lane.OLD_RUNTIME)
    output = customer.run(python, *BUILD, "app.spec", cwd=app, path=[old], status=1).stdout
    assert "error[msvc-runtime-missing]" in output
    assert f"{windows_path(old)}: msvcp140.dll is 14.29" in output
    assert "vc_redist.x64.exe" in output
    assert not (app / "dist").exists()

    # The other way out that the message names.
    new = shutil.copytree(lane.msvc_runtime(lane.NEW_RUNTIME), scratch / "Microsoft.VC143.CRT")
    plan = customer.run(python, *BUILD, "app.spec", "--dry-run", cwd=app, path=[old, new]).stdout
    assert any(row.startswith("msvcp140.dll") and " 14.44." in row for row in plan.splitlines())


@pytest.mark.skipif(NATIVE, reason="that is this very run")
def test_tests_that_need_no_linux_tool_pass_on_windows(builder, scratch):
    python = lane.new_python(scratch / "python", "pytest", "pytest-xdist", "uv")
    # uv does not start under Wine 8, so the tests that install wheels are left out too.
    options = ("-q", "-rfE", "-p", "no:cacheprovider", "-m", "not wheels and not wine")
    env = {"ORTBUNDLE_TEST_CACHE": scratch / "cache", "PYTHONDONTWRITEBYTECODE": "1"}
    output = builder.run(python, "-m", "pytest", *options, cwd=PROJECT, env=env).stdout
    assert " passed" in output.splitlines()[-1]

"""Builds that are killed, interrupted, out of disk, or run twice at once."""

import hashlib
import os
import random
import shlex
import signal
import subprocess
import time

import pytest

from support.bundles import RIGHT_RESULT, probe, project, regular_files
from support.prerequisites import tool, unavailable
from support.process import run

pytestmark = pytest.mark.wheels
BUILD = ("ortbundle", "build", "app.spec", "--no-verify")
# Python reports each change to the file system before it makes it, so a run can be ended at its
# n-th, wherever a clock would be.
STOPPER = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
seen, stop, number = [0], int(os.environ.get("STOP", -1)), int(os.environ.get("SIGNAL", 9))
def count(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event in ("os.rename", "os.link", "os.symlink", "os.chmod", "os.remove"):
        seen[0] += 1
        if seen[0] == stop:
            os.kill(os.getpid(), number)
sys.addaudithook(count)
from ortbundle.cli import main
status = main()
print(seen[0])
sys.exit(status)
"""


# These tests build many times. So the spec analyses once, and from then on gets to the writing in a
# second.
SPEC = """
import pickle, shutil
if not os.path.exists("tables"):
    a = Analysis(["app.py"], datas=[("model.onnx", ".")], noarchive=True)
    shutil.copytree(workpath, "kept")
    tables = a.scripts, a.binaries, a.datas
    moved = [[(n, s.replace(workpath, "kept"), kind) for n, s, kind in t] for t in tables]
    with open("tables", "wb") as file:
        pickle.dump(moved, file)
with open("tables", "rb") as file:
    scripts, binaries, datas = pickle.load(file)
exe = EXE(PYZ([]), scripts, exclude_binaries=True, name="app")
COLLECT(exe, binaries, datas, name="app")
"""


def state(bundle):
    return {
        path.relative_to(bundle): hashlib.sha1(path.read_bytes()).digest()
        for path in regular_files(bundle)
    }


@pytest.fixture(scope="module")
def app(miniature, module_scratch):
    folder = project(module_scratch / "app", SPEC)
    for _ in range(2):
        miniature.run(*BUILD, cwd=folder)
    return folder


def stopped(miniature, app, status, **variables):
    env = {name: str(int(value)) for name, value in variables.items()}
    return miniature.run("python", "-c", STOPPER, *BUILD[1:], cwd=app, env=env, status=status)


def assert_next_run_cleans_up(miniature, app):
    miniature.run(*BUILD, cwd=app)
    assert os.listdir(app / "dist") == ["app"]
    assert probe(app / "dist/app/app", "session")["result"] == RIGHT_RESULT


def test_kill_at_any_point_leaves_the_last_good_output_whole(miniature, app):
    whole = state(app / "dist/app")
    steps = int(stopped(miniature, app, 0).stdout.splitlines()[-1])
    assert steps > 100
    left_behind = 0
    for stop in random.Random(8).sample(range(1, steps), 20):
        stopped(miniature, app, -signal.SIGKILL, STOP=stop)
        assert state(app / "dist/app") == whole, stop
        left_behind += len(os.listdir(app / "dist")) > 1
    assert left_behind > 10
    assert_next_run_cleans_up(miniature, app)


def test_interrupt_cleans_up_at_once(miniature, app):
    whole = state(app / "dist/app")
    assert "Traceback" not in stopped(miniature, app, 130, STOP=60, SIGNAL=signal.SIGINT).stderr
    assert os.listdir(app / "dist") == ["app"]
    assert state(app / "dist/app") == whole


def test_second_run_waits_for_the_first(miniature, app):
    spec = (app / "app.spec").read_text()
    wait = 'open("started", "w")\nwhile not os.path.exists("go"): __import__("time").sleep(0.05)\n'
    (app / "app.spec").write_text(wait + spec)
    command = [miniature.scripts / BUILD[0], *BUILD[1:]]
    options = {"cwd": app, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    first = subprocess.Popen(command, **options)
    try:
        while not (app / "started").exists() and first.poll() is None:
            time.sleep(0.05)
        second = subprocess.Popen(command, **options)
        assert "checking" in second.stderr.readline()
        assert "waiting for another run" in second.stderr.readline()
    finally:
        (app / "go").touch()
    for process in (first, second):
        process.communicate(timeout=600)
    assert (first.returncode, second.returncode) == (0, 0)
    assert os.listdir(app / "dist") == ["app"]
    assert probe(app / "dist/app/app", "session")["result"] == RIGHT_RESULT


@pytest.mark.parametrize("when", ["before the check", "after the check"])
def test_full_drive_is_named_and_the_output_is_whole(miniature, app, when):
    """The drive is a small tmpfs in a mount namespace of its own."""
    if run(tool("unshare"), "-rm", "true", status=None).returncode:
        unavailable("unshare cannot make a user namespace here")
    fill = "cat /dev/zero > drive/filler"
    # The second is a hook on PyInstaller's first copy, which comes after every check.
    late = (
        "import sys\nsys.addaudithook(lambda event, a: event == 'shutil.copyfile' and "
        f"'drive/' in a[1] and os.system({fill!r}))\n"
    )
    spec = (app / "app.spec").read_text()
    (app / "app.spec").write_text(late * (when == "after the check") + spec)
    build = shlex.join([str(miniature.scripts / BUILD[0]), *BUILD[1:], "--", "--distpath", "drive"])
    script = f"""set -e
        mkdir -p drive; mount -t tmpfs -o size=400m none drive; cp -a dist/app drive
        {f"({fill}) 2>/dev/null || true" if when == "before the check" else ""}
        {build} || echo "status $?"
        diff -r dist/app drive/app; ls -A drive"""
    try:
        result = run("unshare", "-rm", "sh", "-c", script, cwd=app)
    finally:
        (app / "app.spec").write_text(spec)
    assert result.stdout.split("\n")[:-1] == ["status 1", "app", "filler"]
    cause = "a drive is full" if when == "after the check" else "MB more, and has 0.0 MB free"
    assert "error[no-space]" in result.stderr
    assert cause in result.stderr
    assert "Traceback" not in result.stderr

"""`ortbundle vendor` when it is killed, interrupted, out of disk, or run twice at once."""

import errno
import itertools
import json
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ortbundle._app.common import host
from ortbundle.build.write.lock import lock_folder
from support import stand_ins
from support.environments import PROJECT
from support.folders import linked_copy, snapshot, vendor, verify
from support.process import run

STAGING = ".ortbundle-staging"
LEDGER = "ortbundle-vendor.json"


@pytest.fixture(scope="module")
def command(site):
    """`command(*arguments, point=N)` returns the exit status of a run that stops at that change."""
    driver = PROJECT / "tests/support/apps/killed_vendor.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, driver], cwd=site, **pipes) as process:

        def call(*arguments, point=0, by="SIGKILL"):
            request = [point, getattr(signal, by), list(map(str, arguments))]
            print(json.dumps(request), file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield call


@pytest.fixture(scope="module")
def newer(site, tmp_path_factory):
    """Wheels with another build of cuDNN, and another release, whose links have other names."""
    folder = linked_copy(site, tmp_path_factory.mktemp("newer") / "site")
    shutil.rmtree(next(folder.glob("nvidia_cudnn*")))
    parts = sorted(folder.glob("nvidia/cudnn/lib/*"))
    for part in parts[:3]:
        stand_ins.library(part, "int newer(void) { return 1; }")
    stand_ins.record(folder, "nvidia-cudnn-cu12", "9.30.0.1", parts)
    return folder


def without(state, *names):
    return {path: value for path, value in state.items() if not path.startswith(names)}


def stopped_runs(command, start, *options, step, by="SIGKILL"):
    """Yield copies of `start` in which a run was stopped, at seeded points up to its end."""
    gaps = random.Random(0)
    for point in itertools.accumulate(gaps.randint(1, step) for _ in itertools.count()):
        folder = linked_copy(start, start.with_name(f"{start.name}-{point}"))
        status = command("vendor", folder, "--no-verify", *options, point=point, by=by)
        if status == 0:
            return
        assert status == (130 if by == "SIGINT" else -signal.SIGKILL)
        yield folder


def test_first_run_killed_at_any_point_can_be_finished_or_removed(command, program, site):
    before, whole = snapshot(program), linked_copy(program, program.with_name("whole"))
    assert command("vendor", whole, "--from", site) == 0
    points = 0
    for points, folder in enumerate(stopped_runs(command, program, "--from", site, step=12), 1):
        assert before.items() <= snapshot(folder).items()
        # The last kill may come when all is written.
        assert command("verify", folder) == (0 if snapshot(folder) == snapshot(whole) else 1)
        if points % 2:
            assert command("vendor", folder, "--from", site, "--no-verify") == 0
            assert snapshot(folder) == snapshot(whole)
        else:
            assert command("vendor", folder, "--remove") == 0
            assert snapshot(folder) == before
    assert points >= 20


@pytest.mark.parametrize(("by", "step"), [("SIGKILL", 20), ("SIGINT", 36)])
def test_stopped_update_leaves_a_whole_folder_or_says_so(command, program, site, newer, by, step):
    whole = linked_copy(program, program.with_name("whole"))
    for folder, source in ((program, site), (whole, newer)):
        assert command("vendor", folder, "--from", source) == 0
    old, new, seen = snapshot(program), snapshot(whole), set()
    for folder in stopped_runs(command, program, "--from", newer, step=step, by=by):
        state = without(snapshot(folder), STAGING)
        finished = json.loads((folder / LEDGER).read_text())["finished"]
        seen.add(finished)
        assert state in (old, new) if finished else command("verify", folder) == 1
        assert all(value in (old.get(p), new.get(p)) for p, value in without(state, LEDGER).items())
        assert by == "SIGKILL" or not (folder / STAGING).exists()
        assert command("vendor", folder, "--from", newer, "--no-verify") == 0
        assert snapshot(folder) == new
    assert seen == {True, False}


def test_killed_removal_is_finished_by_the_next(command, program, site):
    before = snapshot(program)
    assert command("vendor", program, "--from", site) == 0
    stopped = list(stopped_runs(command, program, "--remove", step=12))
    assert len(stopped) > 3
    for folder in stopped:
        assert command("vendor", folder, "--remove") == 0
        assert snapshot(folder) == before


def test_verify_names_a_run_that_was_stopped(program, site):
    vendor(program, "--from", site, "--no-verify")
    (program / STAGING).mkdir()
    assert list(verify(program, status=1).errors) == ["vendor-unfinished"]


def test_folder_with_a_running_program_is_left_alone(program, site, monkeypatch):
    """Only Windows holds a running program, so that answer is simulated."""
    monkeypatch.setattr(host, "is_in_use", lambda _: True)
    (program / "bin/app.exe").touch()
    before = snapshot(program)
    for options in (("--from", site), ("--remove",)):
        error = vendor(program, *options, status=1).stderr
        assert "error[output-locked]" in error and "--distpath" not in error
        vendor(program, *options, "--dry-run")
    assert snapshot(program) == before


def test_drive_without_links_is_named_and_the_folder_stays_as_it_was(program, site, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    before = snapshot(program)
    monkeypatch.setattr(Path, "symlink_to", refuse)
    said = vendor(program, "--from", site, "--no-verify", status=2).stderr
    assert "no symbolic link can be made" in said and "Developer Mode" in said
    assert snapshot(program) == before


def test_two_runs_at_once_take_turns(program, site):
    call = [sys.executable, "-m", "ortbundle", "vendor", program, "--from", site]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": site}
    with lock_folder(program):
        runs = [subprocess.Popen(call, **pipes) for _ in range(2)]
        assert all("waiting for another run" in process.stderr.readline() for process in runs)
    outputs = [process.communicate(timeout=120)[0] for process in runs]
    assert [process.returncode for process in runs] == [0, 0]
    assert sorted("nothing had to change" in output for output in outputs) == [False, True]


@pytest.mark.parametrize("limit", ["size", "nr_inodes"])
def test_full_file_system_leaves_the_last_good_folder(program, site, newer, tmp_path, limit):
    """Too few bytes are seen before the copy. Too few inodes are met in the middle of it."""
    private = ("unshare", "--map-root-user", "--mount")
    disk, after = tmp_path / "disk", tmp_path / "after"
    disk.mkdir()
    mount = ("mount", "-t", "tmpfs", "none", disk)
    if not shutil.which("unshare") or run(*private, *mount, status=None).returncode:
        pytest.skip("this user may not mount a small file system")
    vendor(program, "--from", site, "--no-verify")
    script = f"""
        mount -t tmpfs -o size=8m,nr_inodes=200 none "$1" && cp -a "$2" "$1/app" || exit 9
        if [ {limit} = size ]; then cat /dev/zero > "$1/filler"; else
            i=0; while true > "$1/$i"; do i=$((i + 1)); done; rm "$1/0" "$1/1"
        fi 2> /dev/null
        "$3" -m ortbundle vendor "$1/app" --from "$4"; status=$?
        cp -a "$1/app" "$5"
        "$3" -m ortbundle vendor "$1/app" --remove && test ! -e "$1/app/nvidia" && exit $status
        exit 8
    """
    arguments = (disk, program, sys.executable, newer, after)
    result = run(*private, "sh", "-c", script, "sh", *arguments, cwd=tmp_path, status=1)
    assert "error[no-space]" in result.stderr
    assert ("is full" in result.stderr) == (limit == "nr_inodes")
    assert snapshot(after) == snapshot(program)

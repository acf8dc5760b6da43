"""The example: a standalone Python, with the real wheels."""

import os
import shutil
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import real
from support.bundles import FORCE, RIGHT_RESULT, out_of_reach, probe, run_bare
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run

pytestmark = real.MARKS


@pytest.mark.slow
def test_example_loads_its_own_libraries_after_being_moved(session_scratch, scratch):
    tool("micromamba")
    machines = real.machines("1.26", session_scratch)
    path = [machines.environment.scripts, Path(find_uv_bin()).parent, os.environ["PATH"]]
    env = {**os.environ, "PATH": os.pathsep.join(map(str, path))}
    made = run(PROJECT / "examples/portable/make.sh", "made", cwd=scratch, env=env)
    assert f"level reached: {real.top_level()}" in made.stdout
    assert "warning[" not in made.stderr

    folder = (scratch / "made").rename(scratch / "Müller 测试 (x86)")
    app = shutil.copy(PROJECT / "tests/support/apps/load_probe.py", folder)
    deeply = (folder / "python/bin/python3", app, "session", "deep", machines.cudnn_version)
    with out_of_reach(machines.environment.root):
        assert str([float(n) for n in RIGHT_RESULT]) in run_bare(folder / "run.sh").stdout
        report = probe(*deeply, library_path=[machines.decoys], env=FORCE)
    assert report.reached_the_driver
    assert report["cudnn"] == {"Ops": 0, "Cnn": 0, "Adv": 0} and report["nvrtc"]
    assert all(Path(library).is_relative_to(folder) for library in report["libraries"])

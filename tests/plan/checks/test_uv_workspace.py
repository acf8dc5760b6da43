import os
import sys

import pytest

from support.process import run

SPELL_A_FIX = """
from pathlib import Path
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.index import Sources
from ortbundle.env.uv_project import UvProject
project = UvProject(uv=True, python=".venv", root=Path.cwd(), sources=Sources([]))
print(project.commands(Remedy(install=("onnxruntime-gpu",))))
"""


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a FIFO")
def test_members_project_file_that_is_no_file_is_not_waited_on(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'app'\n")
    lock = "manifest.members = ['member']\n[[package]]\nname = 'member'\nsource.editable = 'member'"
    (tmp_path / "uv.lock").write_text(lock)
    (tmp_path / "member").mkdir()
    os.mkfifo(tmp_path / "member/pyproject.toml")
    assert "uv add" in run(sys.executable, "-c", SPELL_A_FIX, cwd=tmp_path, timeout=30).stdout

"""The lock file is checked for the target's Python, which need not be the one that runs."""

import pytest

from ortbundle.env.index import Sources
from ortbundle.env.target import Target
from ortbundle.env.uv_project import UvProject
from ortbundle.plan.checks.lock_file import check_lock_file

LOCK = """
[[package]]
name = "app"
source = { virtual = "." }
dependencies = [
    { name = "numpy", version = "1", marker = "python_full_version < '3.12'" },
    { name = "numpy", version = "2", marker = "python_full_version >= '3.12'" },
]

[[package]]
name = "numpy"
version = "1"
wheels = [{ filename = "numpy-1-cp311-cp311-win_amd64.whl" }]

[[package]]
name = "numpy"
version = "2"
wheels = [{ filename = "numpy-2-cp312-cp312-win_amd64.whl" }]
"""


@pytest.mark.parametrize(
    ("minor", "lacking"),
    [(11, []), (12, []), (13, ["numpy 2 has no wheel for Python 3.13 on Windows"])],
)
def test_markers_are_evaluated_for_the_targets_python(tmp_path, minor, lacking):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "app"\n')
    (tmp_path / "uv.lock").write_text(LOCK)
    project = UvProject(uv=True, root=tmp_path, sources=Sources(()))
    findings = check_lock_file(project, Target("linux", "x86_64", (3, minor)))
    assert [line for finding in findings for line in finding.details] == lacking

import pytest

from ortbundle.plan.checks.sizes import check_size

GIB = 1 << 30


@pytest.mark.parametrize(
    ("size", "os", "onefile", "expected"),
    [
        (1_800_000_000, "windows", True, {}),
        (1_950_000_000, "linux", False, {}),
        (1_950_000_000, "windows", False, {"installer-size": "warning"}),
        (2 * GIB - 1, "linux", False, {"release-size": "warning"}),
        (9 * GIB, "windows", False, {"release-size": "warning", "installer-size": "warning"}),
        (4 * GIB - 1, "linux", True, {"release-size": "warning"}),
        (4 * GIB, "linux", True, {"onefile-too-large": "error"}),
        (4 * GIB, "windows", True, {"onefile-too-large": "error"}),
    ],
)
def test_each_limit_applies_where_it_exists(size, os, onefile, expected):
    assert {f.code: f.severity for f in check_size(size, os, onefile=onefile)} == expected


def test_one_file_is_told_to_become_a_folder_before_it_is_packed():
    (folder,), (one,) = (check_size(3 * GIB, "linux", onefile=o) for o in (False, True))
    assert "--onedir" in one.fix
    assert "--onedir" not in folder.fix


def test_an_app_that_is_too_large_for_a_setup_is_told_to_use_a_gpu_pack():
    findings = check_size(2 * GIB, "windows", onefile=False)
    finding = next(f for f in findings if f.code == "installer-size")
    assert "2 GB" in finding.message
    assert "--gpu-pack" in finding.fix

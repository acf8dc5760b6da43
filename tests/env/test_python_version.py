import sys

import pytest

from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.resolving import choose_python_version, python_version


@pytest.fixture
def choose(tmp_path, monkeypatch):
    def choose(required="", pin=None, *, running=11, named=None, os="linux", script=False):
        stated = f"requires-python = '{required}'\n"
        source = tmp_path / ("app.py" if script else "pyproject.toml")
        source.write_text(f"# /// script\n# {stated}# ///\n" if script else f"[project]\n{stated}")
        if pin:
            (tmp_path / ".python-version").write_bytes(pin)
        with monkeypatch.context() as patch:
            patch.setattr(python_version.sys, "version_info", (3, running, *sys.version_info[2:]))
            return choose_python_version(source, named and (3, named), os)[1]

    return choose


@pytest.mark.parametrize("script", [False, True])
@pytest.mark.parametrize(
    ("required", "running", "chosen"),
    [
        ("", 13, 13),
        (">=3.9", 12, 12),
        (">=3.11.4", 11, 11),
        (">=3.12", 11, 12),
        (">=3.9,<3.13", 14, 12),
        ("==3.12.3", 11, 12),
        (">=3.10", 10, 11),
        ("==3.10.*", 10, 10),
    ],
)
def test_the_allowed_version_nearest_to_the_running_one_is_chosen(
    choose, required, running, chosen, script
):
    assert choose(required, running=running, script=script) == chosen


def test_windows_keeps_a_running_3_10(choose):
    assert choose(running=10, os="windows") == 10


@pytest.mark.parametrize(
    "pin", [b"3.13", b"# ours\n3.13.2\n3.9\n", b"cpython@3.13", " 3.13\r\n".encode("utf-16")]
)
def test_a_pin_wins_over_the_running_version_and_a_named_one_over_both(choose, pin):
    assert choose(pin=pin) == 13
    assert choose(pin=pin, named=12) == 12


def test_a_member_has_the_pin_of_its_workspace(tmp_path):
    (tmp_path / ".python-version").write_text("3.19")
    (tmp_path / "pyproject.toml").write_text("[tool.uv.workspace]")
    (member := tmp_path / "member/pyproject.toml").parent.mkdir()
    member.write_text("[project]")
    assert choose_python_version(member, None, "linux") == (3, 19)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"required": ">=3.12", "named": 11}, "Python 3.11 is asked for, but"),
        ({"required": ">=3.12", "pin": b"3.11"}, "python-version has Python 3.11, but"),
        ({"required": "<3.10"}, "needs Python 3.10 or newer"),
        ({"required": "3.12"}, "which is no range"),
    ],
)
def test_a_version_that_cannot_be_had_is_refused(choose, arguments, cause):
    with pytest.raises(BadInput, match=cause):
        choose(**arguments)

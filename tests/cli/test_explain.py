import re

import pytest

from ortbundle.cli import main
from ortbundle.diagnostics.codes import CODES
from support.environments import PROJECT


def test_each_entry_is_that_of_the_manual(capsys):
    page = (PROJECT / "docs/findings.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| (error|warning|note) \| (.*) \|$", page)
    assert len(rows) == len(CODES)
    for code, severity, meaning in rows:
        assert main(["explain", code]) == 0
        assert capsys.readouterr().out == f"{severity}[{code}]: {meaning}\n"


@pytest.mark.parametrize(
    "pasted",
    [
        "error[no-driver]",
        "warning[no-driver]:",
        "  (no-driver)\r\n",
        "`no-driver`.",
        "No-Driver",
        "NO_DRIVER",
        "\ufeffno-driver",
        "error[no-driver]: not the same as driver-error",
        "This computer has no NVIDIA driver. (no-driver)",
    ],
)
def test_code_may_be_pasted_with_what_surrounds_it(pasted, capsys):
    assert main(["explain", pasted]) == 0
    assert capsys.readouterr().out.startswith("error[no-driver]: ")


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("no-drivers", "no-driver"),
        ("no driver", "no-driver"),
        ("error[no-drive]", "no-driver"),
        ("WHEEL_MISSING", "wheels-missing"),
        ("\x1b[2Jlink-outsid", "link-outside"),
    ],
)
def test_unknown_code_is_wrong_usage_and_the_nearest_is_named(typed, nearest, capsys):
    assert main(["explain", typed]) == 2
    message = f"error: {typed!r} is not a finding code; did you mean {nearest!r}?\n"
    assert capsys.readouterr() == ("", message)


def test_empty_code_is_wrong_usage(capsys):
    assert main(["explain", ""]) == 2
    assert "'' is not a finding code" in capsys.readouterr().err

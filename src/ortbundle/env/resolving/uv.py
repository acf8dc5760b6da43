"""Run the uv that comes with `ortbundle[portable]`."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.installer import InstallerFailed, hide_tokens

_LINES_SHOWN = 16
#: These are meant for the author's own environment, and contradict the options that we give.
_IGNORED_VARIABLES = ("UV_FROZEN", "UV_LOCKED", "UV_PYTHON", "UV_PROJECT", "UV_WORKING_DIR")


class NoSolution(InstallerFailed):
    """No set of releases meets the requirements."""


def run_uv(*arguments: str | Path, folder: Path, variables: Mapping[str, str] = {}) -> str:
    """Return uv's output. The settings of the project or the `uv.toml` in `folder` apply."""
    inherited = {key: value for key, value in os.environ.items() if key not in _IGNORED_VARIABLES}
    result = subprocess.run(
        [_find_uv(), "--color=never", "--no-progress", "--no-python-downloads", *arguments],
        cwd=folder,
        # A build back end may import the project's modules.
        env={**inherited, "PYTHONDONTWRITEBYTECODE": "1", **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode == 0:
        return result.stdout
    lines = [line.rstrip() for line in hide_tokens(result.stderr).splitlines() if line.strip()]
    if len(lines) > _LINES_SHOWN:
        # The first lines name the package, and the last ones say why its build failed.
        lines = [*lines[: _LINES_SHOWN // 2], "...", *lines[-_LINES_SHOWN // 2 :]]
    raise (NoSolution if "No solution found" in result.stderr else InstallerFailed)(*lines)


def _find_uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        raise BadInput(
            "a portable build needs the package uv; install ortbundle with its extra, "
            "as ortbundle[portable]"
        ) from None

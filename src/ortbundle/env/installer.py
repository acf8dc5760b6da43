"""Run the installer that manages the environment, so that the author's indexes and cache apply."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from ortbundle.env.environment import Environment


class InstallerFailed(Exception):
    """pip or uv failed. The arguments are the last lines that it printed."""


def install_into(folder: Path, requirements: Sequence[str], by: Environment, project: Path) -> None:
    arguments = ["install", "--target", str(folder), *requirements]
    _run(by, project, uv=arguments, pip=[*arguments, "--no-compile", "--no-warn-conflicts"])


def resolve_urls(pins: Sequence[str], by: Environment, project: Path) -> str:
    """Return the output of a dry run, which has the URLs of the wheels for `pins`."""
    uv = ["compile", "--no-deps", "--format", "pylock.toml", "-"]
    pip = ["install", "--no-deps", "--dry-run", "--ignore-installed", "--report", "-", *pins]
    return _run(by, project, uv=uv, pip=pip, stdin="\n".join(pins))


def choose_uv(by: Environment) -> str | None:
    """Return the path of uv, unless it is missing or pip manages the environment."""
    # `uv run` names itself in this variable.
    found = shutil.which(os.environ.get("UV") or "uv")
    found = found or shutil.which("uv", path=sysconfig.get_path("scripts"))
    return found if by.installer.uv or not by.sources.wheel("pip") else None


def _run(by: Environment, project: Path, *, uv: list[str], pip: list[str], stdin: str = "") -> str:
    if found := choose_uv(by):
        command = [found, "pip", *uv, "--python", sys.executable]
    elif by.sources.wheel("pip"):
        command = [sys.executable, "-X", "utf8", "-m", "pip", *pip]
    else:
        raise InstallerFailed(
            "there is no uv on PATH and no pip; add pip with: python -m ensurepip"
        )
    result = subprocess.run(
        [*command, "--quiet"],
        input=stdin,
        cwd=project,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise InstallerFailed(*hide_tokens(result.stderr).strip().splitlines()[-6:])
    return result.stdout


def hide_tokens(text: str) -> str:
    """Keep only the host of each address. An index may have a token anywhere else in it."""
    text = re.sub(r"(https?://)(?:\S*@)?([\w.:\[\]-]+)[^\s`'\")]*", r"\1\2", text)
    # pip also prints the path of a failed request by itself.
    return re.sub(r"(url: |'\)?: )/\S+", r"\1...", text)

"""Run the installer that manages the environment, so that the author's indexes and cache apply."""

import configparser
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from ortbundle._app.common.text import format_version
from ortbundle.env.environment import Environment
from ortbundle.env.target import DEFAULT_GLIBC, Target

#: The minor versions of glibc that uv can choose wheels for.
UV_GLIBC_MINORS = (17, 28, *range(31, 41))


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


def resolve_all(requirements: Sequence[str], by: Environment, project: Path) -> str:
    """Return a text that changes whenever `install_into` would choose other files."""
    uv = ["compile", "--no-header", "--format", "pylock.toml", "-"]
    pip = ["install", "--dry-run", "--ignore-installed", "--report", "-", *requirements]
    return _run(by, project, uv=uv, pip=pip, stdin="\n".join(requirements))


def choose_uv(by: Environment) -> str | None:
    """Return the path of uv, unless it is missing or pip manages the environment."""
    # `uv run` names itself in this variable.
    found = shutil.which(os.environ.get("UV") or "uv")
    found = found or shutil.which("uv", path=sysconfig.get_path("scripts"))
    return found if by.installer.uv or not by.sources.wheel("pip") else None


def format_uv_target(target: Target) -> list[str]:
    """Return the options that make uv choose wheels for `target`."""
    minor = (target.glibc or DEFAULT_GLIBC)[1]
    known = max((each for each in UV_GLIBC_MINORS if each <= minor), default=UV_GLIBC_MINORS[0])
    system = "pc-windows-msvc" if target.is_windows else f"manylinux_2_{known}"
    platform = f"{target.machine}-{system}"
    return ["--python-version", target.full_python_version, "--python-platform", platform]


def _format_pip_target(target: Target) -> list[str]:
    platforms = (f"--platform={name}" for name in target.list_wheel_platforms())
    return [f"--python-version={format_version(target.python)}", "--only-binary=:all:", *platforms]


def _run(by: Environment, project: Path, *, uv: list[str], pip: list[str], stdin: str = "") -> str:
    if by.target != Target.of_host():
        uv, pip = [*uv, *format_uv_target(by.target)], [*pip, *_format_pip_target(by.target)]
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


def redirect_setuptools(scratch: Path) -> Path:
    """Return a configuration file that keeps setuptools' working files out of the project.

    It would write `build/lib` and `*.egg-info` there, and put what earlier builds have left in
    them into the wheel.
    """
    config = configparser.RawConfigParser()
    config.read(os.environ.get("DIST_EXTRA_CONFIG", []), "utf-8")
    folder = str(scratch).replace("%", "%%")
    config.read_dict(
        {"build": {"build_base": os.path.join(folder, "build")}, "egg_info": {"egg_base": folder}}
    )
    path = scratch / "setuptools.cfg"
    with path.open("w", encoding="utf-8") as file:
        config.write(file)
    return path


def hide_tokens(text: str) -> str:
    """Keep only the host of each address. An index may have a token anywhere else in it."""
    text = re.sub(r"(https?://)(?:\S*@)?([\w.:\[\]-]+)[^\s`'\")]*", r"\1\2", text)
    # pip also prints the path of a failed request by itself.
    return re.sub(r"(url: |'\)?: )/\S+", r"\1...", text)

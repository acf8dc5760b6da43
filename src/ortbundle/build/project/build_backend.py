"""Build a project's wheel with its own build back end."""

import codecs
import logging
import os
import subprocess
import sysconfig
import tempfile
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement

from ortbundle.config import settings
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.env.environment import Environment
from ortbundle.env.installer import choose_uv, hide_tokens, redirect_setuptools
from ortbundle.env.source import read_small_file

_LINES_SHOWN = 12


def has_backend(folder: Path) -> bool:
    """Say whether a project configures how its wheel is built.

    Otherwise setuptools would guess, and would leave out every data file.
    """
    file = folder / "pyproject.toml"
    document = settings.read_toml(file, required=True) if file.is_file() else {}
    tools = document.get("tool")
    configures_setuptools = isinstance(tools, dict) and "setuptools" in tools
    return "build-system" in document or configures_setuptools or (folder / "setup.py").is_file()


def unpack_wheel(folder: Path, target: Path, environment: Environment, other_fix: str = "") -> None:
    """Build the wheel of the project in `folder`, and unpack it in `target`."""
    import build

    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as scratch:
        try:
            with warnings.catch_warnings():
                # `build` repeats the back end's warnings, which only concern publishing.
                warnings.simplefilter("ignore")
                wheel = _build_wheel(folder, Path(scratch), environment)
            with zipfile.ZipFile(wheel) as archive:
                for member in archive.infolist():
                    path = archive.extract(member, target)
                    if member.external_attr >> 16 & 0o100:
                        os.chmod(path, 0o755)
        except (
            build.BuildException,
            build.BuildBackendException,
            build.FailedProcessError,
            subprocess.CalledProcessError,
            zipfile.BadZipFile,
            InvalidRequirement,
        ) as error:
            message = f"the wheel of {folder}, which says what files it has, could not be built"
            fix = _suggest_fix(folder / "pyproject.toml")
            raise Fault(
                diagnose("build-failed", message, fix, _get_last_output_lines(error), other_fix)
            ) from None


def _build_wheel(folder: Path, scratch: Path, environment: Environment) -> str:
    """Build in place, as pip does: a version may come from git, and a file from a folder above."""
    import build
    import build.env

    # PyInstaller has set up the root logger to show every step.
    logging.getLogger("build").setLevel(logging.WARNING)
    variables = {
        "DIST_EXTRA_CONFIG": str(redirect_setuptools(scratch)),
        "PYTHONDONTWRITEBYTECODE": "1",
        # Some back ends are programs, and the environment need not be activated.
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    }

    def run_hook(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        subprocess.run(
            cmd,
            cwd=cwd,
            env={**os.environ, **variables, **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=True,
        )

    builder = build.ProjectBuilder(folder, runner=run_hook)
    needed = builder.build_system_requires
    if any(requirement.startswith("setuptools") for requirement in needed):
        # Older releases of setuptools do not read DIST_EXTRA_CONFIG.
        needed.add("setuptools>=65.5")
    missing = (any(build.check_dependency(requirement)) for requirement in needed)
    if not any(missing) and not builder.check_dependencies("wheel"):
        return builder.build("wheel", scratch)
    installer: build.env.Installer = "uv" if choose_uv(environment) else "pip"
    with build.env.DefaultIsolatedEnv(installer=installer) as isolated:
        builder = build.ProjectBuilder.from_isolated_env(isolated, folder, runner=run_hook)
        isolated.install(builder.build_system_requires)
        isolated.install(builder.get_requires_for_build("wheel"))
        return builder.build("wheel", scratch)


def _suggest_fix(pyproject: Path) -> str:
    if read_small_file(pyproject).startswith(codecs.BOM_UTF8):
        return f"save {pyproject} as UTF-8 without a byte order mark, which build tools refuse"
    return (
        "correct the cause above; if the build back end could not be fetched, install what "
        "[build-system] requires in this environment"
    )


def _get_last_output_lines(error: Exception) -> list[str]:
    cause = getattr(error, "exception", error)
    streams = (getattr(cause, name, None) or b"" for name in ("stdout", "stderr"))
    output = "".join(s if isinstance(s, str) else s.decode(errors="replace") for s in streams)
    text = hide_tokens(output or str(error))
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return lines[-_LINES_SHOWN:]

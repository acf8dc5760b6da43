"""Helpers for a bundle's files, shared by the code that writes and that checks them."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ortbundle._app.common import host

_File = TypeVar("_File")
_Result = TypeVar("_Result")


def map_files(function: Callable[[_File], _Result], files: Iterable[_File]) -> list[_Result]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(function, files))


def link_or_copy(source: Path, target: Path) -> None:
    # An earlier build may have left a hard link here, and writing to it would change the wheel.
    target.unlink(missing_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def get_launcher_path(program: Path) -> Path:
    """Return the shell script that starts a vendored Linux program with its libraries."""
    return program.with_name(f"{program.name}.sh")


def is_executable(launcher: Path) -> bool:
    """Windows has no file modes, and an archive that is written there makes all executable."""
    return host.OS == "windows" or bool(launcher.stat().st_mode & stat.S_IXUSR)

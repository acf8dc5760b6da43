"""Get a Python for a target: from the cache if it is there, and else prepare it."""

import dataclasses
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import format_version
from ortbundle.build.collect.portable.python import conda
from ortbundle.build.collect.portable.python.base import FILES, BasePython
from ortbundle.build.collect.portable.python.cache import Entry
from ortbundle.build.collect.portable.python.contents import choose_contents, list_candidates
from ortbundle.build.collect.portable.python.installation import Installation
from ortbundle.build.collect.unfrozen.cache import read_stamps
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target

Progress = Callable[[str], None]

_DAY = 24 * 3600
#: After this long, conda-forge is asked again, so that fixes to Python and OpenSSL arrive.
MAX_AGE = 30 * _DAY
_OLDEST = {"linux": (3, 11), "windows": (3, 10)}
#: What the solver is told where the target does not say.
_USUAL_GLIBC = (2, 28)


def get_python(target: Target, progress: Progress) -> BasePython:
    """Return conda-forge's Python. One that is in the cache needs no network."""
    _check_version(target.os, target.python)
    python = _get_from_conda(target, progress)
    _check_glibc(python, target, f"conda-forge's Python {format_version(target.python)}")
    return python


def open_python_folder(folder: Path, target: Target) -> BasePython:
    """Return the Python in `folder`, which is only read. An empty `target.glibc` is no limit."""
    source = Installation(folder)
    if source.os != target.os:
        raise BadInput(
            f"--python {folder} is a Python for {source.os}, but the app is for {target.os}; "
            f"add --target {source.os}, or give a version, as in 3.12"
        )
    _check_version(source.os, source.version)
    entry = Entry(folder.absolute(), read_stamps(_list_inputs(source)))
    if not (python := entry.read()):
        with entry.lock(lambda _: None) as work:
            python = entry.read() or entry.write(source, choose_contents(source), work)
    if python.machine != target.machine:
        raise BadInput(
            f"--python {folder} is for {python.machine}, but the app is for {target.machine}; "
            f"name a Python for {target.machine}, or give a version, as in 3.12"
        )
    _check_glibc(python, target, f"--python {folder}")
    return python


def find_host_interpreter(version: tuple[int, int], progress: Progress) -> Path:
    """Return a Python that runs on this machine, and writes the bytecode of `version`."""
    if sys.version_info[:2] == version:
        return Path(sys.executable)
    host = Target.of_host()
    # With the usual glibc, this is the very Python that a build for this system ships.
    target = dataclasses.replace(host, python=version, glibc=min(host.glibc, _USUAL_GLIBC))
    python = _get_from_conda(target, progress)
    return python.folder / FILES / python.interpreter


def _get_from_conda(target: Target, progress: Progress) -> BasePython:
    glibc = () if target.is_windows else target.glibc or _USUAL_GLIBC
    target = dataclasses.replace(target, glibc=glibc)
    entry, name = Entry(conda.get_channel(), target), f"Python {format_version(target.python)}"
    if (python := entry.read()) and not _is_due(entry):
        return python
    try:
        with entry.lock(progress) as work:
            if (python := entry.read()) and not _is_due(entry):
                return python
            progress(f"getting {name} for {target.os} from conda-forge")
            # A build that can do without the download should not wait long for it.
            source = conda.install_python(target, work, timeout=60 if python else 900)
            contents = choose_contents(source)
            conda.check_hashes(source, contents)
            return entry.write(source, contents, work)
    except BadInput as error:
        if python is None:
            raise
        progress(f"keeping the cached {name}, and looking for a newer one tomorrow: {error}")
        with suppress(OSError):
            os.utime(entry.pointer, (time.time() - MAX_AGE + _DAY,) * 2)
        return python


def _is_due(entry: Entry) -> bool:
    return time.time() - entry.pointer.stat().st_mtime > MAX_AGE and not conda.is_offline()


def _list_inputs(python: Installation) -> list[Path]:
    """Return every file that could ship or be read, so that a change to any is seen."""
    folders = (*python.library_folders, python.folder / "conda-meta")
    others = [folder / name for folder in folders for name in list_folder(folder)]
    return [file.source for file in list_candidates(python).values()] + others


def _check_version(os_name: str, version: tuple[int, int]) -> None:
    if version < (oldest := _OLDEST.get(os_name, (3, 11))):
        reason = "cannot be kept apart from the customer's PYTHONPATH"
        reason = reason if version == (3, 10) else "is too old for ortbundle's runtime"
        raise BadInput(
            f"Python {format_version(version)} for {os_name} {reason}; "
            f"use --python {format_version(oldest)} or newer"
        )


def _check_glibc(python: BasePython, target: Target, name: str) -> None:
    if target.glibc and python.glibc[:2] > target.glibc:
        needed = format_version(python.glibc[:2])
        raise BadInput(
            f"{name} needs glibc {needed}, but the app is for {format_version(target.glibc)}; "
            f"use --glibc {needed}, or choose another Python with --python"
        )

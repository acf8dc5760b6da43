"""Make what is new whole beside its place, and only then move it in. Every writer does so here."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ortbundle.findings import Fault, diagnose
from ortbundle.install import filesystem
from ortbundle.runtime import host
from ortbundle.runtime.text import megabytes


@contextlib.contextmanager
def writing_to(place: Path, alternative: str = "") -> Iterator[None]:
    """Explain a full drive, and offer the command's `alternative` for a file that stays held."""
    try:
        yield
    except filesystem.Held as held:
        (finding,) = held.findings
        raise filesystem.Held(finding.message, finding.alternative or alternative) from None
    except OSError as error:
        if host.is_full(error):
            cause = f"a drive is full: {error.filename or place}: {error.strerror}"
            raise _no_space(cause) from None
        raise


def require_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise _no_space(f"{folder} needs {megabytes(needed)} more, and has {megabytes(free)} free")


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Yield `path` free of what a killed run has left. What is not committed goes at the end."""
    filesystem.remove(path)
    try:
        yield path
        filesystem.tidy_up(path)
    except BaseException:
        # Ctrl+C may also have come during the tidying itself.
        filesystem.tidy_up(path)
        raise


@contextlib.contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a path beside `output` to write a file or folder to, then swap it in."""
    filesystem.refuse_running(output, output.glob("*.exe") if output.is_dir() else [output])
    new, old = beside(output, "new"), beside(output, "old")
    _roll_back(output, old)
    filesystem.remove(old)
    with staging(new):
        yield new
        commit(new, output, old)
    filesystem.tidy_up(old)


def beside(output: Path, state: str) -> Path:
    return output.with_name(f".{output.name}.ortbundle-{state}")


def commit(new: Path, target: Path, aside: Path) -> None:
    """Put `new` in the place of `target`, or leave that as it was.

    What was there may end up at `new` or at `aside`. A folder cannot be overwritten, and on Windows
    neither can a loaded DLL, though both can be moved.
    """
    if new.is_dir() or target.is_dir():
        if _exchange(new, target):
            return
    elif not host.is_in_use(target):
        with contextlib.suppress(filesystem.Held):
            filesystem.replace(new, target)
            return
    try:
        if os.path.lexists(target):
            filesystem.rename(target, aside)
        filesystem.rename(new, target)
    finally:
        _roll_back(target, aside)


def _roll_back(target: Path, aside: Path) -> None:
    """Undo a `commit` that was stopped between its two renames."""
    if os.path.lexists(aside) and not os.path.lexists(target):
        filesystem.rename(aside, target)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step, where the system can."""
    from_cwd, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if host.OS == "linux" else None
    return bool(rename and rename(from_cwd, bytes(one), from_cwd, bytes(other), exchange) == 0)


def _no_space(message: str) -> Fault:
    fix = "free some space, or write to another drive; the earlier output is left as it was"
    return Fault(diagnose("no-space", message, fix))

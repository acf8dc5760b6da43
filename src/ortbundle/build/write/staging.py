"""Write new output beside its destination, and move it in only when it is complete."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.diagnostics.findings import Fault, diagnose


@contextlib.contextmanager
def explaining_write_errors(place: Path, alternative: str = "") -> Iterator[None]:
    """Turn a full drive into a finding, and add `alternative` to one about a locked file."""
    try:
        yield
    except filesystem.OutputLocked as locked:
        (finding,) = locked.findings
        raise filesystem.OutputLocked(finding.message, finding.alternative or alternative) from None
    except OSError as error:
        if host.is_disk_full(error):
            cause = f"a drive is full: {error.filename or place}: {error.strerror}"
            raise _make_no_space_error(cause) from None
        raise


def require_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        cause = (
            f"{folder} needs {format_megabytes(needed)} more, and has {format_megabytes(free)} free"
        )
        raise _make_no_space_error(cause)


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """Clear `path` of what a killed run left, and yield it. It is deleted again at the end."""
    filesystem.remove(path)
    try:
        yield path
        filesystem.try_remove(path)
    except BaseException:
        # This is not a `finally`, because Ctrl+C may also interrupt the clean-up above.
        filesystem.try_remove(path)
        raise


@contextlib.contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a path beside `output` to write a file or folder to, then swap it in."""
    filesystem.refuse_running(output, output.glob("*.exe") if output.is_dir() else [output])
    new, old = name_sibling(output, "new"), name_sibling(output, "old")
    _roll_back(output, old)
    filesystem.remove(old)
    with staging(new):
        yield new
        commit(new, output, old)
    filesystem.try_remove(old)


def name_sibling(output: Path, state: str) -> Path:
    return output.with_name(f".{output.name}.ortbundle-{state}")


def commit(new: Path, target: Path, backup: Path) -> None:
    """Put `new` in the place of `target`, or leave that as it was.

    The old content may end up at `new` or at `backup`. A folder cannot be overwritten, and on
    Windows neither can a loaded DLL, though both can be moved.
    """
    if new.is_dir() or target.is_dir():
        if _exchange(new, target):
            return
    elif not host.is_in_use(target):
        with contextlib.suppress(filesystem.OutputLocked):
            filesystem.replace(new, target)
            return
    try:
        if os.path.lexists(target):
            filesystem.rename(target, backup)
        filesystem.rename(new, target)
    finally:
        _roll_back(target, backup)


def _roll_back(target: Path, backup: Path) -> None:
    """Undo a `commit` that was stopped between its two renames."""
    if os.path.lexists(backup) and not os.path.lexists(target):
        filesystem.rename(backup, target)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two names in one step, where the system can."""
    from_cwd, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if host.OS == "linux" else None
    return bool(rename and rename(from_cwd, bytes(one), from_cwd, bytes(other), exchange) == 0)


def _make_no_space_error(message: str) -> Fault:
    fix = "free some space, or write to another drive; the earlier output is left as it was"
    return Fault(diagnose("no-space", message, fix))

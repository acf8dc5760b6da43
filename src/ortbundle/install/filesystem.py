"""Write, link, move and delete files, with patience for those that Windows holds."""

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ortbundle.findings import BadInput, Fault, diagnose
from ortbundle.runtime import host

# A virus scanner holds each new file for a moment, and with it the folder.
_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4)
# From FAT and from network shares. Windows gives the last to a user without the privilege.
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


class Held(Fault):
    def __init__(self, message: str, alternative: str = "") -> None:
        fix = "close the app, its worker processes, and any window or terminal in that folder"
        super().__init__(diagnose("output-locked", message, fix, alternative=alternative))


def refuse_running(output: Path, programs: Iterable[Path]) -> None:
    held = sorted(programs)
    for pause in _PAUSES[:3]:
        if held := list(filter(host.is_in_use, held)):
            time.sleep(pause)
    for program in filter(host.is_in_use, held):
        raise Held(f"{program} is still running, so {output.name} cannot be changed")


def holds(path: Path, data: bytes) -> bool:
    return path.is_file() and path.read_bytes() == data


def write(path: Path, data: bytes) -> None:
    """A file that is as it should be keeps its time, by which PyInstaller judges its cache."""
    if not holds(path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def link(path: Path, text: str | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(text)
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        raise BadInput(
            f"no symbolic link can be made in {path.parent} ({error.strerror}), and libraries for "
            "Linux need them; use a drive that has links, and on Windows turn on Developer Mode"
        ) from error


def rename(source: Path, target: Path) -> None:
    _persist(lambda: source.rename(target), f"{source} cannot be moved")


def replace(source: Path, target: Path) -> None:
    """As `rename`, over a file that may be there."""
    _persist(lambda: source.replace(target), f"{target} cannot be written")


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    is_folder = path.is_dir() and not host.is_link(path)

    def delete() -> None:
        try:
            shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
        except OSError as error:
            if host.is_refusal(error):
                _make_writable((path, *(path.rglob("*") if is_folder else ())))
            raise

    _persist(delete, f"{path} cannot be deleted")


def tidy_up(path: Path) -> None:
    """As `remove`, for what the next run will deal with if this one cannot."""
    with contextlib.suppress(OSError, Held):
        remove(path)


def _make_writable(paths: Iterable[Path]) -> None:
    """On Windows, a file that is marked read-only cannot be deleted as it is."""
    for path in paths:
        with contextlib.suppress(OSError):
            if not os.path.islink(path):
                path.chmod(path.stat().st_mode | stat.S_IWRITE)


def _persist(action: Callable[[], object], failure: str) -> None:
    try:
        host.retry(action, _PAUSES)
    except OSError as error:
        if host.is_refusal(error):
            raise Held(f"{failure}: {error.strerror}") from error
        raise

"""Write, link, move and delete files, and retry while Windows has them locked."""

import contextlib
import errno
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from ortbundle._app.common import host
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose

# Seconds between retries. A virus scanner briefly locks each new file, and with it the folder.
_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4)
# FAT and network shares give these. Windows gives EINVAL to a user without the privilege.
_SYMLINKS_UNSUPPORTED = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


class OutputLocked(Fault):
    def __init__(self, message: str, alternative: str = "") -> None:
        fix = "close the app, its worker processes, and any window or terminal in that folder"
        super().__init__(diagnose("output-locked", message, fix, alternative=alternative))


def refuse_running(output: Path, programs: Iterable[Path]) -> None:
    running = sorted(programs)
    for pause in _PAUSES[:3]:
        if running := list(filter(host.is_in_use, running)):
            time.sleep(pause)
    for program in filter(host.is_in_use, running):
        raise OutputLocked(f"{program} is still running, so {output.name} cannot be changed")


def has_content(path: Path, data: bytes) -> bool:
    return path.is_file() and path.read_bytes() == data


def write(path: Path, data: bytes) -> None:
    if not has_content(path, data):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def link(path: Path, text: str | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.symlink_to(text)
    except OSError as error:
        if error.errno not in _SYMLINKS_UNSUPPORTED:
            raise
        raise BadInput(
            f"no symbolic link can be made in {path.parent} ({error.strerror}), and libraries for "
            "Linux need them; use a drive that has links, and on Windows turn on Developer Mode"
        ) from error


def rename(source: Path, target: Path) -> None:
    _retry_while_locked(lambda: source.rename(target), f"{source} cannot be moved")


def replace(source: Path, target: Path) -> None:
    """Like `rename`, but overwrite a file at `target`."""
    _retry_while_locked(lambda: source.replace(target), f"{target} cannot be written")


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    is_folder = path.is_dir() and not host.is_link(path)

    def delete() -> None:
        try:
            if is_folder:
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            if host.may_be_held(error):
                _make_writable((path, *(path.rglob("*") if is_folder else ())))
            raise

    _retry_while_locked(delete, f"{path} cannot be deleted")


def try_remove(path: Path) -> None:
    """Like `remove`, but ignore a failure. The next run removes what is left."""
    with contextlib.suppress(OSError, OutputLocked):
        remove(path)


def _make_writable(paths: Iterable[Path]) -> None:
    """On Windows, a file that is marked read-only cannot be deleted as it is."""
    for path in paths:
        with contextlib.suppress(OSError):
            if not os.path.islink(path):
                path.chmod(path.stat().st_mode | stat.S_IWRITE)


def _retry_while_locked(action: Callable[[], object], failure: str) -> None:
    try:
        host.retry(action, _PAUSES)
    except OSError as error:
        if host.may_be_held(error):
            raise OutputLocked(f"{failure}: {error.strerror}") from error
        raise

"""Get along with other programs: a second run, and what Windows holds open."""

import contextlib
import ctypes
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ortbundle.findings import Fault, Finding

_WINDOWS = os.name == "nt"
_SHARING_VIOLATION = 32
# A virus scanner holds each new file for a moment, and with it the folder.
_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4)
#: The way round a held file for `build`. Another command gives its own as `instead`, or none.
_DISTPATH = "write to another folder with: -- --distpath DIR"


class _Undeletable(Fault, OSError):
    """Also an `OSError`, for callers that only tidy up and suppress those."""


@contextlib.contextmanager
def exclusive(folder: Path, on_wait: Callable[[str], None] | None = None) -> Iterator[None]:
    """Wait until no other run is writing to `folder`. The lock ends with the process, if sooner."""
    while (descriptor := _take(folder)) is None:
        if on_wait:
            on_wait(f"waiting for another run that is using {folder}")
            on_wait = None
        time.sleep(0.2)
    try:
        yield
    finally:
        os.close(descriptor)


def _take(folder: Path) -> int | None:
    if sys.platform == "win32":
        lock = folder / ".ortbundle-lock"
        try:
            # One that a power cut has left goes; one that is held cannot be opened like this.
            with contextlib.suppress(FileNotFoundError):
                lock.open("rb").close()
                lock.unlink()
            return os.open(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except (FileExistsError, PermissionError):
            if lock.exists():
                return None
        # Either its holder has just let go, or the folder is not ours to write to.
        try:
            return os.open(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    except OSError:
        # Some network file systems have no locks, and that is no reason to refuse them.
        pass
    return descriptor


def refuse_running(
    output: Path, programs: Iterable[Path] | None = None, *, instead: str = _DISTPATH
) -> None:
    """Raise `Fault` if one of `programs` is running: by default `output`, or those in it."""
    if programs is None:
        programs = output.glob("*.exe") if output.is_dir() else [output]
    for program in sorted(programs):
        if _is_held(program):
            message = f"{program} is still running, so {output.name} cannot be changed"
            raise Fault(_locked(message, instead))


def rename(source: Path, target: Path, *, instead: str = _DISTPATH) -> None:
    """Rename a file or folder, or raise `Fault` if Windows goes on refusing."""
    if refusal := _persist(lambda: source.rename(target)):
        raise Fault(_locked(f"{source} cannot be moved: {refusal.strerror}", instead)) from refusal


def replace(source: Path, target: Path, *, instead: str = _DISTPATH) -> None:
    """As `rename`, over a file that may be there."""
    if refusal := _persist(lambda: source.replace(target)):
        message = f"{target} cannot be written: {refusal.strerror}"
        raise Fault(_locked(message, instead)) from refusal


def swap(new: Path, target: Path, old: Path, *, instead: str = _DISTPATH) -> None:
    """Move `target` to `old` and `new` to its place, or else leave `target` as it was."""
    try:
        if os.path.lexists(target):
            rename(target, old, instead=instead)
        rename(new, target, instead=instead)
    except BaseException:
        if os.path.lexists(old) and not os.path.lexists(target):
            rename(old, target, instead=instead)
        raise


def displace(new: Path, target: Path, old: Path, *, instead: str = _DISTPATH) -> None:
    """As `replace`. Windows lets a loaded DLL be moved, to `old`, though not be overwritten."""
    if not _is_held(target):
        with contextlib.suppress(Fault):
            return replace(new, target)
    return swap(new, target, old, instead=instead)


def remove_file(path: Path, *, instead: str = _DISTPATH) -> None:
    """Delete a file if it is there, or raise `Fault` if Windows goes on refusing."""
    _remove(path, lambda: path.unlink(missing_ok=True), instead)


def remove_folder(folder: Path, *, instead: str = _DISTPATH) -> None:
    """Delete a folder, or raise `Fault` if Windows goes on refusing."""
    _remove(folder, lambda: shutil.rmtree(folder), instead)


def _remove(top: Path, delete: Callable[[], None], instead: str) -> None:
    def unprotect() -> None:
        """On Windows, a file that is marked read-only cannot be deleted as it is."""
        for path in (top, *(top.rglob("*") if top.is_dir() else ())):
            with contextlib.suppress(OSError):
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode | stat.S_IWRITE)

    if refusal := _persist(delete, unprotect):
        message = f"{top} cannot be deleted: {refusal.strerror}"
        raise _Undeletable(_locked(message, instead)) from refusal


def _persist(
    action: Callable[[], object], remedy: Callable[[], None] = lambda: None
) -> OSError | None:
    """Try until Windows allows it, or return its last refusal."""
    pauses = iter(_PAUSES)
    while True:
        try:
            action()
            return None
        except OSError as error:
            # A deleted file stays in its folder for as long as it is held.
            held = isinstance(error, PermissionError) or error.errno == errno.ENOTEMPTY
            if not (_WINDOWS and held):
                raise
            if (pause := next(pauses, None)) is None:
                return error
        remedy()
        time.sleep(pause)


def _is_held(path: Path) -> bool:
    if sys.platform == "win32":
        # `open` gives the same error for a running program as for a read-only file, and older
        # Pythons' `_winapi.CreateFile` takes only names in the ANSI code page.
        kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel32.CreateFileW.restype = ctypes.c_ssize_t
        write, share_all, existing = 0x40000000, 7, 3
        handle = kernel32.CreateFileW(str(path), write, share_all, None, existing, 0, None)
        if handle == -1:
            return ctypes.get_last_error() == _SHARING_VIOLATION
        kernel32.CloseHandle(ctypes.c_void_p(handle))
    return False


def _locked(message: str, instead: str) -> Finding:
    fix = "close the app, its worker processes, and any window or terminal in that folder"
    return Finding("output-locked", "error", message, fix, alternative=instead)

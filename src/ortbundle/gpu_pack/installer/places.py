"""Change a place for packs: one process at a time, and only what the installer has made."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

import filelock

from ortbundle.gpu_pack import store
from ortbundle.gpu_pack.installer.workers import TICK
from ortbundle.gpu_pack.model import PackError
from ortbundle.runtime import host
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.output import plain
from ortbundle.runtime.stored import names_in

LOCK = ".ortbundle-lock"
_REMOVED = ".ortbundle-old"
#: A virus scanner takes its time over a library of 500 MB.
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 3, 4, 5)
#: Seconds for which `remove` waits for an install.
_PATIENCE = 2
_T = TypeVar("_T")


def patiently(action: Callable[..., _T], *arguments: Any) -> _T:
    return host.retry(lambda: action(*arguments), _PAUSES)


def open_file(path: str, mode: str) -> IO[bytes]:
    return host.retry(lambda: open(path, mode), _PAUSES)


@contextlib.contextmanager
def locked(place: str, waiting: Callable[[], object]) -> Iterator[None]:
    lock = filelock.FileLock(os.path.join(place, LOCK))
    while True:
        with contextlib.suppress(filelock.Timeout):
            lock.acquire(timeout=TICK)
            break
        waiting()
    try:
        yield
    finally:
        lock.release()


def require_space(place: str, needed: int) -> None:
    if needed > (free := shutil.disk_usage(place).free):
        raise OSError(errno.ENOSPC, f"only {free // 10**6:,} MB are free")


def problem_of(error: OSError, place: str, needed: int = 0) -> Problem:
    cause = plain(error.strerror or str(error))
    facts = {"folder": place, "needed": needed, "cause": cause}
    other = f"set {store.VARIABLE} to another folder"
    need = f"The GPU libraries need {-(-needed // 10**6):,} MB in" if needed else "The folder is"
    where = f"{need} {plain(place)}"
    if host.is_full(error):
        message = f"{where}, which has no room: {cause}."
        return Problem("no-space", message, f"Free some space, or {other}.", facts)
    fix = f"Make it writable, or {other}."
    if host.is_refusal(error) or isinstance(error, FileNotFoundError):
        fix = f"If an antivirus or another program has its files, try again later. Or {other}."
    return Problem("folder-unwritable", f"{where}, which cannot be written: {cause}.", fix, facts)


def delete(folder: str) -> None:
    """What stays held goes at a later `remove`."""
    with contextlib.suppress(OSError):
        host.retry(lambda: shutil.rmtree(folder), _PAUSES[:5])
    shutil.rmtree(folder, ignore_errors=True)


def remove(place: str, keep: Iterable[str] = ()) -> list[str]:
    """Delete packs and unfinished installs, but for `keep`. Return the ids of those in use."""
    place, keep = os.fspath(place), set(keep)
    deadline = time.monotonic() + _PATIENCE

    def waiting() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    if not (unwanted := _unwanted(place, keep)):
        return []
    try:
        with locked(place, waiting):
            unwanted = _unwanted(place, keep)
            return [id_ for name, id_ in unwanted.items() if not _take_away(place, name, id_)]
    except TimeoutError:
        # An install is running, and may be taking files from any of them.
        return sorted(set(unwanted.values()))
    except OSError as error:
        raise PackError(problem_of(error, place)) from error


def _unwanted(place: str, keep: set[str]) -> dict[str, str]:
    """Return the names of our folders, each with the id of its pack."""
    found = {}
    for name in names_in(place):
        folder, (stem, suffix) = os.path.join(place, name), os.path.splitext(name)
        if host.is_link(folder) or not os.path.isdir(folder):
            continue
        if name.startswith(".") and suffix in (store.PARTIAL, _REMOVED):
            if suffix == _REMOVED or stem[1:] not in keep:
                found[name] = stem[1:]
        elif name not in keep and (pack := store.recorded(folder)) and pack.id == name:
            found[name] = name
    return found


def _take_away(place: str, name: str, id_: str) -> bool:
    folder = os.path.join(place, name)
    if name == id_:
        # It goes in one step, as it came.
        aside = os.path.join(place, f".{name}{_REMOVED}")
        delete(aside)
        if not _rename_unless_held(folder, aside):
            return False
        folder = aside
    delete(folder)
    return True


def _rename_unless_held(folder: str, aside: str) -> bool:
    with contextlib.ExitStack() as stack:
        if host.OS != "windows":
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            if not host.flock(descriptor, shared=False):
                return False
        try:
            host.retry(lambda: os.rename(folder, aside), _PAUSES[:4])
        except OSError as error:
            if not (host.is_refusal(error) or isinstance(error, FileExistsError)):
                raise
            return False
    return True

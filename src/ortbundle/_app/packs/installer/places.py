"""Lock a place for packs and delete packs from it. Only what the installer made is deleted."""

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Callable, Container, Iterable, Iterator

import filelock

from ortbundle._app.common import host, store
from ortbundle._app.common.download.workers import TICK
from ortbundle._app.common.pack import PackError
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import printable_lines

LOCK = ".ortbundle-lock"
#: Seconds for which `remove` waits for an install.
_LOCK_WAIT_SECONDS = 2


@contextlib.contextmanager
def lock_place(place: str, waiting: Callable[[], object]) -> Iterator[None]:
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


def explain_disk_error(error: OSError, place: str, needed: int = 0) -> Problem:
    cause = printable_lines(error.strerror or str(error))
    facts = {"folder": place, "needed": needed, "cause": cause}
    other = f"set the environment variable {store.VARIABLE} to another folder"
    need = "The GPU libraries are kept in"
    if needed:
        need = f"The GPU libraries need {-(-needed // 10**6):,} MB in"
    where = f"{need} {printable_lines(place)}"
    if host.is_disk_full(error):
        message = f"{where}, which has no room: {cause}."
        return Problem("no-space", message, f"Free some space, or {other}.", facts)
    fix = f"Make it writable, or {other}."
    if host.may_be_held(error) or isinstance(error, FileNotFoundError):
        fix = (
            f"An antivirus or another program may be using its files. Try again later, or {other}."
        )
    return Problem("folder-unwritable", f"{where}, which cannot be written: {cause}.", fix, facts)


def delete(folder: str) -> None:
    """Delete what can be deleted. A later `remove` deletes the files that are still held."""
    with contextlib.suppress(OSError):
        host.retry(lambda: shutil.rmtree(folder), store.PAUSES[:5])
    shutil.rmtree(folder, ignore_errors=True)


def remove(place: str, keep: Iterable[str] = (), among: Container[str] | None = None) -> list[str]:
    """Delete packs and unfinished installs, and return the ids of those that are in use.

    The ids in `keep` stay. With `among`, so do all ids that are not in it.
    """
    shown, keep = os.fspath(place), set(keep)
    place = host.lift_path_limit(os.path.abspath(place), host.MAX_PATH)
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS

    def waiting() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    if not (unwanted := _list_unwanted(place, keep, among)):
        return []
    try:
        with lock_place(place, waiting):
            unwanted = _list_unwanted(place, keep, among)
            return [
                id_ for name, id_ in unwanted.items() if not _delete_unless_held(place, name, id_)
            ]
    except TimeoutError:
        # An install is running, and may be taking files from any of them.
        return sorted(set(unwanted.values()))
    except OSError as error:
        raise PackError(explain_disk_error(error, shown)) from error


def _list_unwanted(place: str, keep: set[str], among: Container[str] | None) -> dict[str, str]:
    """Return the names of our folders, each with the id of its pack."""
    found = {}
    for name in list_folder(place):
        folder, (stem, suffix) = os.path.join(place, name), os.path.splitext(name)
        if host.is_link(folder) or not os.path.isdir(folder):
            continue
        if name.startswith(".") and suffix in (store.PARTIAL, store.REMOVED):
            if suffix == store.REMOVED or stem[1:] not in keep:
                found[name] = stem[1:]
        elif name not in keep and (pack := store.read_record(folder)) and pack.id == name:
            found[name] = name
    return {name: id_ for name, id_ in found.items() if among is None or id_ in among}


def _delete_unless_held(place: str, name: str, id_: str) -> bool:
    folder = os.path.join(place, name)
    if name == id_:
        # Rename it first, so that no app finds a pack that is half deleted.
        aside = os.path.join(place, f".{name}{store.REMOVED}")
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
            host.retry(lambda: os.rename(folder, aside), store.PAUSES[:4])
        except OSError as error:
            if not (host.may_be_held(error) or isinstance(error, FileExistsError)):
                raise
            return False
    return True

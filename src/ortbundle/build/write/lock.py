"""Lock a folder, so that runs that write to it take turns."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from ortbundle._app.common import host

#: Windows cannot lock a folder, so there this file is created in it and locked instead.
LOCK_FILE = ".ortbundle-lock"


@contextlib.contextmanager
def lock_folder(folder: Path, on_wait: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Hold the lock on `folder`, waiting for it if needed. It is released if the process dies."""
    with contextlib.ExitStack() as stack:
        acquire: Callable[..., object]
        if host.OS == "windows":
            lock = filelock.FileLock(folder / LOCK_FILE)
            stack.callback(_release, lock)
            acquire = lock.acquire
        else:
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            acquire = functools.partial(filelock.lock_descriptor, descriptor)
        # Some network file systems have no locks, and that is no reason to refuse them.
        with contextlib.suppress(OSError):
            if not _try_acquire(acquire):
                on_wait(f"waiting for another run that is using {folder}")
                acquire(poll_interval=0.2)
        yield


def _try_acquire(acquire: Callable[..., object]) -> bool:
    try:
        return bool(acquire(blocking=False))
    except filelock.Timeout:
        return False


def _release(lock: filelock.BaseFileLock) -> None:
    held = lock.is_locked
    lock.release()
    # Delete the file so that it does not ship. That fails if the next run already has it open.
    with contextlib.suppress(OSError):
        if held:
            os.unlink(lock.lock_file)

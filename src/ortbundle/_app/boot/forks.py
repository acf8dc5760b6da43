"""The runtime's only lock. A forked child gets a new one, as another thread may hold the old."""

import contextlib
import os
import threading

#: Held while libraries load and while the runtime imports its own modules. Always write
#: `forks.lock`, because a fork replaces it.
lock = threading.RLock()
#: A fork waits this long for the lock, since a child would hang on an import that was under way.
#: Loading the libraries can take longer, and the child then loads them again.
_WAIT_SECONDS = 2


def _release() -> None:
    with contextlib.suppress(RuntimeError):
        lock.release()


def _renew() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: lock.acquire(timeout=_WAIT_SECONDS),
        after_in_parent=_release,
        after_in_child=_renew,
    )

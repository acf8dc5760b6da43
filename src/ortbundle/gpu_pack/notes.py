"""What one start of an app tells the next: small files in the user's place for packs.

Where they cannot be written, the app only forgets.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from ortbundle.runtime import host
from ortbundle.runtime.stored import names_in

#: The user has said no.
DECLINED = "declined"
#: An install that nobody had asked for has failed.
FAILED = "failed"
#: These follow a pack's id. One that is untried is tried in a child process before it is used.
SET_ASIDE, UNTRIED, _LOADING = ".set-aside", ".untried", ".loading-"
_PREFIX, _MAX_LENGTH = ".note-", 1000


class Notes:
    def __init__(self, place: str) -> None:
        self._place = place

    def _path(self, name: str) -> str:
        return os.path.join(self._place, _PREFIX + name)

    def read(self, name: str, max_seconds: float = float("inf")) -> str | None:
        with contextlib.suppress(OSError), open(self._path(name), "rb") as file:
            if time.time() - os.fstat(file.fileno()).st_mtime < max_seconds:
                return file.read(_MAX_LENGTH).decode(errors="replace")
        return None

    def write(self, name: str, text: str = "") -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self._place, exist_ok=True)
            with open(self._path(name), "wb") as file:
                file.write(text.encode(errors="replace")[:_MAX_LENGTH])

    def forget(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(self._path(name))

    def names(self) -> list[str]:
        names = names_in(self._place)
        return [name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)]

    @contextlib.contextmanager
    def loading(self, pack_id: str) -> Iterator[None]:
        """Leave a note behind if the process ends in here."""
        name = f"{pack_id}{_LOADING}{os.getpid()}-{threading.get_ident()}-{time.time_ns()}"
        with contextlib.ExitStack() as stack:
            stack.callback(self.forget, name)
            with contextlib.suppress(OSError):
                os.makedirs(self._place, exist_ok=True)
                _lock(stack.enter_context(open(self._path(name), "wb")).fileno())
            yield

    def is_untried(self, pack_id: str) -> bool:
        """Say whether a pack is new, or a process has ended while it was loading it."""
        for name in self.names():
            if name.startswith(pack_id + _LOADING):
                with contextlib.suppress(OSError):
                    with open(self._path(name), "r+b") as file:
                        if not _lock(file.fileno()):
                            continue
                    os.replace(self._path(name), self._path(pack_id + UNTRIED))
        return self.read(pack_id + UNTRIED) is not None


def _lock(descriptor: int) -> bool:
    """Windows needs none, as it renames no file that is open."""
    return host.OS == "windows" or host.flock(descriptor, shared=False)

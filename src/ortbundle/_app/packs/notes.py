"""Notes are small files in the user's place for packs, which keep state between starts.

If they cannot be written, the app still works, but does not remember.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator

from ortbundle._app.common import host, store
from ortbundle._app.common.stored import list_folder

#: The user has declined the download.
DECLINED = "declined"
#: An automatic install has failed.
FAILED = "failed"
#: These are appended to a pack's id. An untried pack is first loaded in a child process.
SET_ASIDE, UNTRIED, _LOADING = ".set-aside", ".untried", ".loading-"
_PREFIX, _MAX_LENGTH = ".note-", 1000


class Notes:
    def __init__(self, place: str) -> None:
        self._place = place

    def _get_path(self, name: str) -> str:
        return store.join_path(self._place, _PREFIX + name)

    def read(self, name: str, max_seconds: float = float("inf")) -> str | None:
        with contextlib.suppress(OSError), open(self._get_path(name), "rb") as file:
            if time.time() - os.fstat(file.fileno()).st_mtime < max_seconds:
                return file.read(_MAX_LENGTH).decode(errors="replace")
        return None

    def write(self, name: str, text: str = "") -> None:
        with contextlib.suppress(OSError):
            os.makedirs(self._place, exist_ok=True)
            with open(self._get_path(name), "wb") as file:
                file.write(text.encode(errors="replace")[:_MAX_LENGTH])

    def forget(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(self._get_path(name))

    def forget_packs(self, pack_ids: Iterable[str]) -> None:
        prefixes = tuple(f"{pack_id}." for pack_id in pack_ids)
        self.forget(*(name for name in self._list_names() if name.startswith(prefixes)))

    def _list_names(self) -> list[str]:
        names = list_folder(self._place)
        return [name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX)]

    @contextlib.contextmanager
    def mark_loading(self, pack_id: str) -> Iterator[None]:
        """Keep a note while the block runs, so that the next start learns of a crash."""
        name = f"{pack_id}{_LOADING}{os.getpid()}-{threading.get_ident()}-{time.time_ns()}"
        with contextlib.ExitStack() as stack:
            stack.callback(self.forget, name)
            with contextlib.suppress(OSError):
                os.makedirs(self._place, exist_ok=True)
                _lock(stack.enter_context(open(self._get_path(name), "wb")).fileno())
            yield

    def is_untried(self, pack_id: str) -> bool:
        """Say whether a pack is new, or a process has ended while it was loading it."""
        for name in self._list_names():
            if name.startswith(pack_id + _LOADING):
                with contextlib.suppress(OSError):
                    with open(self._get_path(name), "r+b") as file:
                        if not _lock(file.fileno()):
                            continue
                    os.replace(self._get_path(name), self._get_path(pack_id + UNTRIED))
        return self.read(pack_id + UNTRIED) is not None


def _lock(descriptor: int) -> bool:
    """Lock a note that is in use. Windows needs no lock, as it does not rename an open file."""
    return host.OS == "windows" or host.flock(descriptor, shared=False)

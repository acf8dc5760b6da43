"""The system that we run on, and what Linux and Windows do differently with files and libraries.

Read `host.OS` where it is needed, and keep no copy: the tests put a simulated Windows behind this
module. `ctypes` is imported late, as a Linux app that stays on the CPU has no use for it.
"""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterable
from io import BufferedReader
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from ctypes import CDLL

#: Spelled as a binary's `os` is: `windows` or `linux`.
OS = "windows" if sys.platform == "win32" else sys.platform

# These have the names of Microsoft's headers, which a test compiles them against.
IO_REPARSE_TAG_MOUNT_POINT = 0xA0000003
LOAD_LIBRARY_SEARCH_DEFAULT_DIRS = 0x1000
LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR = 0x100
LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800
MAX_PATH = 260
# In a folder's path, Windows reserves room for an 8.3 file name.
_LONGEST_FOLDER = MAX_PATH - 12

#: How long to wait, in seconds, for a file that a virus scanner has open.
_read_pauses: tuple[float, ...] = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5)
_T = TypeVar("_T")


def get_machine() -> str:
    """Return the processor, spelled as a binary's `machine` is."""
    import platform

    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def may_be_held(error: OSError) -> bool:
    """Say whether this may be Windows' answer for a file that another program holds."""
    # A deleted file stays in its folder for as long as it is held.
    held = isinstance(error, PermissionError) or error.errno == errno.ENOTEMPTY
    return OS == "windows" and held


def is_disk_full(error: OSError) -> bool:
    """This includes a file that is too large for its file system, as the advice is the same."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def retry(action: Callable[[], _T], pauses: Iterable[float]) -> _T:
    """Try again after each of `pauses` while Windows refuses."""
    for pause in pauses:
        try:
            return action()
        except OSError as error:
            if not may_be_held(error):
                raise
        time.sleep(pause)
    return action()


def _retry_reading(action: Callable[[], _T]) -> _T:
    global _read_pauses
    try:
        return retry(action, _read_pauses)
    except PermissionError:
        # Waiting did not help, so this is no virus scanner. Do not wait again for each other file.
        _read_pauses = ()
        raise


def open_to_read(path: str | os.PathLike[str]) -> BufferedReader:
    return _retry_reading(lambda: open(path, "rb"))


def lift_path_limit(path: str, room: int = 0) -> str:
    """Spell an absolute path so that it works whether or not Windows allows long paths.

    `room` is the number of characters that will be added to it.
    """
    if OS != "windows":
        return path
    if path.startswith(("\\\\?\\", "\\\\.\\")):
        # After this prefix, Windows does not take a forward slash for a separator.
        return path.replace("/", "\\")
    if len(path) + room < _LONGEST_FOLDER:
        return path
    import ntpath

    path = ntpath.normpath(path)
    if path.startswith("\\\\"):
        return "\\\\?\\UNC\\" + path.removeprefix("\\\\")
    return "\\\\?\\" + path


def load_by_path(path: str) -> "CDLL":
    """Load this very file. Windows looks beside it for what it links, and not on PATH."""
    flags = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR
    return _load(os.path.abspath(path), flags)


def load_by_name(name: str) -> "CDLL":
    """Load a library as NVIDIA's load each other, along the ordinary search path."""
    return _load(name, 0)


def load_driver(name: str) -> "CDLL":
    """On Windows, a stray copy beside the app must not pass for the driver."""
    return _load(name, LOAD_LIBRARY_SEARCH_SYSTEM32)


def _load(name: str, flags: int) -> "CDLL":
    import ctypes

    # PyInstaller replaces `CDLL` with a subclass that prefers a file of the same name at the top of
    # the bundle, and hides the loader's error message. Use the original class.
    original: type[CDLL] = ctypes.CDLL.__mro__[-2]
    with without_error_dialogs():
        return _retry_reading(lambda: original(name, winmode=flags))


def without_error_dialogs() -> contextlib.AbstractContextManager[None]:
    """Let the load of a damaged DLL just fail. Windows would first wait at a "Bad Image" box."""
    if OS != "windows":
        return contextlib.nullcontext()
    from ortbundle._app.common import win32

    return win32.suppress_error_dialogs()


def list_loaded_files() -> list[str]:
    """Return the paths of the programs and libraries in this process."""
    if OS != "windows":
        try:
            with open("/proc/self/maps", "rb") as maps:
                rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
        except OSError:
            return []
        return sorted({os.fsdecode(row[5]) for row in rows if row[5:] and row[5].startswith(b"/")})
    from ortbundle._app.common import win32

    return win32.list_modules()


def is_in_use(path: str | os.PathLike[str]) -> bool:
    """Say whether Windows keeps a file from being written, as it does a running program."""
    if OS != "windows":
        return False
    from ortbundle._app.common import win32

    return win32.is_in_use(os.fspath(path))


def flock(descriptor: int, *, shared: bool) -> bool:
    """Lock a file or folder on Linux. Return False if another process has locked it."""
    if not TYPE_CHECKING or sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
        except OSError as error:
            # Some network file systems have no locks, and that is no reason to refuse them.
            return not isinstance(error, BlockingIOError)
    return True


def is_link(path: str | os.PathLike[str]) -> bool:
    """A junction is Windows' usual link to a folder, and `islink` does not count it."""
    tag = getattr(os.lstat(path), "st_reparse_tag", 0) if os.path.lexists(path) else 0
    return os.path.islink(path) or tag == IO_REPARSE_TAG_MOUNT_POINT


def is_terminal(descriptor: int) -> bool:
    """On Windows `isatty` is true for every character device, also for `NUL`."""
    if not os.isatty(descriptor):
        return False
    if OS != "windows":
        return True
    from ortbundle._app.common import win32

    return win32.is_console(descriptor)


def is_in_foreground(terminal: int) -> bool:
    """On Linux, a background job that reads its terminal is stopped."""
    if OS == "windows" or (TYPE_CHECKING and sys.platform == "win32"):
        return True
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        # It is not this process's controlling terminal, so there is no job control.
        return True

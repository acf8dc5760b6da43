"""The system that we run on, and every call into Windows. The runtime and the builder share it.

Read `host.OS` where it is needed, and keep no copy: the tests put a simulated Windows behind this
module. `ctypes` is imported late, as a Linux app that stays on the CPU has no use for it.
"""

import errno
import os
import sys
import time
from collections.abc import Callable, Iterable
from io import BufferedReader
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from ctypes import CDLL

#: Spelled as a binary's `os` is: `windows` or `linux`.
OS = "windows" if sys.platform == "win32" else sys.platform

# The constants and the functions have the names of Microsoft's headers, which a test compiles them
# against. Each function has its DLL, its result and its arguments.
BM_GETCHECK, BS_AUTOCHECKBOX, BS_PUSHLIKE = 0xF0, 3, 0x1000
CM_GETIDLIST_FILTER_CLASS, CM_GETIDLIST_FILTER_PRESENT = 0x200, 0x100
DEFAULT_GUI_FONT = 17
ERROR_SHARING_VIOLATION = 32
FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_SHARE_DELETE = 1, 2, 4
GENERIC_WRITE = 0x40000000
IDYES, IDNO = 6, 7
INVALID_HANDLE_VALUE = -1
IO_REPARSE_TAG_MOUNT_POINT = 0xA0000003
LOAD_LIBRARY_SEARCH_DEFAULT_DIRS = 0x1000
LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR = 0x100
LOAD_LIBRARY_SEARCH_SYSTEM32 = 0x800
MAX_PATH = 260
MB_ICONQUESTION, MB_ICONWARNING, MB_SETFOREGROUND, MB_YESNO = 0x20, 0x30, 0x10000, 4
OPEN_EXISTING = 3
PAGE_READWRITE = 4
PBM_SETPOS, PM_REMOVE, WM_SETFONT = 0x402, 1, 0x30
SM_CXSCREEN, SM_CYSCREEN = 0, 1
WS_CAPTION, WS_CHILD, WS_VISIBLE = 0xC00000, 0x40000000, 0x10000000
FUNCTIONS = {
    "CM_Get_Device_ID_ListW": "cfgmgr32 DWORD LPCWSTR LPWSTR ULONG ULONG",
    "CloseHandle": "kernel32 BOOL HANDLE",
    "CreateFileW": "kernel32 HANDLE LPCWSTR DWORD DWORD LPVOID DWORD DWORD HANDLE",
    "GetCurrentProcess": "kernel32 HANDLE",
    "GetModuleFileNameW": "kernel32 DWORD HMODULE LPWSTR DWORD",
    "GetShortPathNameW": "kernel32 DWORD LPCWSTR LPWSTR DWORD",
    "K32EnumProcessModules": "kernel32 BOOL HANDLE LPHANDLE DWORD LPDWORD",
    "MessageBoxW": "user32 INT HWND LPCWSTR LPCWSTR UINT",
    # `wintypes` has no SIZE_T, which is the same type as WPARAM.
    "VirtualProtect": "kernel32 BOOL LPVOID WPARAM DWORD PDWORD",
    # For the windows of a GPU pack. `wintypes` has no LRESULT, which is the same type as LPARAM.
    "CreateWindowExW": "user32 HWND DWORD LPCWSTR LPCWSTR DWORD INT INT INT INT HWND HMENU "
    "HINSTANCE LPVOID",
    "DestroyWindow": "user32 BOOL HWND",
    "DispatchMessageW": "user32 LPARAM LPVOID",
    "GetShellWindow": "user32 HWND",
    "GetStockObject": "gdi32 HGDIOBJ INT",
    "GetSystemMetrics": "user32 INT INT",
    "InitCommonControls": "comctl32 VOID",
    "PeekMessageW": "user32 BOOL LPVOID HWND UINT UINT UINT",
    "SendMessageW": "user32 LPARAM HWND UINT WPARAM LPARAM",
    "SetWindowTextW": "user32 BOOL HWND LPCWSTR",
}
_MAX_MODULES, _LONGEST_PATH = 4096, 32768

#: How long to wait, in seconds, for a file that a virus scanner has open.
_read_pauses: tuple[float, ...] = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5)
_T = TypeVar("_T")


def machine() -> str:
    """Return the processor, spelled as a binary's `machine` is."""
    import platform

    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def is_refusal(error: OSError) -> bool:
    """Say whether this may be Windows' answer for a file that another program holds."""
    # A deleted file stays in its folder for as long as it is held.
    held = isinstance(error, PermissionError) or error.errno == errno.ENOTEMPTY
    return OS == "windows" and held


def is_full(error: OSError) -> bool:
    """A file that is too large for its file system, such as FAT32, has the same cure."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def retry(action: Callable[[], _T], pauses: Iterable[float]) -> _T:
    """Try again after each of `pauses` while Windows refuses."""
    for pause in pauses:
        try:
            return action()
        except OSError as error:
            if not is_refusal(error):
                raise
        time.sleep(pause)
    return action()


def _retry_reading(action: Callable[[], _T]) -> _T:
    global _read_pauses
    try:
        return retry(action, _read_pauses)
    except PermissionError:
        # So it was no scanner, and an app must not wait as long for each of its files.
        _read_pauses = ()
        raise


def open_to_read(path: str | os.PathLike[str]) -> BufferedReader:
    return _retry_reading(lambda: open(path, "rb"))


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

    # PyInstaller puts a subclass here, which prefers any namesake at the top of the bundle and
    # replaces the loader's message with a guess of its own.
    original: type[CDLL] = ctypes.CDLL.__mro__[-2]
    return _retry_reading(lambda: original(name, winmode=flags))


def add_dll_directory(folder: str) -> None:
    if not TYPE_CHECKING or sys.platform == "win32":
        os.add_dll_directory(folder)


def loaded_files() -> list[str]:
    """Return the paths of the programs and libraries in this process."""
    if OS != "windows":
        try:
            with open("/proc/self/maps", "rb") as maps:
                rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
        except OSError:
            return []
        return sorted({os.fsdecode(row[5]) for row in rows if row[5:] and row[5].startswith(b"/")})
    from ctypes import byref, create_unicode_buffer, sizeof, wintypes

    modules, size = (wintypes.HANDLE * _MAX_MODULES)(), wintypes.DWORD()
    process = call("GetCurrentProcess")
    call("K32EnumProcessModules", process, modules, sizeof(modules), byref(size))
    name, get_name = create_unicode_buffer(_LONGEST_PATH), _function("GetModuleFileNameW")
    loaded = modules[: size.value // sizeof(wintypes.HANDLE)]
    return [name.value for module in loaded if get_name(module, name, len(name))]


def short_path(path: str) -> str:
    """Return Windows' 8.3 spelling of a path, or nothing if that too is over `MAX_PATH`."""
    import ctypes

    buffer = ctypes.create_unicode_buffer(MAX_PATH)
    length = call("GetShortPathNameW", path, buffer, len(buffer))
    return buffer.value if 0 < length < MAX_PATH else ""


def display_adapters() -> list[str]:
    """Return the names of those that are there, such as `PCI\\VEN_1002&DEV_73BF...` on Windows."""
    import ctypes

    names = ctypes.create_unicode_buffer(_LONGEST_PATH)
    display = "{4d36e968-e325-11ce-bfc1-08002be10318}"
    flags = CM_GETIDLIST_FILTER_CLASS | CM_GETIDLIST_FILTER_PRESENT
    call("CM_Get_Device_ID_ListW", display, names, len(names), flags)
    return [name for name in "".join(names[:]).split("\0") if name]


def is_in_use(path: str | os.PathLike[str]) -> bool:
    """Say whether Windows keeps a file from being written, as it does a running program."""
    if OS != "windows" or (TYPE_CHECKING and sys.platform != "win32"):
        return False
    import ctypes

    # `open` gives the same error for a running program as for a read-only file, and older Pythons'
    # `_winapi.CreateFile` takes only names in the ANSI code page.
    sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE
    handle = call(
        "CreateFileW", os.fspath(path), GENERIC_WRITE, sharing, None, OPEN_EXISTING, 0, None
    )
    if handle == ctypes.c_void_p(INVALID_HANDLE_VALUE).value:
        return ctypes.get_last_error() == ERROR_SHARING_VIOLATION
    call("CloseHandle", handle)
    return False


def flock(descriptor: int, *, shared: bool) -> bool:
    """Lock a file or folder on Linux. False says that another lock is in the way."""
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


def make_writable(address: int, size: int) -> bool:
    """Let this process write to pages of a loaded DLL. They become private copies."""
    from ctypes import byref, wintypes

    return bool(call("VirtualProtect", address, size, PAGE_READWRITE, byref(wintypes.DWORD())))


def message_box(title: str, text: str) -> None:
    call("MessageBoxW", None, text, title, MB_ICONWARNING | MB_SETFOREGROUND)


def is_in_foreground(terminal: int) -> bool:
    """On Linux, a background job that reads its terminal is stopped."""
    if OS == "windows" or (TYPE_CHECKING and sys.platform == "win32"):
        return True
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        # It is not this process's controlling terminal, so there is no job control.
        return True


def call(name: str, *arguments: object) -> Any:
    """Call one of `FUNCTIONS`."""
    return _function(name)(*arguments)


def _function(name: str) -> Any:
    if TYPE_CHECKING and sys.platform != "win32":
        raise OSError
    import ctypes
    from ctypes import wintypes

    # Given a literal name, PyInstaller would look for that DLL, on Linux too.
    dll, *types = FUNCTIONS[name].split()
    function = getattr(ctypes.WinDLL(dll, use_last_error=True), name)
    function.restype, *kinds = (None if k == "VOID" else getattr(wintypes, k) for k in types)
    function.argtypes = kinds
    return function

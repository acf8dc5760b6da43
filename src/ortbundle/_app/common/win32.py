"""Every call into Windows' API. Only Windows, or the tests' simulation of it, imports this."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from ctypes import byref, sizeof, wintypes
from typing import TYPE_CHECKING, Any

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
MB_ICONQUESTION, MB_ICONWARNING, MB_SETFOREGROUND, MB_YESNO = 0x20, 0x30, 0x10000, 4
OPEN_EXISTING = 3
PAGE_READWRITE = 4
PBM_SETPOS, PM_REMOVE, WM_SETFONT = 0x402, 1, 0x30
SEM_FAILCRITICALERRORS = 1
SM_CXSCREEN, SM_CYSCREEN = 0, 1
WINHTTP_ACCESS_TYPE_NO_PROXY = 1
WINHTTP_AUTOPROXY_AUTO_DETECT, WINHTTP_AUTOPROXY_CONFIG_URL = 1, 2
WINHTTP_AUTO_DETECT_TYPE_DHCP, WINHTTP_AUTO_DETECT_TYPE_DNS_A = 1, 2
WS_CAPTION, WS_CHILD, WS_VISIBLE = 0xC00000, 0x40000000, 0x10000000
FUNCTIONS = {
    "CM_Get_Device_ID_ListW": "cfgmgr32 DWORD LPCWSTR LPWSTR ULONG ULONG",
    "CloseHandle": "kernel32 BOOL HANDLE",
    "CreateFileW": "kernel32 HANDLE LPCWSTR DWORD DWORD LPVOID DWORD DWORD HANDLE",
    "GetConsoleMode": "kernel32 BOOL HANDLE LPDWORD",
    "GetCurrentProcess": "kernel32 HANDLE",
    "GetDllDirectoryW": "kernel32 DWORD DWORD LPWSTR",
    "GetModuleFileNameW": "kernel32 DWORD HMODULE LPWSTR DWORD",
    "GetShortPathNameW": "kernel32 DWORD LPCWSTR LPWSTR DWORD",
    "GetThreadErrorMode": "kernel32 DWORD",
    "K32EnumProcessModules": "kernel32 BOOL HANDLE LPHANDLE DWORD LPDWORD",
    "MessageBoxW": "user32 INT HWND LPCWSTR LPCWSTR UINT",
    "SetDllDirectoryW": "kernel32 BOOL LPCWSTR",
    "SetThreadErrorMode": "kernel32 BOOL DWORD LPDWORD",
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
    # For the proxy that a PAC script chooses.
    "GlobalFree": "kernel32 HGLOBAL HGLOBAL",
    "WinHttpCloseHandle": "winhttp BOOL HANDLE",
    "WinHttpGetIEProxyConfigForCurrentUser": "winhttp BOOL LPVOID",
    "WinHttpGetProxyForUrl": "winhttp BOOL HANDLE LPCWSTR LPVOID LPVOID",
    "WinHttpOpen": "winhttp HANDLE LPCWSTR DWORD LPCWSTR LPCWSTR DWORD",
}
#: Each structure's fields with their types, in order. The same test compiles these.
STRUCTURES = {
    "WINHTTP_AUTOPROXY_OPTIONS": {
        "dwFlags": "DWORD",
        "dwAutoDetectFlags": "DWORD",
        "lpszAutoConfigUrl": "LPCWSTR",
        "lpvReserved": "LPVOID",
        "dwReserved": "DWORD",
        "fAutoLogonIfChallenged": "BOOL",
    },
    "WINHTTP_CURRENT_USER_IE_PROXY_CONFIG": {
        "fAutoDetect": "BOOL",
        "lpszAutoConfigUrl": "LPWSTR",
        "lpszProxy": "LPWSTR",
        "lpszProxyBypass": "LPWSTR",
    },
    "WINHTTP_PROXY_INFO": {
        "dwAccessType": "DWORD",
        "lpszProxy": "LPWSTR",
        "lpszProxyBypass": "LPWSTR",
    },
}
_MAX_MODULES, _LONGEST_PATH = 4096, 32768


@contextlib.contextmanager
def suppress_error_dialogs() -> Iterator[None]:
    previous = call("GetThreadErrorMode")
    call("SetThreadErrorMode", previous | SEM_FAILCRITICALERRORS, None)
    try:
        yield
    finally:
        call("SetThreadErrorMode", previous, None)


def list_modules() -> list[str]:
    """Return the paths of the program and the DLLs in this process."""
    modules, size = (wintypes.HANDLE * _MAX_MODULES)(), wintypes.DWORD()
    process = call("GetCurrentProcess")
    call("K32EnumProcessModules", process, modules, sizeof(modules), byref(size))
    name, get_name = (
        ctypes.create_unicode_buffer(_LONGEST_PATH),
        _bind_function("GetModuleFileNameW"),
    )
    loaded = modules[: size.value // sizeof(wintypes.HANDLE)]
    return [name.value for module in loaded if get_name(module, name, len(name))]


def is_in_use(path: str) -> bool:
    if TYPE_CHECKING and sys.platform != "win32":
        return False
    # `open` gives the same error for a running program as for a read-only file, and older Pythons'
    # `_winapi.CreateFile` takes only names in the ANSI code page.
    sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE
    handle = call("CreateFileW", path, GENERIC_WRITE, sharing, None, OPEN_EXISTING, 0, None)
    if handle == ctypes.c_void_p(INVALID_HANDLE_VALUE).value:
        return ctypes.get_last_error() == ERROR_SHARING_VIOLATION
    call("CloseHandle", handle)
    return False


def is_console(descriptor: int) -> bool:
    if TYPE_CHECKING and sys.platform != "win32":
        return False
    import msvcrt

    return bool(call("GetConsoleMode", msvcrt.get_osfhandle(descriptor), byref(wintypes.DWORD())))


def add_dll_directory(folder: str) -> None:
    if not TYPE_CHECKING or sys.platform == "win32":
        os.add_dll_directory(folder)


def get_short_path(path: str, limit: int) -> str:
    """Return Windows' 8.3 spelling of a path, or nothing if that has `limit` characters or more."""

    buffer = ctypes.create_unicode_buffer(limit)
    length = call("GetShortPathNameW", path, buffer, len(buffer))
    return buffer.value if 0 < length < limit else ""


def list_display_adapters() -> list[str]:
    """Return the names of those that are there, such as `PCI\\VEN_1002&DEV_73BF...` on Windows."""

    names = ctypes.create_unicode_buffer(_LONGEST_PATH)
    display = "{4d36e968-e325-11ce-bfc1-08002be10318}"
    flags = CM_GETIDLIST_FILTER_CLASS | CM_GETIDLIST_FILTER_PRESENT
    call("CM_Get_Device_ID_ListW", display, names, len(names), flags)
    return [name for name in "".join(names[:]).split("\0") if name]


def make_writable(address: int, size: int) -> bool:
    """Let this process write to pages of a loaded DLL. They become private copies."""

    return bool(call("VirtualProtect", address, size, PAGE_READWRITE, byref(wintypes.DWORD())))


def show_message_box(title: str, text: str) -> None:
    call("MessageBoxW", None, text, title, MB_ICONWARNING | MB_SETFOREGROUND)


def create_structure(name: str) -> Any:
    """Return one of `STRUCTURES`, filled with zeros."""

    fields = [(field, getattr(wintypes, kind)) for field, kind in STRUCTURES[name].items()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})()


def call(name: str, *arguments: object) -> Any:
    """Call one of `FUNCTIONS`."""
    return _bind_function(name)(*arguments)


def _bind_function(name: str) -> Any:
    if TYPE_CHECKING and sys.platform != "win32":
        raise OSError

    # Given a literal name, PyInstaller would look for that DLL, on Linux too.
    dll, *types = FUNCTIONS[name].split()
    function = getattr(ctypes.WinDLL(dll, use_last_error=True), name)
    function.restype, *kinds = (None if k == "VOID" else getattr(wintypes, k) for k in types)
    function.argtypes = kinds
    return function

"""Give `ctypes` and `os` what they have on Windows. There is no way back: do it in a child."""

import ctypes
import os
import stat
import sys
import types
from ctypes import wintypes

from support.simulated_windows import errors
from support.simulated_windows.errors import failure
from support.simulated_windows.loader import DEFAULT_DIRS, DLL_LOAD_DIR


def _narrow_longs():
    """C's `long` has 32 bits on Windows, and `wintypes` is built on it."""
    narrow = {ctypes.c_long: ctypes.c_int32, ctypes.c_ulong: ctypes.c_uint32}
    narrow |= {ctypes.POINTER(wide): ctypes.POINTER(kind) for wide, kind in narrow.items()}
    types = ((name, kind) for name, kind in vars(wintypes).items() if isinstance(kind, type))
    # The integers that are as wide as a pointer are `long` only on Linux.
    return {name: kind if "PARAM" in name else narrow.get(kind, kind) for name, kind in types}


#: The types of `ctypes.wintypes`, as they are on Windows.
WINTYPES = _narrow_longs()


def install(loader, functions, requests):
    """Each load through `CDLL` is added to `requests`, as its name and flags."""
    last_error = [0]

    class CDLL:
        def __init__(
            self, name, mode=0, handle=None, use_errno=False, use_last_error=False, winmode=None
        ):
            if winmode is None:
                winmode = DEFAULT_DIRS
                if "/" in name or "\\" in name:
                    name, winmode = os.path.abspath(name), winmode | DLL_LOAD_DIR
            self._name, self._keeps_error = name, use_last_error
            if type(self).__name__ != "WinDLL":
                requests.append((name, winmode))
            self._module = loader.load(name, winmode)

        @property
        def _handle(self):
            return self._module.address

        def __getattr__(self, name):
            method = getattr(functions, name, None)
            if getattr(method, "dll", None) != self._module.name:
                raise AttributeError(f"function {name!r} not found")
            setattr(self, name, _pointer_to(method, last_error if self._keeps_error else [0]))
            return getattr(self, name)

    def add_dll_directory(folder):
        if not folder.startswith(("/", "\\")):
            raise failure(errors.INVALID_PARAMETER, folder)
        if not os.path.isdir(folder):
            raise failure(errors.FILE_NOT_FOUND, folder)
        loader.added_directories.append(folder)

    vars(wintypes).update(WINTYPES)
    ctypes.CDLL, ctypes.WinDLL = CDLL, type("WinDLL", (CDLL,), {})
    ctypes.get_last_error = lambda: last_error[0]
    os.add_dll_directory = add_dll_directory
    # The C runtime calls any character device a terminal, and NUL is one.
    os.isatty = lambda descriptor: stat.S_ISCHR(os.fstat(descriptor).st_mode)
    sys.modules["msvcrt"] = types.SimpleNamespace(get_osfhandle=functions.handle_of)


def _pointer_to(method, last_error):
    """Return a function as ctypes finds one: with no argument types, and giving an `int`."""
    faults = []

    def body(*arguments):
        try:
            return method(*arguments)
        except Exception as error:
            if hasattr(error, "winerror"):
                last_error[0] = error.winerror
            else:
                faults.append(error)
            return method.on_failure

    def raise_faults(result, *_):
        # ctypes would only print what a callback raises.
        if faults:
            raise faults.pop()
        return result

    class Undeclared(ctypes._CFuncPtr):
        _flags_, _restype_ = ctypes._FUNCFLAG_CDECL, ctypes.c_int

    function = ctypes.cast(method.prototype(body), Undeclared)
    function.errcheck = raise_faults
    return function

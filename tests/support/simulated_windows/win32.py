"""The functions of Windows and of the driver that the product calls, with their C signatures.

They are called through libffi, so a caller that declares other types gets what C would give it.
"""

import ctypes
import mmap
import os
import threading
from ctypes import c_int32, c_size_t, c_ssize_t, c_uint32, c_void_p, c_wchar_p
from os import isatty

from support.simulated_windows import errors
from support.simulated_windows.desktop import Desktop
from support.simulated_windows.drive import DELETE, LONG, READ, WRITE, Handle, identity
from support.simulated_windows.errors import failure
from support.simulated_windows.loader import protect
from support.simulated_windows.winhttp import WinHttp

BOOL = INT = c_int32
DWORD = c_uint32
HANDLE = POINTER = c_void_p
#: Wider than 32 bits, so that a handle that is cut short is no handle.
_PROCESS, _FIRST_MODULE, _FIRST_FILE = (1 << 64) - 1, 0x7FF8_0000_0000, 0x1_0000_0004
_FIRST_DEVICE, _FIRST_DESCRIPTOR = 0x2_0000_0000, 0x5_0000_0000
_INVALID_HANDLE_VALUE = (1 << 64) - 1
_ACCESS = {0x8000_0000: READ, 0x4000_0000: WRITE, 0x1_0000: DELETE}
_OPEN_EXISTING = 3
_PAGE_READONLY, _PAGE_READWRITE = 2, 4
_NO_DEVICE = 100


def exported(dll, result, *arguments, on_failure=0):
    def mark(function):
        function.dll, function.on_failure = dll, on_failure
        function.prototype = ctypes.CFUNCTYPE(result, *arguments)
        return function

    return mark


def _write(address, kind, value):
    kind.from_address(address).value = value


class Functions:
    def __init__(self, loader):
        self.loader, self.drive = loader, loader.drive
        self.files, self.message_boxes = {}, []
        self.desktop, self.winhttp = Desktop(), WinHttp()
        #: The compute capabilities of the GPUs that NVML reports.
        self.gpus = []
        #: The instance IDs of the devices of the display class.
        self.adapters = ["ROOT\\BASICDISPLAY\\0000"]

    def handle_of(self, descriptor):
        return _FIRST_DESCRIPTOR + descriptor

    @exported("kernel32.dll", BOOL, HANDLE, POINTER)
    def GetConsoleMode(self, handle, mode):
        """A terminal of the host stands for a console."""
        if not isatty(handle - _FIRST_DESCRIPTOR):
            raise failure(errors.INVALID_HANDLE)
        _write(mode, DWORD, 3)
        return True

    @exported("kernel32.dll", DWORD)
    def GetThreadErrorMode(self):
        return self.loader.error_modes.get(threading.get_ident(), 0)

    @exported("kernel32.dll", BOOL, DWORD, POINTER)
    def SetThreadErrorMode(self, mode, previous):
        if previous:
            _write(previous, DWORD, self.GetThreadErrorMode())
        self.loader.error_modes[threading.get_ident()] = mode
        return True

    @exported("kernel32.dll", HANDLE, HANDLE)
    def GlobalFree(self, address):
        del self.winhttp.allocated[address]

    @exported("winhttp.dll", BOOL, POINTER)
    def WinHttpGetIEProxyConfigForCurrentUser(self, address):
        return self.winhttp.write_settings(address)

    @exported("winhttp.dll", HANDLE, c_wchar_p, DWORD, c_wchar_p, c_wchar_p, DWORD)
    def WinHttpOpen(self, agent, access, proxy, bypass, flags):
        return self.winhttp.open_session()

    @exported("winhttp.dll", BOOL, HANDLE, c_wchar_p, POINTER, POINTER)
    def WinHttpGetProxyForUrl(self, session, url, options, result):
        return self.winhttp.find_proxy(session, url, options, result)

    @exported("winhttp.dll", BOOL, HANDLE)
    def WinHttpCloseHandle(self, session):
        self.winhttp.sessions.remove(session)
        return True

    @exported("kernel32.dll", HANDLE)
    def GetCurrentProcess(self):
        return _PROCESS

    @exported("kernel32.dll", BOOL, HANDLE, POINTER, DWORD, POINTER)
    def K32EnumProcessModules(self, process, array, size, needed):
        if process != _PROCESS:
            raise failure(errors.INVALID_HANDLE)
        count = len(self.loader.modules)
        for index in range(min(count, size // 8)):
            _write(array + 8 * index, HANDLE, _FIRST_MODULE + (index << 16))
        _write(needed, DWORD, 8 * count)
        return True

    @exported("kernel32.dll", DWORD, HANDLE, POINTER, DWORD)
    def GetModuleFileNameW(self, handle, buffer, size):
        index = (handle - _FIRST_MODULE) >> 16 if handle else 0
        if not 0 <= index < len(self.loader.modules):
            raise failure(errors.MOD_NOT_FOUND)
        name = self.loader.modules[index].spelling
        _write(buffer, ctypes.c_wchar * size, name[: size - 1])
        return min(len(name), size)

    @exported("kernel32.dll", DWORD, DWORD, POINTER)
    def GetDllDirectoryW(self, size, buffer):
        folder = self.loader.dll_directory or ""
        if len(folder) >= size:
            return len(folder) + 1
        _write(buffer, ctypes.c_wchar * size, folder)
        return len(folder)

    @exported("kernel32.dll", BOOL, c_wchar_p)
    def SetDllDirectoryW(self, folder):
        self.loader.dll_directory = folder
        return True

    @exported("kernel32.dll", DWORD, c_wchar_p, POINTER, DWORD)
    def GetShortPathNameW(self, path, buffer, size):
        if not os.path.exists(path):
            raise failure(errors.FILE_NOT_FOUND)
        folder, parts = "", [""]
        for name in self.drive.resolve(path).split("/")[1:]:
            parts.append(self.drive.short_name(folder, name))
            folder += f"/{name}"
        short = LONG + "\\".join(parts) if path.startswith(LONG) else "/".join(parts)
        if len(short) >= size:
            return len(short) + 1
        _write(buffer, ctypes.c_wchar * size, short)
        return len(short)

    @exported(
        "kernel32.dll",
        *(HANDLE, c_wchar_p, DWORD, DWORD, POINTER, DWORD, DWORD, HANDLE),
        on_failure=_INVALID_HANDLE_VALUE,
    )
    def CreateFileW(self, name, desired, sharing, security, disposition, flags, template):
        assert (security, disposition, flags, template) == (None, _OPEN_EXISTING, 0, None)
        if not os.path.isfile(name):
            raise failure(errors.ACCESS_DENIED if os.path.isdir(name) else errors.FILE_NOT_FOUND)
        path = self.drive.resolve(name)
        access = sum(kind for bit, kind in _ACCESS.items() if desired & bit)
        self.drive.check_open(path, access, sharing)
        number = max(self.files, default=_FIRST_FILE) + 4
        self.files[number] = Handle(identity(path), access, sharing)
        self.drive.handles.append(self.files[number])
        return number

    @exported("kernel32.dll", BOOL, HANDLE)
    def CloseHandle(self, number):
        if number not in self.files:
            raise failure(errors.INVALID_HANDLE)
        self.drive.handles.remove(self.files.pop(number))
        return True

    @exported("kernel32.dll", BOOL, POINTER, c_size_t, DWORD, POINTER)
    def VirtualProtect(self, address, size, new, old):
        assert new == _PAGE_READWRITE
        if not old or not protect(address, size, mmap.PROT_READ | mmap.PROT_WRITE):
            raise failure(errors.INVALID_PARAMETER)
        _write(old, DWORD, _PAGE_READONLY)
        return True

    @exported("user32.dll", INT, HANDLE, c_wchar_p, c_wchar_p, DWORD)
    def MessageBoxW(self, owner, text, title, style):
        self.message_boxes.append((title, text))
        return self.desktop.press(style)

    @exported("cfgmgr32.dll", DWORD, c_wchar_p, c_void_p, DWORD, DWORD)
    def CM_Get_Device_ID_ListW(self, setup_class, buffer, length, flags):
        """Only devices that are present, of one class, are simulated. Each ID ends in a NUL."""
        assert flags == 0x300 and setup_class.lower() == "{4d36e968-e325-11ce-bfc1-08002be10318}"
        text = "".join(f"{name}\0" for name in self.adapters) + "\0"
        assert len(text) <= length
        (ctypes.c_wchar * len(text)).from_address(buffer)[:] = text
        return 0

    @exported("user32.dll", HANDLE)
    def GetShellWindow(self):
        return self.desktop.shell

    @exported("user32.dll", INT, INT)
    def GetSystemMetrics(self, index):
        return (1920, 1080)[index]

    @exported("gdi32.dll", HANDLE, INT)
    def GetStockObject(self, index):
        return self.desktop.stock_object(index)

    @exported("comctl32.dll", None)
    def InitCommonControls(self):
        self.desktop.classes.add("msctls_progress32")

    @exported(
        "user32.dll", HANDLE, DWORD, c_wchar_p, c_wchar_p, DWORD, *[INT] * 4, *[HANDLE] * 3, POINTER
    )
    def CreateWindowExW(self, extra, kind, text, style, x, y, width, height, parent, *others):
        return self.desktop.create(kind, text, style, (x, y, width, height), parent)

    @exported("user32.dll", BOOL, HANDLE)
    def DestroyWindow(self, handle):
        return self.desktop.destroy(handle)

    @exported("user32.dll", BOOL, HANDLE, c_wchar_p)
    def SetWindowTextW(self, handle, text):
        self.desktop.windows[handle].text = text
        return True

    @exported("user32.dll", c_ssize_t, HANDLE, DWORD, c_size_t, c_ssize_t)
    def SendMessageW(self, handle, message, first, second):
        return self.desktop.send(handle, message, first)

    @exported("user32.dll", BOOL, POINTER, HANDLE, DWORD, DWORD, DWORD)
    def PeekMessageW(self, address, handle, lowest, highest, flags):
        if target := self.desktop.peek(handle, flags):
            # A MSG has 48 bytes, and begins with its window.
            ctypes.memset(address, 0, 48)
            _write(address, HANDLE, target)
        return bool(target)

    @exported("user32.dll", c_ssize_t, POINTER)
    def DispatchMessageW(self, address):
        return self.desktop.click(HANDLE.from_address(address).value)

    # Any DLL of these names answers as a driver. Only its NVML can have a GPU.
    @exported("nvcuda.dll", INT, POINTER)
    def cuDriverGetVersion(self, version):
        _write(version, INT, 13000)
        return 0

    @exported("nvcuda.dll", INT, DWORD)
    def cuInit(self, flags):
        return _NO_DEVICE

    @exported("nvml.dll", INT)
    def nvmlInit_v2(self):
        return 0

    @exported("nvml.dll", INT, POINTER, DWORD)
    def nvmlSystemGetDriverVersion(self, buffer, size):
        _write(buffer, ctypes.c_char * size, b"580.88")
        return 0

    @exported("nvml.dll", INT)
    def nvmlShutdown(self):
        return 0

    @exported("nvml.dll", INT, POINTER)
    def nvmlSystemGetCudaDriverVersion_v2(self, version):
        _write(version, INT, 13000)
        return 0

    @exported("nvml.dll", INT, POINTER)
    def nvmlDeviceGetCount_v2(self, count):
        _write(count, DWORD, len(self.gpus))
        return 0

    @exported("nvml.dll", INT, DWORD, POINTER)
    def nvmlDeviceGetHandleByIndex_v2(self, index, device):
        _write(device, HANDLE, _FIRST_DEVICE + index)
        return 0

    @exported("nvml.dll", INT, HANDLE, POINTER, POINTER)
    def nvmlDeviceGetCudaComputeCapability(self, device, major, minor):
        _write(major, INT, self.gpus[device - _FIRST_DEVICE] // 10)
        _write(minor, INT, self.gpus[device - _FIRST_DEVICE] % 10)
        return 0

    @exported("nvml.dll", INT, HANDLE, POINTER, DWORD)
    def nvmlDeviceGetName(self, device, buffer, size):
        _write(buffer, ctypes.c_char * size, b"Simulated %d" % self.gpus[device - _FIRST_DEVICE])
        return 0

    @exported("nvml.dll", INT, HANDLE, POINTER, DWORD)
    def nvmlDeviceGetUUID(self, device, buffer, size):
        _write(buffer, ctypes.c_char * size, b"GPU-%x" % device)
        return 0

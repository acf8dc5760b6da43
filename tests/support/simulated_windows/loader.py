"""LoadLibraryExW, after its own page and "Dynamic-link library search order".

Safe DLL search mode is on. Manifests, redirection and forwarded exports are left out.
"""

import ctypes
import functools
import mmap
import os
import re
import threading
from dataclasses import dataclass, field

import pefile

from support.simulated_windows import errors
from support.simulated_windows.drive import identity
from support.simulated_windows.errors import failure

ALTERED_SEARCH_PATH = 0x8
DLL_LOAD_DIR, APPLICATION_DIR, USER_DIRS, SYSTEM32, DEFAULT_DIRS = (1 << n for n in range(8, 13))
_SEARCH = DLL_LOAD_DIR | APPLICATION_DIR | USER_DIRS | SYSTEM32 | DEFAULT_DIRS
#: These are taken from the system with no search.
KNOWN_DLLS = ("advapi32", "gdi32", "kernel32", "ntdll", "ole32", "oleaut32", "setupapi")
KNOWN_DLLS += ("shell32", "user32")
#: Windows has these too, and searches for them as for any other.
OTHER_SYSTEM_DLLS = ("bcrypt", "cfgmgr32", "comctl32", "d3d12", "dbghelp", "dxgi", "winhttp")
_API_SET = re.compile(r"(api|ext)-ms-", re.IGNORECASE)
_AMD64, _SEM_FAILCRITICALERRORS = 0x8664, 1


@dataclass(eq=False)
class Module:
    #: The path as the loader was given it or put it together, and the host's path of that file.
    spelling: str
    path: str
    #: None for Windows' own, which have whatever is asked of them.
    exports: set | None = None
    imports: dict = field(default_factory=dict)
    delayed: dict = field(default_factory=dict)
    mapping: object = None

    @property
    def name(self):
        return os.path.basename(self.path).lower()

    @functools.cached_property
    def address(self):
        """Lay the sections out in read-only memory, each at its own distance from this address."""
        with _mapped(self.path) as data:
            image = pefile.PE(data=data, fast_load=True)
            self.pages = mmap.mmap(-1, image.OPTIONAL_HEADER.SizeOfImage)
            for section in image.sections:
                self.pages.seek(section.VirtualAddress)
                self.pages.write(section.get_data())
        address = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))
        assert protect(address, len(self.pages), mmap.PROT_READ)
        return address

    @property
    def memory(self):
        return ctypes.string_at(self.address, len(self.pages))


def protect(address, size, access):
    start = address - address % mmap.PAGESIZE
    pages = ctypes.c_void_p(start), ctypes.c_size_t(address + size - start)
    return ctypes.pythonapi.mprotect(*pages, access) == 0


class Loader:
    def __init__(self, drive, windows, program):
        self.drive, self.windows, self.system32 = drive, str(windows), f"{windows}/System32"
        self.application = os.path.dirname(program)
        #: What SetDllDirectory and AddDllDirectory were given.
        self.dll_directory, self.added_directories = None, []
        self.modules = [Module(str(program), str(program), set())]
        #: What SetThreadErrorMode was given, by thread.
        self.error_modes = {}
        #: The names whose load has stopped at a "Bad Image" box.
        self.bad_image_boxes = []

    def load(self, name, flags=0):
        """Return the module, or fail and leave nothing new in the process."""
        assert not flags & ~(_SEARCH | ALTERED_SEARCH_PATH), f"flags {flags:#x} are not simulated"
        is_full_path = name.startswith(("/", "\\"))
        if flags & ALTERED_SEARCH_PATH and (flags & _SEARCH or not is_full_path):
            raise failure(errors.INVALID_PARAMETER)
        if flags & DLL_LOAD_DIR and not is_full_path:
            raise failure(errors.INVALID_PARAMETER)
        count, folders = len(self.modules), self._search_order(os.path.dirname(name), flags)
        try:
            return self._map(name, folders) if is_full_path else self._find(name, folders)
        except OSError as error:
            is_quiet = self.error_modes.get(threading.get_ident(), 0) & _SEM_FAILCRITICALERRORS
            if getattr(error, "winerror", 0) == errors.BAD_EXE_FORMAT[0] and not is_quiet:
                self.bad_image_boxes.append(name)
            self.unload(count)
            raise

    def bind(self, imports, folders=None):
        """Without `folders`, this is what the delay-load helper does: a plain LoadLibrary."""
        for name, symbols in imports.items():
            module = self.load(name) if folders is None else self._find(name, folders)
            if module.exports is not None and not symbols <= module.exports:
                raise failure(errors.PROC_NOT_FOUND)

    def unload(self, keep=0):
        while self.modules[keep:]:
            if mapping := self.modules.pop().mapping:
                self.drive.handles.remove(mapping)

    def _search_order(self, own_folder, flags):
        """One order serves the DLL and all that it brings in."""
        if flags & _SEARCH:
            if flags & DEFAULT_DIRS:
                flags |= APPLICATION_DIR | USER_DIRS | SYSTEM32
            places = {
                DLL_LOAD_DIR: [own_folder],
                APPLICATION_DIR: [self.application],
                # Their order is unspecified, so a test cannot lean on the likeliest one.
                USER_DIRS: [*reversed(self.added_directories), self.dll_directory],
                SYSTEM32: [self.system32],
            }
            return [folder for flag in places if flags & flag for folder in places[flag] if folder]
        folders = [
            own_folder if flags & ALTERED_SEARCH_PATH else self.application,
            self.dll_directory,
            self.system32,
            f"{self.windows}/System",
            self.windows,
            os.getcwd() if self.dll_directory is None else None,
            *os.environ["PATH"].split(";"),
        ]
        return [folder for folder in folders if folder]

    def _find(self, name, folders):
        name = name.removesuffix(".") if "." in name else f"{name}.dll"
        if _API_SET.match(name):
            name = "kernel32.dll"
        for module in self.modules:
            if module.name == name.lower():
                return module
        if name.lower().removesuffix(".dll") in KNOWN_DLLS:
            folders = [self.system32]
        for folder in map(str, folders):
            path = folder + ("\\" if folder.startswith("\\") else "/") + name
            if os.path.isfile(path):
                return self._map(path, folders)
        raise failure(errors.MOD_NOT_FOUND)

    def _map(self, spelling, folders):
        """A full path is taken at its word, even if a module of that name is loaded."""
        if not os.path.isfile(spelling):
            raise failure(errors.MOD_NOT_FOUND)
        path = self.drive.resolve(spelling)
        for module in self.modules[1:]:
            if module.mapping.file == identity(path):
                return module
        module = Module(spelling, path, mapping=self.drive.map_image(path))
        self.modules.append(module)
        own = module.name.removesuffix(".dll") in (*KNOWN_DLLS, *OTHER_SYSTEM_DLLS)
        if not (own and os.path.dirname(path) == self.system32):
            module.exports, module.imports, module.delayed = read_tables(spelling)
            self.bind(module.imports, folders)
        return module


def _mapped(path):
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def read_tables(path):
    """Return a DLL's exports, its imports and its delayed imports: names, or else ordinals."""
    tables = ("EXPORT", "IMPORT", "DELAY_IMPORT")
    try:
        with _mapped(path) as data:
            image = pefile.PE(data=data, fast_load=True, max_symbol_exports=1 << 16)
            ends = (section.PointerToRawData + section.SizeOfRawData for section in image.sections)
            if image.FILE_HEADER.Machine != _AMD64 or max(ends) > len(data):
                raise failure(errors.BAD_EXE_FORMAT)
            image.parse_data_directories(
                [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{table}"] for table in tables]
            )
    except (ValueError, pefile.PEFormatError):
        raise failure(errors.BAD_EXE_FORMAT) from None
    exported, *imported = (getattr(image, f"DIRECTORY_ENTRY_{table}", ()) for table in tables)
    symbols = exported.symbols if exported else ()
    return {key for symbol in symbols for key in (symbol.name, symbol.ordinal)}, *(
        {entry.dll.decode(): {s.name or s.ordinal for s in entry.imports} for entry in table}
        for table in imported
    )

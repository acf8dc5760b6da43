"""Where the loader of Windows looks for a DLL, in the default safe DLL search mode."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import host
from ortbundle.catalog import nvidia, ort, system
from ortbundle.native.binary import Binary
from ortbundle.native.loader.base import Attempts, Loader
from ortbundle.native.loader.files import FileCache
from ortbundle.native.loader.model import InheritedPath, Lookup, Module, SearchContext

_SYSTEM = "system folder"
_OWN_FOLDER = "the DLL's folder"
# Python loads an extension with flags that end the search at the system folder.
_EXTENSION_FOLDER = "the extension's folder"


class Host(NamedTuple):
    """The folders of a Windows machine."""

    windows: Path
    working: Path
    path: tuple[str, ...]


def this_host() -> Host | None:
    if host.OS != "windows":
        return None
    path = (entry.strip('"') for entry in os.environ.get("PATH", "").split(";"))
    windows = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"))
    return Host(windows, Path.cwd(), tuple(filter(None, path)))


def is_in_system_folder(name: str) -> bool:
    """Say whether this machine is a Windows that has the DLL as one of its own."""
    machine = this_host()
    if machine is None or _is_third_party(name) or re.search(r"[\\/:]", name):
        return False
    return os.path.isfile(machine.windows / "System32" / name)


class Windows(Loader):
    def __init__(self, root: Binary, search: SearchContext, files: FileCache) -> None:
        super().__init__(root, search, files)
        self._host = this_host() if search.host else None
        self.sees_system = self._host is not None

    def key(self, name: str, importer: Module) -> str:
        return _add_dll_extension(name).lower()

    def load_by_path(self, binary: Binary, root: Module | None = None) -> Module:
        # When a file is loaded by path, Windows searches its folder for all its direct and indirect
        # dependencies. It never searches a dependency's own folder.
        path = binary.path
        reason = _EXTENSION_FOLDER if path.suffix.lower() == ".pyd" else _OWN_FOLDER
        folders = None if binary.executable else InheritedPath((str(path.parent),), reason)
        return Module(path, binary, folders, root)

    def load_found(self, binary: Binary, importer: Module, *, late: bool) -> Module:
        return Module(binary.path, binary, None if late else importer.inherited, importer.root)

    def find(self, name: str, importer: Module, *, late: bool) -> Lookup:
        name = _add_dll_extension(name)
        if system.is_known_dll_or_api_set(name):
            return Lookup(reason="Windows", system=True)
        tried = Attempts(self)
        if re.match(r"[\\/]|.:", name):
            # Never a network path: looking there would send this user's credentials.
            if self._host and re.match(r"[A-Za-z]:[\\/]", name):
                return tried.try_path(name, name, "a path") or tried.miss()
            tried.skip_local_path(name)
            return tried.miss()
        for folder, reason in self._search_order(importer, late):
            if folder is None:
                if system.is_system(name):
                    return Lookup(reason="Windows", system=True)
            elif (path := self._match_case(folder, name)) is None:
                tried.record(folder, reason)
            elif lookup := tried.try_path(path, folder, reason):
                return lookup._replace(system=reason == _SYSTEM and not _is_third_party(name))
            elif reason == _SYSTEM and system.is_system(name):
                # On Arm, the system's DLLs serve x64 programs under an Arm header.
                return Lookup(Path(path), reason=reason, system=True)
        return tried.miss()

    def visible_names(self, importer: Module) -> Iterator[str]:
        for folder, _ in self._search_order(importer, late=True):
            if folder is not None:
                yield from self.files.listing(folder).values()

    def _search_order(self, importer: Module, late: bool) -> Iterator[tuple[str | None, str]]:
        """Yield each folder with its reason. None stands for a system folder that is not here."""
        # Delay loading and NVIDIA's libraries call plain LoadLibrary, which knows nothing of the
        # caller's folder.
        own = None if late else importer.inherited
        if own:
            yield own.folders[0], own.reason
        application = None if importer.root.binary.executable else self.search.application
        yield str(application or importer.root.path.parent), "application folder"
        yield from self.added_folders()
        if self._host is None:
            yield None, _SYSTEM
            return
        windows = self._host.windows
        emulated = self.machine == "x86" and (windows / "SysWOW64").is_dir()
        yield str(windows / ("SysWOW64" if emulated else "System32")), _SYSTEM
        if own is None or own.reason != _EXTENSION_FOLDER:
            yield str(windows / "System"), "Windows folder"
            yield str(windows), "Windows folder"
            yield str(self._host.working), "working directory"
            for folder in self._host.path:
                yield folder, "PATH"

    def _match_case(self, folder: str, name: str) -> str | None:
        """Return the path of `name` in `folder` as the disk has it, whatever the letter case."""
        for part in re.split(r"[\\/]+", name):
            entry = part if part in (".", "..") else self.files.listing(folder).get(part.lower())
            if entry is None:
                return None
            folder = os.path.join(folder, entry)
        return folder


def _add_dll_extension(name: str) -> str:
    """Windows adds `.dll` to a name with no extension. A final dot says that it has none."""
    return name.removesuffix(".") if "." in re.split(r"[\\/]", name)[-1] else f"{name}.dll"


def _is_third_party(name: str) -> bool:
    """These are often in System32, but only because some installer put them there."""
    return (
        system.is_msvc_runtime(name)
        or system.is_python_dll(name)
        or nvidia.is_toolkit_library(name)
        or ort.is_c_library(name)
    )

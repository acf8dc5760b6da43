"""Where glibc's loader looks for a library.

In order: unless the importer has a RUNPATH, its RPATH and those of the files that loaded it; a
bundle's folder, `--path` and LD_LIBRARY_PATH; its RUNPATH; `ld.so.cache`; the default folders.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from ortbundle._app.common import host
from ortbundle.catalog import system
from ortbundle.native.binary import Binary
from ortbundle.native.loader import glibc_host
from ortbundle.native.loader.base import Attempts, Loader
from ortbundle.native.loader.files import FileCache
from ortbundle.native.loader.model import InheritedPath, Lookup, Module, SearchContext

_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)(?![A-Za-z0-9_])|\{(ORIGIN|LIB|PLATFORM)\})")
_FROM_ORIGIN = ("$ORIGIN", "${ORIGIN}")
_DEFAULT = "default path"
_CACHE = "ld.so.cache"


class Glibc(Loader):
    def __init__(self, root: Binary, search: SearchContext, files: FileCache) -> None:
        super().__init__(root, search, files)
        #: Whether a Linux path that does not start from `$ORIGIN` means anything here.
        self._uses_host_paths = search.host and host.OS != "windows"
        describe = (
            glibc_host.query_host_config if self._uses_host_paths else glibc_host.get_generic_config
        )
        self._config = describe(self.machine)
        self._hwcaps_in = cache(self._list_hwcaps_folders)
        self._runpath = cache(lambda m: self._expand_folders(m.binary.runpath, m.path))
        self.sees_system = bool(self._config.defaults)

    def key(self, name: str, importer: Module) -> str:
        return self._expand(name, importer.path)

    def names(self, path: Path, binary: Binary | None) -> list[str]:
        # glibc matches a file that was loaded by its path by SONAME only, not by file name.
        if binary is None:
            return [path.name]
        return [binary.soname] if binary.soname else []

    def load_by_path(self, binary: Binary, root: Module | None = None) -> Module:
        # A program's $ORIGIN comes from /proc/self/exe, so its links are resolved. A library's are
        # not.
        path = Path(os.path.realpath(binary.path)) if binary.executable else binary.path
        return Module(path, binary, self._make_rpath_chain(path, binary, None), root)

    def load_found(self, binary: Binary, importer: Module, *, late: bool) -> Module:
        inherited = self._make_rpath_chain(binary.path, binary, importer.inherited)
        return Module(binary.path, binary, inherited, importer.root)

    def find(self, name: str, importer: Module, *, late: bool) -> Lookup:
        if system.is_linux_loader(name):
            if os.path.basename(self._config.loader) != name:
                return Lookup(system=True)
            lookup = self.examine(Path(self._config.loader), "the loader itself")
            return lookup._replace(system=True)
        tried = Attempts(self)
        lookup = self._search(name, importer, tried) or tried.miss()
        if lookup.binary is None:
            return lookup
        if lookup.binary.executable:
            problem = "a program, which glibc does not load as a library"
            return lookup._replace(binary=None, defect="damaged", problem=problem)
        folder = str(lookup.binary.path.parent)
        own = lookup.reason in (_CACHE, _DEFAULT) or folder in self._config.defaults
        return lookup._replace(system=own and system.is_system(name))

    def visible_names(self, importer: Module) -> Iterator[str]:
        for _, folders in (*self._search_paths(importer), (_DEFAULT, self._config.defaults)):
            for folder in folders:
                yield from self.files.listing(folder).values()
        yield from self._cache

    def _search(self, written: str, importer: Module, tried: Attempts) -> Lookup | None:
        name = self._expand(written, importer.path)
        if "/" in name:
            if self._uses_host_paths or written.startswith(_FROM_ORIGIN):
                return tried.try_path(name, name, "a path")
            tried.skip_local_path(name)
            return None
        for reason, folders in self._search_paths(importer):
            if lookup := self._search_in(folders, name, reason, tried):
                return lookup
        if not self.sees_system:
            return None
        barred = tuple(f"{f}/" for f in self._config.defaults) if importer.binary.nodeflib else ()
        cached = self._cache.get(name)
        if cached is None or cached.startswith(barred):
            problem = f"NODEFLIB rules out {cached}" if cached else ""
            tried.record(glibc_host.CACHE, _CACHE, problem)
        elif lookup := tried.try_path(cached, cached, _CACHE):
            return lookup
        return None if barred else self._search_in(self._config.defaults, name, _DEFAULT, tried)

    def _search_paths(self, importer: Module) -> Iterator[tuple[str, Iterable[str]]]:
        """Yield the search paths that come before the cache, each with its reason."""
        # A RUNPATH turns off every RPATH, the inherited ones too.
        link = None if importer.binary.runpath else importer.inherited
        while link:
            yield link.reason, link.folders
            link = link.rest
        for folder, reason in self.added_folders():
            yield reason, (folder,)
        if self._uses_host_paths:
            variable = re.split("[:;]", os.environ.get("LD_LIBRARY_PATH", ""))
            yield "LD_LIBRARY_PATH", self._expand_folders(variable, importer.root.path)
        yield "RUNPATH", self._runpath(importer)

    def _search_in(
        self, folders: Iterable[str], name: str, reason: str, tried: Attempts
    ) -> Lookup | None:
        for folder in folders:
            subfolders = self._hwcaps_in(folder)
            if subfolders is None:
                tried.record(folder, reason, "no such folder")
                continue
            for subfolder in subfolders:
                if lookup := tried.try_path(f"{subfolder}/{name}", None, reason):
                    return lookup
            if lookup := tried.try_path(f"{folder}/{name}", folder, reason):
                return lookup
            if tried.errno == errno.ELOOP:
                # glibc leaves the rest of this one path after any error but an absent file.
                break
        return None

    def _list_hwcaps_folders(self, folder: str) -> list[str] | None:
        """Return the hardware subfolders of `folder`, or None if there is no such folder."""
        subfolders = (f"{folder}/{sub}" for sub in self._config.subfolders)
        return list(filter(os.path.isdir, subfolders)) if os.path.isdir(folder) else None

    def _make_rpath_chain(
        self, path: Path, binary: Binary, rest: InheritedPath | None
    ) -> InheritedPath | None:
        own = () if binary.runpath else self._expand_folders(binary.rpath, path)
        if not own:
            return rest
        # Skip a repeat of the same folders, which would only slow down a long chain.
        rest = rest.rest if rest and rest.folders == own else rest
        return InheritedPath(own, f"RPATH of {path.name}", rest)

    def _expand_folders(self, written: Iterable[str], owner: Path) -> tuple[str, ...]:
        entries = list(written)
        # glibc ignores an empty path, but takes an empty entry in a path as the working directory.
        if entries == [""]:
            return ()
        return tuple(
            dict.fromkeys(
                self._expand(entry, owner).rstrip("/") or entry[:1] or "."
                for entry in entries
                if self._uses_host_paths or entry.startswith(_FROM_ORIGIN)
            )
        )

    def _expand(self, text: str, owner: Path) -> str:
        if "$" not in text:
            return text
        config = self._config
        values = {"ORIGIN": str(owner.parent), "LIB": config.lib, "PLATFORM": config.platform}
        return _TOKEN.sub(lambda match: values[match[1] or match[2]], text)

    @cached_property
    def _cache(self) -> dict[str, str]:
        if not self.sees_system:
            return {}
        return glibc_host.read_cache(self.machine, self._config.subfolders)

"""One simulated process: what it has loaded, and what each name that it asks for resolves to."""

import os
from collections.abc import Hashable, Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ortbundle.catalog import nvidia, ort, system
from ortbundle.catalog.nvidia import Stack
from ortbundle.native.binary import Binary, Need
from ortbundle.native.closure.index import PackageFile
from ortbundle.native.closure.model import Scope, Status
from ortbundle.native.loader import Loader
from ortbundle.native.loader.model import Lookup, Module


class Resolution(NamedTuple):
    status: Status
    lookup: Lookup
    #: Set if the walk should follow the file's own dependencies.
    module: Module | None = None

    def with_reason(self, reason: str) -> "Resolution":
        return self._replace(lookup=self.lookup._replace(reason=reason))


class Process:
    def __init__(
        self, root: Binary, scope: Scope, loader: Loader, stack: Stack, loaded: Iterable[Path]
    ) -> None:
        self.scope = scope
        self.loader = loader
        self.stack = stack
        self.root = loader.load_by_path(root)
        self._by_name: dict[str, Resolution] = {}
        self._by_file: dict[Hashable, Resolution] = {}
        self._register(Resolution("found", Lookup(root.path, root), self.root))
        for path in loaded:
            self._preload(path, "loaded beforehand")
        for name in (
            ort.list_opened_beside(root.path.name) if scope.search and scope.by_name else ()
        ):
            self._preload(root.path.with_name(name), "loaded by ONNX Runtime", name)

    def resolve(self, need: Need, importer: Module) -> Resolution:
        key = self.loader.key(need.name, importer)
        resolution = (
            self._find_by_full_version(need.name, importer) if need.how == "by-name" else None
        )
        if resolution is None and key in self._by_name:
            return self._by_name[key]
        resolution = resolution or self._search(need.name, importer, late=need.late)
        # A miss is not remembered: another importer searches other folders.
        return self._register(resolution, key) if resolution.lookup.binary else resolution

    def expand_wildcard(self, pattern: str, importer: Module) -> str:
        """Return the file name that matches a catalogue's pattern, or the pattern if none does."""
        fold = self.loader.fold
        for names in self._list_candidate_names(pattern, importer):
            if matches := [name for name in names if fnmatchcase(fold(name), fold(pattern))]:
                # The shortest is the SONAME, and the last in order is the newest.
                return max(matches, key=lambda name: (-len(name), name))
        return pattern

    def source_file(self, name: str) -> PackageFile | None:
        if self.scope.sources is None or "*" in name:
            return None
        return self.scope.sources.find(name, nvidia.detect_stack(name).cuda or self.stack.cuda)

    def _list_candidate_names(self, pattern: str, importer: Module) -> Iterator[Iterable[str]]:
        if self.scope.search:
            # Look beside the importer first, because its parts must be from the same release.
            yield self.loader.files.listing(str(importer.path.parent)).values()
        if self.scope.sources and (file := self.scope.sources.find(pattern, self.stack.cuda)):
            yield [file.name]
        loaded = (a.lookup.path.name for a in self._by_name.values() if a.lookup.path)
        yield chain(loaded, self.loader.visible_names(importer))

    def _find_by_full_version(self, name: str, importer: Module) -> Resolution | None:
        """Find the foreign copy of a cuDNN part that would load in place of the wheel's.

        cuDNN first asks for each part by its full version. The wheels have no such file names, but
        a system-wide installation does.
        """
        file = self.source_file(importer.path.name)
        if file is None or file.path != importer.path:
            return None
        for alias in nvidia.full_version_names(name, file.source.version):
            lookup = self.loader.find(alias, importer, late=True)
            if lookup.binary:
                module = self.loader.load_found(lookup.binary, importer, late=True)
                return Resolution("found", lookup, module).with_reason(
                    f"{lookup.reason}, as {alias}"
                )
        return None

    def _search(self, name: str, importer: Module, *, late: bool) -> Resolution:
        lookup = self.loader.find(name, importer, late=late)
        driver = system.is_driver(name)
        if lookup.defect == "damaged":
            return Resolution("unusable", lookup)
        if lookup.binary or lookup.system:
            module = None
            # Windows' own DLLs depend on hundreds more, many of them absent by design.
            if lookup.binary and not (lookup.system and self.loader.os == "windows"):
                module = self.loader.load_found(lookup.binary, importer, late=late)
            status: Status = "driver" if driver else "system" if lookup.system else "found"
            return Resolution(status, lookup, module)
        if driver:
            return Resolution("driver", Lookup(reason="NVIDIA's driver", tried=lookup.tried))
        if system.is_system(name) and not self.loader.sees_system:
            return Resolution("system", Lookup(reason="the system"))
        if system.is_python_dll(name) and self._is_hosted_by_python():
            return Resolution("system", Lookup(reason="the interpreter"))
        if file := self.source_file(name):
            in_wheel = self.loader.examine(file.path, str(file.source))
            return self._load_by_path("wheel", in_wheel._replace(tried=lookup.tried))
        return Resolution("unusable" if lookup.defect else "missing", lookup)

    def _is_hosted_by_python(self) -> bool:
        """Python's DLL is loaded already when an extension outside a bundle is imported."""
        search = self.scope.search
        extension = self.root.path.suffix.lower() == ".pyd"
        return extension and search is not None and search.host and search.bundle is None

    def _load_by_path(self, status: Status, lookup: Lookup) -> Resolution:
        if lookup.binary is None:
            return Resolution("unusable", lookup)
        return Resolution(status, lookup, self.loader.load_by_path(lookup.binary, self.root))

    def _preload(self, path: Path, reason: str, key: str | None = None) -> None:
        if os.path.exists(path):
            resolution = self._load_by_path("found", self.loader.examine(path, reason))
            self._register(resolution, key, reuse_reason=reason)

    def _register(
        self, resolution: Resolution, key: str | None = None, reuse_reason: str = "already loaded"
    ) -> Resolution:
        """Record a loaded file. If it was loaded before, return the earlier resolution."""
        path = resolution.lookup.path
        assert path is not None
        # A real loader recognises a loaded file through any link. With no loader, compare the
        # paths.
        identity = self.loader.files.identity(path) if self.scope.search else path
        if earlier := self._by_file.get(identity):
            resolution = earlier.with_reason(resolution.lookup.reason)
        else:
            self._by_file[identity] = resolution.with_reason(reuse_reason)
        for name in (*([key] if key else []), *self.loader.names(path, resolution.lookup.binary)):
            self._by_name.setdefault(name, self._by_file[identity])
        return resolution

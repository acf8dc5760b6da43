"""Choose the search paths and the wheels for a file, by the folder that it is in."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle.bundle import locate
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.index import Sources
from ortbundle.env.source import list_files, read_small_file
from ortbundle.native.binary import Binary
from ortbundle.native.closure import Library, Scope
from ortbundle.native.loader import FileCache, SearchContext

if TYPE_CHECKING:
    from ortbundle.bundle.model import Bundle


class Scopes:
    def __init__(self, folders: tuple[Path, ...], *, loader_only: bool) -> None:
        self.findings: list[Finding] = []
        self._search = SearchContext(folders)
        self._loader_only = loader_only
        self._files = FileCache()
        self._scope_of_folder = cache(self._find_folder_scope)
        self._contents_below = cache(locate.find_contents_below)
        self._bundles: dict[Path, Scope] = {}
        self._sites: dict[Path, Sources] = {}
        self._running = cache(Sources.running)
        self._by_name = cache(_index_by_name)

    def find_scope(self, binary: Binary) -> tuple[Binary, Scope]:
        """Return the file as its loader would see it, and the scope to search for its libraries."""
        folder = binary.path.parent
        if binary.executable:
            # A bundle's program may be started through a link.
            program = Path(os.path.realpath(binary.path))
            folder = (
                locate.find_program_contents(program, self._contents_below(program.parent))
                or folder
            )
        bundle, scope = self._scope_of_folder(folder)
        if bundle and not binary.executable:
            binary = bundle.layout.add_inherited_rpath(bundle, binary)
        return binary, scope

    def find_unsearched_copy(self, library: Library, importer: Binary) -> Path | None:
        """Return a usable copy of a missing library, from a folder that is not searched."""
        for path in self._find_files_named(library, importer.path.parent):
            if (importer.os == "windows" or path.name == library.name) and os.path.isfile(path):
                copy = self._files.read(path)
                kind = (copy.os, copy.machine) if isinstance(copy, Binary) else None
                if kind == (importer.os, importer.machine):
                    return path
        return None

    def _find_files_named(self, library: Library, folder: Path) -> Iterator[Path]:
        name = library.name.lower()
        if entry := self._files.listing(str(folder)).get(name):
            yield folder / entry
        if contents := next((c for c, own in self._bundles.items() if own is library.scope), None):
            yield from self._by_name(contents).get(name, ())
            return
        sites = (self._sites[place] for place in (folder, *folder.parents) if place in self._sites)
        sources = sources_of(library.scope) or next(sites, None) or self._running()
        if library.requirement:
            # Another wheel's file of this name is for another CUDA major, or private to a package.
            wheel = sources.wheel(library.wheel_name)
            files = wheel.libraries if wheel else ()
            yield from (file.path for file in files if file.name.lower() == name)
        else:
            yield from self._by_name(sources).get(name, ())

    def _find_folder_scope(self, folder: Path) -> tuple["Bundle | None", Scope]:
        # Look for a bundle first, in all parent folders, because a bundle can contain wheel
        # metadata and so look like a site-packages folder.
        if contents := locate.find_contents_above(folder):
            return (
                self._open_bundle(contents)
                if contents == folder
                else self._scope_of_folder(contents)
            )
        site = next(filter(self._is_site, (folder, *folder.parents)), None)
        if site and site != folder:
            return self._scope_of_folder(site)
        search = self._search
        if site:
            search = replace(search, application=_find_interpreter_folder(site))
            self._sites[site] = Sources([site])
        if self._loader_only:
            return None, Scope(search, by_name=False)
        return None, Scope(search, self._sites[site] if site else self._running())

    def _is_site(self, folder: Path) -> bool:
        # `pip install --target` makes a site folder under any name.
        return folder.name in ("site-packages", "dist-packages") or any(
            name.endswith(".dist-info") for name in self._files.listing(str(folder))
        )

    def _open_bundle(self, contents: Path) -> tuple["Bundle", Scope]:
        # Imported late, because it imports the planner, which is slow and needed only for bundles.
        from ortbundle.bundle.model import Bundle

        bundle = Bundle(locate.find_top(contents), contents)
        if error := bundle.manifest_error:
            message = "the bundle's load order is unknown, so only its search path is used"
            fix = "unpack or build the bundle again"
            finding = diagnose("manifest-unreadable", message, fix, [error], severity="warning")
            self.findings.append(finding)
        search = bundle.search(self._search.folders)
        self._bundles[contents] = Scope(search, by_name=not self._loader_only)
        return bundle, self._bundles[contents]


def sources_of(scope: Scope) -> Sources | None:
    return scope.sources if isinstance(scope.sources, Sources) else None


def _index_by_name(owner: Path | Sources) -> dict[str, list[Path]]:
    """Index a bundle's files, or the libraries of some wheels, by their names in lower case."""
    if isinstance(owner, Path):
        paths = list_files(owner)
    else:
        paths = sorted(file.path for wheel in owner.wheels for file in wheel.libraries)
    index = defaultdict(list)
    for path in paths:
        index[path.name.lower()].append(path)
    return index


def _find_interpreter_folder(site: Path) -> Path:
    """Return the folder of the python.exe that a `Lib/site-packages` belongs to."""
    if site.parent.name.lower() != "lib":
        return site
    prefix = site.parent.parent
    # A virtual environment's python.exe only starts the one that it was made from.
    config = read_small_file(prefix / "pyvenv.cfg").decode("utf-8", "replace")
    for key, _, value in (line.partition("=") for line in config.splitlines()):
        if key.strip() == "home" and os.path.isdir(value.strip()):
            return Path(value.strip())
    return prefix

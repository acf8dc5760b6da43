"""Tell from where a file lies which search paths and which wheels apply to it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle.binary import Binary
from ortbundle.bundle import locate
from ortbundle.closure import Library, Scope
from ortbundle.findings import Finding, diagnose
from ortbundle.loader import FileCache, SearchContext
from ortbundle.sources.index import Sources
from ortbundle.sources.source import files_below, read_text

if TYPE_CHECKING:
    from ortbundle.bundle.model import Bundle


class Scopes:
    def __init__(self, folders: tuple[Path, ...], *, loader_only: bool) -> None:
        self.findings: list[Finding] = []
        self._search = SearchContext(folders)
        self._loader_only = loader_only
        self._files = FileCache()
        self._around = cache(self._find_around)
        self._contents_below = cache(locate.contents_below)
        self._bundles: dict[Path, Scope] = {}
        self._sites: dict[Path, Sources] = {}
        self._running = cache(Sources.running)
        self._by_name = cache(_files_by_name)

    def of(self, binary: Binary) -> tuple[Binary, Scope]:
        """Return a file as its loader would see it, and where its libraries may come from."""
        folder = binary.path.parent
        if binary.executable:
            # A bundle's program may be started through a link.
            program = Path(os.path.realpath(binary.path))
            folder = locate.contents_of(program, self._contents_below(program.parent)) or folder
        bundle, scope = self._around(folder)
        if bundle and not binary.executable:
            binary = bundle.layout.as_loaded(bundle, binary)
        return binary, scope

    def stray_copy(self, library: Library, importer: Binary) -> Path | None:
        """Return a file that would serve for a missing library, if only the loader looked there."""
        for path in self._namesakes(library, importer.path.parent):
            if (importer.os == "windows" or path.name == library.name) and os.path.isfile(path):
                copy = self._files.read(path)
                kind = (copy.os, copy.machine) if isinstance(copy, Binary) else None
                if kind == (importer.os, importer.machine):
                    return path
        return None

    def _namesakes(self, library: Library, folder: Path) -> Iterator[Path]:
        name = library.name.lower()
        if entry := self._files.listing(str(folder)).get(name):
            yield folder / entry
        if contents := next((c for c, own in self._bundles.items() if own is library.scope), None):
            yield from self._by_name(contents).get(name, ())
            return
        sites = (self._sites[place] for place in (folder, *folder.parents) if place in self._sites)
        sources = library.scope.sources or next(sites, None) or self._running()
        if library.requirement:
            # Another wheel's file of this name is for another CUDA major, or private to a package.
            wheel = sources.wheel(library.wheel_name)
            files = wheel.libraries if wheel else ()
            yield from (file.path for file in files if file.name.lower() == name)
        else:
            yield from self._by_name(sources).get(name, ())

    def _find_around(self, folder: Path) -> tuple["Bundle | None", Scope]:
        # A bundle can hold metadata of wheels too, so it is looked for first and all the way up.
        if contents := locate.contents_above(folder):
            return self._bundle(contents) if contents == folder else self._around(contents)
        site = next(filter(self._is_site, (folder, *folder.parents)), None)
        if site and site != folder:
            return self._around(site)
        search = self._search
        if site:
            search = replace(search, application=_interpreter_folder(site))
            self._sites[site] = Sources([site])
        if self._loader_only:
            return None, Scope(search, by_name=False)
        return None, Scope(search, self._sites[site] if site else self._running())

    def _is_site(self, folder: Path) -> bool:
        # `pip install --target` makes one under any name.
        return folder.name in ("site-packages", "dist-packages") or any(
            name.endswith(".dist-info") for name in self._files.listing(str(folder))
        )

    def _bundle(self, contents: Path) -> tuple["Bundle", Scope]:
        # The layouts bring in the planner, which a file outside a bundle has no use for.
        from ortbundle.bundle.model import Bundle

        bundle = Bundle(locate.top_of(contents), contents)
        if error := bundle.manifest_error:
            message = "the bundle's load order is unknown, so only its search path is used"
            fix = "unpack or build the bundle again"
            finding = diagnose("manifest-unreadable", message, fix, [error], severity="warning")
            self.findings.append(finding)
        search = bundle.search(self._search.folders)
        self._bundles[contents] = Scope(search, by_name=not self._loader_only)
        return bundle, self._bundles[contents]


def _files_by_name(owner: Path | Sources) -> dict[str, list[Path]]:
    """Index a bundle's files, or the libraries of some wheels, by their names in lower case."""
    if isinstance(owner, Path):
        paths = files_below(owner)
    else:
        paths = sorted(file.path for wheel in owner.wheels for file in wheel.libraries)
    index = defaultdict(list)
    for path in paths:
        index[path.name.lower()].append(path)
    return index


def _interpreter_folder(site: Path) -> Path:
    """Return where the python.exe of a `Lib/site-packages` is, as far as the disk tells."""
    if site.parent.name.lower() != "lib":
        return site
    prefix = site.parent.parent
    # A virtual environment's python.exe only starts the one that it was made from.
    config = read_text(prefix / "pyvenv.cfg").decode("utf-8", "replace")
    for key, _, value in (line.partition("=") for line in config.splitlines()):
        if key.strip() == "home" and os.path.isdir(value.strip()):
            return Path(value.strip())
    return prefix

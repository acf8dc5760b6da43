"""Find the packages that a frozen app's files come from, for its licence texts and its SBOM."""

import os
import sys
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path, PurePath

from ortbundle.build.collect.pyinstaller.internals import Entry
from ortbundle.build.project.editable import Editables
from ortbundle.env import origins
from ortbundle.env.index import Sources
from ortbundle.env.origins import OwnDistribution, Owners, UnknownSource, normalise_path
from ortbundle.env.source import LibrarySource

_BINARIES = ("BINARY", "EXTENSION")


def find_origins(entries: Iterable[Entry], sources: Sources, work: Path) -> list[LibrarySource]:
    """Return each package that has one of `entries`. What is in `work` was made by the build.

    Code and data that no package has are the author's own, unless they lie among installed files.
    """
    files = {
        path: entry
        for entry in entries
        if entry[2] != "SYMLINK"
        for path in _find_sources(entry, sources)
    }
    finders = (
        partial(origins.find_in_wheels, sources.wheels),
        partial(origins.find_in_conda_packages, Path(sys.prefix)),
        partial(origins.find_in_conda_packages, Path(sys.base_prefix)),
        origins.find_in_python,
        partial(_find_in_editables, sources, {p for p, e in files.items() if e[2] == "BINARY"}),
        origins.find_in_debian_packages,
    )
    # The bootloader is a part of every program, and no entry names it.
    found: list[LibrarySource] = list(filter(None, [sources.wheel("pyinstaller")]))
    for find in finders:
        owners = list(find(files))
        found += dict.fromkeys(package for package, _ in owners)
        owned = {path for _, paths in owners for path in paths}
        files = {path: entry for path, entry in files.items() if path not in owned}

    unknown = {
        PurePath(name).name if kind in _BINARIES else PurePath(name).parts[0].partition(".")[0]
        for path, (name, _, kind) in files.items()
        if not Path(path).is_relative_to(normalise_path(work))
        and (kind in _BINARIES or _is_installed(path))
    }
    return [*found, *map(UnknownSource, sorted(unknown))]


def _find_sources(entry: Entry, sources: Sources) -> list[str]:
    """Return an entry's file, and for a module that ships as a `.pyc` file also its source."""
    name, source, _ = entry
    paths = [str(site / name[:-1]) for site in sources.sites] if name.endswith(".pyc") else []
    # A namespace package has no file.
    return [normalise_path(path) for path in (source, *paths) if path and os.path.isfile(path)]


def _find_in_editables(sources: Sources, libraries: set[str], paths: Collection[str]) -> Owners:
    """A library in a project's folder may be anyone's, so it is not taken for the project's."""
    editables = Editables(sources)
    for path in paths:
        if path not in libraries and (wheel := editables.find_owner(Path(path))):
            yield OwnDistribution(wheel.info), {path}


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(path).parts)

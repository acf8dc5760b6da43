"""Find packages and their files in the author's folders."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import NamedTuple

#: Files that tools leave behind. They do not ship, and are not reported as left out.
_JUNK = re.compile(r"\.git.*|\.DS_Store|__pycache__|.*\.(pyc|egg-info)")
#: A folder with one of these is an environment or a cache.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
_EXTENSION_SUFFIX = re.compile(r"(\.[\w-]+)?\.(so|pyd)")

#: Returns where the app's dependencies have a top-level package or module.
Finder = Callable[[str], list[Path]]


class OwnFile(NamedTuple):
    #: Where it goes in the app.
    place: PurePosixPath
    #: What to copy.
    path: Path
    #: The author's file, which is `path` itself unless that was unpacked from a wheel.
    origin: Path
    is_ignored: bool = False


class LeftOut(NamedTuple):
    """A file or folder that does not ship, and the place that it would have had."""

    path: Path
    place: PurePosixPath
    reason: str


def is_hidden(place: PurePosixPath) -> bool:
    return any(part.startswith(".") for part in place.parts)


def is_junk(place: PurePosixPath) -> bool:
    return any(map(_JUNK.fullmatch, place.parts))


def list_folder(folder: Path, outputs: Collection[Path]) -> list[Path]:
    """List a folder, skipping junk, environments and the build's own `outputs`."""
    paths = sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []
    return [
        path
        for path in paths
        if not (_JUNK.fullmatch(path.name) or path in outputs)
        and not any(os.path.exists(path / marker) for marker in _MARKERS)
    ]


def walk_files(path: Path, outputs: Collection[Path]) -> Iterator[Path]:
    """Yield the files at or below `path`. Links are followed, unless they form a cycle."""
    pending: list[tuple[Path, tuple[Path, ...]]] = [(path, ())]
    while pending:
        path, above = pending.pop()
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path):
            real = path.resolve()
            if not any(folder.is_relative_to(real) for folder in above):
                children = reversed(list_folder(path, outputs))
                pending += [(child, (*above, real)) for child in children]


def is_extension_module(path: str, stem: str) -> bool:
    """Say whether `path` is the compiled module `stem`, for any system."""
    return path.startswith(stem) and _EXTENSION_SUFFIX.fullmatch(path, len(stem)) is not None


def find_package(folder: Path, name: str, find_installed: Finder) -> Path | None:
    """Return the package or module that `import name` finds with `folder` first on the path."""
    package = folder / name
    if os.path.isfile(package / "__init__.py"):
        return package
    modules = (folder / f"{name}{suffix}" for suffix in (*EXTENSION_SUFFIXES, ".py", ".pyd", ".so"))
    if module := next(filter(os.path.isfile, modules), None):
        return module
    if not os.path.isdir(package):
        return None
    # A folder without `__init__.py` loses to an installed package of the same name.
    is_shadowed = any(p.is_file() or (p / "__init__.py").is_file() for p in find_installed(name))
    return package if not is_shadowed and any(package.rglob("*.py")) else None


def find_in_site(site: Path, name: str) -> list[Path]:
    """Return where `site` has a top-level package or module."""
    modules = (path for path in site.glob(f"{name}.*") if is_extension_module(path.name, name))
    return [path for path in (site / name, site / f"{name}.py", *modules) if path.exists()]


def find_installed(name: str) -> list[Path]:
    """Return where this environment has a top-level package or module, without importing it."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place) for place in places]

"""Find the code of an app that uses ONNX Runtime's C library, and the copies that packages carry.

The shared library is the one in the `onnxruntime` package. A carried one is another package's own,
as sherpa-onnx has. Each takes its providers from its own folder, and only those of its own build.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.manifest import AT_START
from ortbundle.catalog import consumers, ort
from ortbundle.catalog.providers import CUDA, SHARED
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import Wheel
from ortbundle.native.binary import Binary
from ortbundle.native.binary.fingerprint import same_build
from ortbundle.native.binary.strings import find_library_names
from ortbundle.native.binary.symbols import read_defined_symbols
from ortbundle.plan.model import Reader


class CarriedCopy(NamedTuple):
    place: str
    library: Binary
    #: The folder that has the CUDA provider of this very build, if any does.
    providers_from: Path | None

    @property
    def package(self) -> str:
        return find_top_package(self.place)

    @property
    def title(self) -> str:
        row = consumers.find_by_package(self.package)
        return row.title if row else f"ONNX Runtime in {posixpath.dirname(self.place) or '.'}"

    def list_providers(self) -> dict[str, Path]:
        """Return the source of each file that CUDA needs beside it, by place. CUDA's is first."""
        if self.providers_from is None:
            return {}
        folder, names = posixpath.dirname(self.place), _list_provider_names(self.library)
        return {posixpath.join(folder, name): self.providers_from / name for name in names}


class SharedUser(NamedTuple):
    """A binary that links the shared library, or opens it by name."""

    place: str
    is_linked: bool
    #: False for a custom operator or a provider, which only take part in others' sessions.
    makes_sessions: bool

    @property
    def package(self) -> str:
        return find_top_package(self.place)


@dataclass
class CApi:
    #: The app's binaries, by their places.
    collected: Mapping[str, Path]
    read: Reader
    environment: Environment
    #: In a folder that is being vendored: where its main ONNX Runtime is, and where the providers
    #: of its other copies may be.
    main_folder: Path | None = None
    provider_folders: Sequence[Path] = ()
    #: False for a program's folder, which is guarded from outside.
    runs_our_code: bool = True

    @cached_property
    def copies(self) -> list[CarriedCopy]:
        environment, found = self.environment, {}
        platform = environment.target.os, environment.target.machine
        for place, source in sorted(self.collected.items()):
            is_main = source.parent in (environment.capi, self.main_folder)
            if is_main or not ort.is_c_library(posixpath.basename(place)):
                continue
            # One folder may have the library under several names.
            folder, library = posixpath.dirname(place), self.read(source)
            if library and (library.os, library.machine) == platform and folder not in found:
                folders = [*self.provider_folders, *filter(None, [environment.capi])]
                found[folder] = CarriedCopy(place, library, find_providers(library, folders))
        return list(found.values())

    @cached_property
    def shared(self) -> Binary | None:
        """Outside a Python package, the C library is the program's own ONNX Runtime."""
        paths = (path for path in self.environment.native_files if ort.is_c_library(path.name))
        library = next(filter(None, map(self.read, paths)), None)
        return library if self.environment.python_module else None

    @cached_property
    def users(self) -> list[SharedUser]:
        return list(self.find_users(self.collected))

    @cached_property
    def has_same_named_file(self) -> bool:
        """Whether the app has another file with the name by which the shared library is linked."""
        if self.shared is None:
            return False
        others = (
            p for p, source in self.collected.items() if source.parent != self.environment.capi
        )
        return any(posixpath.basename(place).lower() == _get_name(self.shared) for place in others)

    def find_users(self, binaries: Mapping[str, Path]) -> Iterator[SharedUser]:
        if (shared := self.shared) is None:
            return
        for place, source in binaries.items():
            is_part = source.parent == shared.path.parent or ort.is_runtime(source.name)
            if is_part or (binary := self.read(source)) is None:
                continue
            row = consumers.find_by_file(source.name)
            is_known = row is not None and any(map(ort.is_c_library, row.beside))
            has_own = find_top_package(place) in (copy.package for copy in self.copies)
            is_dependent = is_known or (not has_own and self._requires_onnxruntime(source))
            if any(need.name.lower() == _get_name(shared) for need in binary.needs):
                if is_dependent or not self.has_same_named_file:
                    yield SharedUser(place, True, is_known or _makes_sessions(binary))
            # Searching a binary's strings is slow, so do it only in packages built on ONNX Runtime.
            elif is_known or (is_dependent and _names_c_library(binary)):
                yield SharedUser(place, False, is_known or _makes_sessions(binary))

    def _requires_onnxruntime(self, path: Path) -> bool:
        owner = self.environment.sources.owner(path)
        lines = owner.source.read("METADATA") if owner and isinstance(owner.source, Wheel) else ""
        return "requires-dist: onnxruntime" in lines.lower()


def find_providers(library: Binary, folders: Iterable[Path]) -> Path | None:
    """Return the folder with the CUDA provider of this very build: its own, or one of `folders`.

    Its own comes last, as an earlier run of `vendor` may have filled that.
    """
    own, names = library.path.parent, _list_provider_names(library)
    for folder in (*folders, own):
        if all((folder / name).is_file() for name in names):
            runtimes = (path for path in folder.iterdir() if ort.is_runtime(path.name))
            if folder == own or any(same_build(library.path, path) for path in runtimes):
                return folder
    return None


def list_carriers(sources: Sources) -> dict[str, Path]:
    """Return the C library of each installed top-level package that has its own."""
    files = (file for wheel in sources.wheels for file in wheel.libraries)
    found = {find_top_package(str(f.relative)): f.path for f in files if ort.is_c_library(f.name)}
    return {name: path for name, path in found.items() if name not in ("onnxruntime", AT_START)}


def find_top_package(path: str) -> str:
    """Return the top-level import that leads to a file. A loose library has none."""
    top, folder, _ = path.partition("/")
    if folder:
        package = top.removesuffix(".libs")
        return package if package.isidentifier() else AT_START
    extension = top.lower().endswith(".pyd") or ".cpython-" in top or ".abi3." in top
    return top.partition(".")[0] if extension else AT_START


def _list_provider_names(library: Binary) -> list[str]:
    return [provider.file(windows=library.os == "windows") for provider in (CUDA, SHARED)]


def _get_name(library: Binary) -> str:
    return (library.soname or library.path.name).lower()


def _names_c_library(binary: Binary) -> bool:
    return any(map(ort.is_c_library, find_library_names(binary)))


def _makes_sessions(binary: Binary) -> bool:
    is_provider = ort.is_own_file(binary.path.name)
    return not is_provider and read_defined_symbols(binary).isdisjoint(ort.EXTENSION_ENTRY_POINTS)

"""Which source has which native library, and which wins where several have it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ortbundle.catalog import nvidia, providers
from ortbundle.runtime.stored import names_in
from ortbundle.sources.source import LibrarySource, SourceFile, Wheel, is_provided

_ONNXRUNTIME = re.compile(r"(onnxruntime|ort-nightly)(?!-genai|-ep-)(-.*)?")


class Sources:
    """The wheels in some folders. As on `sys.path`, an earlier folder hides a later one."""

    def __init__(self, sites: Iterable[Path], first: Iterable[Wheel] = ()) -> None:
        self.sites = tuple(sites)
        self._wheels: dict[str, Wheel] = {}
        for wheel in (*first, *(Wheel(info) for site in self.sites for info in _dist_infos(site))):
            self._wheels.setdefault(wheel.name, wheel)
        self.wheels = tuple(self._wheels.values())

    @classmethod
    def running(cls) -> "Sources":
        return cls(Path(entry).absolute() for entry in sys.path)

    def wheel(self, name: str) -> Wheel | None:
        return self._wheels.get(name)

    @cached_property
    def vendor_files(self) -> tuple[SourceFile, ...]:
        """NVIDIA's and ONNX Runtime's libraries: all that a build may vendor."""
        vendors = [w for w in self.wheels if w.is_nvidias or _ONNXRUNTIME.fullmatch(w.name)]
        files: list[SourceFile] = []
        for group in self._ranked(vendors):
            # The parts of one component must all be of one release, and so from one source.
            taken = {(_component(f), f.source.cuda) for f in files if _component(f)}
            files += [
                file
                for source in group
                for file in source.libraries
                if taken.isdisjoint((_component(file), cuda) for cuda in (source.cuda, None))
                and self._fits(file)
            ]
        return tuple(files)

    def listing(self, name: str, cuda: int | None = None) -> list[SourceFile]:
        """Return the vendors' entries called `name`, or matching it where it has a `*`.

        cuDNN and cuRAND have the same file names for every CUDA major, so `cuda` chooses.
        """
        return [
            file
            for file in self.vendor_files
            if _is_called(file.name, name) and (cuda is None or file.source.cuda in (None, cuda))
        ]

    def find(self, name: str, cuda: int | None = None) -> SourceFile | None:
        """Return the first entry of `listing` that is on disk."""
        files = self.listing(name, cuda)
        # Some package's private copy of the system's or NVIDIA's library would not do.
        if not (files or is_provided(name) or nvidia.is_toolkit_library(name)):
            files = [file for file in self._other_files if _is_called(file.name, name)]
        return next((file for file in files if file.path.is_file()), None)

    def is_vendors(self, path: Path) -> bool:
        """Say whether a file is in a vendor's or a plug-in's wheel, or among `vendor_files`."""
        owner = self.owner(path)
        theirs = owner and (owner.source.is_nvidias or providers.plug_in(owner.source.name))
        return bool(theirs) or _key(path) in self._vendor_paths

    def owner(self, path: Path) -> SourceFile | None:
        """Return the entry of any wheel that lists the library at `path`."""
        return self._by_path.get(_key(path))

    def _ranked(self, vendors: list[Wheel]) -> Iterator[Sequence[LibrarySource]]:
        """Yield groups of sources, the preferred first."""
        yield vendors

    def _fits(self, file: SourceFile) -> bool:
        return True

    @cached_property
    def _other_files(self) -> list[SourceFile]:
        """Where to look for a library that is not the vendors'."""
        return []

    @cached_property
    def _vendor_paths(self) -> set[str]:
        return {_key(file.path) for file in self.vendor_files}

    @cached_property
    def _by_path(self) -> dict[str, SourceFile]:
        return {_key(file.path): file for wheel in self.wheels for file in wheel.libraries}


def _component(file: SourceFile) -> tuple[str, int | None] | None:
    component = nvidia.component_of(file.name)
    cudnn = re.search(r"(?:\.so\.|64_)(\d+)", file.name) if component == "cudnn" else None
    return (component, int(cudnn[1]) if cudnn else None) if component else None


def _dist_infos(site: Path) -> list[Path]:
    return [site / name for name in names_in(site) if name.endswith(".dist-info")]


def _is_called(actual: str, wanted: str) -> bool:
    if wanted.lower().endswith(".dll"):
        actual, wanted = actual.lower(), wanted.lower()
    return fnmatchcase(actual, wanted) if "*" in wanted else actual == wanted


def _key(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))

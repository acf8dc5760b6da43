"""Which source has which native library, and which wins where several have it."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ortbundle._app.common.stored import list_folder
from ortbundle.catalog import nvidia, providers
from ortbundle.env.source import LibrarySource, SourceFile, Wheel, is_provided

_ONNXRUNTIME = re.compile(r"(onnxruntime|ort-nightly)(?!-genai|-ep-)(-.*)?")


class Sources:
    """The wheels in some folders. As on `sys.path`, an earlier folder hides a later one."""

    def __init__(self, sites: Iterable[Path], first: Iterable[Wheel] = ()) -> None:
        self.sites = tuple(sites)
        self._wheels: dict[str, Wheel] = {}
        installed = (Wheel(info) for site in self.sites for info in _list_dist_infos(site))
        for wheel in (*first, *installed):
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
        for group in self._rank_sources(vendors):
            # The parts of one component must all be of one release, and so from one source.
            taken = {(c, file.source.cuda) for file in files if (c := _identify_component(file))}
            for source in group:
                for file in source.libraries:
                    component = _identify_component(file)
                    is_taken = (component, source.cuda) in taken or (component, None) in taken
                    if not is_taken and self._is_compatible(file):
                        files.append(file)
        return tuple(files)

    def listing(self, name: str, cuda: int | None = None) -> list[SourceFile]:
        """Return the vendors' entries called `name`, or matching it where it has a `*`.

        cuDNN and cuRAND have the same file names for every CUDA major, so `cuda` chooses.
        """
        return [
            file
            for file in self.vendor_files
            if _matches_name(file.name, name) and (cuda is None or file.source.cuda in (None, cuda))
        ]

    def find(self, name: str, cuda: int | None = None) -> SourceFile | None:
        """Return the first entry of `listing` that is on disk."""
        files = self.listing(name, cuda)
        # Some package's private copy of the system's or NVIDIA's library would not do.
        if not (files or is_provided(name) or nvidia.is_toolkit_library(name)):
            files = [file for file in self._other_files if _matches_name(file.name, name)]
        return next((file for file in files if file.path.is_file()), None)

    def is_vendor_file(self, path: Path) -> bool:
        """Say whether a file is in a vendor's or a plug-in's wheel, or among `vendor_files`."""
        owner = self.owner(path)
        if owner and (owner.source.is_nvidias or providers.find_plug_in(owner.source.name)):
            return True
        return _normalise_path(path) in self._vendor_paths

    def owner(self, path: Path) -> SourceFile | None:
        """Return the entry of any wheel that lists the library at `path`."""
        return self._by_path.get(_normalise_path(path))

    def _rank_sources(self, vendors: list[Wheel]) -> Iterator[Sequence[LibrarySource]]:
        """Yield groups of sources, the preferred first."""
        yield vendors

    def _is_compatible(self, file: SourceFile) -> bool:
        return True

    @cached_property
    def _other_files(self) -> list[SourceFile]:
        """Where to look for a library that is not the vendors'."""
        return []

    @cached_property
    def _vendor_paths(self) -> set[str]:
        return {_normalise_path(file.path) for file in self.vendor_files}

    @cached_property
    def _by_path(self) -> dict[str, SourceFile]:
        return {
            _normalise_path(file.path): file for wheel in self.wheels for file in wheel.libraries
        }


def _identify_component(file: SourceFile) -> tuple[str, int | None] | None:
    """Return the file's component, and for cuDNN its major, as two majors can be side by side."""
    component = nvidia.find_component(file.name)
    if not component:
        return None
    major = re.search(r"(?:\.so\.|64_)(\d+)", file.name) if component == "cudnn" else None
    return component, int(major[1]) if major else None


def _list_dist_infos(site: Path) -> list[Path]:
    return [site / name for name in list_folder(site) if name.endswith(".dist-info")]


def _matches_name(actual: str, wanted: str) -> bool:
    if wanted.lower().endswith(".dll"):
        actual, wanted = actual.lower(), wanted.lower()
    return fnmatchcase(actual, wanted) if "*" in wanted else actual == wanted


def _normalise_path(path: Path) -> str:
    return os.path.normcase(os.path.realpath(path))

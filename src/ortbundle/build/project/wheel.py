"""The files of a project's unpacked wheel, each traced back to the author's file."""

import filecmp
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from ortbundle.build.project.folders import LeftOut, OwnFile, is_junk, walk_files
from ortbundle.build.project.ignored import IgnoredFiles
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.contents import remove_addresses
from ortbundle.env.source import Wheel, list_files

#: An installer puts these at the top of `site-packages`.
_LIBRARY_DATA = re.compile(r"[^/]+\.data/(?:pure|plat)lib/(.+)")
#: And these under the prefix of its Python.
_PREFIX_DATA = ("data", "scripts")
_NOT_IN_A_PACKAGE = re.compile(r"[^/]+\.(data|dist-info)/.*")


class ProjectWheel:
    def __init__(self, project: Path, unpacked: Path, outputs: Collection[Path]) -> None:
        """`project` is the wheel's source folder. `outputs` are where builds write."""
        self._project, self._unpacked = project, unpacked
        self._outputs = {*outputs, project / "build", project / "dist"}
        main_files = (project / name for name in ("pyproject.toml", "setup.py"))
        self._ignored = IgnoredFiles(next(filter(os.path.isfile, main_files)))
        infos = list(unpacked.glob("*.dist-info"))
        if len(infos) != 1:
            raise BadInput(f"the wheel of {project} must have one .dist-info folder")
        if (file := infos[0] / "METADATA").is_file():
            file.write_bytes(remove_addresses(file.read_bytes()))
        self.metadata = Wheel(infos[0])
        origins = {place: self._find_origins(place) for place in self._install_files()}
        self.files = [self._make_own_file(place, found) for place, found in origins.items()]
        #: The files that are not for `site-packages`, each with its scheme.
        self.prefix_files = list(self._iter_prefix_files())
        #: The files that are in the folders of its packages, but not in the wheel.
        self.left_out = [
            LeftOut(path, place, "git ignores it" if path in self._ignored else "not in the wheel")
            for place, path in self._iter_package_sources(origins)
            if place not in origins
        ]

    def _install_files(self) -> Iterator[PurePosixPath]:
        """Move each file to its place in `site-packages`, and yield that."""
        for path in list_files(self._unpacked):
            name = path.relative_to(self._unpacked).as_posix()
            if moved := _LIBRARY_DATA.fullmatch(name):
                name = moved[1]
                os.renames(path, self._unpacked / name)
            place = PurePosixPath(name)
            # A search for namespace packages also finds the outputs of earlier builds.
            is_output = not self._outputs.isdisjoint((self._project / place).parents)
            if not (_NOT_IN_A_PACKAGE.fullmatch(name) or is_junk(place) or is_output):
                yield place

    def _iter_prefix_files(self) -> Iterator[tuple[str, OwnFile]]:
        for folder in (f for name in _PREFIX_DATA for f in self._unpacked.glob(f"*.data/{name}")):
            for path in list_files(folder):
                in_wheel = PurePosixPath(*path.relative_to(self._unpacked).parts)
                if not is_junk(in_wheel):
                    file = self._make_own_file(in_wheel, self._find_origins(in_wheel))
                    yield folder.name, file._replace(place=PurePosixPath(*in_wheel.parts[2:]))

    def _find_origins(self, place: PurePosixPath) -> list[Path]:
        """Return the author's files that this may be a copy of. A generated file has none."""

        def is_same(path: Path) -> bool:
            copy = self._unpacked / place
            return os.access(path, os.R_OK) and filecmp.cmp(path, copy, shallow=False)

        def count_common_suffix(path: Path) -> int:
            lengths = range(len(place.parts), 0, -1)
            return next(n for n in lengths if path.parts[-n:] == place.parts[-n:])

        usual = (self._project / "src" / place, self._project / place)
        same = list(filter(is_same, usual)) or list(filter(is_same, self._by_name[place.name]))
        longest = max(map(count_common_suffix, same), default=0)
        return [path for path in same if count_common_suffix(path) == longest]

    @cached_property
    def _by_name(self) -> defaultdict[str, list[Path]]:
        files = defaultdict(list)
        for path in walk_files(self._project, self._outputs):
            files[path.name].append(path)
        return files

    def _make_own_file(self, place: PurePosixPath, origins: list[Path]) -> OwnFile:
        path = self._unpacked / place
        if kept := [origin for origin in origins if origin not in self._ignored]:
            return OwnFile(place, path, kept[0])
        return OwnFile(place, path, origins[0] if origins else path, is_ignored=bool(origins))

    def _iter_package_sources(
        self, origins: dict[PurePosixPath, list[Path]]
    ) -> Iterator[tuple[PurePosixPath, Path]]:
        """Yield the place and path of each file in the source folders of the wheel's packages.

        A source folder may be named unlike its package, so take the one that most files came from.
        """
        votes: defaultdict[str, Counter[Path]] = defaultdict(Counter)
        for place, paths in origins.items():
            package, *rest = place.parts
            for path in paths:
                if rest and list(path.parts[-len(rest) :]) == rest:
                    votes[package][path.parents[len(rest) - 1]] += 1
        for package, folders in votes.items():
            folder = folders.most_common(1)[0][0]
            for path in walk_files(folder, self._outputs):
                yield PurePosixPath(package, *path.relative_to(folder).parts), path

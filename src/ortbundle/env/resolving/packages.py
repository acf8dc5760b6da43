"""The entries of a `pylock.toml`, which every kind of input becomes, and the wheel to take."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.tags import Tag, parse_tag

from ortbundle._app.common.text import format_version
from ortbundle.env.source import normalise_name
from ortbundle.env.target import Target

Table = dict[str, Any]

#: Newer than any that a wheel asks for.
_ANY_GLIBC = (2, 99)
_SOURCES = ("sdist", "archive", "vcs", "directory")


@dataclass(frozen=True)
class Package:
    #: Its entry, with absolute paths.
    table: Table

    @property
    def name(self) -> str:
        return normalise_name(self.table["name"])

    @property
    def version(self) -> str:
        return str(self.table.get("version", ""))

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def folder(self) -> Path | None:
        """Where it is, if it is a project on this machine."""
        if directory := self.table.get("directory"):
            return Path(directory["path"], directory.get("subdirectory", ""))
        return None

    @property
    def is_from_an_index(self) -> bool:
        return self.table.keys().isdisjoint(("archive", "vcs", "directory"))

    @cached_property
    def wheels(self) -> list[tuple[frozenset[Tag], Table]]:
        """Each of its wheels, with that wheel's tags."""
        files = (*self.table.get("wheels", ()), self.table.get("archive", {}))
        named = ((_get_file_name(file), file) for file in files)
        return [(_parse_tags(name), file) for name, file in named if name.endswith(".whl")]

    @property
    def has_compiled_wheels(self) -> bool:
        return any(tag.platform != "any" for tags, _ in self.wheels for tag in tags)

    @property
    def can_be_built(self) -> bool:
        """Whether it has a source, and no wheel shows that the source has to be compiled."""
        is_source_archive = "archive" in self.table and not self.wheels
        has_source = is_source_archive or "sdist" in self.table or "vcs" in self.table
        return has_source and not self.has_compiled_wheels

    @property
    def file(self) -> Table:
        """What is installed, once `narrow` has chosen it."""
        sources = (self.table[key] for key in _SOURCES if key in self.table)
        return dict([*self.table.get("wheels", ()), *sources][0])

    def choose_wheel(self, target: Target) -> Table | None:
        ranks = _rank_tags(target)
        usable = [(ranks[tag], file) for tags, file in self.wheels for tag in tags if tag in ranks]
        return min(usable, key=lambda pair: pair[0])[1] if usable else None

    def choose_wheel_for_any_glibc(self, target: Target) -> Table | None:
        return self.choose_wheel(target) or self.choose_wheel(_with_any_glibc(target))

    def find_needed_glibc(self, target: Target) -> tuple[int, ...]:
        """Return the oldest glibc that it has a wheel for, if the target's is too old for all."""
        if self.choose_wheel(target):
            return ()
        ranks = _rank_tags(_with_any_glibc(target))
        platforms = (tag.platform for tags, _ in self.wheels for tag in tags if tag in ranks)
        matches = filter(None, (re.match(r"manylinux_2_(\d+)", name) for name in platforms))
        return min(((2, int(match[1])) for match in matches), default=())

    def narrow(self, target: Target) -> "Package":
        """Return it with only the file that is to be installed on `target`."""
        table = {key: self.table[key] for key in ("name", "version", "index") if key in self.table}
        if "wheels" in self.table and (wheel := self.choose_wheel(target)):
            return Package(table | {"wheels": [wheel]})
        return Package(table | {key: self.table[key] for key in _SOURCES if key in self.table})


def read_packages(
    lock: Table, folder: Path, target: Target, extras: Iterable[str] = ()
) -> list[Package]:
    """Return what a lock has for `target`. Its relative paths start from `folder`."""
    groups = frozenset(lock.get("default-groups", ()))
    chosen = {"dependency_groups": groups, "extras": frozenset(extras)}
    packages = []
    for table in lock.get("packages", ()):
        if "marker" in table and not marker_holds(table["marker"], target, **chosen):
            continue
        sources = (table[key] for key in _SOURCES if key in table)
        for file in (*table.get("wheels", ()), *sources):
            if "path" in file:
                file["path"] = os.path.normpath(folder / file["path"])
            elif not isinstance(file.get("url"), str):
                raise ValueError("a file has neither a path nor an address")
        packages.append(Package(table))
    return sorted(packages, key=lambda package: package.name)


def marker_holds(marker: str, target: Target, **chosen: frozenset[str]) -> bool:
    variables = {**target.marker_variables(), **chosen}
    return Marker(marker).evaluate(variables, "lock_file")  # type: ignore[arg-type]


def get_address(file: Table) -> str:
    return Path(file["path"]).as_uri() if "path" in file else str(file["url"])


def find_needed_glibc(packages: Iterable[Package], target: Target) -> tuple[int, ...]:
    """Return the oldest glibc that serves them all, but none older than the target's."""
    return max([target.glibc, *(package.find_needed_glibc(target) for package in packages)])


def describe_target(target: Target) -> str:
    return f"Python {format_version(target.python)} on {target.os.title()} ({target.machine})"


def _with_any_glibc(target: Target) -> Target:
    return target if target.is_windows else replace(target, glibc=_ANY_GLIBC)


@cache
def _rank_tags(target: Target) -> dict[Tag, int]:
    return {tag: rank for rank, tag in enumerate(target.rank_wheel_tags())}


def _get_file_name(file: Table) -> str:
    place = file.get("path") or unquote(urlsplit(file.get("url", "")).path)
    return str(file.get("name") or os.path.basename(place))


def _parse_tags(wheel_name: str) -> frozenset[Tag]:
    with suppress(ValueError):
        return parse_tag("-".join(wheel_name.removesuffix(".whl").split("-")[-3:]))
    return frozenset()

"""An installed set of wheels, and the list of its files that ship."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ortbundle.env.source import Wheel

Scheme = Literal["site", "scripts", "data"]

_LISTING = "listing.json"


class InstalledFile(NamedTuple):
    scheme: Scheme
    #: The path from the scheme's folder, with `/`.
    place: str
    path: Path
    wheel: Wheel


class Entry(NamedTuple):
    """A file as the listing has it."""

    scheme: Scheme
    place: str
    #: The name of its wheel's `.dist-info` folder.
    info: str
    size: int


@dataclass(frozen=True)
class Site:
    #: What uv installed into, as into a virtual environment.
    prefix: Path
    #: The folder of each scheme, from `prefix`.
    folders: dict[str, str]
    entries: list[Entry]
    #: A line for each pair of wheels that have different files at one place.
    overlaps: list[str]

    @classmethod
    def open(cls, prefix: Path) -> "Site | None":
        """Return the site in `prefix`, unless it is unfinished or has lost a file since."""
        try:
            listing = json.loads((prefix / _LISTING).read_bytes())
            site = cls(prefix, **listing | {"entries": list(map(Entry._make, listing["entries"]))})
            tops = {scheme: f"{prefix / folder}/" for scheme, folder in site.folders.items()}
            sizes = (os.stat(tops[e.scheme] + e.place).st_size == e.size for e in site.entries)
            return site if all(sizes) else None
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def save(self) -> None:
        listing = {key: value for key, value in vars(self).items() if key != "prefix"}
        (self.prefix / _LISTING).write_text(json.dumps(listing), "utf-8")

    @property
    def packages(self) -> Path:
        return self.prefix / self.folders["site"]

    def list_files(self) -> list[InstalledFile]:
        tops = {scheme: self.prefix / folder for scheme, folder in self.folders.items()}
        wheels = {info: Wheel(self.packages / info) for info in {e.info for e in self.entries}}
        return [
            InstalledFile(scheme, place, tops[scheme] / place, wheels[info])
            for scheme, place, info, _ in self.entries
        ]

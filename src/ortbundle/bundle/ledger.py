"""`ortbundle-vendor.json`: what `vendor` has put into a folder, and so may change or take away."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ortbundle.bundle import locate
from ortbundle.findings import BadInput
from ortbundle.parallel import map_files
from ortbundle.plan.layouts.base import lies_inside
from ortbundle.runtime import stored
from ortbundle.runtime.content import content
from ortbundle.runtime.manifest import MAX_BYTES
from ortbundle.sources.index import Sources

NAME = locate.VENDORS_MARK
#: Where new files wait until all of them are whole.
STAGING = ".ortbundle-staging"
SCHEMA = 1


class Entry(NamedTuple):
    """A file with its hash, or a symbolic link with its text."""

    path: str
    sha256: str = ""
    link: str = ""


class Ledger(NamedTuple):
    #: Until it is finished, a path may have two entries: the file before and the file after.
    entries: tuple[Entry, ...] = ()
    folders: tuple[str, ...] = ()
    #: Where pip may have taken files over.
    sites: tuple[str, ...] = ()
    finished: bool = True

    def dumps(self) -> bytes:
        entries = [{k: v for k, v in e._asdict().items() if v} for e in sorted(set(self.entries))]
        data = {
            "schema": SCHEMA,
            "finished": self.finished,
            "sites": sorted(set(self.sites)),
            "folders": sorted(set(self.folders)),
            "entries": entries,
        }
        return (json.dumps(data, indent=1) + "\n").encode()

    def owned(self, top: Path) -> dict[str, Entry]:
        """Return the entries that are still as they were written, and that no wheel has claimed."""
        found = on_disk(top, {entry.path for entry in self.entries} - self.taken_over(top))
        return {entry.path: entry for entry in self.entries if found.get(entry.path) == entry}

    def taken_over(self, top: Path) -> set[str]:
        sources = Sources(top / site for site in self.sites)
        return {e.path for e in self.entries if not e.link and sources.owner(top / e.path)}


def on_disk(top: Path, paths: Iterable[str]) -> dict[str, Entry]:
    def look(relative: str) -> Entry | None:
        path = top / relative
        try:
            if not lies_inside(top, relative):
                return None
            if path.is_symlink():
                return Entry(relative, link=os.readlink(path))
            return Entry(relative, content(path).sha256) if path.is_file() else None
        except OSError:
            return None

    return {entry.path: entry for entry in map_files(look, paths) if entry}


def read(top: Path) -> Ledger | None:
    path = top / NAME
    if not os.path.lexists(path):
        return None
    try:
        data = json.loads(stored.read_bytes(path, MAX_BYTES))
        if data["schema"] > SCHEMA:
            raise BadInput(f"{path} was written by a newer ortbundle; upgrade to read it")
        return _parse(data)
    except PermissionError as error:
        fix = "close any program that holds it, or let this user read it"
        raise BadInput(f"{path} cannot be read: {error.strerror}; {fix}") from error
    except (OSError, *stored.DAMAGED) as error:
        raise BadInput(
            f"{path} is damaged ({stored.cause_of(error)}), so what was added to the folder is "
            "not known; restore that file, or start from a fresh copy of the folder"
        ) from error


def _parse(data: dict[str, Any]) -> Ledger:
    # The defaults are for a folder with no ledger. One that is there has every field.
    ledger = stored.record(Ledger, {field: data[field] for field in Ledger._fields})
    sites = (site for site in ledger.sites if site != ".")
    stored.refuse_outside(*(entry.path for entry in ledger.entries), *ledger.folders, *sites)
    return ledger

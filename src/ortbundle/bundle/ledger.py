"""`ortbundle-vendor.json`: the files that `vendor` wrote, and may therefore replace or delete."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ortbundle._app.common import stored
from ortbundle._app.common.content import hash_content
from ortbundle._app.common.manifest import MAX_LISTING_BYTES
from ortbundle.bundle import locate
from ortbundle.bundle.files import map_files
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.index import Sources
from ortbundle.env.source import Wheel
from ortbundle.native.binary import try_read
from ortbundle.plan.layouts.base import lies_inside

NAME = locate.VENDOR_MARKER
#: New files are written here, and moved into place when all of them are complete.
STAGING = ".ortbundle-staging"
SCHEMA = 1


class Entry(NamedTuple):
    """A file with its hash, or a symbolic link with its text."""

    path: str
    sha256: str = ""
    link: str = ""


class Ledger(NamedTuple):
    #: While `finished` is false, a path may have two entries: the old file and the new one.
    entries: tuple[Entry, ...] = ()
    folders: tuple[str, ...] = ()
    #: The site-packages folders, in which pip may since have installed a wheel over our files.
    sites: tuple[str, ...] = ()
    finished: bool = True
    #: The author's files that were there when `vendor` last ran. Older ledgers do not have this.
    other_files: tuple[str, ...] = ()

    def dumps(self) -> bytes:
        entries = [{k: v for k, v in e._asdict().items() if v} for e in sorted(set(self.entries))]
        data = {
            "schema": SCHEMA,
            "finished": self.finished,
            "sites": sorted(set(self.sites)),
            "folders": sorted(set(self.folders)),
            "entries": entries,
            "other_files": sorted(self.other_files),
        }
        return (json.dumps(data, indent=1) + "\n").encode()

    def owned(self, top: Path) -> dict[str, Entry]:
        """Return the entries that are still as they were written, and that no wheel has claimed."""
        found = read_entries_on_disk(
            top, {entry.path for entry in self.entries} - self.taken_over(top)
        )
        return {entry.path: entry for entry in self.entries if found.get(entry.path) == entry}

    def taken_over(self, top: Path) -> set[str]:
        sources = Sources(top / site for site in self.sites)
        return {e.path for e in self.entries if not e.link and sources.owner(top / e.path)}


def list_other_files(top: Path, ours: Iterable[str]) -> tuple[str, ...]:
    """Return the files and links below `top`, except `ours`, the ledger and Python's caches."""
    paths = set()
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in ("__pycache__", STAGING)]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        relative = Path(folder).relative_to(top)
        paths |= {(relative / name).as_posix() for name in (*files, *links)}
    return tuple(sorted(paths - {NAME, *ours}))


def without_saved_data(top: Path, paths: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    """Return those of `paths` that were `known` before, are code, or came with a wheel.

    Any other file may have been saved by a trial of the app, so `pack` must still ask about it.
    """
    present, expected = tuple(paths), set(known)
    for info in {Path(path).parent for path in present if path.endswith(".dist-info/RECORD")}:
        listed = (info.parent / row[0] for row in Wheel(top / info).record() if row)
        expected |= {Path(os.path.normpath(path)).as_posix() for path in listed}

    def belongs(path: str) -> bool:
        is_text_of_code = path.endswith(".py") or ".dist-info/" in path
        return path in expected or is_text_of_code or try_read(top / path) is not None

    return tuple(filter(belongs, present))


def read_entries_on_disk(top: Path, paths: Iterable[str]) -> dict[str, Entry]:
    def read_entry(relative: str) -> Entry | None:
        path = top / relative
        try:
            if not lies_inside(top, relative):
                return None
            if path.is_symlink():
                return Entry(relative, link=os.readlink(path))
            return Entry(relative, hash_content(path).sha256) if path.is_file() else None
        except OSError:
            return None

    return {entry.path: entry for entry in map_files(read_entry, paths) if entry}


def read(top: Path) -> Ledger | None:
    path = top / NAME
    if not os.path.lexists(path):
        return None
    try:
        data = json.loads(stored.read_bytes(path, MAX_LISTING_BYTES))
        if data["schema"] > SCHEMA:
            raise BadInput(f"{path} was written by a newer ortbundle; upgrade to read it")
        return _parse(data)
    except PermissionError as error:
        fix = "close any program that holds it, or let this user read it"
        raise BadInput(f"{path} cannot be read: {error.strerror}; {fix}") from error
    except (OSError, *stored.DAMAGED) as error:
        raise BadInput(
            f"{path} is damaged ({stored.describe_damage(error)}), so what was added to the "
            "folder is not known; restore that file, or start from a fresh copy of the folder"
        ) from error


def _parse(data: dict[str, Any]) -> Ledger:
    # A stored ledger must have every field but `other_files`, which older ones lack.
    data = {"other_files": [], **data}
    ledger = stored.parse_record(Ledger, {field: data[field] for field in Ledger._fields})
    sites = (site for site in ledger.sites if site != ".")
    stored.require_inside(*(entry.path for entry in ledger.entries), *ledger.folders, *sites)
    return ledger

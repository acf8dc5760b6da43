"""List and hash what a build made, so that damage is noticed and nothing else is deleted."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ortbundle._app.common import hashes
from ortbundle._app.common.content import hash_content
from ortbundle._app.common.manifest import LISTING
from ortbundle.build.write import filesystem
from ortbundle.build.write.cache import read_stamp
from ortbundle.build.write.staging import replacing
from ortbundle.bundle.files import map_files
from ortbundle.bundle.model import Bundle

_JUNK = ("__pycache__", ".DS_Store", "Thumbs.db", "desktop.ini")


class Inventory:
    """The listing and the hashes of one output, for as long as its build runs."""

    def __init__(self, output: Path, contents: str) -> None:
        """`contents` is the name of the contents folder, or empty where that is the top."""
        self.output, self._contents = output, contents
        #: The vendored files have no entry, as the manifest has their hashes.
        self._entries: dict[str, hashes.Entry | None] = {}
        self._last_seen: dict[str, list[int]] = {}

    def ignore_changes(self) -> None:
        """Treat the changes since the last scan as someone else's, so that they stay unlisted."""
        self._last_seen = {
            path: read_stamp(self.output / path) for path in walk_output(self.output)
        }

    def record_changes(self) -> None:
        """Treat the changes since the last scan as the build's, and list and hash them."""
        before = self._last_seen
        self.ignore_changes()
        for path in before.keys() - self._last_seen.keys():
            self._entries.pop(path, None)
        changed = [path for path, state in self._last_seen.items() if before.get(path) != state]
        vendored = self._list_vendored_paths()
        own = [path for path in changed if path not in vendored]
        self._entries |= dict.fromkeys(changed)
        self._entries |= zip(own, map_files(self._read_entry, own), strict=True)
        write_inventory(self.output, self._contents, self._entries)

    def _list_vendored_paths(self) -> set[str]:
        manifest = Bundle(self.output, self.output / self._contents).manifest
        paths = [file.path for file in manifest.files] + [link.path for link in manifest.links]
        return set(map(self._prefix_contents, paths))

    def _prefix_contents(self, path: str) -> str:
        return Path(self._contents, path).as_posix()

    def _read_entry(self, relative: str) -> hashes.Entry | None:
        path = self.output / relative
        if path.is_symlink():
            return os.readlink(path).replace(os.sep, "/")
        return hash_content(path) if path.is_file() else None


def write_inventory(output: Path, contents: str, known: Mapping[str, hashes.Entry | None]) -> None:
    """Write the listing and the hashes. An entry is None where the manifest has the hash."""
    listing, hashes_file = (Path(contents, name).as_posix() for name in (LISTING, hashes.NAME))
    paths = sorted({*known, listing, hashes_file})
    _replace_if_changed(output / listing, json.dumps(paths, indent=0).encode())
    entries = {path: entry for path, entry in known.items() if entry}
    entries[listing] = hash_content(output / listing)
    entries.pop(hashes_file, None)
    _replace_if_changed(output / hashes_file, hashes.dumps(entries, contents))


def write_listing(output: Path, contents: Path) -> Inventory:
    """Record all that is in `output` as built."""
    inventory = Inventory(output, "" if contents == output else contents.name)
    inventory.record_changes()
    return inventory


def walk_output(top: Path) -> Iterator[str]:
    """Yield the files and links below `top`, except the junk of Python and file managers."""
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in _JUNK]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        prefix = f"{Path(folder).relative_to(top).as_posix()}/".removeprefix("./")
        for name in (*names, *links):
            if name not in _JUNK and not name.startswith((f".{LISTING}", f".{hashes.NAME}")):
                yield prefix + name


def _replace_if_changed(path: Path, data: bytes) -> None:
    if not filesystem.has_content(path, data):
        with replacing(path) as new:
            new.write_bytes(data)

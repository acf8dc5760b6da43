"""A cache for one walk, so that each file is read once and each folder is listed once."""

import os
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from ortbundle._app.common.stored import list_folder
from ortbundle.native.binary import Binary, UnreadableBinary, read


class FileCache:
    def __init__(self, known: Iterable[Binary] = ()) -> None:
        self.identity = cache(_identify_file)
        self.listing = cache(_list_folder)
        self._binaries: dict[Hashable, Binary | UnreadableBinary] = {
            self.identity(binary.path): binary for binary in known
        }

    def read(self, path: Path) -> Binary | UnreadableBinary:
        identity = self.identity(path)
        if identity not in self._binaries:
            try:
                self._binaries[identity] = read(path)
            except UnreadableBinary as error:
                # Store a new exception, because the caught one keeps the parser's frames alive.
                self._binaries[identity] = UnreadableBinary(path, error.cause, error.machine)
        known = self._binaries[identity]
        if isinstance(known, Binary) and known.path != path:
            return replace(known, path=path)
        return known


def _identify_file(path: Path) -> Hashable:
    """Return a value that is the same for every link to one file."""
    try:
        status = path.stat()
    except OSError:
        return path
    # Some network drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else path


def _list_folder(folder: str) -> dict[str, str]:
    """Return a folder's entries by their names in lower case."""
    return {name.lower(): name for name in list_folder(folder)}


def absolute_path(path: str | Path) -> Path:
    """Make a path absolute, resolving `..` on disk, since it may follow a symbolic link."""
    absolute = Path(path).absolute()
    if ".." not in absolute.parts:
        return absolute
    if absolute.name == "..":
        return Path(os.path.realpath(absolute))
    return Path(os.path.realpath(absolute.parent), absolute.name)

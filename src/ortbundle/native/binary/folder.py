"""Find and read all the binaries under a folder."""

import os
import re
from pathlib import Path

from ortbundle.native.binary.model import Binary, UnreadableBinary
from ortbundle.native.binary.reader import MAGICS, describe_open_error, read

_LIBRARY_NAME = re.compile(r".*\.(so(\.\d+)*|dll|pyd|exe)", re.IGNORECASE | re.DOTALL)


def read_folder(folder: Path) -> tuple[list[Binary], list[UnreadableBinary]]:
    """Return the binaries under `folder`, and the files that only look or are named like one.

    Links to folders are not followed. Links to files come last, and only for a file not yet seen.
    """
    binaries: list[Binary] = []
    unreadable: list[UnreadableBinary] = []
    files: list[Path] = []
    links: list[Path] = []
    folders = [folder]
    while folders:
        current = folders.pop()
        try:
            with os.scandir(current) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(Path(entry.path))
                    elif _is_candidate(entry.path):
                        (links if entry.is_symlink() else files).append(Path(entry.path))
        except OSError as error:
            unreadable.append(UnreadableBinary(current, describe_open_error(current, error)))
    seen = set()
    for path in (*sorted(files), *sorted(links)):
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            try:
                binaries.append(read(path))
            except UnreadableBinary as error:
                unreadable.append(error)
    return binaries, unreadable


def _is_candidate(path: str) -> bool:
    if _LIBRARY_NAME.fullmatch(path):
        return not os.path.isdir(path)
    if path.endswith((".o", ".ko", ".debug", ".cubin")) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4).startswith(MAGICS)
    except OSError:
        return False

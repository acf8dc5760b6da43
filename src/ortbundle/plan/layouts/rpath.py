"""The folders that a Linux program's own files tell glibc to search."""

import os
import re
from pathlib import Path

from ortbundle.native.binary import Binary
from ortbundle.plan.layouts.base import Folder


def find_inherited_rpath(folder: Folder) -> list[Path]:
    """Return the folders that glibc searches for every library that has no RUNPATH of its own.

    Libraries inherit a program's RPATH, but not its RUNPATH.
    """
    each = [[] if program.runpath else list_origin_paths(program) for program in folder.programs]
    return [path for path in each[0] if all(path in other for other in each)] if each else []


def list_origin_paths(binary: Binary) -> list[Path]:
    """Return the entries of the RUNPATH, or else of the RPATH, that move with the file."""
    paths = (expand_origin(binary, entry) for entry in binary.runpath or binary.rpath)
    return list(filter(None, paths))


def expand_origin(binary: Binary, entry: str) -> Path | None:
    """Return the folder that an entry names, or None if it does not move with the file."""
    match = re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(/[^$]*)?", entry)
    return Path(os.path.normpath(f"{binary.path.parent}{match[1] or ''}")) if match else None

"""Find the folders that a Windows app's Python code adds to the search for DLLs.

The code is read and not run. A file counts for a folder if it has a call that adds a folder or
loads a DLL by its path, and spells out each step of the way from its own place to that folder.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ortbundle.env.source import list_files, read_small_file

_CALLS = (
    b"add_dll_directory",
    b"DllDirectory",
    b"LoadLibrary",
    b"load_library",
    b"CDLL(",
    b"WinDLL(",
    b"dlopen(",
)
#: Ours adds only the folders that the manifest names.
_OWN_PACKAGE = "ortbundle"


def find_added_folders(candidates: Collection[Path], code_folders: Iterable[Path]) -> set[Path]:
    """Return those of `candidates` that a file in one of `code_folders` adds."""
    added: set[Path] = set()
    for top in code_folders if candidates else ():
        for source, text in _read_sources_with_calls(top):
            added |= {folder for folder in candidates if _leads_to(folder, source, text, top)}
    return added


def _read_sources_with_calls(top: Path) -> Iterator[tuple[Path, bytes]]:
    for path in list_files(top):
        if path.suffix in (".py", ".pyw", ".pth") and not path.is_relative_to(top / _OWN_PACKAGE):
            text = read_small_file(path)
            if any(call in text for call in _CALLS):
                yield path, text


def _leads_to(folder: Path, source: Path, text: bytes, top: Path) -> bool:
    shared = next(parent for parent in source.parents if folder.is_relative_to(parent))
    if steps := folder.relative_to(shared).parts:
        return all(_is_named(step, text) for step in steps)
    # A package may add a folder above its file, but has no reason to add one outside itself.
    return folder == source.parent or top in folder.parents


def _is_named(step: str, text: bytes) -> bool:
    """Say whether a folder's name is part of a path in a string, or is imported."""
    name = re.escape(step.encode("utf-8", "surrogateescape"))
    pattern = rb"""["'/\\]%s["'/\\]|\bimport %s\b""" % (name, name)
    return re.search(pattern, text, re.IGNORECASE) is not None

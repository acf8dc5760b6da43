"""Simulate the library search of glibc and of Windows.

A search returns the file that it found, or all the places that it tried.
"""

from ortbundle.native.binary import Binary
from ortbundle.native.loader.base import Loader
from ortbundle.native.loader.files import FileCache
from ortbundle.native.loader.glibc import Glibc
from ortbundle.native.loader.model import FORBIDDEN, Attempt, SearchContext
from ortbundle.native.loader.windows import Windows

__all__ = ["FORBIDDEN", "Attempt", "FileCache", "Loader", "SearchContext", "loader_for"]


def loader_for(root: Binary, search: SearchContext | None, files: FileCache) -> Loader:
    """Return the loader of `root`'s platform, or with no `search` one that finds nothing."""
    if search is None:
        return Loader(root, SearchContext(host=False), files)
    return (Windows if root.os == "windows" else Glibc)(root, search, files)

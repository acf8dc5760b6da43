"""The base class of the loaders. Used directly, it is a loader that finds nothing."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ortbundle.native.binary import Binary, UnreadableBinary
from ortbundle.native.binary.reader import describe_open_error
from ortbundle.native.loader.files import FileCache, absolute_path
from ortbundle.native.loader.model import (
    FORBIDDEN,
    MAX_ATTEMPTS,
    Attempt,
    Lookup,
    Module,
    SearchContext,
)


class Loader:
    #: Whether the target's system folders are searched, so that what they lack is really missing.
    sees_system = False

    def __init__(self, root: Binary, search: SearchContext, files: FileCache) -> None:
        self.os = root.os
        self.machine = root.machine
        self.search = search
        self.files = files
        #: Makes file names comparable.
        self.fold: Callable[[str], str] = str.lower if root.os == "windows" else str

    def key(self, name: str, importer: Module) -> str:
        """Return the key by which `name` is looked up among the loaded modules."""
        return self.fold(name)

    def names(self, path: Path, binary: Binary | None) -> list[str]:
        """Return the keys that match a loaded file, besides the names that it was loaded by."""
        soname = [binary.soname] if binary and binary.soname and self.os == "linux" else []
        return [self.fold(path.name), *soname]

    def load_by_path(self, binary: Binary, root: Module | None = None) -> Module:
        return Module(binary.path, binary, None, root)

    def load_found(self, binary: Binary, importer: Module, *, late: bool) -> Module:
        """Return the module for a file that `find` gave."""
        return Module(binary.path, binary, None, importer.root)

    def find(self, name: str, importer: Module, *, late: bool) -> Lookup:
        """Search for `name`. `late` is for a load by the importer's own code, as it runs."""
        return Lookup()

    def visible_names(self, importer: Module) -> Iterator[str]:
        """Yield the file names in the folders of a `late` search, to match a pattern against."""
        return iter(())

    def examine(self, path: Path, reason: str) -> Lookup:
        """Read a file that is there, and say whether this process can load it."""
        binary = self.files.read(path)
        foreign = binary.machine not in (None, self.machine)
        if isinstance(binary, UnreadableBinary):
            if not (foreign and self.os == "linux"):
                return Lookup(path, None, reason, defect="damaged", problem=binary.cause)
        elif binary.os != self.os:
            problem = f"a {binary.os.title()} binary, not a {self.os.title()} one"
            return Lookup(path, None, reason, defect="damaged", problem=problem)
        elif not foreign:
            return Lookup(path, binary, reason)
        problem = f"built for {binary.machine}, not {self.machine}"
        return Lookup(path, None, reason, defect="wrong-machine", problem=problem)

    def added_folders(self) -> Iterator[tuple[str, str]]:
        if self.search.bundle:
            yield str(self.search.bundle), "the bundle"
        for folder in self.search.folders:
            yield str(folder), "--path"


class Attempts:
    """One search in progress: the places tried, and the first file found for another machine."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._tried: dict[str, Attempt] = {}
        self._foreign: Lookup | None = None
        #: Why the last file could not be opened.
        self.errno: int | None = None

    def record(self, place: str, reason: str, problem: str = "") -> None:
        if place not in self._tried and len(self._tried) < MAX_ATTEMPTS:
            self._tried[place] = Attempt(place, reason, problem)

    def skip_local_path(self, path: str) -> None:
        self.record(path, "a path", "a path of one machine, which is left out of this search")

    def try_path(self, path: str, place: str | None, reason: str) -> Lookup | None:
        """Return the answer if the search ends at `path`. If not, note `place` as tried.

        Both systems pass over a file for another machine, and both give up at a damaged one.
        """
        self.errno, problem = None, ""
        try:
            os.stat(path)
        except OSError as error:
            self.errno = error.errno
            if os.path.islink(path) or isinstance(error, PermissionError):
                problem = describe_open_error(path, error)
        except ValueError:
            pass  # No file on this machine can have such a name.
        else:
            if os.access(path, os.R_OK):
                lookup = self._loader.examine(absolute_path(path), reason)
                if lookup.defect != "wrong-machine":
                    return lookup._replace(tried=tuple(self._tried.values()))
                self._foreign, problem = self._foreign or lookup, lookup.problem
            else:
                problem = FORBIDDEN
        if place is not None or problem:
            self.record(place or os.path.dirname(path), reason, problem)
        return None

    def miss(self) -> Lookup:
        return (self._foreign or Lookup())._replace(tried=tuple(self._tried.values()))

"""The input and the results of a loader's search."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ortbundle.native.binary import Binary

#: How many of the places tried for one library are kept.
MAX_ATTEMPTS = 200

#: The `problem` of a place that has the file, but where this user may not read it.
FORBIDDEN = "it may not be read"

#: Why a file that is there cannot be used.
Defect = Literal["damaged", "wrong-machine", "lacks-symbol"]


@dataclass(frozen=True)
class SearchContext:
    """The process that a file is loaded into. All paths are absolute."""

    #: Searched like the start of `LD_LIBRARY_PATH`, or like the folders of `SetDllDirectory`.
    folders: tuple[Path, ...] = ()
    #: A bundle's contents folder, which its bootloader puts ahead of `folders`.
    bundle: Path | None = None
    #: Files that were loaded by full path before. One that does not exist is passed over.
    loaded: tuple[Path, ...] = ()
    #: Windows: the folder of the program. Without it, the folder of the file itself stands in.
    application: Path | None = None
    #: Whether this machine's variables, cache, system folders and absolute RPATHs take part.
    host: bool = True


@dataclass(frozen=True)
class Attempt:
    """A place where the library was searched for and not found."""

    place: str
    #: The rule that led there, such as `RUNPATH`.
    reason: str
    #: What was wrong there. Empty where there was simply no such file.
    problem: str = ""


class InheritedPath(NamedTuple):
    """A linked list of search folders that a file passes on to the libraries that it loads."""

    folders: tuple[str, ...]
    reason: str
    rest: "InheritedPath | None" = None


@dataclass(frozen=True, eq=False)
class Module:
    """A file in a process. Where its dependencies are searched depends on how it was loaded."""

    path: Path
    binary: Binary
    inherited: InheritedPath | None = None
    #: The root: the file that the process began with. None for that file itself.
    process_root: "Module | None" = None

    @property
    def root(self) -> "Module":
        return self.process_root or self


class Lookup(NamedTuple):
    """The result of one search."""

    #: None where nothing was found. With a `defect`, the file that has it.
    path: Path | None = None
    binary: Binary | None = None
    reason: str = ""
    #: Whether it is the operating system's own copy, on this machine or not.
    system: bool = False
    defect: Defect | None = None
    problem: str = ""
    tried: tuple[Attempt, ...] = ()

"""The input and the result of a walk, as immutable data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ortbundle.catalog.nvidia import Stack
from ortbundle.native.binary import Binary, How
from ortbundle.native.closure.index import LibraryIndex, PackageFile
from ortbundle.native.loader.model import Attempt, Defect, SearchContext

Status = Literal["found", "wheel", "system", "driver", "missing", "unusable"]
FAILING = ("missing", "unusable")


@dataclass(frozen=True)
class Scope:
    """Where a root's libraries may come from."""

    #: Where the loader searches. With None, only `sources` is searched.
    search: SearchContext | None = None
    #: Consulted for what the loader does not find.
    sources: LibraryIndex | None = None
    #: Whether to also follow the libraries that the catalogue says are loaded by name.
    by_name: bool = True


@dataclass(frozen=True)
class Edge:
    #: The importer: a root's file name, or the `name` of another library of the closure.
    library: str
    how: How
    #: Whether the importer cannot do without it.
    required: bool = True
    #: The search rule that found the library, such as `RUNPATH`.
    reason: str = field(default="", compare=False)
    #: The importer's `path`. Two files of a closure can have the same name.
    importer: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Library:
    """A library's name and its file. A name that resolves to several files has one for each."""

    #: The name as its first importer spells it.
    name: str
    status: Status
    path: Path | None
    #: Whether required edges lead here all the way from a root.
    required: bool
    needed_by: tuple[Edge, ...]
    #: The copy that a build would ship.
    source_file: PackageFile | None = None
    #: Why the file is unusable. For a usable file, the symbols that only optional importers miss.
    problem: str = ""
    defect: Defect | None = None
    #: The places that the loader searched without finding it.
    tried: tuple[Attempt, ...] = ()
    #: The pip requirement that installs it, if the catalogue knows one.
    requirement: str | None = None
    binary: Binary | None = field(default=None, repr=False, compare=False)
    #: The scope in which it was first searched for.
    scope: Scope = field(default=Scope(), repr=False, compare=False)

    @property
    def is_lacking(self) -> bool:
        """Whether it is required, but missing or unusable."""
        return self.required and self.status in FAILING

    @property
    def wheel_name(self) -> str:
        return (self.requirement or "").partition("==")[0]


@dataclass(frozen=True)
class Closure:
    roots: tuple[Binary, ...]
    #: In the order in which they are first asked for. A root is among them only if it is unusable.
    libraries: tuple[Library, ...]
    stack: Stack
    #: The roots that something in the closure asks for.
    needed_roots: tuple[Library, ...] = ()

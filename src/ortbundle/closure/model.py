"""What a walk may consult, and its result, as plain immutable data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ortbundle.binary import Binary, How
from ortbundle.catalog.nvidia import Stack
from ortbundle.loader.model import Attempt, Defect, SearchContext
from ortbundle.sources.index import Sources
from ortbundle.sources.source import SourceFile

Status = Literal["found", "wheel", "system", "driver", "missing", "unusable"]
FAILING = ("missing", "unusable")


@dataclass(frozen=True)
class Scope:
    """Where a root's libraries may come from."""

    #: The loader's search. None for no loader at all.
    search: SearchContext | None = None
    #: Consulted for what the loader does not find.
    sources: Sources | None = None
    #: Whether to follow the catalogue's edges too.
    by_name: bool = True


@dataclass(frozen=True)
class Edge:
    #: The importer: a root's file name, or the `name` of another library of the closure.
    library: str
    how: How
    #: Whether the importer cannot do without it.
    required: bool = True
    #: The rule that settled where the library is, such as `RUNPATH`.
    reason: str = field(default="", compare=False)
    #: The importer's `path`. Two files of a closure can have the same name.
    importer: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Library:
    """A name and the file behind it. A name that importers resolve differently has one for each."""

    #: As the first importer spells it.
    name: str
    status: Status
    path: Path | None
    #: Whether required edges lead here all the way from a root.
    required: bool
    needed_by: tuple[Edge, ...]
    #: The copy that a build would ship.
    source_file: SourceFile | None = None
    #: Why the file is unusable. With another status: the symbols that optional edges find lacking.
    problem: str = ""
    defect: Defect | None = None
    #: Where the loader looked in vain.
    tried: tuple[Attempt, ...] = ()
    #: What to ask pip for to get it, where the catalogue knows.
    requirement: str | None = None
    binary: Binary | None = field(default=None, repr=False, compare=False)
    #: What was consulted for it, when it was first asked for.
    scope: Scope = field(default=Scope(), repr=False, compare=False)

    @property
    def is_lacking(self) -> bool:
        """Whether a root cannot load for want of it."""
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

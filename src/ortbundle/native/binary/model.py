"""What is known about one binary, in a form that ELF and PE share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ortbundle._app.common import host
from ortbundle.diagnostics.findings import BadInput

#: What one file asks of another: an ELF symbol version, or a PE export's name or ordinal.
Symbol = str | int
#: The offset and size of a part of a file.
Span = tuple[int, int]
How = Literal["linked", "delay-loaded", "forwarded", "by-name"]


class UnreadableBinary(BadInput):
    """The file is no ELF or PE binary, or a damaged one."""

    def __init__(self, path: Path, cause: str, machine: str | None = None) -> None:
        super().__init__(f"{path}: {cause}")
        self.path = path
        self.cause = cause
        #: Set if an ELF header could be read, as glibc skips any file for another machine.
        self.machine = machine


@dataclass(frozen=True)
class Need:
    """A library that a file asks for. All but those `by-name` come from the file's own tables."""

    name: str
    how: How = "linked"
    symbols: tuple[Symbol, ...] = field(default=(), repr=False, compare=False)

    @property
    def late(self) -> bool:
        """Whether it is loaded at run time by the file's own code, rather than by the loader."""
        return self.how in ("delay-loaded", "by-name")


@dataclass(frozen=True)
class Binary:
    path: Path
    os: Literal["linux", "windows"]
    machine: str
    size: int
    needs: tuple[Need, ...]
    soname: str | None = None
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    #: PE: from the version resource, such as (14, 44, 35211, 0).
    file_version: tuple[int, ...] | None = None
    #: PE: the linker's major and minor, which for MSVC is the oldest runtime that the file accepts.
    linker_version: tuple[int, int] | None = None
    #: A program, as opposed to a library.
    executable: bool = False
    #: ELF: the loader that a program names.
    interpreter: str | None = None
    #: ELF: the file's dependencies are not to be taken from the default folders.
    nodeflib: bool = False
    #: ELF: glibc would have to make the stack executable to load it.
    executable_stack: bool = False
    #: ELF: the symbol versions that it defines. PE: the names and ordinals that it exports.
    exports: frozenset[Symbol] = field(default=frozenset(), repr=False, compare=False)
    #: PE: the DLL and the symbol that each forwarded export leads to.
    forwards: Mapping[Symbol, tuple[str, Symbol]] = field(
        default_factory=dict, repr=False, compare=False
    )
    #: The parts of the file that are mapped read-only.
    read_only: tuple[Span, ...] = field(default=(), repr=False, compare=False)

    @property
    def runs_here(self) -> bool:
        return (self.os, self.machine) == (host.OS, host.get_machine())

"""Gather what one or more processes find out about a library."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ortbundle.binary import How, Symbol
from ortbundle.closure.model import Edge, Library
from ortbundle.closure.process import Resolution
from ortbundle.loader import Attempt
from ortbundle.runtime.text import listed


class Node:
    """A library while the walk still adds to it."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.tried: dict[Attempt, None] = {}
        self._edges: dict[tuple[Path | None, How], Edge] = {}
        #: By whether required edges ask for them, and by the importer's name.
        self._missing_symbols: dict[tuple[bool, str], dict[Symbol, None]] = {}

    def add(self, edge: Edge, found: Resolution, symbols: Iterable[Symbol], required: bool) -> None:
        """Note an importer of `symbols`. `required` is whether it is so all the way from a root."""
        earlier = self._edges.get((edge.importer, edge.how))
        if earlier is None or (edge.required and not earlier.required):
            self._edges[edge.importer, edge.how] = edge
        if required and not self.library.required:
            self.library = replace(self.library, required=True)
        # It is enough for one process to need the wheel's help.
        if found.status == "wheel" and self.library.status == "found":
            self.library = replace(self.library, status="wheel")
        # glibc only warns of a library that has no versions at all.
        if (binary := found.lookup.binary) and (binary.exports or binary.os == "windows"):
            for symbol in symbols:
                if symbol not in binary.exports:
                    self._missing_symbols.setdefault((required, edge.library), {})[symbol] = None

    def finished(self) -> Library:
        library = replace(
            self.library, needed_by=tuple(self._edges.values()), tried=tuple(self.tried)
        )
        if not self._missing_symbols:
            return library
        fatal, importer = max(self._missing_symbols, key=lambda key: key[0])
        symbols = self._missing_symbols[fatal, importer]
        names = listed([f"ordinal {s}" if isinstance(s, int) else s for s in symbols])
        kind = "version " if library.binary and library.binary.os == "linux" else ""
        problem = f"it lacks {kind}{names}, which {importer} needs"
        # What a required library lacks only for an optional importer does not stop the load.
        status = "unusable" if fatal or not library.required else library.status
        return replace(library, status=status, defect="lacks-symbol", problem=problem)

"""Merge what the simulated processes find out about one library."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.text import join_first_few
from ortbundle.native.binary import How, Symbol
from ortbundle.native.closure.model import Edge, Library
from ortbundle.native.closure.process import Resolution
from ortbundle.native.loader import Attempt


class Node:
    """The mutable form of a `Library`, used during the walk."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.tried: dict[Attempt, None] = {}
        self._edges: dict[tuple[Path | None, How], Edge] = {}
        #: Keyed by whether the importer is required, and by the importer's name.
        self._missing_symbols: dict[tuple[bool, str], dict[Symbol, None]] = {}

    def add(self, edge: Edge, found: Resolution, symbols: Iterable[Symbol], required: bool) -> None:
        """Record an importer of `symbols`. `required` says that a root cannot load without it."""
        earlier = self._edges.get((edge.importer, edge.how))
        if earlier is None or (edge.required and not earlier.required):
            self._edges[edge.importer, edge.how] = edge
        if required and not self.library.required:
            self.library = replace(self.library, required=True)
        # If any process finds it only in a wheel, that is its status.
        if found.status == "wheel" and self.library.status == "found":
            self.library = replace(self.library, status="wheel")
        # glibc only warns of a library that has no versions at all.
        if (binary := found.lookup.binary) and (binary.exports or binary.os == "windows"):
            for symbol in symbols:
                if symbol not in binary.exports:
                    self._missing_symbols.setdefault((required, edge.library), {})[symbol] = None

    def to_library(self) -> Library:
        library = replace(
            self.library, needed_by=tuple(self._edges.values()), tried=tuple(self.tried)
        )
        if not self._missing_symbols:
            return library
        fatal, importer = max(self._missing_symbols, key=lambda key: key[0])
        symbols = self._missing_symbols[fatal, importer]
        names = join_first_few([f"ordinal {s}" if isinstance(s, int) else s for s in symbols])
        kind = "version " if library.binary and library.binary.os == "linux" else ""
        problem = f"it lacks {kind}{names}, which {importer} needs"
        # A symbol that only an optional importer misses does not stop a required library's load.
        status = "unusable" if fatal or not library.required else library.status
        return replace(library, status=status, defect="lacks-symbol", problem=problem)

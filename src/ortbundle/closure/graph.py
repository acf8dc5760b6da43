"""Gather the answers of one or more processes into libraries and edges."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortbundle.binary import Symbol
from ortbundle.closure.model import Edge, How, Library
from ortbundle.loader import MAX_ATTEMPTS, Attempt
from ortbundle.text import listed

# For a whole closure. A long search path is repeated for each of a file's many misses.
_MAX_TRIED = 20_000
_MAX_TRIED_TEXT = 2 << 20


@dataclass
class Node:
    """A library while the walk still adds to it."""

    library: Library
    edges: dict[tuple[Path | None, How], Edge] = field(default_factory=dict)
    tried: dict[Attempt, None] = field(default_factory=dict)
    lacking: dict[Symbol, None] = field(default_factory=dict)
    #: The first importer that asks for a lacking symbol.
    asker: str = ""
    #: Whether a required edge asks for one.
    fatal: bool = False

    def add(self, edge: Edge) -> None:
        earlier = self.edges.setdefault((edge.importer, edge.how), edge)
        if edge.required and not earlier.required:
            self.edges[edge.importer, edge.how] = edge

    def lacks(self, symbols: list[Symbol], asker: str, *, fatal: bool) -> None:
        if not symbols or (self.fatal and not fatal):
            return
        if fatal and not self.fatal:
            self.lacking, self.asker, self.fatal = {}, "", True
        self.asker = self.asker or asker
        if asker == self.asker:
            self.lacking.update(dict.fromkeys(symbols))

    def finished(self) -> Library:
        library = replace(
            self.library, needed_by=tuple(self.edges.values()), tried=tuple(self.tried)
        )
        if not self.lacking:
            return library
        # What a required library lacks only for an optional importer does not stop the load.
        status = "unusable" if self.fatal or not library.required else library.status
        return replace(library, status=status, defect="lacks-symbol", problem=self._problem())

    def _problem(self) -> str:
        names = [f"ordinal {s}" if isinstance(s, int) else s for s in self.lacking]
        binary = self.library.binary
        kind = "version " if binary and binary.os == "linux" else ""
        return f"it lacks {kind}{listed(names)}, which {self.asker} needs"


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[tuple[str, Path | None, bool], Node] = {}
        self._tried = self._tried_text = 0

    def node(self, key: str, library: Library) -> Node:
        """Return the node for this name and file, with what `library` adds to it."""
        place = key, library.path, library.status in ("missing", "unusable")
        node = self._nodes.get(place)
        if node is None:
            node = self._nodes[place] = Node(library)
        if library.required and not node.library.required:
            node.library = replace(node.library, required=True)
        # It is enough for one process to need the wheel's help.
        if library.status == "wheel" and node.library.status == "found":
            node.library = replace(node.library, status="wheel")
        return node

    def note(self, node: Node, tried: Iterable[Attempt]) -> None:
        for attempt in tried:
            spent = self._tried >= _MAX_TRIED or self._tried_text >= _MAX_TRIED_TEXT
            if spent or len(node.tried) >= MAX_ATTEMPTS:
                return
            if attempt not in node.tried:
                node.tried[attempt] = None
                self._tried += 1
                self._tried_text += len(attempt.place)

    def libraries(self) -> Iterator[Library]:
        return (node.finished() for node in self._nodes.values())

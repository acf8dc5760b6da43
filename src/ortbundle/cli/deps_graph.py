"""A report as nodes and links, for the views of `deps`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from ortbundle.api import Dependency, Importer, Report
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.closure.model import FAILING


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    path: Path | None
    size: int | None
    needed_by: tuple[Importer, ...]
    #: None for an input.
    library: Dependency | None = None

    @property
    def status(self) -> str:
        return self.library.status if self.library else "input"

    @property
    def fails(self) -> bool:
        return self.status in FAILING


class Graph:
    def __init__(self, report: Report) -> None:
        self.inputs = [Node(i.path.name, i.path, i.size, i.needed_by) for i in report.inputs]
        self.nodes = self.inputs + [
            Node(library.name, library.path, library.size, library.needed_by, library)
            for library in report.libraries
        ]
        #: The first node of each file. A file that is asked for by two names has two.
        self.by_path: dict[Path | None, Node] = {
            node.path: node for node in reversed(self.nodes) if node.path
        }
        self.children: dict[Path | None, list[tuple[Importer, Node]]] = defaultdict(list)
        for node in self.nodes:
            for edge in node.needed_by:
                self.children[edge.path].append((edge, node))

    def matching(self, name: str) -> list[Node]:
        """Return the nodes with this name or pattern, or else those with it as a part."""
        wanted = name.lower()
        names = [(node, node.name.lower()) for node in self.nodes]
        nodes = [node for node, own in names if own == wanted or fnmatchcase(own, wanted)]
        nodes = nodes or [node for node, own in names if wanted and wanted in own]
        if not nodes:
            raise BadInput(f"nothing here needs '{name}'; run without --why to see the names")
        return nodes

    def with_importers(self, nodes: Iterable[Node]) -> list[Node]:
        """Return `nodes` and all that leads to them, in the report's order."""
        pending = list(nodes)
        kept = set(pending)
        while pending:
            importers = {self.by_path[edge.path] for edge in pending.pop().needed_by} - kept
            kept |= importers
            pending += importers
        return [node for node in self.nodes if node in kept]

    def shortest_route(self, node: Node) -> list[tuple[Importer | None, Node]]:
        """Return a shortest way from an input to `node`, each step with the edge into it."""
        steps: list[tuple[Importer | None, Node]] = []
        while edge := self._reached_by.get(node):
            steps.append((edge, node))
            node = self.by_path[edge.path]
        return [(None, node), *reversed(steps)]

    @cached_property
    def leads_to_non_system(self) -> set[Node]:
        """The nodes through which something other than a system library is first loaded."""
        kept: set[Node] = set()
        for node in self.nodes:
            if node.status != "system":
                while node.library and node not in kept:
                    kept.add(node)
                    node = self.by_path[node.needed_by[0].path]
        return kept

    @cached_property
    def _reached_by(self) -> dict[Node, Importer | None]:
        reached: dict[Node, Importer | None] = dict.fromkeys(self.inputs)
        order = list(self.inputs)
        for node in order:
            for edge, child in self.children.get(node.path, ()):
                if child not in reached:
                    reached[child] = edge
                    order.append(child)
        return reached

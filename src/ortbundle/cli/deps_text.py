"""The views of `deps` for people: the tree, the answer to `--why`, and the findings."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import TextIO

from ortbundle._app.common import host
from ortbundle._app.common.text import printable
from ortbundle.api import Importer, Report
from ortbundle.cli.deps_graph import Graph, Node
from ortbundle.native.closure.model import FAILING

#: A branch that goes deeper is continued at the margin, so that no line is mostly indentation.
_MAX_DEPTH = 20
_COLOURS = {"bold": 1, "dim": 2, "red": 31, "yellow": 33, "cyan": 36}
_SEVERITY = {"error": "red", "warning": "yellow", "note": "cyan"}


class Style:
    """What a stream can show: colours, and the characters that draw a tree."""

    def __init__(self, stream: TextIO) -> None:
        wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        # The old Windows console prints escape codes as text. Newer terminals set these variables.
        modern = any(name in os.environ for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
        self._coloured = wanted and (modern or host.OS != "windows") and stream.isatty()
        utf8 = (stream.encoding or "").lower().replace("-", "") == "utf8"
        self.fork, self.corner, self.trunk = (
            ("├── ", "└── ", "│   ") if utf8 else ("|-- ", "`-- ", "|   ")
        )

    def paint(self, text: str, colour: str) -> str:
        """Return `text`, made safe to print, in a colour if the stream takes them."""
        text = printable(text)
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if self._coloured and text else text


def render_trees(report: Report, graph: Graph, style: Style) -> Iterator[str]:
    """Draw a tree for each input. A library's dependencies appear only where it first loads."""
    for given, root in zip(report.inputs, graph.inputs, strict=True):
        about = f"({given.os} {given.machine})"
        yield f"{style.paint(str(given.path), 'bold')}  {style.paint(about, 'dim')}"
        tree = _Tree(graph, style)
        yield from tree.branches(root, "")
        for node in tree.continued:
            yield f"{style.paint(node.name, 'bold')}  (continued)"
            yield from tree.branches(node, "")
        if given.hints:
            yield "names in its strings, which it may or may not load:"
            yield from (f"  {printable(hint)}" for hint in given.hints)
        yield ""


class _Tree:
    def __init__(self, graph: Graph, style: Style) -> None:
        self._graph = graph
        self._style = style
        self.continued: list[Node] = []
        self._system_shown: set[Node] = set()

    def branches(self, parent: Node, indent: str) -> Iterator[str]:
        rows, style = list(self._rows(parent)), self._style
        for number, (text, child) in enumerate(rows, 1):
            last = number == len(rows)
            branch, below = (style.corner, "    ") if last else (style.fork, style.trunk)
            if child and len(indent + below) >= len(below) * _MAX_DEPTH:
                self.continued.append(child)
                yield f"{indent}{branch}{text}  (continued below)"
            else:
                yield f"{indent}{branch}{text}"
                yield from self.branches(child, indent + below) if child else ()

    def _rows(self, parent: Node) -> Iterator[tuple[str, Node | None]]:
        """Yield each line under `parent`, with the node whose dependencies go under that line."""
        graph, repeats, system = self._graph, [], []
        for edge, node in graph.children.get(parent.path, ()):
            first = node.library is not None and edge is node.needed_by[0]
            # A system library is unfolded only if that is the way to something that is not one.
            if node.status == "system" and not (first and node in graph.leads_to_non_system):
                if node not in self._system_shown:
                    system.append(node.name)
                self._system_shown.add(node)
            elif first or node.fails:
                unfolds = first and node.path in graph.children and graph.by_path[node.path] is node
                yield _format_label(edge, node, self._style), node if unfolds else None
            else:
                repeats.append(node.name + _describe_edge(edge))
        for title, names in (("also", repeats), ("system", _fold_api_sets(system))):
            if names:
                yield self._style.paint(f"{title}: {', '.join(names)}", "dim"), None


def _fold_api_sets(names: list[str]) -> list[str]:
    rest = [name for name in names if not name.lower().startswith(("api-ms-", "ext-ms-"))]
    count = len(names) - len(rest)
    return [*rest, f"{count} API sets"] if count > 1 else names


def _describe_edge(edge: Importer) -> str:
    words = [] if edge.how == "linked" else [edge.how.replace("by-name", "by name")]
    words += [] if edge.required else ["optional"]
    return f" ({', '.join(words)})" if words else ""


def _format_label(edge: Importer, node: Node, style: Style) -> str:
    library = node.library
    if library and node.fails:
        colour = "red" if library.required else "yellow"
        what = f"UNUSABLE: {library.problem}" if library.problem else "MISSING"
        return (
            f"{style.paint(node.name, colour)}{_describe_edge(edge)}  {style.paint(what, colour)}"
        )
    name = printable(node.name) + _describe_edge(edge)
    version = f", version {library.version}" if library and library.version else ""
    if library and library.status == "wheel" and edge.reason.startswith(library.wheel or ""):
        return f"{name}  {style.paint(f'[only in wheel {edge.reason}]', 'yellow')}"
    reason = style.paint(f"[{edge.reason}{version}]", "cyan")
    # The path of a file beside its importer says nothing new.
    path = str(node.path) if node.path and node.path.parent != edge.path.parent else ""
    return f"{name}  {reason}  {style.paint(path, 'dim')}".rstrip()


def render_why(graph: Graph, nodes: list[Node], style: Style) -> Iterator[str]:
    """Give one line for each importer of each node: a shortest way from an input through it."""
    for node in nodes:
        optional = ", optional" if node.library and not node.library.required else ""
        about = f"({node.status}{optional})  {node.path or ''}".rstrip()
        yield f"{style.paint(node.name, 'bold')}  {printable(about)}"
        for edge in node.needed_by:
            route = [*graph.shortest_route(graph.by_path[edge.path]), (edge, node)]
            steps = [step.name + (_describe_edge(via) if via else "") for via, step in route]
            if len(steps) > _MAX_DEPTH:
                half = _MAX_DEPTH // 2
                steps[half:-half] = [f"({len(steps) - 2 * half:,} more)"]
            reason = f"  [{edge.reason}]" if edge.reason else ""
            yield printable(f"  {' -> '.join(steps)}{reason}")
        yield ""


def _mentions(message: str, name: str) -> bool:
    return any(f" {name}{after}" in f" {message} " for after in " ,")


def render_findings(report: Report, about: list[Node] | None, style: Style) -> Iterator[str]:
    """Yield the findings, or only those that name one of `about`, and a count of the libraries."""
    for finding in report.findings:
        if about is None or any(_mentions(finding.message, node.name) for node in about):
            headline, *rest = str(finding).split("\n")
            yield from (style.paint(headline, _SEVERITY[finding.severity]), *rest, "")
    counts: Counter[str] = Counter()
    for library in report.libraries:
        optional = library.status in FAILING and not library.required
        counts[f"{library.status} (optional)" if optional else library.status] += 1
    total = len(report.libraries)
    parts = ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))
    summary = f"{total:,} {'library' if total == 1 else 'libraries'}{': ' if parts else ''}{parts}"
    yield style.paint(summary, "bold" if report.ok else "red")

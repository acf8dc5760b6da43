"""The view of `deps` for Graphviz."""

from ortbundle._app.common.text import format_megabytes, printable
from ortbundle.cli.deps_graph import Graph, Node

_NODE_STYLES = {
    "input": "style=bold",
    "found": "color=black",
    "wheel": "color=darkorange",
    "system": "color=gray, fontcolor=gray",
    "driver": "color=darkgreen",
    "missing": "color=red, fontcolor=red, style=dashed",
    "unusable": "color=red, fontcolor=red",
}


def render(graph: Graph, nodes: list[Node]) -> list[str]:
    # Nodes are numbered, so a name is only ever text inside a label.
    numbers = {node: number for number, node in enumerate(nodes)}
    body = ["rankdir=LR;", "node [shape=box];"]
    for node, number in numbers.items():
        about = node.status if node.size is None else f"{_format_size(node.size)}, {node.status}"
        label = f"{_escape_label(node.name)}\\n{about}"
        body.append(f'n{number} [label="{label}", {_NODE_STYLES[node.status]}];')
    for node, number in numbers.items():
        for edge in node.needed_by:
            line = "dotted" if not edge.required else "solid" if edge.how == "linked" else "dashed"
            label = "" if edge.how == "linked" else f', label="{edge.how}"'
            importer = numbers[graph.by_path[edge.path]]
            body.append(f"n{importer} -> n{number} [style={line}{label}];")
    return ["digraph dependencies {", *(f"  {line}" for line in body), "}"]


def _format_size(size: int) -> str:
    return format_megabytes(size) if size >= 10**5 else f"{size / 1e3:.0f} kB"


def _escape_label(name: str) -> str:
    """Graphviz expands backslash codes and entities in a label. The result is plain ASCII."""
    text = printable(name).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return text.encode("ascii", "xmlcharrefreplace").decode()

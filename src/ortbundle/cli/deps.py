"""`ortbundle deps`: show what some binaries need, and explain what is missing."""

import atexit
import gc
import json
import sys
from dataclasses import replace

from ortbundle.api import dependencies
from ortbundle.cli import console, deps_dot, deps_text
from ortbundle.cli.deps_graph import Graph

_ABOUT = """Show what ELF or PE files need, and explain what is missing.
The files are read, never run."""
_EXAMPLES = """NAME is a library's name, a part of it or a pattern; case is ignored. --path is
searched before LD_LIBRARY_PATH, and on Windows counts as a folder that the program has added.
--scan gives only hints: it also finds names that are never loaded, and misses names that are built
at run time. Set NO_COLOR to turn colour off.

exit status: 0 if every required library is found, 1 if not, 2 for unreadable input. --missing and
--why do not change it.

examples:
  ortbundle deps onnxruntime_providers_cuda.dll --missing
  ortbundle deps libonnxruntime_providers_cuda.so --why libnvrtc.so.12
"""


def run(argv: list[str]) -> int:
    # Skip the garbage collection at exit, which takes 5% of a usual run and closes nothing.
    atexit.register(gc.freeze)
    options = _make_parser().parse_intermixed_args(argv)
    report = dependencies(
        *options.files, search_path=options.path, loader_only=options.loader_only, scan=options.scan
    )
    graph = Graph(report)
    why = options.why is not None
    chosen = graph.matching(options.why) if why else graph.nodes
    if options.missing:
        chosen = [node for node in chosen if node.fails]

    if options.format == "json":
        nodes = graph.with_importers(chosen) if why else chosen
        shown = replace(report, libraries=tuple(node.library for node in nodes if node.library))
        lines = [json.dumps(shown.to_json(), indent=2)]
    elif options.format == "dot":
        lines = deps_dot.render(graph, graph.with_importers(chosen))
    else:
        style = deps_text.Style(sys.stdout)
        if why:
            lines = list(deps_text.render_why(graph, chosen, style))
        else:
            lines = [] if options.missing else list(deps_text.render_trees(report, graph, style))
        lines += deps_text.render_findings(report, chosen if why else None, style)
    sys.stdout.writelines(f"{line}\n" for line in lines)
    return 0 if report.ok else 1


def _make_parser() -> console.Parser:
    parser = console.Parser("ortbundle deps", _ABOUT, _EXAMPLES)
    text = "a library, a program, or a folder of them"
    parser.add_argument("files", nargs="+", metavar="FILE", help=text)
    parser.flag("--missing", "show only what is missing or unusable")
    parser.option("--why NAME", "show how the inputs come to need this library")
    parser.repeated("--path DIR", "also search this folder; may be repeated", default=[])
    text = "give the operating system's answer: no wheels, and nothing that is loaded by name"
    parser.flag("--loader-only", text)
    parser.flag("--scan", "also list library names in the inputs' strings")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=("text", "json", "dot"), help="the default is text")
    formats.add_argument(
        "--json", dest="format", action="store_const", const="json", help="short for --format json"
    )
    return parser

"""Report the modules that do not compile, which PyInstaller drops without a message."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ortbundle.diagnostics.findings import Finding, diagnose


def check_syntax(
    module_graph: Any, installed: Collection[Path], find_origin: Callable[[Path], Path | None]
) -> Iterator[Finding]:
    """Report each such module that the app's own code has an import statement for.

    An `installed` package may import one that is written for another Python, where it cannot run.
    `find_origin` gives the author's file for a copy that was unpacked from a wheel.
    """
    files = []
    for node in module_graph.iter_graph():
        if type(node).__name__ == "InvalidSourceModule" and node.filename:
            importers = _find_importing_files(module_graph, node)
            if not all(any(map(file.is_relative_to, installed)) for file in importers):
                file = Path(node.filename)
                files.append(find_origin(file) or file)
    return report_syntax_errors(files)


def report_syntax_errors(files: Iterable[Path]) -> Iterator[Finding]:
    if lines := sorted(map(_describe_error, files)):
        message = "the app imports a module that has a syntax error"
        yield diagnose("import-failed", message, "correct it, and build again", lines)


def _find_importing_files(module_graph: Any, node: Any) -> Iterator[Path]:
    for importer in filter(None, module_graph.incoming(node)):
        # The edge's data is a string for a hidden import, and a tuple for an import statement.
        is_statement = isinstance(module_graph.edgeData(importer, node), tuple)
        if is_statement and importer.filename:
            yield Path(importer.filename)


def _describe_error(file: Path) -> str:
    try:
        compile(file.read_bytes(), file, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{file}:{error.lineno or 1}: {error.msg}"
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        return f"{file}: {error}"
    return f"{file}: it was changed during the build"

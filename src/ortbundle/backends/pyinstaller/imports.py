"""What the packages of a GPU pack import, which the app must have for them."""

import ast
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ortbundle.sources.python_code import nodes_in


def only_of(package: Path, own: Path, is_used: Callable[[str], object]) -> list[str]:
    """Return the modules here that `package` imports and the analysed `own` does not."""
    # All of a plug-in counts, since the app itself need not import it.
    theirs = _outside(package, is_used if package.name == own.name else bool)
    return sorted(filter(_exists, theirs - _outside(own, is_used)))


def _outside(package: Path, is_used: Callable[[str], object]) -> set[str]:
    """Follow the package's imports from those of its modules that the app uses."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for path in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__"): name for name in files}
    queue, found = list(filter(is_used, modules)), set()
    for module in queue:
        names = set(in_source(files[modules[module]], modules[module].rpartition(".")[0]))
        queue += sorted(names.intersection(modules).difference(queue))
        found |= names
    return {name for name in found if name.partition(".")[0] != package.name}


def in_source(source: Path, parent: str) -> Iterator[str]:
    """Yield what a file of the package `parent` imports. A name after `from` may be no module."""
    with suppress(ImportError, OSError):
        for node in nodes_in(source.read_bytes()):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), parent)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _exists(name: str) -> bool:
    """A name after `from` may be no module. Asking imports its parent, so ask only of Python's."""
    top = name.partition(".")[0]
    try:
        return bool(importlib.util.find_spec(name if top in sys.stdlib_module_names else top))
    except (ImportError, ValueError):
        return False

"""Read what Python source imports and defines, without running it."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from ortbundle.env.source import read_small_file

_IMPORT_FUNCTIONS = ("import_module", "__import__")


def walk_source(source: bytes) -> Iterator[ast.AST]:
    """Return the syntax nodes of `source`, or none if it does not parse.

    Syntax warnings are silenced, because they are meant for its author and not for our user.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return iter(())


def iter_import_statements(source: Path, parent: str) -> Iterator[str]:
    """Yield the names in the import statements of a file in the package `parent`.

    A name after `from` is among them, though it may be an attribute.
    """
    with contextlib.suppress(ImportError, OSError):
        for node in walk_source(source.read_bytes()):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), parent)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def read_imports(file: Path, package: str = "") -> set[str] | None:
    """Return what a file of `package` imports, or None if it is not valid Python.

    Unlike `iter_import_statements`, this also reads calls such as `import_module("a.b")`.
    """
    nodes = list(walk_source(read_small_file(file)))
    names = set()
    for name in (name for node in nodes for name in _iter_imported_names(node)):
        # A relative import may lead above the top package.
        with contextlib.suppress(ImportError):
            names.add(resolve_name(name, package))
    return names if nodes else None


def has_syntax_error(file: Path) -> bool:
    return next(walk_source(file.read_bytes()), None) is None


def may_define(file: Path, name: str) -> bool:
    """Say whether a module may define `name`. If its source does not tell, assume that it does."""
    nodes = list(walk_source(read_small_file(file)))
    names = {getattr(node, field, "") for node in nodes for field in ("name", "asname", "id")}
    return not nodes or not names.isdisjoint((name, "*", "__getattr__"))


def _iter_imported_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        prefix = "." * node.level + (f"{node.module}." if node.module else "")
        yield from (prefix + alias.name for alias in node.names)
    elif isinstance(node, ast.Call):
        function = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        if function in _IMPORT_FUNCTIONS:
            # The second argument is the package of a relative name.
            for argument in (*node.args[:2], *(keyword.value for keyword in node.keywords)):
                if name := re.match(r"\w+(\.\w+)*(?=\.|$)", _get_literal_prefix(argument)):
                    yield name[0]


def _get_literal_prefix(node: ast.AST) -> str:
    """Return the text that a string begins with, and `?` where a computed part follows."""
    computed = ""
    while True:
        match node:
            case ast.Constant(value=str(text)):
                return text + computed
            case (
                ast.BinOp(left=first)
                | ast.JoinedStr(values=[first, *_])
                | ast.Call(func=ast.Attribute(value=first, attr="format"))
            ):
                node, computed = first, "?"
            case _:
                return ""

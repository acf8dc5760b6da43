"""Look into Python code without running it."""

import ast
import warnings
from collections.abc import Iterator


def nodes_in(source: bytes) -> Iterator[ast.AST]:
    """What does not parse has none. Its warnings are for its author, and not for our user."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return iter(())

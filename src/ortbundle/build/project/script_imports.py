"""Find the modules that a program's script imports, directly or through the app's own modules.

An import under `if` or a guarding `try` is left out: it may be optional, or for another platform.
"""

import ast
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ortbundle._app.common.manifest import ScriptImports
from ortbundle.env.python_code import walk_source

_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")
#: Once code has used one of these, an import may find a module that the analysis cannot.
_IMPORT_SETUP = ("sys.path", "sys.modules", "sys.meta_path", "site.addsitedir")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def find_script_imports(name: str, script: Path, own: Mapping[str, Path]) -> ScriptImports:
    """`own` has the files of the app's own modules, whose imports are followed."""
    return _Finder(own).find(name, script)


class _Finder:
    def __init__(self, own: Mapping[str, Path]) -> None:
        self._own = own
        # A namespace package has no file.
        self._own_names = {parent for name in own for parent in _list_with_parents(name)}
        #: Whether each target is required, in the order of the imports.
        self._targets: dict[str, bool] = {}
        self._visited: set[tuple[Path, bool]] = set()
        self._changes_imports = False

    def find(self, script: str, path: Path) -> ScriptImports:
        # Own modules that import each other this deeply would not import in Python either.
        with suppress(RecursionError):
            self._visit_file(path, None, required=True)
        required = tuple(target for target, needed in self._targets.items() if needed)
        deferred = tuple(target for target, needed in self._targets.items() if not needed)
        return ScriptImports(script, required, deferred)

    def _visit_file(self, path: Path, package: str | None, *, required: bool) -> None:
        """`package` is None for the script."""
        if (path, required) in self._visited or not path.is_file():
            return
        self._visited.add((path, required))
        tree = next(walk_source(path.read_bytes()), None)
        body = tree.body if isinstance(tree, ast.Module) else []
        functions = {node.name: node.body for node in body if isinstance(node, _FUNCTIONS)}
        statements = _iter_statements(body, functions, runs=required, is_script=package is None)
        for node, runs in statements:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add(alias.name, "", required=runs)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    relative = "." * node.level + (node.module or "")
                    module = importlib.util.resolve_name(relative, package)
                    for alias in node.names:
                        self._add(module, alias.name.strip("*"), required=runs)
            elif runs and _changes_imports(node):
                self._changes_imports = True

    def _add(self, module: str, attribute: str, *, required: bool) -> None:
        if module not in self._own_names:
            target = f"{module}:{attribute}" if attribute else module
            needed = required and not self._changes_imports
            self._targets[target] = self._targets.get(target, False) or needed
            return
        for name in _list_with_parents(f"{module}.{attribute}" if attribute else module):
            if path := self._own.get(name):
                package = name if path.stem == "__init__" else name.rpartition(".")[0]
                self._visit_file(path, package, required=required)


def _list_with_parents(module: str) -> list[str]:
    """Return `a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = module.split(".")
    return [".".join(parts[: end + 1]) for end in range(len(parts))]


def _iter_statements(
    body: Sequence[ast.stmt],
    functions: dict[str, list[ast.stmt]],
    *,
    runs: bool,
    is_script: bool,
) -> Iterator[tuple[ast.stmt, bool]]:
    """Yield the statements of a body and its unconditional blocks, and whether each surely runs.

    `functions` are those of the module that have not been followed into yet.
    """
    for node in body:
        inner: Sequence[ast.stmt] = ()
        if isinstance(node, _FUNCTIONS):
            yield from _iter_statements(node.body, functions, runs=False, is_script=is_script)
            continue
        if isinstance(node, ast.ClassDef):
            inner = node.body
        elif isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARDS:
            inner = node.body if is_script else ()
        elif isinstance(node, ast.Try) and not any(map(_catches_import_error, node.handlers)):
            inner = node.body
        else:
            yield node, runs
            called = _list_called_names(node) if runs else []
            inner = [statement for name in called for statement in functions.pop(name, ())]
        yield from _iter_statements(inner, functions, runs=runs, is_script=is_script)
        # Statements after a possible early return are conditional.
        may_return = any(isinstance(part, ast.Return) for part in ast.walk(node))
        if may_return and not isinstance(node, ast.ClassDef):
            return


def _list_called_names(node: ast.stmt) -> list[str]:
    """Return `main` for `main()`, and for `sys.exit(main())`."""
    names = []
    value = node.value if isinstance(node, ast.Expr | ast.Assign | ast.Return) else None
    value = node.exc if isinstance(node, ast.Raise) else value
    while isinstance(value, ast.Call):
        names.append(ast.unparse(value.func))
        value = next(iter(value.args), None)
    return names


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    """An import can raise anything, so every handler counts except one for Ctrl+C."""
    return handler.type is None or ast.unparse(handler.type) != "KeyboardInterrupt"


def _changes_imports(node: ast.stmt) -> bool:
    attributes = (inner for inner in ast.walk(node) if isinstance(inner, ast.Attribute))
    names = (f"{a.value.id}.{a.attr}" for a in attributes if isinstance(a.value, ast.Name))
    return any(name in _IMPORT_SETUP for name in names)

"""Find what the packages of a GPU pack import, because the app must provide those modules."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from ortbundle.env.python_code import iter_import_statements


def find_extra_imports(package: Path, own: Path, is_used: Callable[[str], object]) -> list[str]:
    """Return the installed modules that a pack's `package` imports and the app's `own` does not."""
    # Every module of a plug-in counts as used, because the app itself need not import it.
    imported = _find_external_imports(package, is_used if package.name == own.name else bool)
    return sorted(filter(_is_importable, imported - _find_external_imports(own, is_used)))


def _find_external_imports(package: Path, is_used: Callable[[str], object]) -> set[str]:
    """Return what the package's used modules import from other packages, directly or not."""
    # For each module, its file and the package that its relative imports start from.
    modules: dict[str, tuple[Path, str]] = {}
    for path in package.rglob("*.py"):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        modules[name.removesuffix(".__init__")] = path, name.rpartition(".")[0]
    queue, found = list(filter(is_used, modules)), set()
    for module in queue:
        names = set(iter_import_statements(*modules[module]))
        queue += sorted(names.intersection(modules).difference(queue))
        found |= names
    return {name for name in found if name.partition(".")[0] != package.name}


def _is_importable(name: str) -> bool:
    """Say whether a name is a module.

    `find_spec` imports a submodule's parent, so outside the standard library only the top-level
    package is looked up.
    """
    top = name.partition(".")[0]
    try:
        return bool(importlib.util.find_spec(name if top in sys.stdlib_module_names else top))
    except (ImportError, ValueError):
        return False

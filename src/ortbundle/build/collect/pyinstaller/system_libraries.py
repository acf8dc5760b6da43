"""Ship the libraries that the app's modules look for with `ctypes.util.find_library`.

PyInstaller sees only a call with a literal name, and says nothing if the library is absent.
"""

import ast
import ctypes.util
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ortbundle._app.common import host
from ortbundle.build.collect.pyinstaller import internals
from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.catalog import app_libraries, nvidia, system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.index import Sources
from ortbundle.env.python_code import walk_source
from ortbundle.env.source import read_small_file
from ortbundle.native.loader.windows import is_in_system_folder

#: Paths and `.dylib` files do not match. In a list of names, they are meant for another system.
_PLAIN_NAME = re.compile(r"\w[\w.+-]*(?<!\.dylib)")
#: Code for several systems also asks for what only macOS has.
_MACOS_FRAMEWORK = re.compile(
    r"objc|System|Security|Cocoa|Carbon|Quartz|Foundation|(Core|App|IO)[A-Z]\w+"
)
_FOR_OTHER_SYSTEMS = {
    "linux": re.compile(r"darwin|macos|osx|cocoa|win32|windows", re.IGNORECASE),
    "windows": re.compile(r"darwin|macos|osx|cocoa|linux|posix|unix|x11|xorg", re.IGNORECASE),
}


def collect(graph: Graph, sources: Sources) -> list[Finding]:
    """Add the libraries that this machine has, and return a finding for each that it lacks."""
    findings = []
    for module, file in sorted(graph.list_modules().items()):
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or _FOR_OTHER_SYSTEMS[host.OS].search(module):
            continue
        source = read_small_file(Path(file)) if file.endswith(".py") else b""
        choices = [
            names for names in iter_find_library_names(source) if not any(map(_is_exempt, names))
        ]
        for names in choices:
            if found := next(filter(None, map(_find, names)), None):
                name, path = found
                if not (app_libraries.comes_with_the_desktop(name) or is_in_system_folder(name)):
                    graph.add_files({name: path})
            elif not any(_has_own_copy(Path(file), name, sources) for name in names):
                findings.append(_report_missing(module, names))
    return findings


def iter_find_library_names(source: bytes) -> Iterator[list[str]]:
    """Yield the names that each call of `find_library` may be given. Any one of them will do."""
    nodes = list(walk_source(source)) if b"find_library" in source else []
    functions = {"find_library"}
    values: dict[str, list[ast.expr]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.alias) and node.name == "find_library" and node.asname:
            functions.add(node.asname)
        elif isinstance(node, ast.For | ast.comprehension) and isinstance(node.target, ast.Name):
            values[node.target.id].append(node.iter)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values[node.targets[0].id].append(node.value)
    for node in nodes:
        if isinstance(node, ast.Call) and node.args:
            called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if called in functions and (names := _resolve_literals(node.args[0], values)):
                yield names


def _resolve_literals(argument: ast.expr, values: dict[str, list[ast.expr]]) -> list[str]:
    """Return the library names that an expression can be, through variables and lists."""
    queue, followed, names = [argument], set(), []
    for node in queue:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.append(node.value)
        elif isinstance(node, ast.Tuple | ast.List):
            queue += node.elts
        elif isinstance(node, ast.Name) and node.id not in followed:
            followed.add(node.id)
            queue += values.get(node.id, ())
    return [name for name in dict.fromkeys(names) if _PLAIN_NAME.fullmatch(name)]


def _is_exempt(name: str) -> bool:
    """The system's libraries and the driver never ship, and the plan decides about CUDA's."""
    if _MACOS_FRAMEWORK.fullmatch(name):
        return True
    return any(
        system.is_system(file) or system.is_driver(file) or nvidia.is_toolkit_library(file)
        for file in (name, f"lib{name}.so.1", f"{name}.dll")
    )


def _find(name: str) -> tuple[str, Path] | None:
    """On Linux `find_library` gives a name for the loader, and on Windows a path."""
    try:
        found = ctypes.util.find_library(name)
    except OSError:
        return None
    if found is None:
        return None
    path = Path(found) if os.path.isabs(found) else internals.resolve_library(found)
    return (os.path.basename(found), path) if path else None


def _has_own_copy(module: Path, name: str, sources: Sources) -> bool:
    """Say whether the module's wheel has the library, so that the system's is only a fallback."""
    own_copy = re.compile(rf"(lib)?{re.escape(name)}(?![a-z])", re.IGNORECASE)
    return any(
        wheel.root / row[0] == module
        for wheel in sources.wheels
        if any(own_copy.match(file.name) for file in wheel.libraries)
        for row in wheel.record()
    )


def _report_missing(module: str, names: list[str]) -> Finding:
    return diagnose(
        "system-library-needed",
        f"{module} looks for the library {' or '.join(names)}, which this machine lacks, "
        "so customers must install it",
        "install it on the build machine, and build again so that it ships",
        alternative="if the app works without it, add --waive system-library-needed",
    )

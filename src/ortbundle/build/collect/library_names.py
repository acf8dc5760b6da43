"""Read which libraries a module looks for with `ctypes.util.find_library`."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ortbundle.catalog import nvidia, system
from ortbundle.env.python_code import walk_source

#: The modules that look for a library which the app lacks, by that library's choice of names.
Lacking = dict[tuple[str, ...], set[str]]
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


def list_wanted_libraries(module: str, source: bytes, target_os: str) -> list[list[str]]:
    """Return the choices of names for each library that a customer's machine may lack."""
    if _FOR_OTHER_SYSTEMS[target_os].search(module):
        return []
    return [names for names in iter_find_library_names(source) if not any(map(_is_exempt, names))]


def has_library(file_names: Iterable[str], name: str) -> bool:
    """Say whether one of the files is a package's own copy of the library, however it is named."""
    return any(map(re.compile(rf"(?i)(lib)?{re.escape(name)}(?![a-z])").match, file_names))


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

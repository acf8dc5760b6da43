"""Ship the libraries that the app's modules look for with `ctypes.util.find_library`.

PyInstaller sees only a call with a literal name, and says nothing if the library is absent.
"""

import ctypes.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ortbundle._app.common import host
from ortbundle.build.collect.library_names import Lacking, has_library, list_wanted_libraries
from ortbundle.build.collect.pyinstaller import internals
from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.catalog import app_libraries
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.index import Sources
from ortbundle.env.source import read_small_file
from ortbundle.native.loader.windows import is_in_system_folder


def collect(graph: Graph, sources: Sources) -> Lacking:
    """Add the libraries that this machine has, and return those that it lacks."""
    lacking: Lacking = {}
    for module, file in sorted(graph.list_modules().items()):
        if module.partition(".")[0] in sys.stdlib_module_names:
            continue
        source = read_small_file(Path(file)) if file.endswith(".py") else b""
        for names in list_wanted_libraries(module, source, host.OS):
            if found := next(filter(None, map(_find, names)), None):
                name, path = found
                if not (app_libraries.comes_with_the_desktop(name) or is_in_system_folder(name)):
                    graph.add_files({name: path})
            elif not any(_has_own_copy(Path(file), name, sources) for name in names):
                lacking.setdefault(tuple(names), set()).add(module)
    return lacking


def report_lacking_libraries(lacking: Lacking) -> Iterator[Finding]:
    for names, modules in lacking.items():
        yield from (_report_missing(module, names) for module in sorted(modules))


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
    return any(
        wheel.root / row[0] == module
        for wheel in sources.wheels
        if has_library((file.name for file in wheel.libraries), name)
        for row in wheel.record()
    )


def _report_missing(module: str, names: tuple[str, ...]) -> Finding:
    return diagnose(
        "system-library-needed",
        f"{module} looks for the library {' or '.join(names)}, which this machine lacks, "
        "so customers must install it",
        "install it on the build machine, and build again so that it ships",
        alternative="if the app works without it, add --waive system-library-needed",
    )

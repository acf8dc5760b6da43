"""Find what the scripts of an analysis import, for the import check."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from ortbundle._app.common.manifest import ScriptImports
from ortbundle._app.common.probing import HOOK_PREFIX
from ortbundle.build.project.script_imports import find_script_imports


def find_imports(
    code: Sequence[tuple[str, str, str]], own_folders: Sequence[Path]
) -> list[ScriptImports]:
    """Return the imports of each script in `code`, the scripts and modules of one analysis.

    `own_folders` hold the app's own code, whose imports are followed. For a project there are none,
    so the modules of its entry points are imported whole.
    """
    scripts = {
        name: Path(path)
        for name, path, kind in code
        if kind.startswith("PYSOURCE") and not name.startswith(HOOK_PREFIX)
    }
    if own_folders:
        own_folders = [*own_folders, *(script.parent for script in scripts.values())]
    own = {
        name: Path(path)
        for name, path, kind in code
        if kind.startswith("PYMODULE") and _is_own(name, Path(path), own_folders)
    }
    return [find_script_imports(name, path, own) for name, path in scripts.items()]


def merge_by_script_name(rows: Iterable[ScriptImports]) -> tuple[ScriptImports, ...]:
    """Keep the common imports of scripts with the same name. A program knows only that name."""
    merged: dict[str, ScriptImports] = {}
    for row in rows:
        other = merged.get(row.script, row)
        required = tuple(target for target in other.required if target in row.required)
        deferred = tuple(target for target in other.deferred if target in row.deferred)
        merged[row.script] = ScriptImports(row.script, required, deferred)
    return tuple(merged.values())


def _is_own(name: str, path: Path, own_folders: Sequence[Path]) -> bool:
    """Say whether a module is the author's. An environment inside the project's folder is not."""
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    package = name.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and path.is_relative_to(sys.base_prefix)
    return not (installed or is_standard) and any(map(path.is_relative_to, own_folders))

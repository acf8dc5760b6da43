"""Read PyInstaller's configuration, options and caches, for which it has no public API."""

import argparse
import os
from pathlib import Path
from typing import Any, Literal, NoReturn

from PyInstaller import __main__ as pyinstaller
from PyInstaller.config import CONF
from PyInstaller.depend import bindepend

from ortbundle.diagnostics.findings import BadInput

#: A row of one of PyInstaller's tables: destination, source and type.
Entry = tuple[str, str, str]
#: The `hooksconfig` of an `Analysis`.
Config = dict[str, Any]
#: The folder in the work folder that holds the generated specs.
SPECS = ".ortbundle-specs"


def get_folder(kind: Literal["spec", "work", "dist"]) -> Path:
    return Path(CONF[f"{kind}path"])


def upx_available() -> bool:
    return bool(CONF.get("upx_available"))


def resolve_library(name: str) -> Path | None:
    found = bindepend.resolve_library_path(name)
    return Path(found) if found else None


def is_imported(module_graph: Any, name: str) -> bool:
    """Say whether a package is imported, and not just a node that is missing or excluded."""
    return type(module_graph.find_node(name)).__name__.endswith(("Package", "Extension"))


def invalidate_cache(work: Path) -> None:
    """Make PyInstaller redo every step. It checks only file times, and could ship old code."""
    for step in ("Analysis", "PYZ", "PKG", "EXE", "Splash", "Tree"):
        for table in work.glob(f"{step}-*.toc"):
            table.unlink()
    # Older releases keep a compiled module unless its source is newer. An earlier `Analysis` of
    # this very run may still need the file, so it is not deleted.
    for compiled in work.glob("localpycs/**/*.pyc"):
        os.utime(compiled, (0, 0))


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    """Parse PyInstaller's command line up to `--`. What follows is for the spec."""
    parser = pyinstaller.generate_parser()
    parser.error = _refuse_option
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    options: argparse.Namespace = parser.parse_args(own)
    if options.filenames[0].endswith(".spec") and hasattr(parser, "_forbid_options"):
        try:
            parser._forbid_options(options, group="makespec")
        except SystemExit as refusal:
            names = ", ".join(str(refusal).split()[4:])
            _refuse_option(f"{names} cannot be used with a spec; put it in the spec instead")
    return options


def _refuse_option(message: str) -> NoReturn:
    raise BadInput(f"in PyInstaller's options: {message}")

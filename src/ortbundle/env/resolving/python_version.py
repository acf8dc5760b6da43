"""Choose the version of Python that a portable build ships."""

import re
import sys
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from ortbundle._app.common.text import format_version
from ortbundle.config.settings import read_toml
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.resolving.texts import get_table, read_inline_metadata, read_text

_OLDEST = (3, 10)
_OLDEST_ON_LINUX = (3, 11)
_MINORS = range(_OLDEST[1], 40)
_PATCHES = range(100)


def choose_python_version(
    source: Path, named: tuple[int, int] | None, target_os: str
) -> tuple[int, int]:
    """Return the `named` version, else the one that `source` pins, else the running one."""
    is_project = source.suffix == ".toml"
    if is_project:
        table = get_table(read_toml(source, required=True), "project")
    else:
        table = read_inline_metadata(source) or {}
    required = parse_requires_python(table, source)
    conflict = f"but {source} has requires-python = '{required}'; change one of them"
    if named:
        if not allows_python(required, named):
            raise BadInput(f"Python {format_version(named)} is asked for, {conflict}")
        return named

    pin_file = _find_pin_file(source)
    if pin_file and (pinned := _read_pin(pin_file)):
        if allows_python(required, pinned):
            return pinned
        # A script's own metadata outranks the pin of the folder that it happens to be in.
        if is_project:
            raise BadInput(f"{pin_file} has Python {format_version(pinned)}, {conflict}")

    preferred = max(sys.version_info[:2], _OLDEST_ON_LINUX if target_os == "linux" else _OLDEST)
    versions = [(3, minor) for minor in _MINORS]
    newer = [version for version in versions if version >= preferred]
    older = [version for version in reversed(versions) if version < preferred]
    for version in (*newer, *older):
        if allows_python(required, version):
            return version
    raise BadInput(
        f"{source} has requires-python = '{required}', and a portable build needs Python "
        f"{format_version(_OLDEST)} or newer"
    )


def parse_requires_python(table: dict[str, object], file: Path) -> SpecifierSet:
    text = table.get("requires-python", "")
    try:
        return SpecifierSet(str(text))
    except InvalidSpecifier:
        raise BadInput(
            f"{file} has requires-python = {text!r}, which is no range; write one such as '>=3.11'"
        ) from None


def allows_python(required: SpecifierSet, version: tuple[int, int]) -> bool:
    """Say whether any patch release of a version is in the range."""
    return any(required.contains(format_version((*version, patch))) for patch in _PATCHES)


def _find_pin_file(source: Path) -> Path | None:
    """Look beside `source`, and in the project or the workspace that it lies in."""
    folders = [source.parent]
    for folder in source.parents:
        if (file := folder / "pyproject.toml").is_file():
            is_workspace = "workspace" in get_table(read_toml(file), "tool", "uv")
            if is_workspace or source.suffix != ".toml":
                folders.append(folder)
    return next(filter(Path.is_file, (folder / ".python-version" for folder in folders)), None)


def _read_pin(file: Path) -> tuple[int, int] | None:
    """pyenv also allows names here, such as `system`. Those pin nothing."""
    match = re.search(r"^\s*(?:c?python[-@]?|==)?3\.(\d{1,2})(?!\d)", read_text(file), re.MULTILINE)
    return (3, int(match[1])) if match else None

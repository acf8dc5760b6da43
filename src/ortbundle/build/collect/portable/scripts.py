"""The programs that a Linux app's packages install in `bin`, made to run from any path."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from ortbundle._app.common.stored import stays_inside
from ortbundle.build.collect.portable.groups import FileGroup
from ortbundle.build.collect.portable.launchers import CONTENTS
from ortbundle.build.collect.portable.python.base import Places

# This takes only one line, so a script keeps its docstring, its coding line and `from __future__`.
# `env -S` came with coreutils 8.30, which is as old as glibc 2.28.
_SHEBANG = """#!/usr/bin/env -S /bin/sh -c 'exec "${{0%/*}}/../{interpreter}" -E -- "$0" "$@"'\n"""
#: What a script in a wheel has in place of an interpreter's path.
_PLACEHOLDER = b"#!python"
_FUNCTION = re.compile(r"([\w.]+) *: *((\w+)[\w.]*)")
_FOR_ENTRY_POINT = """\
import sys

if __name__ == "__main__":
    from {0} import {2}

    sys.exit({1}())
"""


def make_scripts(groups: Sequence[FileGroup], places: Places) -> dict[str, bytes]:
    """Return them by their paths from the top of the app."""
    if places.os == "windows":
        return {}
    files = {group.get_place(path): file for group in groups for path, file in group.files.items()}
    codes: dict[str, bytes] = {}
    for place, file in files.items():
        if place.endswith(".dist-info/entry_points.txt") and _lies_in(place, places.site, depth=2):
            codes.update(_iter_entry_points(file.parent))
    codes = {name: code for name, code in codes.items() if f"{places.scripts}/{name}" not in files}
    for place, file in files.items():
        if _lies_in(place, places.scripts, depth=1):
            with file.open("rb") as script:
                if script.readline(256).startswith(_PLACEHOLDER):
                    codes[posixpath.basename(place)] = script.read()
    shebang = _SHEBANG.format(interpreter=places.interpreter).encode()
    return {f"{CONTENTS}/{places.scripts}/{name}": shebang + code for name, code in codes.items()}


def _lies_in(place: str, folder: str, *, depth: int) -> bool:
    return place.rsplit("/", depth)[0] == folder


def _iter_entry_points(info: Path) -> Iterator[tuple[str, bytes]]:
    for point in PathDistribution(info).entry_points:
        is_program = point.group in ("console_scripts", "gui_scripts")
        is_file_name = stays_inside(point.name) and "/" not in point.name
        if is_program and is_file_name and (function := _FUNCTION.match(point.value)):
            yield point.name, _FOR_ENTRY_POINT.format(*function.groups()).encode()

"""Tell the author which files near the app's own do not ship, and how to ship them."""

import glob
import json
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ortbundle._app.common.text import first_few
from ortbundle.build.project.folders import LeftOut, is_hidden
from ortbundle.build.project.selection import AppFiles
from ortbundle.diagnostics.findings import Finding, diagnose

_LINES_SHOWN = 20


def report_left_out(files: AppFiles, added: Iterable[str], pyproject: Path | None) -> list[Finding]:
    """Report what does not ship, except for the paths and patterns `added` with `add-data`."""
    named = {Path(path).resolve() for entry in added for path in (entry, *glob.glob(entry))}
    shipped_folders = files.list_shipped_folders()
    parents_of_named = {folder for path in named for folder in path.parents}
    rows: dict[Path, LeftOut] = {}
    for row in files.list_left_out():
        widened = _widen_to_folder(row, shipped_folders)
        if widened.path not in rows:
            path = row.path.resolve()
            if path not in parents_of_named and named.isdisjoint((path, *path.parents)):
                rows[widened.path] = widened
    if not rows:
        return []
    # A hidden file is the least likely to be wanted.
    ordered = sorted(rows.values(), key=lambda row: is_hidden(row.place))
    lines = [f"{_format_add_data(row, pyproject)}  # {row.reason}" for row in ordered]
    how = f"to add-data under [tool.ortbundle] in {pyproject}" if pyproject else "to the command"
    return [
        diagnose(
            "files-left-out",
            "these files and folders are beside the app's own, and do not ship",
            f"if the app needs one, and it holds no secret, add it {how}",
            first_few(lines, _LINES_SHOWN),
        )
    ]


def _widen_to_folder(row: LeftOut, shipped_folders: set[PurePosixPath]) -> LeftOut:
    """Return the outermost folder around a file in which nothing ships.

    A hidden file or folder is not widened, because `add-data` must name it itself.
    """
    path, place = row.path, row.place
    while (
        place.parent not in shipped_folders
        and place.parent.name == path.parent.name
        and not place.name.startswith(".")
    ):
        path, place = path.parent, place.parent
    return LeftOut(path, place, row.reason)


def _format_add_data(row: LeftOut, pyproject: Path | None) -> str:
    try:
        path = Path(os.path.relpath(row.path, pyproject.parent if pyproject else os.curdir))
    except ValueError:
        # It is on another drive.
        path = row.path
    destination = row.place if row.path.is_dir() else row.place.parent
    entry = json.dumps(f"{path.as_posix()}:{destination}", ensure_ascii=False)
    return f"add-data = [{entry}]" if pyproject else f"--add-data {entry}"

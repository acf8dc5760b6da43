"""Find a bundle's top, and its contents folder: the one with its libraries and its manifest.

The contents folder is the top, or a folder directly in that. A spec may give it any name.
"""

import json
import os
from pathlib import Path

from ortbundle._app.common import manifest, stored
from ortbundle.bundle import carchive
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary import read

PYINSTALLER_MARKER = "base_library.zip"
#: `vendor` writes this before the manifest, so it also marks a folder where `vendor` was stopped.
VENDOR_MARKER = "ortbundle-vendor.json"
_MARKERS = (manifest.NAME, VENDOR_MARKER, PYINSTALLER_MARKER)
_USUAL_NAME = "_internal"


def locate(given: Path, command: str, scratch: Path | None) -> tuple[Path, Path]:
    """Return the top and the contents folder for a folder or a program that a user has named.

    With `scratch`, `given` must be a single app, and a one-file program is unpacked into `scratch`.
    Without it, `given` may hold several apps, and the first one's contents folder is returned.
    """
    top = given
    if not given.is_dir():
        if not read(given).executable:
            raise BadInput(f"{given} is a library; for what it needs, use: ortbundle deps FILE")
        # The program of a vendored folder may lie deeper, as in `bin`.
        vendored = (folder for folder in given.parents[:3] if (folder / VENDOR_MARKER).is_file())
        unpacked = scratch and carchive.unpack_onefile(given, scratch)
        top = scratch if scratch and unpacked else next(vendored, given.parent)
    elif os.path.lexists(given / manifest.NAME) and (whole := find_top(given)) != given:
        raise BadInput(f"{given} is only a part of an app; try: ortbundle {command} {whole}")

    found = _find_contents(top)
    contents, suggestion = found or top, None
    if found is None:
        suggestion = _find_app_below(top, one_app=bool(scratch))
    elif scratch:
        contents, suggestion = _choose_contents(top, given, found)
    if suggestion:
        raise BadInput(f"{given} holds apps and is not one; try: ortbundle {command} {suggestion}")
    return top, contents


def find_top(contents: Path) -> Path:
    """Return the top of the app that this contents folder belongs to."""
    listed, name = read_listing(contents), contents.name
    inner = f"{name}/{manifest.LISTING}" in listed if listed else name == _USUAL_NAME
    return contents.parent if inner else contents


def read_listing(contents: Path) -> set[str]:
    """Return the paths of the files that a build made, or none if its listing cannot be read."""
    try:
        text = stored.read_bytes(contents / manifest.LISTING, manifest.MAX_LISTING_BYTES)
        return {path for path in json.loads(text) if isinstance(path, str)}
    except (OSError, *stored.DAMAGED):
        return set()


def is_made_by_pyinstaller(contents: Path) -> bool:
    return os.path.lexists(contents / PYINSTALLER_MARKER)


def find_contents_above(folder: Path) -> Path | None:
    return next(filter(_is_contents, (folder, *folder.parents)), None)


def find_contents_below(top: Path) -> dict[str, Path]:
    return {folder.name: folder for folder in _list_subfolders(top) if _is_contents(folder)}


def find_program_contents(program: Path, beside: dict[str, Path]) -> Path | None:
    """Return the contents folder that `program` uses, out of those `beside` it."""
    # A folder with an unusual name may be another app's. Only then is the program read, which is
    # slow.
    unusual = beside.keys() - {_USUAL_NAME}
    return beside.get((carchive.read_contents_name(program) if unusual else None) or _USUAL_NAME)


def find_all_contents(top: Path) -> list[Path]:
    """Return the contents folders of our apps at `top`, and then of those in its other folders."""
    near = find_folders_containing(top, manifest.NAME)
    others = (folder for folder in _list_subfolders(top) if folder not in near)
    return near + [
        home for folder in others for home in find_folders_containing(folder, manifest.NAME)
    ]


def find_folders_containing(top: Path, name: str) -> list[Path]:
    """Return those of `top` and its direct subfolders that contain `name`."""
    return [folder for folder in (top, *_list_subfolders(top)) if os.path.lexists(folder / name)]


def _find_contents(top: Path) -> Path | None:
    """Prefer ortbundle's contents folder to that of another frozen tool in the same folder."""
    return next(
        (folder for mark in _MARKERS for folder in find_folders_containing(top, mark)), None
    )


def _find_app_below(top: Path, *, one_app: bool) -> Path | None:
    """Return an app that was probably meant: one in `dist`, or two folders down in a project."""
    near = _list_subfolders(top)
    below = (*near, *(inner for outer in near for inner in _list_subfolders(outer)))
    ours = next(
        (folder for folder in below if find_folders_containing(folder, manifest.NAME)), None
    )
    if one_app and (any_app := next(filter(_find_contents, near), None)):
        return ours or any_app
    # Another app, such as an Electron shell, may have one of ours deeper inside it.
    is_project = any(next(top.glob(sign), None) for sign in ("*.spec", "pyproject.toml", ".git"))
    return ours if ours in near or is_project else None


def _choose_contents(top: Path, given: Path, found: Path) -> tuple[Path, Path | None]:
    """Choose the contents folder of `given`, where `top` may have those of several apps.

    The second result is None, or the path to suggest to the user if `given` is ambiguous.
    """
    homes = find_folders_containing(top, manifest.NAME)
    # If `top` is an app itself, apps in deeper folders are its tools and do not compete.
    candidates = homes if find_top(found) == top else find_all_contents(top)
    if top in homes or not homes or len(candidates) == 1:
        return found, None
    # Only a program can say which contents folder is its own.
    for program in [given] if given.is_file() else filter(Path.is_file, sorted(top.iterdir())):
        if (named := carchive.read_contents_name(program)) and top / named in homes:
            return top / named, None if program == given else program
    return found, found


def _is_contents(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKERS)


def _list_subfolders(top: Path) -> list[Path]:
    """Links are left out, as they may lead outside what ships."""
    try:
        with os.scandir(top) as entries:
            return sorted(top / e.name for e in entries if e.is_dir(follow_symlinks=False))
    except OSError:
        return []

"""Find a bundle's top, and its contents folder: the one with its libraries and its manifest.

The contents folder is the top, or a folder directly in that. A spec may give it any name.
"""

import json
import os
from pathlib import Path

from ortbundle.binary import read
from ortbundle.bundle import archive
from ortbundle.findings import BadInput
from ortbundle.runtime import manifest, stored

PYINSTALLERS_MARK = "base_library.zip"
#: `vendor` writes this first and the manifest last.
VENDORS_MARK = "ortbundle-vendor.json"
_MARKS = (manifest.NAME, VENDORS_MARK, PYINSTALLERS_MARK)
_USUAL_NAME = "_internal"


def locate(given: Path, command: str, scratch: Path | None) -> tuple[Path, Path]:
    """Return the top and the contents folder for a folder or a program that a user has named.

    With `scratch`, it has to be one app, and a one-file program is unpacked there. Without, it may
    hold several, and the first stands for all.
    """
    top = given
    if not given.is_dir():
        if not read(given).executable:
            raise BadInput(f"{given} is a library; for what it needs, use: ortbundle deps FILE")
        # The program of a vendored folder may lie deeper, as in `bin`.
        vendored = (folder for folder in given.parents[:3] if (folder / VENDORS_MARK).is_file())
        unpacked = scratch and archive.unpack_onefile(given, scratch)
        top = scratch if scratch and unpacked else next(vendored, given.parent)
    elif os.path.lexists(given / manifest.NAME) and (whole := top_of(given)) != given:
        raise BadInput(f"{given} is only a part of an app; try: ortbundle {command} {whole}")

    found = _contents_at(top)
    contents, instead = found or top, None
    if found is None:
        instead = _app_below(top, one_app=bool(scratch))
    elif scratch:
        contents, instead = _among_several(top, given, found)
    if instead:
        raise BadInput(f"{given} holds apps and is not one; try: ortbundle {command} {instead}")
    return top, contents


def top_of(contents: Path) -> Path:
    """Return the top of the app that has this contents folder, as far as that tells."""
    listed, name = listing(contents), contents.name
    inner = f"{name}/{manifest.LISTING}" in listed if listed else name == _USUAL_NAME
    return contents.parent if inner else contents


def listing(contents: Path) -> set[str]:
    """Return the paths of all that a build made. A listing that is gone or damaged has none."""
    try:
        text = stored.read_bytes(contents / manifest.LISTING, manifest.MAX_LISTING_BYTES)
        return {path for path in json.loads(text) if isinstance(path, str)}
    except (OSError, *stored.DAMAGED):
        return set()


def by_pyinstaller(contents: Path) -> bool:
    return os.path.lexists(contents / PYINSTALLERS_MARK)


def contents_above(folder: Path) -> Path | None:
    return next(filter(_is_contents, (folder, *folder.parents)), None)


def contents_below(top: Path) -> dict[str, Path]:
    return {folder.name: folder for folder in _subfolders(top) if _is_contents(folder)}


def contents_of(program: Path, beside: dict[str, Path]) -> Path | None:
    """Return the program's own among the contents folders `beside` it."""
    # One with an unusual name may as well be another app's. Asking the program is slow.
    unusual = beside.keys() - {_USUAL_NAME}
    return beside.get((archive.contents_name(program) if unusual else None) or _USUAL_NAME)


def with_manifests(top: Path) -> list[Path]:
    """Return the contents folders of our apps at `top`, and then of those in its other folders."""
    near = holding(top, manifest.NAME)
    others = (folder for folder in _subfolders(top) if folder not in near)
    return near + [home for folder in others for home in holding(folder, manifest.NAME)]


def holding(top: Path, name: str) -> list[Path]:
    """Return each place where a contents folder could be that has an entry `name`."""
    return [folder for folder in (top, *_subfolders(top)) if os.path.lexists(folder / name)]


def _contents_at(top: Path) -> Path | None:
    """Ours comes before that of a frozen tool which ships in the same folder."""
    return next((folder for mark in _MARKS for folder in holding(top, mark)), None)


def _app_below(top: Path, *, one_app: bool) -> Path | None:
    """Return an app that was probably meant: one in `dist`, or two folders down in a project."""
    near = _subfolders(top)
    below = (*near, *(inner for outer in near for inner in _subfolders(outer)))
    ours = next((folder for folder in below if holding(folder, manifest.NAME)), None)
    if one_app and (any_app := next(filter(_contents_at, near), None)):
        return ours or any_app
    # Another app, such as an Electron shell, may have one of ours deeper inside it.
    is_project = any(next(top.glob(sign), None) for sign in ("*.spec", "pyproject.toml", ".git"))
    return ours if ours in near or is_project else None


def _among_several(top: Path, given: Path, found: Path) -> tuple[Path, Path | None]:
    """Return the contents folder that `given` means, and what to give instead if none does."""
    homes = holding(top, manifest.NAME)
    # An app's own folder may also hold a tool, and a folder that only holds apps is none.
    rivals = homes if top_of(found) == top else with_manifests(top)
    if top in homes or not homes or len(rivals) == 1:
        return found, None
    # Only a program can say which contents folder is its own.
    for program in [given] if given.is_file() else filter(Path.is_file, sorted(top.iterdir())):
        if (named := archive.contents_name(program)) and top / named in homes:
            return top / named, None if program == given else program
    return found, found


def _is_contents(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def _subfolders(top: Path) -> list[Path]:
    """Links are left out, as they may lead outside what ships."""
    try:
        with os.scandir(top) as entries:
            return sorted(top / e.name for e in entries if e.is_dir(follow_symlinks=False))
    except OSError:
        return []

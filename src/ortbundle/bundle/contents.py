"""Find a bundle's contents folder: the one with its libraries and its manifest.

It is the top of what ships, or a folder directly in that. A spec may give it any name.
"""

import os
from pathlib import Path

from ortbundle.bundle import listing
from ortbundle.findings import BadInput
from ortbundle.runtime import manifest

USUAL_NAME = "_internal"
PYINSTALLERS_MARK = "base_library.zip"
#: `vendor` writes this first and the manifest last.
VENDORS_MARK = "ortbundle-vendor.json"
_MARKS = (manifest.NAME, VENDORS_MARK, PYINSTALLERS_MARK)


def is_contents(folder: Path) -> bool:
    return any(os.path.lexists(folder / mark) for mark in _MARKS)


def by_pyinstaller(folder: Path) -> bool:
    return os.path.lexists(folder / PYINSTALLERS_MARK)


def top_of(contents: Path) -> Path:
    """Return the top of the app that has this contents folder, as far as that tells."""
    listed = listing.read(contents)
    inner = f"{contents.name}/{listing.NAME}" in listed if listed else contents.name == USUAL_NAME
    return contents.parent if inner else contents


def refuse_part(folder: Path, command: str) -> None:
    """Raise `BadInput` for a contents folder that was given in the place of its app."""
    if os.path.lexists(folder / manifest.NAME) and (top := top_of(folder)) != folder:
        raise BadInput(f"{folder} is only a part of an app; try: ortbundle {command} {top}")


def with_manifests(top: Path) -> list[Path]:
    """Return the contents folders of our apps at `top`, and then of those in its other folders."""
    near = holding(top, manifest.NAME)
    others = (folder for folder in subfolders(top) if folder not in near)
    return near + [home for folder in others for home in holding(folder, manifest.NAME)]


def app_below(folder: Path) -> Path | None:
    """Return an app of ours in `folder`, as in `dist`, or in a folder there, as in a project."""
    near = subfolders(folder)
    for top in (*near, *(inner for outer in near for inner in subfolders(outer))):
        if holding(top, manifest.NAME):
            return top
    return None


def find(top: Path) -> Path | None:
    """Ours comes before that of a frozen tool which ships in the same folder."""
    return next((folder for mark in _MARKS for folder in holding(top, mark)), None)


def holding(top: Path, name: str) -> list[Path]:
    """Return each place where a contents folder could be that has an entry `name`."""
    return [folder for folder in (top, *subfolders(top)) if os.path.lexists(folder / name)]


def subfolders(top: Path) -> list[Path]:
    """Links are left out, as they may lead outside what ships."""
    try:
        with os.scandir(top) as entries:
            return sorted(top / e.name for e in entries if e.is_dir(follow_symlinks=False))
    except OSError:
        return []

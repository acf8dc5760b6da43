"""List what a build made, so that the next deletes nothing else, and damage is noticed."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ortbundle.bundle.locate import PYINSTALLERS_MARK, by_pyinstaller, holding, listing
from ortbundle.bundle.model import Bundle
from ortbundle.findings import Fault, diagnose
from ortbundle.install import filesystem
from ortbundle.install.cache import identity
from ortbundle.install.staging import replacing
from ortbundle.parallel import map_files
from ortbundle.runtime import hashes, host
from ortbundle.runtime.content import Content, content
from ortbundle.runtime.manifest import LISTING
from ortbundle.runtime.text import first_few

_LITTER = ("__pycache__", ".DS_Store", "Thumbs.db", "desktop.ini")
_SHOWN = 10
#: The files that have been hashed, by path and `identity`.
Known = dict[tuple[object, ...], Content]


def refuse_foreign(output: Path, new: Path, is_frozen: Callable[[Path], bool]) -> None:
    """Raise `Fault` if replacing `output` with `new` would delete a file that no build made."""
    if foreign := _foreign(output, new, is_frozen):
        message = f"replacing {output} would delete files that no build made"
        fix = "move them away, or choose another folder with: -- --distpath DIR"
        other = "have them deleted with: -- --noconfirm"
        raise Fault(diagnose("output-not-ours", message, fix, first_few(foreign, _SHOWN), other))


def write_listing(output: Path, contents: Path, known: Known | None = None) -> None:
    """Write the listing, and for an app the hashes. What is in `known` is not read again."""
    names = (LISTING, hashes.NAME) if by_pyinstaller(contents) else (LISTING,)
    paths = {*_files(output), *((contents / name).relative_to(output).as_posix() for name in names)}
    _write(contents / LISTING, json.dumps(sorted(paths), indent=0).encode())
    if hashes.NAME in names:
        # The manifest has the hashes of the vendored files, which are most of the bytes.
        described = Bundle(output, contents).manifest
        vendored = (*(f.path for f in described.files), *(link.path for link in described.links))
        others = {contents / path for path in (hashes.NAME, *vendored)}
        own = [path for path in paths if output / path not in others]
        found = map_files(partial(_entry, output, {} if known is None else known), own)
        entries = {path: entry for path, entry in zip(own, found, strict=True) if entry}
        inner = "" if contents == output else contents.name
        _write(contents / hashes.NAME, hashes.dumps(entries, inner))


def _entry(output: Path, known: Known, relative: str) -> hashes.Entry | None:
    if (path := output / relative).is_symlink():
        return os.readlink(path).replace(os.sep, "/")
    if not path.is_file():
        return None
    if (key := (relative, *identity(path))) not in known:
        known[key] = content(path)
    return known[key]


def _write(path: Path, text: bytes) -> None:
    if not filesystem.holds(path, text):
        with replacing(path) as new:
            new.write_bytes(text)


def _foreign(output: Path, new: Path, is_frozen: Callable[[Path], bool]) -> list[str]:
    if host.is_link(output) or not output.exists():
        return []
    if not output.is_dir():
        return [] if is_frozen(output) else [output.name]
    files = sorted(_files(output))
    for home in holding(output, LISTING):
        if made := listing(home):
            return [path for path in files if path not in made]
    # Plain PyInstaller leaves no listing. Its part is the contents folder and the programs, and
    # where the contents are at the top, what this build would put there too.
    homes = holding(output, PYINSTALLERS_MARK)
    theirs = {entry.name for entry in output.iterdir() if entry in homes or is_frozen(entry)}
    theirs |= set(_files(new)) if output in homes else set()
    return [path for path in files if theirs.isdisjoint((path, path.partition("/")[0]))]


def _files(top: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in _LITTER]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        for name in (*names, *links):
            if name not in _LITTER and not name.startswith((f".{LISTING}", f".{hashes.NAME}")):
                yield Path(folder, name).relative_to(top).as_posix()

"""Keep the archives of another release in `earlier/VERSION`, before new ones take their names.

The names stay the same from one release to the next, so scripts and links find the newest.
"""

import itertools
import json
import os
import re
import shutil
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from ortbundle._app.common import manifest
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import name_sibling, staging
from ortbundle.native.binary.fingerprint import same_content, sha256_of
from ortbundle.release.destination import Destination, is_empty_file, read_checksums
from ortbundle.release.formats import Format

_FOLDER = "earlier"
_MAX_LABEL = 100


def keep_earlier_release(
    destination: Destination, new: Path, archive_format: Format, app: str, *, compare_files: bool
) -> Path | None:
    """Return where the destination's archives were kept, or None if `new` is the same release.

    `app` is the new release's name and version. Where the old release has the same,
    `compare_files` lets their files decide.
    """
    destination.check_ownership()
    old_archives = [path for path in destination.list_archives() if not is_empty_file(path)]
    new_checksums = read_checksums(new / destination.checksums.name)
    if not old_archives or read_checksums(destination.checksums) == new_checksums:
        return None
    try:
        old_app = _read_app(old_archives, archive_format)
        if old_app == app:
            if not compare_files:
                return None
            if _have_same_files(old_archives, [new / n for n in new_checksums], archive_format):
                return None
    except Exception:
        # Each decoder has errors of its own. An archive that cannot be read is kept.
        old_app = ""
    label = _parse_version(old_app) or sha256_of(destination.checksums)[:12]
    return _link_into(destination.folder / _FOLDER, label, [*old_archives, destination.checksums])


def _read_app(archives: Iterable[Path], archive_format: Format) -> str:
    """Return the name and version in the archives' manifest. It comes before the large files."""
    for path in archives:
        with closing(archive_format.read_files(path)) as files:
            for name, content in files:
                if name.endswith(f"/{manifest.NAME}") and name.count("/") <= 2:
                    return str(json.loads(content.read(manifest.MAX_BYTES)).get("app", ""))
    return ""


def _parse_version(app: str) -> str:
    """Return the version as the name of a folder, or nothing if there is none."""
    match = re.search(r" (v?\d\S*)$", app)
    return re.sub(r"[^A-Za-z0-9.+-]", "_", match[1])[:_MAX_LABEL].rstrip(".") if match else ""


def _have_same_files(old: Iterable[Path], new: Iterable[Path], archive_format: Format) -> bool:
    def hash_files(archives: Iterable[Path]) -> Generator[tuple[str, str], None, None]:
        for path in archives:
            for name, content in archive_format.read_files(path):
                if f"/{manifest.RECEIPTS}/" not in name:
                    yield name, sha256_of(content)

    # Windows cannot replace an archive that is still open.
    with closing(hash_files(old)) as old_files, closing(hash_files(new)) as new_files:
        return all(one == other for one, other in itertools.zip_longest(old_files, new_files))


def _link_into(parent: Path, label: str, files: Sequence[Path]) -> Path:
    """The files also stay where they are, so a run that is killed here loses nothing."""
    folder = parent / label
    for number in itertools.count(2):
        if not os.path.lexists(folder):
            break
        if all(os.path.isfile(folder / f.name) and same_content(f, folder / f.name) for f in files):
            return folder
        folder = parent / f"{label}-{number}"
    parent.mkdir(exist_ok=True)
    with staging(name_sibling(folder, "new")) as new:
        new.mkdir()
        for file in files:
            try:
                os.link(file, new / file.name)
            except OSError:
                # FAT and some network drives have no hard links.
                shutil.copy2(file, new)
        filesystem.rename(new, folder)
    return folder

"""Keep the archives of another release in `earlier/VERSION`, before new ones take their names.

The names stay the same from one release to the next, so scripts and links find the newest.
"""

import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from ortbundle._app.common import manifest
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import name_sibling, staging
from ortbundle.native.binary.fingerprint import same_content, sha256_of
from ortbundle.release.destination import Destination, is_empty_file, is_hosted_zip, read_checksums
from ortbundle.release.formats import Format

_FOLDER = "earlier"
_MAX_LABEL = 100
#: Takes the old files and the new ones, and returns the old ones' version. The result is empty if
#: the version is not known, and None if the old files need not be kept.
VersionFinder = Callable[[list[Path], list[Path]], str | None]


def keep_earlier_release(
    destination: Destination, new: Path, written: Mapping[str, str], find_version: VersionFinder
) -> Path | None:
    """Return where the destination's archives were kept, or None if they were not.

    `written` has the hashes of the new archives, which are in the folder `new`.
    """
    destination.check_ownership()
    old = [path for path in destination.list_archives() if not is_empty_file(path)]
    listed = read_checksums(destination.checksums)
    if not old or {path.name: listed.get(path.name) for path in old} == written:
        return None
    version = find_version(old, [new / name for name in written])
    if version is None:
        return None
    label = re.sub(r"[^A-Za-z0-9.+-]", "_", version)[:_MAX_LABEL].rstrip(".")
    label = label or sha256_of(destination.checksums)[:12]
    # The kept checksum file lists the zips of the GPU packs too.
    zips = (destination.folder / name for name in listed if is_hosted_zip(name))
    files = dict.fromkeys([*old, *filter(Path.is_file, zips), destination.checksums])
    return _link_into(destination.folder / _FOLDER, label, list(files))


def find_archived_version(
    old: list[Path], new: list[Path], archive_format: Format, app: str, *, compare_files: bool
) -> str | None:
    """A `VersionFinder` for archives. `app` is the new release's name and version.

    Where the old release has the same, `compare_files` lets their files decide.
    """
    try:
        old_app = _read_app(old, archive_format)
        if old_app == app and (not compare_files or _have_same_files(old, new, archive_format)):
            return None
    except Exception:
        # Each decoder has errors of its own. An archive that cannot be read is kept.
        return ""
    match = re.search(r" (v?\d\S*)$", old_app)
    return match[1] if match else ""


def _read_app(archives: Iterable[Path], archive_format: Format) -> str:
    """Return the name and version in the archives' manifest. It comes before the large files."""
    for path in archives:
        with closing(archive_format.read_files(path)) as files:
            for name, content in files:
                if name.endswith(f"/{manifest.NAME}") and name.count("/") <= 2:
                    return str(json.loads(content.read(manifest.MAX_BYTES)).get("app", ""))
    return ""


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

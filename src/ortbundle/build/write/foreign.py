"""Refuse to replace an earlier output if that would lose a file that no build wrote.

A file may be deleted if a build wrote it and it is unchanged, or if its bytes exist elsewhere.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from pathlib import Path

from ortbundle._app.common import hashes, host, manifest, store
from ortbundle._app.common.content import hash_content
from ortbundle._app.common.pack import OWN_ARCHIVES
from ortbundle._app.common.text import first_few
from ortbundle.build.write.licences import LICENCES
from ortbundle.build.write.output import walk_output
from ortbundle.bundle import carchive, locate
from ortbundle.bundle.files import map_files
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Fault, diagnose
from ortbundle.native.binary.fingerprint import same_content, sha256_of

#: What every build generates anew in the contents folder. Nobody edits these.
_GENERATED = (
    locate.PYINSTALLER_MARKER,
    manifest.NAME,
    manifest.SBOM,
    manifest.LISTING,
    hashes.NAME,
)
#: Every build fills these folders anew too, but an author may add a file to them.
_GENERATED_FOLDERS = (LICENCES, OWN_ARCHIVES)
_SHOWN = 10


def refuse_foreign(output: Path, new: Path, sources: Mapping[str, Path] | None = None) -> None:
    """Raise `Fault` if replacing the app at `output` with `new` would lose a file.

    `sources` has the original of each file that was collected, by its path in the output. It
    accounts for the files of plain PyInstaller, which records no hashes.
    """
    if host.is_link(output) or not output.exists():
        return
    if not output.is_dir():
        _raise_if_any(output, [] if carchive.has_embedded_archive(output) else [output.name])
        return
    # A file that was linked into the new output is safe, and need not be hashed.
    paths = [path for path in walk_output(output) if not _is_same_file(output, new, path)]
    earlier = _EarlierOutput(output, set(paths))

    def is_lost(relative: str) -> bool:
        path = output / relative
        if earlier.has_unchanged(path):
            return False
        copies = filter(None, [new / relative, (sources or {}).get(relative)])
        return not (any(_is_copy(path, copy) for copy in copies) or earlier.has_vendored(path))

    _raise_if_any(output, _find_lost(paths, is_lost))


def refuse_foreign_in_pack(folder: Path, new: Path | None) -> None:
    """Raise `Fault` if deleting a GPU pack's folder, or replacing it with `new`, loses a file."""
    pack = store.read_record(str(folder))
    hashes_by_path = {member.path: member.sha256 for member in pack.members} if pack else {}

    def is_lost(relative: str) -> bool:
        path = folder / relative
        if relative == store.RECORD or _is_link_within(path, folder):
            return False
        if new and _is_copy(path, new / relative):
            return False
        return not (path.is_file() and hashes_by_path.get(relative) == sha256_of(path))

    _raise_if_any(folder, _find_lost(walk_output(folder), is_lost))


def _find_lost(found: Iterable[str], is_lost: Callable[[str], bool]) -> list[str]:
    """Test the files in parallel, because a test may hash a whole library."""
    paths = sorted(found)
    return list(compress(paths, map_files(is_lost, paths)))


class _EarlierOutput:
    def __init__(self, top: Path, wanted: set[str]) -> None:
        """Only the files in `wanted` are checked, and may be asked about."""
        self._top = top
        marks = (manifest.LISTING, locate.PYINSTALLER_MARKER)
        folders = [folder for mark in marks for folder in locate.find_folders_containing(top, mark)]
        contents = folders[0] if folders else top
        listing = locate.read_listing(contents)
        listed = {top / path for path in listing & wanted}
        # Plain PyInstaller writes no listing, so nothing tells our files there from added ones.
        generated = _GENERATED if listing else (*_GENERATED, *_GENERATED_FOLDERS)
        self._generated = [contents / name for name in generated] if folders else []
        self._vendored = {contents / f.path: f for f in Bundle(top, contents).manifest.files}

        faults = hashes.find_bad_files(str(contents), map_files, only=wanted)
        self._has_hashes = faults is not None and hashes.NAME not in faults
        if faults is None:
            # The first format has no hashes. Its listing was the last file that a build wrote.
            changed = {path for path in listed if _is_newer(path, contents / manifest.LISTING)}
        elif self._has_hashes:
            changed = {Path(os.path.normpath(contents / path)) for path in faults}
        else:
            changed = listed
        self._unchanged = listed - changed - self._vendored.keys()

    def has_unchanged(self, path: Path) -> bool:
        if path in self._unchanged or _is_link_within(path, self._top):
            return True
        if any(map(path.is_relative_to, self._generated)):
            return True
        return (
            not self._has_hashes
            and path.parent == self._top
            and carchive.has_embedded_archive(path)
        )

    def has_vendored(self, path: Path) -> bool:
        """Say whether a file is an intact vendored library. This is slow, so call it last."""
        file = self._vendored.get(path)
        return file is not None and path.is_file() and hash_content(path).sha256 == file.sha256


def _is_same_file(one: Path, other: Path, relative: str) -> bool:
    try:
        return os.path.samestat(os.lstat(f"{one}/{relative}"), os.lstat(f"{other}/{relative}"))
    except OSError:
        return False


def _is_link_within(path: Path, top: Path) -> bool:
    return path.is_symlink() and Path(os.path.realpath(path)).is_relative_to(top.resolve())


def _is_newer(path: Path, other: Path) -> bool:
    return path.is_file() and path.stat().st_mtime_ns > other.stat().st_mtime_ns


def _is_copy(path: Path, other: Path) -> bool:
    return path.is_file() and other.is_file() and same_content(path, other)


def _raise_if_any(output: Path, lost: list[str]) -> None:
    if lost:
        message = f"replacing {output} would delete files that were added or changed since a build"
        fix = "move them away, or choose another folder with: -- --distpath DIR"
        other = "have them deleted with: -- --noconfirm"
        raise Fault(diagnose("output-not-ours", message, fix, first_few(lost, _SHOWN), other))

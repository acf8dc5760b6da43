"""Name the archives, and replace earlier ones only when the new ones are complete.

The checksum file says which archives an earlier run wrote. Only those are replaced or deleted, and
only if they have not changed since. It also lists the zips of hosted GPU packs, which are never
deleted, since apps of earlier releases download them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ortbundle.build.write import filesystem
from ortbundle.build.write.lock import lock_folder
from ortbundle.build.write.staging import commit, name_sibling, staging
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose
from ortbundle.native.binary.fingerprint import sha256_of

_LIKE_AN_ARCHIVE = re.compile(
    r".*\.(zip|7z|rar|tar|t[gbx]z|tzst|gz|bz2|xz|zst)", re.IGNORECASE | re.DOTALL
)
_LIKE_AN_INSTALLER = re.compile(r".*\.(deb|exe|msi|rpm)", re.IGNORECASE | re.DOTALL)
#: The name of a GPU pack's zip ends with a hash of its members.
_HOSTED_ZIP = re.compile(r"[^/\\]+-[0-9a-f]{16}\.zip")
_MAX_CHECKSUMS_BYTES = 1 << 20


class Destination:
    """Where the archives of one release go. An installer is treated as a single archive."""

    def __init__(self, folder: Path, stem: str, suffix: str, top: Path) -> None:
        if not stem.isprintable() or "\\" in stem:
            raise BadInput(f"{stem} cannot be listed in a checksum file; choose a name with -o")
        if Path(os.path.realpath(folder)).is_relative_to(top):
            raise BadInput(f"-o: {folder} is inside {top}; choose a place outside the app")
        if os.path.lexists(folder) and not folder.is_dir():
            raise BadInput(f"-o: {folder} is not a folder; give a folder, or a new name for one")
        self.folder = folder
        #: The archive, unless it has to be split into parts.
        self.archive = folder / f"{stem}{suffix}"
        self.checksums = folder / f"{stem}{suffix}.sha256"
        stem, suffix = (re.escape(os.path.normcase(text)) for text in (stem, suffix))
        self._archive_name = re.compile(rf"{stem}(\.part\d+of\d+)?{suffix}")
        #: Holds a whole set of new archives until all of them have been moved into `folder`.
        self._ready = name_sibling(self.archive, "whole")
        self._hashes: dict[tuple[object, ...], str] = {}

    @classmethod
    def for_archive(cls, output: Path | None, top: Path, system: str, suffix: str) -> "Destination":
        """`output` is an archive if it is named like one, and otherwise a folder."""
        if output is None or not _is_named_like(_LIKE_AN_ARCHIVE, output):
            return cls(output or top.parent, top.name, suffix, top)
        stem = output.name.removesuffix(suffix)
        if stem in ("", output.name):
            system = system.capitalize()
            raise BadInput(f"-o {output}: an app for {system} is packed as NAME{suffix}")
        return cls(output.parent, stem, suffix, top)

    @classmethod
    def for_installer(cls, output: Path | None, top: Path, name: str) -> "Destination":
        patterns = (_LIKE_AN_ARCHIVE, _LIKE_AN_INSTALLER)
        if output and any(_is_named_like(pattern, output) for pattern in patterns):
            raise BadInput(f"-o {output}: with --installer, give a folder; the file is {name}")
        return cls(output or top.parent, *os.path.splitext(name), top)

    @contextlib.contextmanager
    def replacing(self, on_wait: Callable[[str], None]) -> Iterator[Path]:
        """Yield a folder for the new archives and their checksum file, then move them in."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with lock_folder(self.folder, on_wait):
            self.check_ownership()
            # An earlier run may have been killed while it moved its archives in.
            self._move_in()
            with staging(name_sibling(self.archive, "new")) as new:
                new.mkdir()
                yield new
                self.check_ownership()
                try:
                    commit(new, self._ready, name_sibling(self.archive, "old"))
                    self._move_in()
                except KeyboardInterrupt:
                    self._move_in()
                    raise

    def list_archives(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if self._is_archive(path.name))

    def check_ownership(self) -> None:
        """Raise `Fault` unless each file that the new ones would replace is as `pack` wrote it."""
        listed = read_checksums(self.checksums)
        # A killed run may have moved some of these in, and not yet its checksum file.
        pending = read_checksums(self._ready / self.checksums.name)
        for path in self.list_archives():
            if is_empty_file(path):
                continue
            if not _is_regular_file(path):
                raise output_not_ours(
                    path, "is a folder" if path.is_dir() else "is not a regular file"
                )
            expected = {sums[path.name] for sums in (listed, pending) if path.name in sums}
            if not expected:
                raise output_not_ours(path, f"{self.checksums.name} does not list it")
            if self._hash(path) not in expected:
                raise output_not_ours(path, "has changed since it was packed")
        if os.path.lexists(self.checksums) and not is_empty_file(self.checksums):
            others = [name for name in listed if not self._is_archive(name)]
            is_ours = len(others) < len(listed) and all(map(is_hosted_zip, others))
            if not (is_ours and filesystem.has_content(self.checksums, format_checksums(listed))):
                raise output_not_ours(self.checksums, "is not as 'ortbundle pack' writes it")

    def _move_in(self) -> None:
        """Several files cannot be swapped at once, so this can be run again from any point."""
        if names := read_checksums(self._ready / self.checksums.name):
            for path in sorted(self._ready.iterdir()):
                if path.name in names:
                    filesystem.replace(path, self.folder / path.name)
            for path in self.list_archives():
                if path.name not in names:
                    filesystem.remove(path)
            filesystem.replace(self._ready / self.checksums.name, self.checksums)
        filesystem.remove(self._ready)

    def _is_archive(self, name: str) -> bool:
        return bool(self._archive_name.fullmatch(os.path.normcase(name)))

    def _hash(self, path: Path) -> str:
        """Hash a file once per run, unless it changes, because archives take gigabytes."""
        status = path.stat()
        key = (path.name, status.st_ino, status.st_size, status.st_mtime_ns)
        if key not in self._hashes:
            self._hashes[key] = sha256_of(path)
        return self._hashes[key]


def read_checksums(path: Path) -> dict[str, str]:
    """Return the hashes in a file of `sha256sum`'s format, by their names."""
    if not _is_regular_file(path):
        return {}
    with path.open("rb") as file:
        lines = re.findall(rb"(?m)^([0-9a-f]{64})  (.+)$", file.read(_MAX_CHECKSUMS_BYTES))
    return {os.fsdecode(name): digest.decode() for digest, name in lines}


def format_checksums(checksums: Mapping[str, str]) -> bytes:
    return os.fsencode("".join(f"{digest}  {name}\n" for name, digest in checksums.items()))


def is_hosted_zip(name: str) -> bool:
    return _HOSTED_ZIP.fullmatch(name) is not None


def is_empty_file(path: Path) -> bool:
    """An empty file may be replaced. Tools such as mktemp create one to reserve a name."""
    return _is_regular_file(path) and path.stat().st_size == 0


def output_not_ours(path: Path, cause: str) -> Fault:
    fix = "delete or move it, or choose another name with -o"
    return Fault(diagnose("output-not-ours", f"{path} is in the way, and {cause}", fix))


def _is_named_like(pattern: re.Pattern[str], output: Path) -> bool:
    return bool(pattern.fullmatch(output.name)) and not output.is_dir()


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()

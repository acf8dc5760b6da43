"""List the entries of a folder, with nothing in the list that depends on the clock or the owner."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from ortbundle._app.common import host
from ortbundle._app.common.manifest import RECEIPTS
from ortbundle.build.write.lock import LOCK_FILE
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.native.binary import try_read

_LARGE_FILE, _BLOCK = 64 << 20, 1 << 20


@dataclass(frozen=True, slots=True)
class Entry:
    #: The path in the archive, with `/`. It begins with the folder's name.
    name: str
    kind: Literal["folder", "file", "link"]
    mode: int
    size: int = 0
    #: Its path on disk, or else its content.
    source: str | bytes = b""
    #: The text of a link.
    target: str = ""
    #: This is not stored. It shows whether the file changes while it is being packed.
    mtime_ns: int = 0

    @property
    def path_in_app(self) -> str:
        return self.name.partition("/")[2]


class EntryReader:
    """Reads an entry's content, and raises `BadInput` if its file has changed since the listing."""

    def __init__(self, entry: Entry, on_read: Callable[[int], None]) -> None:
        self._entry = entry
        self._on_read = on_read
        self._path = entry.source if entry.kind == "file" and isinstance(entry.source, str) else ""
        self._file: BinaryIO = io.BytesIO(entry.source if isinstance(entry.source, bytes) else b"")

    def __enter__(self) -> "EntryReader":
        if self._path:
            try:
                self._file = host.open_to_read(self._path)
            except OSError as error:
                raise _make_read_error(self._path, error) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def read(self, size: int = -1) -> bytes:
        try:
            data = self._file.read(size)
            now = os.fstat(self._file.fileno()) if self._path else None
        except OSError as error:
            raise _make_read_error(self._path, error) from error
        if now and (now.st_size, now.st_mtime_ns) != (self._entry.size, self._entry.mtime_ns):
            raise BadInput(f"{self._path} changed while it was being packed; pack it again")
        self._on_read(len(data))
        return data


def copy_entry(entry: Entry, path: Path, on_read: Callable[[int], None] = lambda _: None) -> None:
    with EntryReader(entry, on_read) as source, path.open("xb") as copy:
        shutil.copyfileobj(source, copy, _BLOCK)


def contents_in_archive(bundle: Bundle) -> str:
    """Return the contents folder as an entry would name it."""
    contents = bundle.contents if bundle.has_manifest else bundle.top
    return contents.relative_to(bundle.top.parent).as_posix()


def list_entries(bundle: Bundle) -> list[Entry]:
    """List the files that the app needs to start first, so that it can report a missing part."""
    contents, manifest = contents_in_archive(bundle), bundle.manifest
    # A folder that was unpacked from parts has their receipts, which do not apply to new archives.
    skipped = {f"{contents}/{RECEIPTS}", f"{bundle.top.name}/{LOCK_FILE}"}
    loaded_late = {
        f"{contents}/{file.path}"
        for file in manifest.files
        if file.path not in manifest.load_at_start
    }

    def rank(entry: Entry) -> tuple[int, int, str]:
        is_small, is_executable = entry.size < _LARGE_FILE, entry.mode & stat.S_IXUSR
        if entry.kind != "file":
            return 0, 0, entry.name
        if entry.name in loaded_late:
            # The largest comes first, so that one which fits no archive is found early.
            return 4, -entry.size, entry.name
        if "/" not in entry.path_in_app and (is_small or is_executable):
            return 1, 0, entry.name
        return 2 if is_small else 3, 0, entry.name

    return sorted(_walk(bundle.top, skipped), key=rank)


def make_entry(path: str, name: str) -> Entry:
    status = os.lstat(path)
    # Windows has no modes, and a Linux program that is packed there must stay executable.
    mode = 0o755 if host.OS == "windows" else status.st_mode & 0o777
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(path).replace(os.sep, "/")
        return Entry(name, "link", 0o777, source=path, target=target)
    if stat.S_ISDIR(status.st_mode):
        # A later part has to be able to write into the folder.
        return Entry(name, "folder", mode | 0o700)
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a file, a folder or a link; remove it from the app")
    return Entry(name, "file", mode, status.st_size, path, mtime_ns=status.st_mtime_ns)


def detect_system(folder: Path, entries: Iterable[Entry]) -> str:
    """Use the binary nearest the top, since pip's launchers for other systems lie deeper."""
    for entry in sorted(entries, key=lambda entry: (entry.name.count("/"), entry.name)):
        if entry.kind == "file" and (binary := try_read(Path(os.fsdecode(entry.source)))):
            return binary.os
    raise BadInput(f"{folder} has no program for Linux or Windows; give a built app's folder")


def check_links(top: Path, entries: Iterable[Entry]) -> Iterator[Finding]:
    def leads_outside(link: Entry) -> bool:
        end = Path(os.path.realpath(os.fsdecode(link.source)))
        return os.path.isabs(link.target) or not end.is_relative_to(top)

    links = (entry for entry in entries if entry.kind == "link")
    if outside := [f"{link.name} -> {link.target}" for link in links if leads_outside(link)]:
        message = "these links are packed as links, and depend on what lies outside the folder"
        fix = "make them relative, or put the files in their place"
        yield diagnose("link-outside", message, fix, outside)


def _walk(top: Path, skipped: set[str]) -> Iterator[Entry]:
    pending = [(str(top), top.name)]
    while pending:
        path, name = pending.pop()
        if name in skipped:
            continue
        try:
            entry = make_entry(path, name)
            children = os.listdir(path) if entry.kind == "folder" else []
        except OSError as error:
            raise _make_read_error(path, error) from error
        yield entry
        pending += ((os.path.join(path, child), f"{name}/{child}") for child in children)


def _make_read_error(path: str, error: OSError) -> BadInput:
    return BadInput(f"{path} cannot be read: {error.strerror}; correct that, and pack again")

"""List a folder for packing, with nothing in the list that depends on the clock or the owner."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ortbundle.binary import try_read
from ortbundle.bundle import integrity, locate
from ortbundle.bundle.model import Bundle
from ortbundle.findings import BadInput, Fault, Finding, Findings, diagnose
from ortbundle.install.lock import LOCK_FILE
from ortbundle.runtime import host
from ortbundle.runtime.manifest import RECEIPTS

_LARGE = 64 << 20


@dataclass(frozen=True, slots=True)
class Entry:
    #: The path in the archive, with `/`. It begins with the folder's name.
    name: str
    kind: Literal["folder", "file", "link"]
    mode: int
    size: int = 0
    #: Where it is on disk, or else its content.
    source: str | bytes = b""
    #: What a link says.
    target: str = ""
    #: Only to notice a change.
    modified: int = 0

    def read_into(self, buffer: memoryview, start: int) -> None:
        """Fill `buffer` with the content from `start` on."""
        if isinstance(self.source, bytes):
            buffer[:] = self.source[start : start + len(buffer)]
            return
        try:
            with host.open_to_read(self.source) as file:
                file.seek(start)
                count = file.readinto(buffer)
                now = os.fstat(file.fileno())
        except OSError as error:
            raise _unreadable(self.source, error) from error
        if (count, now.st_size, now.st_mtime_ns) != (len(buffer), self.size, self.modified):
            raise BadInput(f"{self.source} changed while it was being packed; pack it again")


@dataclass(frozen=True)
class Tree:
    top: Path
    #: The contents folder, as an entry would name it.
    contents: str
    os: str
    #: What the app needs in order to start comes first, so that it can name a part that it lacks.
    entries: tuple[Entry, ...]
    bundle: Bundle


def scan(folder: Path, waive: tuple[str, ...] = ()) -> Tree:
    if not os.path.isdir(folder):
        cause = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise BadInput(f"{folder} {cause}; give a built app's folder, as in dist/app")
    if not folder.resolve().name:
        raise BadInput(f"{folder} is a whole drive; give a built app's folder, as in dist/app")
    bundle = Bundle.open(folder, "pack")
    top, described = bundle.top, bundle.manifest
    for app in dict.fromkeys((bundle, *(Bundle(top, home) for home in locate.with_manifests(top)))):
        _refuse_broken(app, waive)
    contents = (bundle.contents if bundle.has_manifest else top).relative_to(top.parent).as_posix()
    entries = sorted(_walk(top, f"{contents}/{RECEIPTS}"), key=lambda entry: entry.name)
    system = described.target.os or _system_of_binaries(folder, entries)
    later = (file.path for file in described.files if file.path not in described.load_at_start)
    vendored = {f"{contents}/{path}" for path in later}

    def rank(entry: Entry) -> tuple[int, int]:
        if entry.kind != "file":
            return 0, 0
        if entry.name in vendored:
            # If one is too large for any archive, that is better known early.
            return 4, -entry.size
        if entry.name.count("/") == 1:
            return (1, 0) if entry.size < _LARGE or entry.mode & 0o100 else (3, 0)
        return (2, 0) if entry.size < _LARGE else (3, 0)

    return Tree(top, contents, system, tuple(sorted(entries, key=rank)), bundle)


def check_links(tree: Tree) -> Iterator[Finding]:
    def escapes(entry: Entry) -> bool:
        end = Path(os.path.realpath(os.fsdecode(entry.source)))
        return os.path.isabs(entry.target) or not end.is_relative_to(tree.top)

    if links := [f"{e.name} -> {e.target}" for e in tree.entries if e.target and escapes(e)]:
        message = "these links are packed as links, and depend on what lies outside the folder"
        fix = "make them relative, or put the files in their place"
        yield diagnose("link-outside", message, fix, links)


def _refuse_broken(app: Bundle, waive: tuple[str, ...]) -> None:
    """Hashing every library is left to `verify`."""
    if app.manifest_error:
        raise BadInput(app.manifest_error)
    findings = Findings((*waive, *app.manifest.waived), *integrity.check(app, "size").findings)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        # What follows a lost archive or a stopped run would only be its effects.
        causes = [error for error in errors if error.code in ("part-missing", "vendor-unfinished")]
        raise Fault(*causes or errors)


def _system_of_binaries(folder: Path, entries: list[Entry]) -> str:
    """The program is near the top, where pip's launchers for other systems are not."""
    for entry in sorted(entries, key=lambda entry: entry.name.count("/")):
        if entry.kind == "file" and (binary := try_read(Path(os.fsdecode(entry.source)))):
            return binary.os
    raise BadInput(f"{folder} has no program for Linux or Windows; give a built app's folder")


def _walk(top: Path, receipts: str) -> Iterator[Entry]:
    """`receipts` are there if the folder was itself unpacked from parts, and would mislead."""
    pending, lock = [(str(top), top.name)], f"{top.name}/{LOCK_FILE}"
    while pending:
        path, name = pending.pop()
        try:
            entry = entry_of(path, name)
            children = os.listdir(path) if entry.kind == "folder" else []
        except OSError as error:
            raise _unreadable(path, error) from error
        yield entry
        named = ((os.path.join(path, child), f"{name}/{child}") for child in children)
        pending += (child for child in named if child[1] not in (receipts, lock))


def entry_of(path: str, name: str) -> Entry:
    status = os.lstat(path)
    # Windows has no modes to keep, and a Linux program must not lose its own for that.
    mode = 0o755 if host.OS == "windows" else status.st_mode & 0o777
    if stat.S_ISLNK(status.st_mode):
        target = os.readlink(path).replace(os.sep, "/")
        return Entry(name, "link", 0o777, source=path, target=target)
    if stat.S_ISDIR(status.st_mode):
        # A later archive has to be able to write there.
        return Entry(name, "folder", mode | 0o700)
    if not stat.S_ISREG(status.st_mode):
        raise BadInput(f"{path} is not a file, a folder or a link; remove it from the app")
    return Entry(name, "file", mode, status.st_size, path, modified=status.st_mtime_ns)


def _unreadable(path: str, error: OSError) -> BadInput:
    return BadInput(f"{path} cannot be read: {error.strerror}; correct that, and pack again")

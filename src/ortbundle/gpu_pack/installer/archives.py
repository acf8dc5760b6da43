"""Get an archive's wanted members from the first source that has them. No source is trusted."""

import contextlib
import hashlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from ortbundle.gpu_pack import store
from ortbundle.gpu_pack.installer import remote
from ortbundle.gpu_pack.installer.network import Failure
from ortbundle.gpu_pack.installer.places import open_file, patiently
from ortbundle.gpu_pack.installer.remote import BAD_ZIP, BLOCK, RemoteFile
from ortbundle.gpu_pack.installer.workers import Share, Stop
from ortbundle.gpu_pack.model import Archive, Member, PackError
from ortbundle.runtime.diagnosis import UNPACK_AGAIN, Problem
from ortbundle.runtime.output import plain

#: Neighbours come in one request of up to `RUN` bytes, with up to `_GAP` unwanted ones between two.
RUN, _GAP = 16 << 20, 32 << 10
#: A member's header with the longest name and extra field, and its data descriptor.
_MAX_OVERHEAD = 30 + 2 * 0xFFFF + 24


def weight(member: Member) -> int:
    return member.packed or member.size


def matches(
    source: IO[bytes], member: Member, stop: Stop, write: Callable[[bytes], object] = len
) -> bool:
    """Hash no more than the member's size, and pass it on to `write`."""
    digest, left = hashlib.sha256(), member.size
    while left and (block := source.read(min(BLOCK, left))):
        stop.check()
        digest.update(block)
        write(block)
        left -= len(block)
    return not left and digest.hexdigest() == member.sha256


@contextlib.contextmanager
def creating(path: str) -> Iterator[IO[bytes]]:
    clear(path)
    with open_file(path, "xb") as file:
        yield file
        # Or a loss of power could leave a pack whose files have the right size, and zeros.
        file.flush()
        os.fsync(file.fileno())


def clear(path: str) -> None:
    """Make way for a file. One that is there may be a hard link, and must not be written to."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        patiently(os.unlink, path)


class Extraction:
    def __init__(self, archive: Archive, wanted: list[Member], work: str, stop: Stop) -> None:
        self.archive, self.wanted, self._work, self._stop = archive, wanted, work, stop
        self.share = Share(sum(map(weight, wanted)))

    def run(self, files: Sequence[str]) -> None:
        name, problems = self.archive.name, []
        paths = (os.path.join(file, name) if os.path.isdir(file) else file for file in files)
        for path in filter(os.path.isfile, paths):
            if self.wanted and (problem := self._from_file(path)):
                problems.append(problem)
        for url in self.archive.urls:
            if self.wanted and (problem := self._from_url(url)):
                problems.append(problem)
        if not self.wanted:
            return
        if not problems:
            message = f"The app's file {plain(name)} is missing."
            raise PackError(Problem("file-missing", message, UNPACK_AGAIN, {"archive": name}))
        message = " ".join(dict.fromkeys(problem.message for problem in problems))
        raise PackError(problems[0]._replace(message=message))

    def _from_file(self, path: str) -> Problem | None:
        try:
            archive = patiently(zipfile.ZipFile, path)
        except (OSError, *BAD_ZIP) as error:
            return _unusable(path, error)
        entries = []
        try:
            with archive:
                for member, entry in (entries := self._entries(archive)):
                    self._unpack(archive, member, entry, counted=True)
        except BAD_ZIP as error:
            # With other members and another name, it was meant for another archive.
            if entries or os.path.basename(path) == self.archive.name:
                return _unusable(path, error)
        return None

    def _from_url(self, url: str, again: bool = True) -> Problem | None:
        key = hashlib.sha256(self.archive.name.encode(errors="replace")).hexdigest()[:8]
        file = RemoteFile(url, os.path.join(self._work, store.PIECES, key), self._stop, self.share)
        try:
            with file.open() as archive:
                for start, end, entries in _runs(archive, self._entries(archive)):
                    self._count(file.has(start, end))
                    file.fetch(start, end)
                    for member, entry in entries:
                        self._unpack(archive, member, entry, counted=False)
                    file.discard(start, end)
        except Failure as error:
            return remote.problem_of(url, self.archive.name, error)
        except BAD_ZIP as error:
            # The fault may lie in what an earlier run has left, or in this one transfer.
            file.discard()
            if again and file.size:
                return self._from_url(url, again=False)
            return remote.problem_of(url, self.archive.name, error)
        file.discard()
        return None

    def _entries(self, archive: zipfile.ZipFile) -> list[tuple[Member, zipfile.ZipInfo]]:
        found = []
        for member in self.wanted:
            if not (entry := archive.NameToInfo.get(member.path)):
                raise zipfile.BadZipFile(f"it has no {member.path}")
            if entry.file_size != member.size or entry.compress_size > member.size * 1.2 + 1024:
                raise zipfile.BadZipFile(f"its {member.path} has another size")
            # `zipfile` unpacks the other methods without a limit on memory.
            known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not known or not 0 <= entry.header_offset < archive.start_dir:
                raise zipfile.BadZipFile(f"its {member.path} is packed in an unknown way")
            found.append((member, entry))
        return sorted(found, key=lambda pair: pair[1].header_offset)

    def _unpack(
        self, archive: zipfile.ZipFile, member: Member, entry: zipfile.ZipInfo, counted: bool
    ) -> None:
        def write(block: bytes) -> None:
            file.write(block)
            if counted:
                self.share.advance(len(block) * weight(member) // member.size)

        self._stop.check()
        path = store.path_in(os.path.join(self._work, store.STAGED), member.path)
        try:
            with archive.open(entry) as source, creating(path) as file:
                if not matches(source, member, self._stop, write):
                    raise zipfile.BadZipFile(f"its {member.path} has another SHA-256")
        except BAD_ZIP:
            clear(path)
            raise
        self.wanted.remove(member)
        if counted or not self.wanted:
            self._count()

    def _count(self, fetched: int = 0) -> None:
        self.share.done = self.share.total - sum(map(weight, self.wanted)) + fetched


def _unusable(path: str, error: Exception) -> Problem:
    cause = plain(getattr(error, "strerror", None) or str(error)) or "it is cut off"
    message = f"The file {plain(path)} cannot be used: {cause}."
    return Problem(
        "file-damaged", message, "Get it again, in full.", {"file": path, "cause": cause}
    )


def _runs(
    archive: zipfile.ZipFile, entries: list[tuple[Member, zipfile.ZipInfo]]
) -> Iterator[tuple[int, int, list[tuple[Member, zipfile.ZipInfo]]]]:
    """Yield the ranges to fetch, each with its members."""
    offsets = sorted({archive.start_dir, *(entry.header_offset for entry in archive.infolist())})
    following = dict(itertools.pairwise(offsets))
    start = end = 0
    run: list[tuple[Member, zipfile.ZipInfo]] = []
    for member, entry in entries:
        at = entry.header_offset
        until = min(following[at], at + entry.compress_size + _MAX_OVERHEAD)
        if run and (at - end > _GAP or until - start > RUN):
            yield start, end, run
            run = []
        start, end = start if run else at, until
        run.append((member, entry))
    yield start, end, run

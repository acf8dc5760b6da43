"""Get an archive's wanted members from the first source that has them. No source is trusted."""

import contextlib
import hashlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from ortbundle._app.common import store
from ortbundle._app.common.download import remote
from ortbundle._app.common.download.network import DownloadError
from ortbundle._app.common.download.remote import BAD_ZIP, BLOCK, RemoteFile
from ortbundle._app.common.download.workers import ByteCounter, StopSignal
from ortbundle._app.common.pack import Archive, Member, PackError
from ortbundle._app.common.problem import UNPACK_AGAIN, Problem
from ortbundle._app.common.store import open_file, retry_while_held
from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import printable_lines

#: One request fetches neighbouring members up to this size, with up to `_GAP` unwanted bytes
#: between two of them.
MAX_RANGE_BYTES, _GAP = 16 << 20, 32 << 10
#: A member's header with the longest name and extra field, and its data descriptor.
_MAX_OVERHEAD = 30 + 2 * 0xFFFF + 24


def get_download_size(member: Member) -> int:
    return member.packed or member.size


def check_hash(
    source: IO[bytes], member: Member, stop: StopSignal, write: Callable[[bytes], object] = len
) -> bool:
    """Check the member's hash. No more than its size is read, and passed on to `write`."""
    digest, left = hashlib.sha256(), member.size
    while left and (block := source.read(min(BLOCK, left))):
        stop.check()
        digest.update(block)
        write(block)
        left -= len(block)
    return not left and digest.hexdigest() == member.sha256


@contextlib.contextmanager
def create_file(path: str) -> Iterator[IO[bytes]]:
    clear_path(path)
    with open_file(path, "xb") as file:
        yield file
        # Otherwise a power cut could leave files that have the right size and contain only zeros.
        file.flush()
        os.fsync(file.fileno())


def clear_path(path: str) -> None:
    """Create the folder and delete an old file, which may be a hard link into another pack."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        retry_while_held(os.unlink, path)


class Extraction:
    def __init__(
        self,
        archive: Archive,
        wanted: list[Member],
        work: str,
        stop: StopSignal,
        live_hosts: set[str],
    ) -> None:
        self._live_hosts = live_hosts
        self.archive, self.wanted, self._work, self._stop = archive, wanted, work, stop
        self.counter = ByteCounter(sum(map(get_download_size, wanted)))

    def run(self, files: Sequence[str]) -> None:
        name, problems = self.archive.name, []
        paths = (path for file in files for path in _find_copies(file, name))
        for path in filter(os.path.isfile, paths):
            if self.wanted and (problem := self._extract_from_file(path)):
                problems.append(problem)
        for url in self.archive.urls:
            if self.wanted and (problem := self._extract_from_url(url)):
                problems.append(problem)
        if not self.wanted:
            return
        if not problems:
            message = f"The app's file {printable_lines(name)} is missing."
            raise PackError(Problem("file-missing", message, UNPACK_AGAIN, {"archive": name}))
        message = " ".join(dict.fromkeys(problem.message for problem in problems))
        raise PackError(problems[0]._replace(message=message))

    def _extract_from_file(self, path: str) -> Problem | None:
        try:
            archive = retry_while_held(zipfile.ZipFile, path)
        except (OSError, *BAD_ZIP) as error:
            return _explain_unusable(path, error)
        entries = []
        try:
            with archive:
                for member, entry in (entries := self._find_entries(archive)):
                    self._unpack(archive, member, entry, counted=True)
        except BAD_ZIP as error:
            # With other members and another name, it was meant for another archive.
            if entries or os.path.basename(path) == self.archive.name:
                return _explain_unusable(path, error)
        return None

    def _extract_from_url(self, url: str, again: bool = True) -> Problem | None:
        key = hashlib.sha256(self.archive.name.encode(errors="replace")).hexdigest()[:8]
        prefix = os.path.join(self._work, store.PIECES, key)
        file = RemoteFile(url, prefix, self._stop, self.counter, self._live_hosts)
        try:
            with file, file.open() as archive:
                for start, end, entries in _group_into_ranges(archive, self._find_entries(archive)):
                    self._update_progress(file.count_fetched(start, end))
                    file.fetch(start, end)
                    for member, entry in entries:
                        self._unpack(archive, member, entry, counted=False)
                    file.discard(start, end)
        except DownloadError as error:
            return remote.explain_download_error(url, self.archive.name, error)
        except BAD_ZIP as error:
            # The damage may be in the pieces of an earlier run, or in this transfer, so try once
            # more.
            file.discard()
            if again and file.size:
                return self._extract_from_url(url, again=False)
            return remote.explain_download_error(url, self.archive.name, error)
        file.discard()
        return None

    def _find_entries(self, archive: zipfile.ZipFile) -> list[tuple[Member, zipfile.ZipInfo]]:
        found = []
        for member in self.wanted:
            if not (entry := archive.NameToInfo.get(member.path)):
                raise zipfile.BadZipFile(f"it has no {member.path}")
            if entry.file_size != member.size or entry.compress_size > member.size * 1.2 + 1024:
                raise zipfile.BadZipFile(f"its {member.path} has another size")
            # `zipfile` unpacks the other methods without a limit on memory.
            known = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not known or not 0 <= entry.header_offset < archive.start_dir:
                raise zipfile.BadZipFile(f"its {member.path} is stored in an unsupported format")
            found.append((member, entry))
        return sorted(found, key=lambda pair: pair[1].header_offset)

    def _unpack(
        self, archive: zipfile.ZipFile, member: Member, entry: zipfile.ZipInfo, counted: bool
    ) -> None:
        def write(block: bytes) -> None:
            file.write(block)
            if counted:
                self.counter.advance(len(block) * get_download_size(member) // member.size)

        self._stop.check()
        path = store.join_path(os.path.join(self._work, store.STAGED), member.path)
        try:
            with archive.open(entry) as source, create_file(path) as file:
                if not check_hash(source, member, self._stop, write):
                    raise zipfile.BadZipFile(f"its {member.path} has another SHA-256")
        except BAD_ZIP:
            clear_path(path)
            raise
        self.wanted.remove(member)
        if counted or not self.wanted:
            self._update_progress()

    def _update_progress(self, fetched: int = 0) -> None:
        self.counter.done = self.counter.total - sum(map(get_download_size, self.wanted)) + fetched


def _find_copies(given: str, name: str) -> list[str]:
    """Return the files that may be an archive: `given` itself, or those in that folder.

    A browser saves a second download as `NAME (1).zip`, and wget as `NAME.zip.1`.
    """
    if not os.path.isdir(given):
        return [given]
    stem, suffix = os.path.splitext(name)
    names = [n for n in list_folder(given) if n.startswith(stem) and suffix in n.removeprefix(stem)]
    return [store.join_path(given, n) for n in dict.fromkeys([name, *names])]


def _explain_unusable(path: str, error: Exception) -> Problem:
    cause = printable_lines(getattr(error, "strerror", None) or str(error)) or "it is cut off"
    message = f"The file {printable_lines(path)} cannot be used: {cause}."
    return Problem(
        "file-damaged", message, "Download or copy it again.", {"file": path, "cause": cause}
    )


def _group_into_ranges(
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
        if run and (at - end > _GAP or until - start > MAX_RANGE_BYTES):
            yield start, end, run
            run = []
        start, end = start if run else at, until
        run.append((member, entry))
    yield start, end, run

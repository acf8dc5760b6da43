"""A zip file at an address, read by ranges. What has arrived lies on disk, so a restart goes on."""

import contextlib
import http.client
import io
import math
import os
import re
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

from ortbundle.gpu_pack.installer import network
from ortbundle.gpu_pack.installer.network import Failure
from ortbundle.gpu_pack.installer.places import open_file, patiently
from ortbundle.gpu_pack.installer.workers import Share, Stop
from ortbundle.gpu_pack.model import PackError
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.output import plain
from ortbundle.runtime.stored import names_in

#: Seconds before each further try. One that brings new bytes starts the count again.
PAUSES: tuple[float, ...] = (0.5, 1, 2, 4)
#: Nobody knows an archive's size beforehand, and a server that ignores `Range` sends all of it.
MAX_ARCHIVE = 4 << 30
MAX_DIRECTORY = 8 << 20
BLOCK = 1 << 20
_READ_AHEAD = 4096
#: What `zipfile` raises for bytes that are not as they should be.
BAD_ZIP = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError)


class _OtherFile(Failure):
    """Seen before a byte is stored, so a sign-in page does not spoil what has been fetched."""


class RemoteFile(io.RawIOBase):
    """Each piece is a file that only grows, named by `prefix`, the whole's size and its offset."""

    def __init__(self, url: str, prefix: str, stop: Stop, share: Share) -> None:
        self._url, self._prefix, self._stop, self._share = url, prefix, stop, share
        #: 0 while it is not known.
        self.size = 0
        self._stem, self._position = "", 0
        #: Where each piece starts and ends.
        self._pieces: dict[int, int] = {}

    def open(self) -> zipfile.ZipFile:
        self._retry(0, 2)
        self.fetch(max(0, self.size - _READ_AHEAD), self.size)
        return zipfile.ZipFile(self)

    def fetch(self, start: int, end: int) -> None:
        while (start := self._gap_from(start)) < min(end, self.size):
            self._retry(start, min(end, self.size, *(at for at in self._pieces if at > start)))

    def has(self, start: int, end: int) -> int:
        return min(self._gap_from(start), end) - start

    def discard(self, start: int = 0, end: float = math.inf) -> None:
        """Delete the pieces that lie within a range."""
        for at in [at for at, until in self._pieces.items() if start <= at and until <= end]:
            patiently(os.unlink, f"{self._stem}{at}")
            del self._pieces[at]

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self.size, self._position + size)
        if end - self._position > MAX_DIRECTORY:
            raise zipfile.BadZipFile("its list of files is too long")
        if self._gap_from(self._position) < end:
            self.fetch(self._position, max(end, self._position + _READ_AHEAD))
        data = b""
        for at, until in sorted(self._pieces.items()):
            if at <= self._position < min(until, end):
                with open_file(f"{self._stem}{at}", "rb") as file:
                    file.seek(self._position - at)
                    data += file.read(min(until, end) - self._position)
                self._position = min(until, end)
        return data

    def _gap_from(self, position: int) -> int:
        for at, until in sorted(self._pieces.items()):
            if at <= position < until:
                position = until
        return position

    def _retry(self, start: int, end: int) -> None:
        """Come back once there are new bytes from `start` on, and the size is known."""
        pauses = list(PAUSES)
        while True:
            before = self._gap_from(start)
            try:
                with network.get(self._url, start, end, self._stop) as response:
                    return self._receive(response, start, end)
            except Failure as failure:
                if failure.pause is not None and self._gap_from(start) > before:
                    if self.size:
                        return None
                elif failure.pause is None or not pauses:
                    raise
                else:
                    self._stop.check(after=max(failure.pause, pauses.pop(0)))

    def _receive(self, response: http.client.HTTPResponse, start: int, end: int) -> None:
        if response.status == 206:
            stated = response.headers.get("Content-Range", "")
            match = re.fullmatch(r"bytes (\d{1,18})-\d+/(\d{1,18})", stated)
            if not match or int(match[1]) != start or not int(match[2]):
                raise Failure("the answer was another part than the one asked for")
            size = int(match[2])
        else:
            start, size = 0, response.length or 0
            end = size or self.size or MAX_ARCHIVE + 1
        with network.explained():
            block = response.read(2) if start == 0 and end > 1 else b""
        if not b"PK".startswith(block):
            raise _OtherFile("it is not a zip file")
        if size > MAX_ARCHIVE or (size and self.size and size != self.size):
            raise _OtherFile(f"it has {size:,} bytes")
        if not self._stem:
            self._find_pieces(size)
        self.size = self.size or size
        if self._gap_from(start) >= end:
            return
        reached = self._append(response, block, start, end)
        if reached > MAX_ARCHIVE:
            raise zipfile.BadZipFile("it has no end")
        # Where no length is stated, only the zip's own last record tells an end from a cut.
        if not self.size and zipfile.is_zipfile(f"{self._stem}0"):
            self.size = self._pieces[0]
        if not self.size or self._gap_from(start) < min(end, self.size):
            raise Failure("the connection ended early", 0)

    def _find_pieces(self, size: int) -> None:
        self._stem = f"{self._prefix}-{size}-"
        folder, stem = os.path.split(self._stem)
        for name in names_in(folder):
            if name.startswith(stem) and (at := name.removeprefix(stem)).isdecimal():
                self._pieces[int(at)] = int(at) + os.path.getsize(os.path.join(folder, name))

    def _append(self, response: http.client.HTTPResponse, block: bytes, at: int, end: int) -> int:
        position = at
        with open_file(f"{self._stem}{at}", "ab") as file:
            self._pieces[at] = at + file.tell()
            while True:
                self._stop.check()
                # A server that ignores `Range` sends again what is here already.
                count = file.write(block[self._pieces[at] - position :])
                file.flush()
                self._pieces[at] += count
                self._share.advance(count)
                position += len(block)
                with network.explained():
                    if not (block := response.read1(min(BLOCK, end - position))):
                        return position


def problem_of(url: str, name: str, error: Exception) -> Problem:
    server = plain(url.split("://")[-1].partition("/")[0])
    facts = {"archive": name, "url": url, "cause": plain(str(error)) or "it is cut off"}
    by_hand = f"Or download {plain(url)} elsewhere, and name that file to --ortbundle-gpu install."
    if type(error) is Failure:
        message = f"{plain(name)} could not be downloaded from {server}: {facts['cause']}."
        fix = f"Check the network, and try again: what has arrived is kept. {by_hand}"
        return Problem("download-failed", message, fix, facts)
    message = f"The network gave something else than {plain(name)} from {server}: {facts['cause']}."
    fix = f"If this network has a sign-in page or a filter, sign in or use another. {by_hand}"
    return Problem("download-wrong", message, fix, facts)


@contextlib.contextmanager
def open_zip(url: str) -> Iterator[zipfile.ZipFile]:
    """Read a zip file at an address, and fetch little more than what is read."""
    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as folder:
        try:
            with RemoteFile(url, os.path.join(folder, "0"), Stop(), Share()).open() as archive:
                yield archive
        except (Failure, *BAD_ZIP) as error:
            raise PackError(problem_of(url, url.rpartition("/")[2], error)) from error

"""Read a zip file over HTTP by ranges. They are kept on disk, so that a download can resume."""

import contextlib
import io
import math
import os
import re
import struct
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator

from urllib3 import BaseHTTPResponse

from ortbundle._app.common.download.network import DownloadError, ProxyError, Session
from ortbundle._app.common.download.workers import ByteCounter, StopSignal
from ortbundle._app.common.pack import PackError
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.store import open_file, retry_while_held
from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import printable_lines

#: The seconds to wait before each retry. The list starts over whenever new bytes arrive.
PAUSES: tuple[float, ...] = (0.5, 1, 2, 4)
#: How long a host that has been delivering is tried. A laptop needs a minute to change networks.
#: Other hosts get only `PAUSES`, so that a computer with no network is told soon.
OUTAGE_SECONDS = 90.0
#: Nobody knows an archive's size beforehand, and a server that ignores `Range` sends all of it.
MAX_ARCHIVE = 4 << 30
MAX_DIRECTORY = 8 << 20
BLOCK = 1 << 20
_READ_AHEAD = 4096
#: What `zipfile` raises for bytes that are not as they should be.
BAD_ZIP = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, RuntimeError)


class _WrongFile(DownloadError):
    """The server sent another file, such as a sign-in page. None of it has been stored."""


class RemoteFile(io.RawIOBase):
    """A remote file that is fetched as it is read.

    Each piece is a file on disk that only grows. Its name has `prefix`, the size of the remote file
    and the piece's offset.
    """

    def __init__(
        self, url: str, prefix: str, stop: StopSignal, counter: ByteCounter, live_hosts: set[str]
    ) -> None:
        """`live_hosts` has the hosts that have delivered bytes. An install's files share it."""
        self._url, self._prefix, self._stop, self._counter = url, prefix, stop, counter
        self._host, self._live_hosts = _get_host(url), live_hosts
        self._session = Session(stop)
        #: 0 while it is not known.
        self.size = 0
        self._stem, self._position = "", 0
        #: Where each piece starts and ends.
        self._pieces: dict[int, int] = {}

    def open(self) -> zipfile.ZipFile:
        self._retry(0, 2)
        self.fetch(max(0, self.size - _READ_AHEAD), self.size)
        return zipfile.ZipFile(self)

    def close(self) -> None:
        self._session.close()
        super().close()

    def fetch(self, start: int, end: int) -> None:
        while (start := self._find_gap(start)) < min(end, self.size):
            self._retry(start, min(end, self.size, *(at for at in self._pieces if at > start)))

    def count_fetched(self, start: int, end: int) -> int:
        return min(self._find_gap(start), end) - start

    def discard(self, start: int = 0, end: float = math.inf) -> None:
        """Delete the pieces that lie within a range."""
        for at in [at for at, until in self._pieces.items() if start <= at and until <= end]:
            retry_while_held(os.unlink, f"{self._stem}{at}")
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
        if self._find_gap(self._position) < end:
            self.fetch(self._position, max(end, self._position + _READ_AHEAD))
        data = b""
        for at, until in sorted(self._pieces.items()):
            if at <= self._position < min(until, end):
                with open_file(f"{self._stem}{at}", "rb") as file:
                    file.seek(self._position - at)
                    data += file.read(min(until, end) - self._position)
                self._position = min(until, end)
        return data

    def _find_gap(self, position: int) -> int:
        for at, until in sorted(self._pieces.items()):
            if at <= position < until:
                position = until
        return position

    def _retry(self, start: int, end: int) -> None:
        """Retry until the size is known and new bytes from `start` on have arrived."""
        pauses, failing_since = list(PAUSES), math.inf
        while True:
            before = self._find_gap(start)
            try:
                return self._request(start, end)
            except DownloadError as failure:
                self._stop.check()
                if failure.pause is None:
                    raise
                if self._find_gap(start) > before:
                    if self.size:
                        return None
                    continue
                failing_since = min(failing_since, time.monotonic())
                patience = OUTAGE_SECONDS if self._host in self._live_hosts else 0
                if not pauses and time.monotonic() - failing_since >= patience:
                    raise
                self._stop.check(after=max(failure.pause, pauses.pop(0) if pauses else PAUSES[-1]))

    def _request(self, start: int, end: int) -> None:
        with self._session.get(self._url, range(start, end)) as response:
            if self.size or not response.headers.get("Content-Range", "").endswith("/*"):
                return self._receive(response, start, end)
        # A zip is read from its end, and this server's ranges do not say where that is. The answer
        # for the whole file states its length, or else has to be read in full.
        with self._session.get(self._url) as response:
            return self._receive(response, start, end, has_ranges=True)

    def _receive(
        self, response: BaseHTTPResponse, start: int, end: int, has_ranges: bool = False
    ) -> None:
        if response.status == 206:
            stated = response.headers.get("Content-Range", "")
            match = re.fullmatch(r"bytes (\d{1,18})-\d+/(?:(\d{1,18})|\*)", stated)
            size = int(match[2] or self.size) if match else 0
            if not match or int(match[1]) != start or not size:
                raise DownloadError("the server sent the wrong part of it")
        else:
            start, size = 0, response.length_remaining or 0
            if not (has_ranges and size):
                end = size or self.size or MAX_ARCHIVE + 1
        block = self._session.read(response, 2, wait=True) if start == 0 and end > 1 else b""
        if not b"PK".startswith(block):
            raise _WrongFile("it is not a zip file")
        if size > MAX_ARCHIVE or (size and self.size and size != self.size):
            raise _WrongFile(f"it has {size:,} bytes")
        if not self._stem:
            self._find_pieces(size)
        self.size = self.size or size
        if self._find_gap(start) >= end:
            return
        reached = self._append(response, block, start, end)
        if reached > MAX_ARCHIVE:
            raise zipfile.BadZipFile("it is too large")
        # Where no length is stated, only the zip's own last record tells an end from a cut.
        if not self.size and zipfile.is_zipfile(f"{self._stem}0"):
            self.size = self._pieces[0]
        if not self.size or self._find_gap(start) < min(end, self.size):
            raise DownloadError("the connection ended early", 0)

    def _find_pieces(self, size: int) -> None:
        self._stem = f"{self._prefix}-{size}-"
        folder, stem = os.path.split(self._stem)
        for name in list_folder(folder):
            if name.startswith(stem) and (at := name.removeprefix(stem)).isdecimal():
                self._pieces[int(at)] = int(at) + os.path.getsize(os.path.join(folder, name))

    def _append(self, response: BaseHTTPResponse, block: bytes, at: int, end: int) -> int:
        position = at
        with open_file(f"{self._stem}{at}", "ab") as file:
            self._pieces[at] = at + file.tell()
            while True:
                self._stop.check()
                # A server that ignores `Range` sends again what is here already.
                count = file.write(block[self._pieces[at] - position :])
                file.flush()
                self._pieces[at] += count
                self._counter.advance(count)
                position += len(block)
                if block:
                    self._live_hosts.add(self._host)
                if not (block := self._session.read(response, min(BLOCK, end - position))):
                    return position


def _get_host(url: str) -> str:
    return url.split("://")[-1].partition("/")[0]


def explain_download_error(url: str, name: str, error: Exception) -> Problem:
    server, archive = printable_lines(_get_host(url)), printable_lines(name)
    cause = printable_lines(str(error)) or "it is cut off"
    facts = {"archive": name, "url": url, "cause": cause}
    by_hand = (
        f"Or download {printable_lines(url)} on another computer, copy the file here, "
        "and run the app with: --ortbundle-gpu install FILE"
    )
    if isinstance(error, ProxyError):
        message = f"{archive} could not be downloaded: {cause}."
        fix = f"Check this computer's proxy settings, and try again. {by_hand}"
        return Problem("download-failed", message, fix, facts)
    if type(error) is DownloadError:
        message = f"{archive} could not be downloaded from {server}: {cause}."
        fix = f"Check the network, and try again to continue the download. {by_hand}"
        return Problem("download-failed", message, fix, facts)
    message = f"What was downloaded from {server} is not {archive}: {cause}."
    fix = f"If this network has a sign-in page, sign in. If not, try another network. {by_hand}"
    return Problem("download-wrong", message, fix, facts)


@contextlib.contextmanager
def open_zip(url: str) -> Iterator[zipfile.ZipFile]:
    """Read a zip file at an address, and fetch little more than what is read."""
    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as folder:
        file = RemoteFile(url, os.path.join(folder, "0"), StopSignal(), ByteCounter(), set())
        try:
            with file, file.open() as archive:
                yield archive
        except (DownloadError, *BAD_ZIP) as error:
            raise PackError(explain_download_error(url, url.rpartition("/")[2], error)) from error

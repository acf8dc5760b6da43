"""The two kinds of archive: a zip for Windows, and a tar.zst for Linux.

Nothing that is written depends on the clock, the owner of a file or the number of cores.
"""

import os
import shutil
import stat
import sys
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, Any, Protocol

import zstandard

from ortbundle.diagnostics.findings import BadInput
from ortbundle.release.tree import Entry, EntryReader

#: The date of every entry. GNU tar warns of a time of zero, and a zip has none before 1980.
DATE = datetime(2000, 1, 1, tzinfo=timezone.utc)
_BLOCK = 1 << 20
#: For all of Zstandard's threads. The interpreter and the list of files come on top.
_MEMORY_BUDGET = 380 << 20
_MAX_DEFLATE_THREADS = 32
#: How far back deflate can refer, and the empty block that ends its stream.
_DEFLATE_WINDOW, _LAST_DEFLATE_BLOCK = 1 << 15, b"\x03\x00"
_TAR_TYPES = {"folder": tarfile.DIRTYPE, "file": tarfile.REGTYPE, "link": tarfile.SYMTYPE}
_MADE_ON_UNIX, _DOS_FOLDER = 3, 0x10
#: A record in a zip's central directory, with its Zip64 field and without its name.
_ZIP_RECORD_BYTES = 46 + 28


class Writer(Protocol):
    """Writes one archive to a stream that cannot seek."""

    #: The most that `close` will write for the entries so far.
    index_bytes: int

    def add(self, entry: Entry, on_read: Callable[[int], None]) -> None: ...

    def flush(self) -> None:
        """Write what is buffered. Later entries compress as they would in an empty archive."""

    def close(self) -> None: ...


class Zip:
    suffix = ".zip"
    levels = range(1, 10)
    default_level = level_with_packs = 6

    def __init__(self, level: int = default_level, cores: int | None = None) -> None:
        self.level = level
        self.threads = min(cores or _count_cores(), _MAX_DEFLATE_THREADS)

    def open_writer(self, stream: Any) -> Writer:
        return _ZipWriter(stream, self.level, self.threads)

    def read_files(self, path: Path) -> Generator[tuple[str, IO[bytes]], None, None]:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if not member.is_dir():
                    with archive.open(member) as content:
                        yield member.filename, content


class TarZst:
    suffix = ".tar.zst"
    levels = range(1, 20)
    default_level = 3
    #: An app with GPU packs is small, and every user downloads it. This takes a tenth off.
    level_with_packs = 9

    def __init__(self, level: int = default_level, cores: int | None = None) -> None:
        self.level = level
        parameters = zstandard.ZstdCompressionParameters.from_level(level)
        # A thread takes four windows at a time, and has one such buffer for input and two for
        # output.
        job_bytes = 4 << parameters.window_log
        thread_bytes = 3 * job_bytes + parameters.estimated_compression_context_size()
        # With any number of threads but 0, Zstandard gives the same bytes.
        self.threads = max(1, min(cores or _count_cores(), _MEMORY_BUDGET // thread_bytes))

    def open_writer(self, stream: Any) -> Writer:
        return _TarZstWriter(stream, self.level, self.threads)

    def read_files(self, path: Path) -> Generator[tuple[str, IO[bytes]], None, None]:
        with path.open("rb") as file:
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            with tarfile.open(fileobj=stream, mode="r|") as archive:
                for member in archive:
                    if member.isfile() and (content := archive.extractfile(member)):
                        yield member.name, content


Format = Zip | TarZst


def choose_format(
    system: str, level: int | None, cores: int | None, *, has_packs: bool = False
) -> Format:
    kind = Zip if system == "windows" else TarZst
    if level is None:
        level = kind.level_with_packs if has_packs else kind.default_level
    if level not in kind.levels:
        raise BadInput(f"--level takes 1 to {kind.levels[-1]} for {kind.suffix[1:]}, not {level}")
    return kind(level, cores)


class _ParallelDeflate:
    """A compressor for zipfile that deflates each block on a thread of its own, as pigz does.

    zlib alone takes 24 MB of NVIDIA's DLLs a second, which is two minutes for a Windows app.
    """

    def __init__(self, pool: ThreadPoolExecutor, level: int, max_pending: int) -> None:
        self._pool, self._level, self._max_pending = pool, level, max_pending
        self._pending: deque[Future[bytes]] = deque()
        self._window = b""

    def compress(self, block: bytes) -> bytes:
        self._pending.append(self._pool.submit(self._deflate, block, self._window))
        self._window = block[-_DEFLATE_WINDOW:]
        return self._pending.popleft().result() if len(self._pending) > self._max_pending else b""

    def flush(self) -> bytes:
        return b"".join(future.result() for future in self._pending) + _LAST_DEFLATE_BLOCK

    def _deflate(self, block: bytes, window: bytes) -> bytes:
        compressor = zlib.compressobj(self._level, wbits=-zlib.MAX_WBITS, zdict=window)
        # This ends on a whole byte without ending the stream, so that the blocks can be joined.
        return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)


class _ZipWriter:
    def __init__(self, stream: Any, level: int, threads: int) -> None:
        self._archive = zipfile.ZipFile(stream, "w")
        self._level, self._threads = level, threads
        self.index_bytes = 0

    def add(self, entry: Entry, on_read: Callable[[int], None]) -> None:
        is_folder = entry.kind == "folder"
        info = zipfile.ZipInfo(entry.name + "/" if is_folder else entry.name, DATE.timetuple()[:6])
        # Windows has no modes, so one mode for all gives the same bytes from either host.
        info.create_system = _MADE_ON_UNIX
        info.external_attr = (stat.S_IFREG | 0o755) << 16
        if is_folder:
            info.external_attr = (stat.S_IFDIR | 0o755) << 16 | _DOS_FOLDER
        # Folders are deflated too: in a stream each size follows its data, and some readers
        # accept that only for deflated members.
        info.compress_type = zipfile.ZIP_DEFLATED
        # zipfile decides by this whether the member needs Zip64.
        info.file_size = entry.size
        with (
            ThreadPoolExecutor(self._threads) as pool,
            EntryReader(entry, on_read) as source,
            self._archive.open(info, "w") as member,
        ):
            # zipfile has no public way to choose the compressor.
            deflate = _ParallelDeflate(pool, self._level, 2 * self._threads)
            member._compressor = deflate  # type: ignore[attr-defined]
            shutil.copyfileobj(source, member, _BLOCK)
        self.index_bytes += _ZIP_RECORD_BYTES + len(info.filename.encode())

    def flush(self) -> None:
        """Each member of a zip is compressed alone, and is written at once."""

    def close(self) -> None:
        self._archive.close()


class _TarZstWriter:
    """Each `flush` ends a Zstandard frame. Decoders read a series of frames as one stream."""

    index_bytes = 0

    def __init__(self, stream: Any, level: int, threads: int) -> None:
        self._stream = stream
        self._level = level
        self._threads = threads
        self._tar: tarfile.TarFile | None = None
        self._frame: Any = None

    def add(self, entry: Entry, on_read: Callable[[int], None]) -> None:
        info = tarfile.TarInfo(entry.name)
        info.type = _TAR_TYPES[entry.kind]
        info.mode = entry.mode
        info.mtime = int(DATE.timestamp())
        info.size = entry.size
        info.linkname = entry.target
        with EntryReader(entry, on_read) as source:
            self._open_frame().addfile(info, source)

    def flush(self) -> None:
        if self._frame is not None:
            self._frame.close()
        # Closing the TarFile would end the archive. Dropping both frees the threads' memory.
        self._tar = self._frame = None

    def close(self) -> None:
        self._open_frame().close()
        self.flush()

    def _open_frame(self) -> tarfile.TarFile:
        if self._tar is None:
            compressor = zstandard.ZstdCompressor(
                self._level, write_checksum=True, threads=self._threads
            )
            self._frame = compressor.stream_writer(self._stream, closefd=False)
            # GNU's format has names as bytes, so no locale comes between packing and unpacking.
            self._tar = tarfile.TarFile(
                mode="w",
                fileobj=self._frame,
                format=tarfile.GNU_FORMAT,
                encoding=sys.getfilesystemencoding(),
                copybufsize=_BLOCK,
            )
        return self._tar


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

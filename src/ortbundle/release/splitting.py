"""Write entries into as many archives as a size limit asks for. A file is never split."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from ortbundle._app.common import parts
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose
from ortbundle.release.formats import Format
from ortbundle.release.tree import Entry

#: More than the record that ends an archive of either format.
_END_BYTES = 1024


def write_archives(
    entries: Sequence[Entry],
    archive_format: Format,
    path: Path,
    max_size: int,
    contents: str = "",
    on_read: Callable[[int], None] = lambda _: None,
) -> dict[str, str]:
    """Write `path`, or numbered parts in its place, and return the SHA-256 of each by its name.

    Each of several parts ends with a receipt, which goes below the archive's folder `contents`.
    """
    suffix = archive_format.suffix
    stem = path.name.removesuffix(suffix)

    def make_receipt(number: int, count: int, identity: str) -> Entry:
        text = parts.make_receipt(stem, suffix, count, identity)
        return Entry(f"{contents}/{parts.get_receipt_path(number)}", "file", 0o644, len(text), text)

    longest_receipt = make_receipt(parts.MAX_COUNT, parts.MAX_COUNT, hashlib.sha256().hexdigest())
    room = max_size - _size_bound(longest_receipt) - _END_BYTES
    archives = [_Archive(path.with_name("1"), archive_format)]
    try:
        for entry in entries:
            if not archives[-1].has_room(_size_bound(entry), room):
                # Only near the limit is it worth compressing a file twice, to learn its size.
                needed = _measure_compressed(entry, archive_format)
                if needed > room:
                    raise _make_too_large_error(entry, needed, max_size - room, max_size)
                if not archives[-1].has_room(needed, room):
                    if len(archives) == parts.MAX_COUNT:
                        count = parts.MAX_COUNT
                        raise BadInput(f"that would be over {count} archives; raise --max-size")
                    archives[-1].output.close()
                    next_path = path.with_name(str(len(archives) + 1))
                    archives.append(_Archive(next_path, archive_format))
            archives[-1].add(entry, on_read)

        archives[-1].flush()
        digests = b"".join(archive.output.sha256.digest() for archive in archives)
        identity = hashlib.sha256(digests).hexdigest()
        checksums = {}
        for number, archive in enumerate(archives, 1):
            name = path.name
            if len(archives) > 1:
                name = parts.format_archive_name(stem, suffix, number, len(archives))
                archive.add(make_receipt(number, len(archives), identity))
            archive.close()
            filesystem.rename(path.with_name(str(number)), path.with_name(name))
            checksums[name] = archive.output.sha256.hexdigest()
        return checksums
    finally:
        for archive in archives:
            archive.output.abandon()


class _Output:
    """A file that is hashed as it grows, so that it need not be read again.

    Without a path it only counts. It opens again after `close`, because there may be more parts
    than a process may have open files.
    """

    def __init__(self, path: Path | None) -> None:
        self.sha256 = hashlib.sha256()
        self._path = path
        self._size = 0
        self._file: BinaryIO | None = None

    def write(self, data: bytes) -> int:
        if self._path:
            # The file stays open, as a virus scanner reads it again each time that it is closed.
            self._file = self._file or self._path.open("ab")
            self._file.write(data)
            self.sha256.update(data)
        self._size += len(data)
        return len(data)

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        """zipfile calls this. `close` is soon enough."""

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def abandon(self) -> None:
        """Ignore later writes: an unfinished ZipFile writes its directory when it is collected."""
        self._path = None
        with contextlib.suppress(OSError):
            self.close()


class _Archive:
    """An archive that is being written, and knows how large it may turn out."""

    def __init__(self, path: Path | None, archive_format: Format) -> None:
        self.output = _Output(path)
        self._writer = archive_format.open_writer(self.output)
        #: Exact after `flush`. Until then, it assumes that the new entries do not compress.
        self.size_bound = 0

    def has_room(self, needed: int, limit: int) -> bool:
        if self.size_bound + needed > limit:
            self.flush()
        return self.size_bound + needed <= limit

    def add(self, entry: Entry, on_read: Callable[[int], None] = lambda _: None) -> None:
        self._writer.add(entry, on_read)
        self.size_bound += _size_bound(entry)

    def flush(self) -> None:
        self._writer.flush()
        self.size_bound = self.output.tell() + self._writer.index_bytes

    def close(self) -> None:
        self._writer.close()
        self.output.close()


def _size_bound(entry: Entry) -> int:
    """Return an upper bound on the entry's size. Incompressible data grows by under 1%."""
    headers = 4096 + 8 * len(entry.name + entry.target)
    return entry.size + entry.size // 100 + headers


def _measure_compressed(entry: Entry, archive_format: Format) -> int:
    """Return what the entry adds to an archive that is flushed before and after it."""
    archive = _Archive(None, archive_format)
    archive.add(entry)
    archive.flush()
    return archive.size_bound


def _make_too_large_error(entry: Entry, needed: int, reserved: int, max_size: int) -> Fault:
    enough_megabytes = (needed + reserved) // 10**6 + 1
    message = f"{entry.name} does not fit into an archive of {format_megabytes(max_size)}"
    fix = f"pack with at least --max-size {enough_megabytes}MB, or try a higher --level"
    detail = f"it compresses to {format_megabytes(needed)}, and a file is never split"
    alternative = "take it out of the app, and have the app download it"
    return Fault(diagnose("file-too-large", message, fix, [detail], alternative))

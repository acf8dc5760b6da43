"""Write batches into as many archives as a size limit asks for."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ortbundle.findings import BadInput, Fault, diagnose
from ortbundle.install import filesystem
from ortbundle.pack.format import Batch, Chunk, Format
from ortbundle.pack.tree import Entry
from ortbundle.runtime import parts
from ortbundle.runtime.text import megabytes

# Over a receipt's own length: its headers, what compression may add, and the archive's ending.
_CLOSING_BYTES = 4096


class _Volume:
    """One archive, hashed as it grows so that it need not be read again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.ending_bytes = 0
        self.digest = hashlib.sha256()
        self.placed: list[tuple[int, Batch]] = []
        self._file: BinaryIO | None = None

    def write(self, blocks: Iterable[bytes]) -> None:
        """The file stays open, as a virus scanner reads it again each time that it is closed."""
        self._file = self._file or self.path.open("ab")
        for block in blocks:
            self._file.write(block)
            self.digest.update(block)
            self.size += len(block)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class Volumes:
    def __init__(self, folder: Path, stem: str, kind: Format, contents: str, max_size: int) -> None:
        """`contents` is the archive's folder for the receipts."""
        self._folder = folder
        self._stem = stem
        self._format = kind
        self._contents = contents
        self._max_size = max_size
        longest = self._receipt(parts.MAX_COUNT, parts.MAX_COUNT, hashlib.sha256().hexdigest())
        self._room = max_size - _CLOSING_BYTES - longest.size - 2 * len(ascii(longest.name))
        self._volumes = [_Volume(folder / "1")]

    def add(self, batch: Batch, chunks: Iterable[Chunk]) -> None:
        volume = self._volumes[-1]
        start, digest = volume.size, volume.digest.copy()
        volume.write(self._format.assemble(batch, chunks))
        ending = self._format.ending_bytes(batch)
        if (needed := volume.size - start + ending) > self._room:
            raise self._too_large(batch[0], needed)
        if volume.size + volume.ending_bytes + ending > self._room:
            full, volume = volume, self._next()
            full.close()
            with full.path.open("r+b") as file:
                file.seek(start)
                volume.write(iter(lambda: file.read(1 << 20), b""))
                file.truncate(start)
            full.size, full.digest, start = start, digest, 0
        volume.placed.append((start, batch))
        volume.ending_bytes += ending

    def close(self) -> None:
        """Let go of what a failure has left open."""
        for volume in self._volumes:
            with contextlib.suppress(OSError):
                volume.close()

    def finish(self) -> dict[str, str]:
        """Finish and name the archives, and return the SHA-256 of each by its name."""
        kind, count = self._format, len(self._volumes)
        identity = hashlib.sha256(b"".join(v.digest.digest() for v in self._volumes)).hexdigest()
        sums = {}
        for number, volume in enumerate(self._volumes, 1):
            name = self._stem + kind.suffix
            if count > 1:
                name = parts.archive_name(self._stem, kind.suffix, number, count)
                batch = [self._receipt(number, count, identity)]
                volume.placed.append((volume.size, batch))
                volume.write(kind.assemble(batch, (job() for job in kind.jobs(batch))))
            volume.write([kind.ending(volume.placed, volume.size)])
            volume.close()
            filesystem.rename(volume.path, self._folder / name)
            sums[name] = volume.digest.hexdigest()
        return sums

    def _next(self) -> _Volume:
        if len(self._volumes) == parts.MAX_COUNT:
            raise BadInput(f"that would be over {parts.MAX_COUNT} archives; raise --max-size")
        self._volumes.append(_Volume(self._folder / str(len(self._volumes) + 1)))
        return self._volumes[-1]

    def _receipt(self, number: int, count: int, identity: str) -> Entry:
        text = parts.receipt(self._stem, self._format.suffix, count, identity)
        name = f"{self._contents}/{parts.receipt_path(number)}"
        return Entry(name, "file", 0o644, len(text), text)

    def _too_large(self, entry: Entry, needed: int) -> Fault:
        enough = -(-(needed + self._max_size - self._room) // 10**6)
        message = f"{entry.name} does not fit into an archive of {megabytes(self._max_size)}"
        fix = f"pack with at least --max-size {enough}MB, or try a higher --level"
        detail = f"it compresses to {megabytes(needed)}, and a file is never split"
        other = "take it out of the app, and have the app download it"
        return Fault(diagnose("file-too-large", message, fix, [detail], other))

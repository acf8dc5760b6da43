"""Bounded reads from a binary whose sizes and offsets cannot be trusted.

Nothing is mapped, so memory does not grow with the file, and a file that shrinks meanwhile gives
an error instead of a signal.
"""

import struct
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

from ortbundle.native.binary.model import Binary, Span, UnreadableBinary

MAX_NEEDS = 1024
MAX_NAME = 4096
MAX_SYMBOL = 1 << 14
#: For all the names of one file together.
#: TensorRT-RTX's DLL of plug-ins exports 23 MiB of names.
MAX_TEXT = 64 << 20
#: Most names are shorter than this, so that one small read finds their end.
_SHORT_NAME = 128


class BinaryFile(ABC):
    """An open binary. A table that is out of bounds or over a limit raises `UnreadableBinary`."""

    format: str
    machine: str | None = None

    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        self.path = path
        self.stream = stream
        self.size = size
        self._text_left = MAX_TEXT
        self._counts: Counter[str] = Counter()

    @abstractmethod
    def binary(self) -> Binary:
        """Read all that a loader looks at."""

    @abstractmethod
    def sections(self, name: str) -> list[Span]:
        """Return where the sections of this name lie."""

    def damaged(self, cause: str) -> UnreadableBinary:
        return UnreadableBinary(self.path, f"damaged {self.format} file: {cause}", self.machine)

    def check_limit(self, count: int, limit: int, what: str) -> None:
        if count > limit:
            raise self.damaged(f"it has more than {limit:,} {what}")

    def count_one(self, limit: int, what: str) -> None:
        """Count towards a limit that holds for all of the file's tables together."""
        self._counts[what] += 1
        self.check_limit(self._counts[what], limit, what)

    def check_bounds(self, offset: int, size: int, what: str) -> None:
        if offset < 0 or offset + size > self.size:
            raise self.damaged(
                f"it is cut off at {self.size:,} bytes, and {what} ends at {offset + size:,}"
            )

    def read(self, offset: int, size: int, what: str) -> bytes:
        self.check_bounds(offset, size, what)
        self.stream.seek(offset)
        data = self.stream.read(size)
        if len(data) < size:
            raise self.damaged("it shrank while it was being read")
        return data

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        layout = f"<{layout}"
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def read_text(self, offset: int, limit: int = MAX_NAME) -> str:
        """Return the zero-terminated string at `offset`. Bytes that are not UTF-8 survive."""
        self.check_bounds(offset, 1, "a name")
        self.stream.seek(offset)
        data = self.stream.read(_SHORT_NAME)
        if (end := data.find(0)) < 0:
            data += self.stream.read(limit + 1 - _SHORT_NAME)
            if (end := data.find(0)) < 0:
                raise self.damaged(f"a name has no end within {limit:,} bytes")
        self._text_left -= end
        if self._text_left < 0:
            raise self.damaged(f"its names take more than {MAX_TEXT >> 20} MiB")
        return data[:end].decode("utf-8", "surrogateescape")

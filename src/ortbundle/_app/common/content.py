"""The size and hash of a binary's content, which signing it does not change."""

import hashlib
import os
import struct
from typing import BinaryIO, NamedTuple

from ortbundle._app.common import host

_BLOCK = 1 << 20


class Content(NamedTuple):
    size: int
    sha256: str


class Digest:
    """Hashes a file block by block. Of a PE file, it leaves out what Authenticode leaves out.

    That is the checksum, the certificate table and the header's entry for it. A signer also pads
    the file to a multiple of eight bytes, so an unsigned file is hashed with that padding.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._holes = _find_signature_ranges(file, file.seek(0, os.SEEK_END))
        self.takes_all = not self._holes
        self._sha256 = hashlib.sha256()
        self._seen = self._size = 0
        file.seek(0)

    def update(self, block: memoryview) -> None:
        offset, start = self._seen, 0
        self._seen += len(block)
        for first, end in (*self._holes, (self._seen, self._seen)):
            part = block[start : max(0, first - offset)]
            self._sha256.update(part)
            self._size += len(part)
            start = max(0, end - offset)

    def result(self) -> Content:
        if self._holes:
            # The two holes in the header are 12 bytes in all, and count towards the size.
            padding = -(self._size + 12) % 8
            self._sha256.update(bytes(padding))
            self._size += 12 + padding
        return Content(self._size, self._sha256.hexdigest())


def hash_content(path: str | os.PathLike[str]) -> Content:
    with host.open_to_read(path) as file:
        digest = Digest(file)
        while block := file.read(_BLOCK):
            digest.update(memoryview(block))
    return digest.result()


def _find_signature_ranges(file: BinaryIO, length: int) -> list[tuple[int, int]]:
    def field(layout: str, offset: int) -> tuple[int, ...]:
        file.seek(offset)
        return struct.unpack(layout, file.read(struct.calcsize(layout)))

    try:
        (header,) = field("<I", 0x3C)
        if field("<H", 0) != (0x5A4D,) or field("<I", header) != (0x4550,):
            return []
        optional = header + 24
        entry = optional + (144 if field("<H", optional) == (0x20B,) else 128)
        table, table_size = field("<II", entry)
    except struct.error:
        return []
    holes = [(optional + 64, optional + 68), (entry, entry + 8)]
    if entry + 8 <= table < table + table_size <= length:
        holes.append((table, table + table_size))
    return holes


def is_cut_off(path: str) -> bool:
    """Say whether a 64-bit ELF file or a PE file ends before its last segment or section does."""
    length = os.path.getsize(path)
    with host.open_to_read(path) as file:
        header = file.read(64)
        if len(header) < 64:
            return True
        if header.startswith(b"MZ"):
            return _find_end_of_sections(file, int.from_bytes(header[60:], "little")) > length
        if not header.startswith(b"\x7fELF\2\1"):
            return False
        table, entry_size, count = struct.unpack_from("<Q14xHH", header, 32)
        if entry_size != 56 or table + count * entry_size > length:
            return True
        file.seek(table)
        segments = struct.iter_unpack("<8xQ16xQ16x", file.read(count * entry_size))
    return any(offset + size > length for offset, size in segments)


def _find_end_of_sections(file: BinaryIO, pe_header: int) -> float:
    try:
        file.seek(pe_header)
        count, optional_size = struct.unpack("<6xH12xH2x", file.read(24))
        file.seek(optional_size, os.SEEK_CUR)
        sections = [struct.unpack("<16xII16x", file.read(40)) for _ in range(count)]
    except struct.error:
        return float("inf")
    return max((size + offset for size, offset in sections), default=0)

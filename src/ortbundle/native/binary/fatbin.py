"""List the GPU code in a library's fat binaries, from their headers alone.

nvcc makes one fat binary of each source file, with an entry for each target. NVIDIA does not
publish the layout, so the tests compare this reading with what nvcc was told to make.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ortbundle.native.binary.file import BinaryFile
from ortbundle.native.binary.model import Binary, UnreadableBinary
from ortbundle.native.binary.reader import open_binary

#: Fat binaries, their entries and the padding between them, all together.
MAX_HEADERS = 200_000
_MAX_TARGETS = 256
_MAX_SETS_OF_TARGETS = 256
_MAGIC = 0xBA55ED50
_ALIGNMENT = 8
# The magic number, the header's size and the size of all entries.
_CONTAINER = struct.Struct("<I2xHQ")
# The kind, the header's size, the code's size, the minor and major version, the target and flags.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ONE_ARCHITECTURE, _ONE_FAMILY = 1 << 20, 1 << 21


class GpuCode(NamedTuple):
    #: The compute capability that it was compiled for, as in 86 for 8.6.
    sm: int
    #: `a` for one architecture only, `f` for one family, else empty.
    suffix: str = ""
    #: The ISA version of PTX. None for machine code.
    ptx: tuple[int, int] | None = None


def read_fatbins(binary: Binary) -> Counter[frozenset[GpuCode]]:
    """Count the fat binaries with each set of targets. A damaged file has none."""
    counts: Counter[frozenset[GpuCode]] = Counter()
    try:
        with open_binary(binary.path) as file:
            for offset, size in file.sections(".nv_fatbin"):
                file.check_bounds(offset, size, "the GPU code")
                for codes in _read_containers(file, offset, offset + size):
                    counts[codes] += 1
                    file.check_limit(len(codes), _MAX_TARGETS, "targets in a fat binary")
                    file.check_limit(len(counts), _MAX_SETS_OF_TARGETS, "sets of targets")
    except UnreadableBinary:
        return Counter()
    return counts


def _read_containers(file: BinaryFile, offset: int, end: int) -> Iterator[frozenset[GpuCode]]:
    while offset + _CONTAINER.size <= end:
        magic, header, length = _read_header(file, _CONTAINER, offset)
        if magic == 0:
            # Microsoft's linker pads each object's part of the section.
            offset += _ALIGNMENT
            continue
        start, offset = offset + header, offset + header + length
        if magic != _MAGIC or header < _CONTAINER.size or offset > end:
            raise file.damaged("a fat binary has no valid header")
        if codes := frozenset(_read_entries(file, start, offset)):
            yield codes


def _read_entries(file: BinaryFile, offset: int, end: int) -> Iterator[GpuCode]:
    while offset < end:
        kind, header, length, minor, major, sm, flags = _read_header(file, _ENTRY, offset)
        offset += header + length
        if header < _ENTRY.size or offset > end:
            raise file.damaged("an entry of a fat binary has no valid header")
        # The other kinds, such as code for link-time optimisation, cannot be run by the driver.
        if kind in (_PTX, _CUBIN):
            suffix = "a" if flags & _ONE_ARCHITECTURE else "f" if flags & _ONE_FAMILY else ""
            yield GpuCode(sm, suffix, (major, minor) if kind == _PTX else None)


def _read_header(file: BinaryFile, layout: struct.Struct, offset: int) -> tuple[int, ...]:
    file.count_one(MAX_HEADERS, "headers of GPU code")
    return layout.unpack(file.read(offset, layout.size, "a fat binary"))

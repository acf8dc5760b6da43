"""Find the library names among a binary's read-only strings."""

import re
from collections.abc import Iterator

from ortbundle.native.binary.model import Binary
from ortbundle.native.binary.reader import open_binary

MAX_HINTS = 1000
_BLOCK = 1 << 22
# More than the longest name that is looked for, in UTF-16.
_OVERLAP = 1024
_LONGEST = 200
_STEM = re.compile(r"[\w.+%{}-]*", re.ASCII)
# The end of a name is found first: a pattern that begins with a literal is searched much faster.
_ENDINGS = {
    "linux": ((re.compile(rb"\.so(?:\.[\d%{}a-z]{1,8}){0,4}\0"), 1),),
    "windows": (
        (re.compile(rb"\.[dD][lL][lL]\0"), 1),
        (re.compile(rb"\.\0[dD]\0[lL]\0[lL]\0\0\0"), 2),
    ),
}


def find_library_names(binary: Binary) -> tuple[str, ...]:
    """Return the names that `binary` mentions and does not link, which it may open at run time."""
    fold = str.lower if binary.os == "windows" else str
    own = (binary.path.name, binary.soname or "", *(need.name for need in binary.needs))
    known = set(map(fold, own))
    names: list[str] = []
    for block, first in _read_blocks(binary):
        for name in _find_names(block, first, binary.os):
            if fold(name) not in known:
                known.add(fold(name))
                names.append(name)
                if len(names) == MAX_HINTS:
                    return tuple(sorted(names))
    return tuple(sorted(names))


def has_string(binary: Binary, text: str) -> bool:
    """Say whether one of the binary's read-only C strings ends in `text`."""
    return any(f"{text}\0".encode() in block for block, _ in _read_blocks(binary))


def _read_blocks(binary: Binary) -> Iterator[tuple[bytes, int]]:
    """Yield overlapping blocks, each with the index at which its new bytes begin."""
    with open_binary(binary.path) as file:
        position = 0
        for offset, size in sorted(span for span in binary.read_only if span[1]):
            # Segments may overlap, so skip the bytes that were already read.
            position, tail = max(position, offset), b""
            while (left := offset + size - position) > 0:
                data = file.read(position, min(left, _BLOCK), "its read-only data")
                yield tail + data, len(tail)
                position, tail = position + len(data), data[-_OVERLAP:]


def _find_names(block: bytes, first: int, os: str) -> Iterator[str]:
    for ending, width in _ENDINGS[os]:
        encoding = "latin-1" if width == 1 else "utf-16-le"
        for match in ending.finditer(block):
            if match.end() > first:
                start = max(match.start() - width * _LONGEST, match.start() % width)
                before = block[start : match.start()].decode(encoding, "replace")
                backwards = _STEM.match(before[::-1])
                if backwards and 1 < len(backwards[0]) < _LONGEST:
                    yield backwards[0][::-1] + match[0].decode(encoding).rstrip("\0")

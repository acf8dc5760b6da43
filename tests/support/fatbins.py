"""Real libraries with a section of GPU code, and fat binaries that hold only their headers."""

import re
import struct
import zlib

from ortbundle.native.binary import read
from support import elf, pe

MAGIC = 0xBA55ED50


def entry(target, *, ptx=(8, 7), header=64, length=0, kind=None):
    """`target` is written as for nvcc: `sm_90a` is machine code, and `compute_90` is PTX."""
    word, sm, suffix = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
    kind = kind or (2 if word == "sm" else 1)
    flags = {"": 0, "a": 1 << 20, "f": 1 << 21}[suffix]
    return struct.pack("<HHIQ8xHHI8xQ16x", kind, 0x101, header, length, *ptx[::-1], int(sm), flags)


def container(entries, *, magic=MAGIC, header=16, length=None):
    return struct.pack("<IHHQ", magic, 1, header, length or len(entries)) + entries


def fatbin(targets, **options):
    return container(b"".join(entry(target, **options) for target in targets.split()))


def library_with(path, code):
    """Link `code` into a library for the system that the suffix of `path` says, and read it."""
    # Objects are cached by the text of their source, so the name must change with the content.
    blob = path.with_name(f"{zlib.crc32(code)}.fatbin")
    blob.write_bytes(code)
    name, flags, link = (
        (".nv_fatb", "dr", pe.dll) if path.suffix == ".dll" else (".nv_fatbin", "a", elf.library)
    )
    source = f'.section {name}, "{flags}"\n.incbin "{blob.as_posix()}"'
    return read(link(path, source=source))

"""Write tiny ELF libraries without a compiler. pyelftools cannot lay out a new file."""

import struct
from collections.abc import Sequence

MACHINES = {"x86_64": 62, "aarch64": 183}
ET_DYN = 3
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB = 1, 4, 5, 6
DT_STRSZ, DT_SYMENT, DT_SONAME, DT_RPATH = 10, 11, 14, 15
DT_VERSYM, DT_VERDEF, DT_VERDEFNUM = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFD
DT_FLAGS_1, DF_1_NOOPEN = 0x6FFFFFFB, 0x40
VER_FLG_BASE = 1
EXECUTE, WRITE, READ = 1, 2, 4
_GLOBAL_FUNCTION = 0x12
#: The largest page size that a kernel for those machines has.
_PAGE = 0x10000


def make_library(
    machine: str,
    names: Sequence[tuple[int, str]],
    functions: Sequence[tuple[str, str]] = (),
    code: bytes = b"",
    flags: int = 0,
) -> bytes:
    """Return a 64-bit shared library that has no sections, and whose `functions` all run `code`.

    `names` are the dynamic tags that hold a string, such as DT_NEEDED. A function is a name and a
    symbol version, which may be empty. With versions, `names` must have a DT_SONAME. `flags` are
    those of DT_FLAGS_1.
    """
    # The loader writes to the dynamic table, so that is mapped a page above any code.
    base, segment_count = (_PAGE, 4) if code else (0, 3)
    code_at = 64 + 56 * segment_count
    strings, symbols, tags = b"\0", bytes(24), [DT_FLAGS_1, flags] if flags else []
    for tag, name in names:
        tags += [tag, len(strings)]
        strings += name.encode() + b"\0"
    for name, _ in functions:
        symbols += struct.pack("<IBBHQQ", len(strings), _GLOBAL_FUNCTION, 0, 1, code_at, len(code))
        strings += _encode(name) + b"\0"
    # One bucket, whose chain runs from the last symbol down to the first.
    count = len(functions)
    hashes = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))

    symbols_at = base + code_at + len(_pad_to_8(code))
    tags += [DT_SYMTAB, symbols_at, DT_SYMENT, 24, DT_HASH, symbols_at + len(symbols)]
    tables = symbols + hashes
    # The first version stands for the library itself, and is that of a symbol with none.
    if (versions := sorted({"", *(version for _, version in functions)})) != [""]:
        tags += [DT_VERDEF, symbols_at + len(tables), DT_VERDEFNUM, len(versions)]
        for index, version in enumerate(versions, 1):
            text, link = _encode(version or dict(names)[DT_SONAME]), 28 * (index < len(versions))
            definition = (1, 0 if version else VER_FLG_BASE, index, 1, _elf_hash(text), 20, link)
            tables += struct.pack("<4H5I", *definition, len(strings), 0)
            strings += text + b"\0"
        tags += [DT_VERSYM, symbols_at + len(tables)]
        tables += struct.pack(f"<2x{count}H", *(versions.index(v) + 1 for _, v in functions))
    tags += [DT_STRTAB, symbols_at + len(tables), DT_STRSZ, len(strings), 0, 0]
    body = _pad_to_8(code) + _pad_to_8(tables + strings)
    dynamic, dynamic_at = struct.pack(f"<{len(tags)}Q", *tags), code_at + len(body)
    segments = (
        _pack_segment(PT_LOAD, READ | EXECUTE, 0, 0, code_at + len(code), _PAGE) if code else b""
    )
    segments += _pack_segment(PT_LOAD, READ | WRITE, 0, base, dynamic_at + len(dynamic), _PAGE)
    segments += _pack_segment(
        PT_DYNAMIC, READ | WRITE, dynamic_at, base + dynamic_at, len(dynamic), 8
    )
    segments += _pack_segment(PT_GNU_STACK, READ | WRITE, 0, 0, 0, 16)
    fields = (ET_DYN, MACHINES[machine], 1, 0, 64, 0, 0, 64, 56, segment_count, 64, 0, 0)
    return struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", *fields) + segments + body + dynamic


def _pack_segment(kind: int, flags: int, offset: int, address: int, size: int, align: int) -> bytes:
    return struct.pack("<II6Q", kind, flags, offset, address, address, size, size, align)


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def _elf_hash(name: bytes) -> int:
    """glibc compares this before it compares a version's name."""
    value = 0
    for byte in name:
        value = (value << 4) + byte
        value = (value ^ (value >> 24 & 0xF0)) & 0x0FFFFFFF
    return value


def _pad_to_8(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)

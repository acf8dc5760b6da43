"""Write tiny DLLs for x86-64 without a compiler. pefile cannot lay out a new file."""

import itertools
import struct
from collections.abc import Collection

from ortbundle.native.binary.model import Symbol

_SECTOR, _PAGE = 0x200, 0x1000
_CODE_AT, _EXPORTS_AT = _PAGE, 2 * _PAGE
#: An executable image, which is a DLL and takes addresses above 2 GB.
_DLL = 0x2022
#: It may lie at any 64-bit address, and executes no data.
_HARDENED = 0x160
_CODE, _CONSTANTS = 0x60000020, 0x40000040
#: The room for `DllMain`, which is the alignment of a function.
_ENTRY_SIZE = 16


def make_library(
    name: str, functions: Collection[Symbol], code: bytes, *, loads: bool = True
) -> bytes:
    """Return a DLL whose `functions`, names or ordinals, all run `code`, which is under a page.

    It imports nothing, and holds no address that would need a relocation. Its `DllMain` returns
    `loads`.
    """
    entry = struct.pack("<BIB", 0xB8, loads, 0xC3)  # mov eax, loads; ret
    code, exports = entry.ljust(_ENTRY_SIZE, b"\xcc") + code, _make_export_table(name, functions)
    text, rdata = pad(code, _SECTOR), pad(exports, _SECTOR)
    image_size = _EXPORTS_AT + len(pad(exports, _PAGE))
    optional = struct.pack("<H2x5I", 0x20B, len(text), len(rdata), 0, _CODE_AT, _CODE_AT)
    # Version 6.0 of the system and of the console subsystem, as Microsoft's linker has it.
    optional += struct.pack("<QIIH6xH6x", 0x180000000, _PAGE, _SECTOR, 6, 6)
    optional += struct.pack("<II4xHH", image_size, _SECTOR, 3, _HARDENED)
    optional += struct.pack("<4Q4xI", 1 << 20, _PAGE, 1 << 20, _PAGE, 16)
    optional += struct.pack("<II120x", _EXPORTS_AT, len(exports))
    headers = struct.pack("<2s58xI4sHH12xHH", b"MZ", 64, b"PE", 0x8664, 2, len(optional), _DLL)
    headers += optional
    for section in (
        (b".text", len(code), _CODE_AT, len(text), _SECTOR, _CODE),
        (b".rdata", len(exports), _EXPORTS_AT, len(rdata), _SECTOR + len(text), _CONSTANTS),
    ):
        headers += struct.pack("<8s4I12xI", *section)
    return pad(headers, _SECTOR) + text + rdata


def _make_export_table(name: str, functions: Collection[Symbol]) -> bytes:
    # Windows does a binary search of the names, so they must be sorted.
    names = sorted({f.encode("utf-8", "surrogateescape") for f in functions if isinstance(f, str)})
    ordinals = {f for f in functions if isinstance(f, int)}
    first, last = min(ordinals, default=1), max(ordinals, default=1)
    # Every function is the same, so all the names share the first ordinal.
    address = _CODE_AT + _ENTRY_SIZE
    addresses = [address * (n == first or n in ordinals) for n in range(first, last + 1)]
    addresses_at = _EXPORTS_AT + 40
    names_at = addresses_at + 4 * len(addresses)
    slots_at = names_at + 4 * len(names)
    strings = [text + b"\0" for text in (name.encode(), *names)]
    own, *places = itertools.accumulate(map(len, strings[:-1]), initial=slots_at + 2 * len(names))
    fields = (own, first, len(addresses), len(names), addresses_at, names_at, slots_at)
    arrays = struct.pack(f"<{len(addresses) + len(names)}I{2 * len(names)}x", *addresses, *places)
    return struct.pack("<12x7I", *fields) + arrays + b"".join(strings)


def pad(data: bytes, unit: int) -> bytes:
    return data + bytes(-len(data) % unit)

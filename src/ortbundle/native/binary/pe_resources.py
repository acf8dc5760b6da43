"""Give a Windows program a new icon and version resource, on any system.

pefile cannot resize a section. LIEF can, but it leaves the old resources in the file, and takes
most of a second to import.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pefile

from ortbundle.native.binary.pe_writer import pad

_ICON, _GROUP_ICON, _VERSION = 3, 14, 16
#: American English in UTF-16, which is the pair that Windows falls back to.
LANGUAGE, CODE_PAGE = 0x0409, 1200
_RESOURCE_DIRECTORY, _RELOCATION_DIRECTORY = 2, 5
_IS_DIRECTORY = 0x80000000
#: The signature and version of `VS_FIXEDFILEINFO`, the flags that exist, Windows NT, a program.
_FIXED_HEADER, _ALL_FLAGS, _WINDOWS_NT, _APPLICATION = (0xFEEF04BD, 0x10000), 0x3F, 0x40004, 1

#: By type, then by number.
Resources = dict[int, dict[int, bytes]]


class VersionInfo(NamedTuple):
    numbers: tuple[int, ...]
    flags: int
    strings: dict[str, str]


class IconImage(NamedTuple):
    #: The width, height, colours, planes, depth and size, as an .ico file lists them.
    description: bytes
    data: bytes


def iter_icon_images(ico: bytes) -> Iterator[IconImage]:
    """Raise `ValueError` or `struct.error` if the file is cut short."""
    (count,) = struct.unpack_from("<4xH", ico)
    for at in range(6, 6 + 16 * count, 16):
        size, offset = struct.unpack_from("<8xII", ico, at)
        if offset + size > len(ico):
            raise ValueError("it is cut short")
        yield IconImage(ico[at : at + 12], ico[offset : offset + size])


def make_icon_resources(ico: bytes) -> Resources:
    images = dict(enumerate(iter_icon_images(ico), start=1))
    group = ico[:6] + b"".join(i.description + struct.pack("<H", n) for n, i in images.items())
    return {_ICON: {n: image.data for n, image in images.items()}, _GROUP_ICON: {1: group}}


def make_version_resource(info: VersionInfo) -> Resources:
    major, minor, micro, build = info.numbers
    version = (major << 16 | minor, micro << 16 | build)
    kind = (_ALL_FLAGS, info.flags, _WINDOWS_NT, _APPLICATION)
    fixed = struct.pack("<10I12x", *_FIXED_HEADER, *version, *version, *kind)
    strings = (_make_block(key, text) for key, text in info.strings.items())
    table = _make_block(f"{LANGUAGE:04X}{CODE_PAGE:04X}", "", *strings)
    translation = _make_block("Translation", struct.pack("<HH", LANGUAGE, CODE_PAGE))
    children = _make_block("StringFileInfo", "", table), _make_block("VarFileInfo", "", translation)
    return {_VERSION: {1: _make_block("VS_VERSION_INFO", fixed, *children)}}


def _make_block(key: str, value: str | bytes, *children: bytes) -> bytes:
    """Return one node of a version resource. The length of a text is counted in UTF-16 units."""
    if isinstance(value, str):
        data = f"{value}\0".encode("utf-16-le") if value else b""
        header = struct.pack("<2xHH", len(data) // 2, True)
    else:
        data, header = value, struct.pack("<2xHH", len(value), False)
    block = header + f"{key}\0".encode("utf-16-le")
    for part in (data, *children):
        block = pad(block, 4) + part
    return struct.pack("<H", len(block)) + block[2:]


def replace_resources(program: bytes, replacements: Resources) -> bytes:
    """Return the program with all its resources of those types replaced.

    Its last sections must be the resources and then the relocations, as Microsoft's linker lays
    them out. No code refers to either, so the first can grow and the second can move.
    """
    image = pefile.PE(data=program, fast_load=True)
    header = image.OPTIONAL_HEADER
    *_, resources, relocations = image.sections
    directories = [header.DATA_DIRECTORY[n] for n in (_RESOURCE_DIRECTORY, _RELOCATION_DIRECTORY)]
    if [d.VirtualAddress for d in directories] != [s.VirtualAddress for s in image.sections[-2:]]:
        raise ValueError("the program's resources and relocations are not its last two sections")
    merged = _read_resources(program) | replacements
    data = _make_section(merged, resources.VirtualAddress)
    padded, relocation_data = pad(data, header.FileAlignment), relocations.get_data()

    header.SizeOfInitializedData += len(padded) - resources.SizeOfRawData
    directories[0].Size = resources.Misc_VirtualSize = len(data)
    resources.SizeOfRawData = len(padded)
    relocations.PointerToRawData = resources.PointerToRawData + len(padded)
    moved_to = resources.VirtualAddress + len(pad(data, header.SectionAlignment))
    directories[1].VirtualAddress = relocations.VirtualAddress = moved_to
    header.SizeOfImage = moved_to + len(pad(relocation_data, header.SectionAlignment))
    # Zero means that there is none. Windows checks only those of drivers.
    header.CheckSum = 0
    return b"".join((image.write()[: resources.PointerToRawData], padded, relocation_data))


def _read_resources(program: bytes) -> Resources:
    image = pefile.PE(data=program, fast_load=True)
    image.parse_data_directories([_RESOURCE_DIRECTORY])
    found: Resources = {}
    for kind in image.DIRECTORY_ENTRY_RESOURCE.entries:
        for entry in kind.directory.entries:
            place = entry.directory.entries[0].data.struct
            found.setdefault(kind.id, {})[entry.id] = image.get_data(place.OffsetToData, place.Size)
    return found


def _make_section(resources: Resources, address: int) -> bytes:
    """Lay out the tree of types, numbers and languages for a section that lies at `address`."""
    section = bytearray()

    def append(node: Mapping[int, Any] | bytes) -> int:
        """Return the value by which the node's parent refers to it."""
        at = len(section)
        if isinstance(node, bytes):
            section.extend(struct.pack("<II8x", address + at + 16, len(node)) + pad(node, 8))
            return at
        section.extend(struct.pack("<14xH", len(node)) + bytes(8 * len(node)))
        # Windows does a binary search of the numbers, so they must be sorted.
        for index, number in enumerate(sorted(node)):
            struct.pack_into("<II", section, at + 16 + 8 * index, number, append(node[number]))
        return at | _IS_DIRECTORY

    append({k: {n: {LANGUAGE: d} for n, d in items.items()} for k, items in resources.items()})
    return bytes(section)

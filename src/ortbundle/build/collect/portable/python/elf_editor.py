"""Change an ELF file in place. Nothing that is loaded moves, and no binutils are needed."""

import io

from elftools.common.utils import struct_parse
from elftools.elf.constants import SH_FLAGS
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

_SEARCH_PATH_TAGS = ("DT_RPATH", "DT_RUNPATH")


class NoRoom(Exception):
    """A new string is longer than the one that it is to replace."""


def strip(data: bytes) -> bytes:
    """Drop the debug information and the symbol table, and all else that is never loaded."""
    elf = ELFFile(io.BytesIO(data))
    if not elf["e_shnum"]:
        return data
    # Tools such as patchelf put new segments after the debug sections, so those become zeros.
    spans = [(0, elf["e_ehsize"]), (elf["e_phoff"], elf["e_phnum"] * elf["e_phentsize"])]
    spans += [(segment["p_offset"], segment["p_filesz"]) for segment in elf.iter_segments()]
    kept = bytearray(max(start + size for start, size in spans))
    for start, size in spans:
        kept[start : start + size] = data[start : start + size]

    headers, size = b"", elf["e_shentsize"]
    for number in range(elf["e_shnum"]):
        header = struct_parse(elf.structs.Elf_Shdr, elf.stream, elf["e_shoff"] + number * size)
        if number == elf["e_shstrndx"]:
            names = data[header.sh_offset : header.sh_offset + header.sh_size]
            header.sh_offset = len(kept)
            kept += names
        elif not header.sh_flags & SH_FLAGS.SHF_ALLOC:
            # Symbols refer to sections by number, so an empty entry stays.
            headers += bytes(size)
            continue
        headers += elf.structs.Elf_Shdr.build(header)
    kept += bytes(-len(kept) % 8)
    elf.header.e_shoff = len(kept)
    kept[: elf["e_ehsize"]] = elf.structs.Elf_Ehdr.build(elf.header)
    return bytes(kept) + headers


def set_search_path(data: bytes, search_path: str) -> bytes:
    """Replace the RPATH or RUNPATH, or remove it if `search_path` is empty. None is added.

    A library that is linked by a path is linked from `search_path` afterwards.
    """
    elf, edited = ELFFile(io.BytesIO(data)), bytearray(data)
    for segment in elf.iter_segments():
        if not isinstance(segment, DynamicSegment):
            continue
        strings, size = segment.get_table_offset("DT_STRTAB")[1], elf.structs.Elf_Dyn.sizeof()
        tags, top, entries = list(segment.iter_tags()), segment["p_offset"], b""
        for number, tag in enumerate(tags):
            kind = tag.entry.d_tag
            if kind in _SEARCH_PATH_TAGS:
                _replace_string(edited, strings + tag.entry.d_val, search_path.encode())
            elif kind == "DT_NEEDED" and search_path:
                start = strings + tag.entry.d_val
                folder, _, name = data[start : data.index(0, start)].rpartition(b"/")
                if folder:
                    _replace_string(edited, start, search_path.encode() + b"/" + name)
            if search_path or kind not in _SEARCH_PATH_TAGS:
                entries += data[top + number * size : top + (number + 1) * size]
        edited[top : top + len(tags) * size] = entries.ljust(len(tags) * size, b"\0")
    return bytes(edited)


def _replace_string(data: bytearray, start: int, text: bytes) -> None:
    end = data.index(0, start)
    if len(text) > end - start:
        raise NoRoom(text)
    data[start:end] = text.ljust(end - start, b"\0")

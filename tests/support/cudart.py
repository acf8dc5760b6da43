"""Find where a real CUDA provider looks up cudart."""

import bisect
import mmap
import re
import struct

from elftools.elf.elffile import ELFFile

_LEA = re.compile(rb"(?s)[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?=(....))")


def look_up_of(provider):
    """Return the address of the one function that names cudart 12. The file has no symbols."""
    with provider.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        name, elf = content.find(b"libcudart.so.12\0"), ELFFile(file)
        text, frames = map(elf.get_section_by_name, (".text", ".eh_frame_hdr"))
        ends = ((text["sh_addr"] + m.end() + 4, m[1]) for m in _LEA.finditer(text.data()))
        (use,) = (end for end, by in ends if end + struct.unpack("<i", by)[0] == name)
        table = struct.iter_unpack("<ii", frames.data()[12:])
        functions = [frames["sh_addr"] + start for start, _ in table]
    return functions[bisect.bisect(functions, use) - 1]

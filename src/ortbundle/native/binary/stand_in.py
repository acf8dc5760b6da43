"""Write a library that satisfies a link, and whose every function returns one status."""

import struct
from collections.abc import Iterable

from ortbundle.native.binary import elf_writer, pe_writer
from ortbundle.native.binary.symbols import Import

TARGETS = {("linux", "x86_64"), ("linux", "aarch64"), ("windows", "x86_64")}


def make_library(os: str, machine: str, name: str, imports: Iterable[Import], status: int) -> bytes:
    """The same `imports`, in any order, give the same bytes."""
    if machine == "aarch64":
        code = struct.pack("<II", 0x52800000 | status << 5, 0xD65F03C0)  # mov w0, status; ret
    else:
        code = struct.pack("<BIB", 0xB8, status, 0xC3)  # mov eax, status; ret
    if os == "windows":
        return pe_writer.make_library(name, {symbol for symbol, _ in imports}, code)
    functions = sorted({(str(symbol), version) for symbol, version in imports})
    return elf_writer.make_library(machine, [(elf_writer.DT_SONAME, name)], functions, code)


def make_unloadable(os: str, machine: str, name: str) -> bytes:
    """Return a sound library whose load fails. For a damaged one, Windows would show a dialog."""
    if os == "windows":
        return pe_writer.make_library(name, (), b"", loads=False)
    return elf_writer.make_library(machine, [], flags=elf_writer.DF_1_NOOPEN)

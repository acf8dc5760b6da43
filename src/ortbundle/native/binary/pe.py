"""Read a PE file's imports, delay imports, exports and version.

pefile parses the headers, the sections, the version resource and each table's descriptors. The
arrays of imports and exports that the descriptors point to are read here. On 302 binaries of ONNX
Runtime, CUDA and PySide6, pefile 2024.8.26 took five times as long for them (5.3 s against 1.0 s),
and dropped imports of four files with no error: of QtOpenGL.pyd it kept 8,176 of 13,599. It also
takes a damaged table for a shorter one.

The `PE` object is never closed: it does not own the file, and `close` runs the garbage collector.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

import pefile

from ortbundle.native.binary.file import MAX_NAME, MAX_NEEDS, MAX_SYMBOL, BinaryFile
from ortbundle.native.binary.model import Binary, Need, Span, Symbol

_MAX_IMPORTS = 1 << 17
# An ordinal has 16 bits.
_MAX_EXPORTS = 1 << 16
_MAX_SLICE = 1 << 16
_MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "x86"}
_FIXED_FILE_INFO = 0xFEEF04BD
_READ = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_READ"]
_WRITE = pefile.SECTION_CHARACTERISTICS["IMAGE_SCN_MEM_WRITE"]


class PeFile(BinaryFile):
    format = "PE"

    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        super().__init__(path, stream, size)
        self._pe = self._read_headers()
        #: The address, size and file offset of the headers and of each section.
        self._spans = sorted(
            [(0, self._pe.OPTIONAL_HEADER.SizeOfHeaders, 0)]
            + [
                (s.get_VirtualAddress_adj(), s.SizeOfRawData, s.get_PointerToRawData_adj())
                for s in self._pe.sections
            ]
        )
        self._starts = [span[0] for span in self._spans]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, span: slice) -> bytes:
        """pefile slices this object. The limit keeps it from copying a whole section."""
        start, stop, _ = span.indices(self.size)
        self.stream.seek(start)
        return self.stream.read(max(0, min(stop - start, _MAX_SLICE)))

    def binary(self) -> Binary:
        file, optional = self._pe.FILE_HEADER, self._pe.OPTIONAL_HEADER
        exports, forwards = self._read_exports()
        needs = (
            *self._read_linked_needs(),
            *self._read_delayed_needs(),
            *_group_forwarders(forwards.values()),
        )
        self.check_limit(len(needs), MAX_NEEDS, "dependencies")
        for need in needs:
            self.check_limit(len(need.name), MAX_NAME, "bytes in a name")
        return Binary(
            path=self.path,
            os="windows",
            machine=_MACHINES.get(file.Machine, hex(file.Machine)),
            size=self.size,
            needs=needs,
            file_version=self._read_file_version(),
            linker_version=(optional.MajorLinkerVersion, optional.MinorLinkerVersion),
            executable=not file.IMAGE_FILE_DLL,
            exports=exports,
            forwards=forwards,
            read_only=tuple(
                (section.PointerToRawData, section.SizeOfRawData)
                for section in self._pe.sections
                if section.Characteristics & (_READ | _WRITE) == _READ
            ),
        )

    def sections(self, name: str) -> list[Span]:
        return [
            (section.PointerToRawData, min(section.Misc_VirtualSize, section.SizeOfRawData))
            for section in self._pe.sections
            # The linker cuts a section's name off after eight bytes.
            if section.Name.rstrip(b"\0") == name.encode()[:8]
        ]

    def _read_headers(self) -> Any:
        # These checks come first, since pefile reads a cut-off header as if zeros followed.
        (start,) = self.unpack("I", 0x3C, "the DOS header")
        signature, sections, optional = self.unpack("4s2xH12xH2x", start, "the PE header")
        if signature != b"PE\0\0":
            raise self.damaged("it has no PE header, like a program for DOS or 16-bit Windows")
        self.check_limit(sections, pefile.MAX_SECTIONS, "sections")
        self.check_bounds(start + 24, optional + 40 * sections, "the section table")
        try:
            pe = pefile.PE(data=self, fast_load=True)
        except pefile.PEFormatError as error:
            raise self.damaged(str(error.value).rstrip(".")) from error
        if pe.PE_TYPE is None:
            raise self.damaged("it is neither a 32-bit nor a 64-bit image")
        for section in pe.sections:
            if section.SizeOfRawData:
                self.check_bounds(section.PointerToRawData, section.SizeOfRawData, "a section")
        if len(pe.sections) != sections:
            raise self.damaged(f"it lacks the {sections:,} sections that it claims")
        return pe

    def _file_offset(self, rva: int, what: str) -> int:
        start, size, offset = self._spans[bisect_right(self._starts, rva) - 1]
        if rva <= 0 or rva - start >= size:
            raise self.damaged(f"{what} lies outside its sections")
        return int(offset + rva - start)

    def _read_name(self, rva: int) -> str:
        return self.read_text(self._file_offset(rva, "a name"), MAX_SYMBOL)

    def _read_record(self, kind: str, rva: int, what: str, index: int = 0) -> Any:
        record = pefile.Structure(getattr(pefile.PE, f"__IMAGE_{kind}_format__"))
        offset = self._file_offset(rva, what) + index * record.sizeof()
        record.__unpack__(self.read(offset, record.sizeof(), what))
        return record

    def _read_array(self, code: str, rva: int, length: int, what: str) -> tuple[int, ...]:
        return self.unpack(f"{length}{code}", self._file_offset(rva, what), what) if length else ()

    def _find_directory(self, name: str) -> range:
        entries = self._pe.OPTIONAL_HEADER.DATA_DIRECTORY
        index = pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"]
        if index >= len(entries):
            return range(0)
        start = entries[index].VirtualAddress
        return range(start, start + entries[index].Size)

    def _read_descriptors(self, directory: str, name_field: str) -> Iterator[Any]:
        if start := self._find_directory(directory).start:
            for index in count():
                record = self._read_record(
                    f"{directory}_DESCRIPTOR", start, "an import table", index
                )
                if not getattr(record, name_field):
                    return
                self.check_limit(index + 1, MAX_NEEDS, "dependencies")
                yield record

    def _read_linked_needs(self) -> Iterator[Need]:
        for entry in self._read_descriptors("IMPORT", "Name"):
            symbols = self._read_imports(entry.OriginalFirstThunk or entry.FirstThunk)
            yield Need(self._read_name(entry.Name), "linked", tuple(symbols))

    def _read_delayed_needs(self) -> Iterator[Need]:
        for entry in self._read_descriptors("DELAY_IMPORT", "szName"):
            # Visual C++ 6 wrote addresses here, and later linkers mark that they write RVAs.
            image_base = self._pe.OPTIONAL_HEADER.ImageBase
            base = image_base if not entry.grAttrs & 1 and entry.szName >= image_base else 0
            symbols = self._read_imports(entry.pINT - base, base)
            yield Need(self._read_name(entry.szName - base), "delay-loaded", tuple(symbols))

    def _read_imports(self, rva: int, base: int = 0) -> Iterator[Symbol]:
        width = 8 if self._pe.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else 4
        for offset in count(self._file_offset(rva, "an import table"), width):
            thunk = int.from_bytes(self.read(offset, width, "an import table"), "little")
            if not thunk:
                return
            self.count_one(_MAX_IMPORTS, "imports")
            by_ordinal = thunk >> (8 * width - 1)
            # Two bytes of hint precede a name.
            yield thunk & 0xFFFF if by_ordinal else self._read_name(thunk - base + 2)

    def _read_exports(self) -> tuple[frozenset[Symbol], dict[Symbol, tuple[str, Symbol]]]:
        directory, what = self._find_directory("EXPORT"), "the export table"
        if not directory.start:
            return frozenset(), {}
        table = self._read_record("EXPORT_DIRECTORY", directory.start, what)
        self.check_limit(max(table.NumberOfFunctions, table.NumberOfNames), _MAX_EXPORTS, "exports")
        addresses = self._read_array("I", table.AddressOfFunctions, table.NumberOfFunctions, what)
        names = self._read_array("I", table.AddressOfNames, table.NumberOfNames, what)
        slots = self._read_array("H", table.AddressOfNameOrdinals, table.NumberOfNames, what)
        exports: dict[Symbol, int] = {
            ordinal: address for ordinal, address in enumerate(addresses, table.Base) if address
        }
        for name, slot in zip(names, slots, strict=True):
            if slot < len(addresses) and addresses[slot]:
                exports[self._read_name(name)] = addresses[slot]
        # An address inside the table itself is that of a text such as `NTDLL.RtlFree`.
        targets = {
            at: _parse_forwarder(self._read_name(at)) for at in set(addresses) if at in directory
        }
        forwards = {symbol: targets[at] for symbol, at in exports.items() if at in targets}
        return frozenset(exports), forwards

    def _read_file_version(self) -> tuple[int, ...] | None:
        try:
            resources = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_RESOURCE"]
            self._pe.parse_data_directories([resources])
            info = self._pe.VS_FIXEDFILEINFO[0]
        except Exception:
            # Windows loads a file whose resources are absent or damaged, so that is no error here.
            # pefile has no one exception for it.
            return None
        if info.Signature != _FIXED_FILE_INFO:
            return None
        return (*divmod(info.FileVersionMS, 1 << 16), *divmod(info.FileVersionLS, 1 << 16))


def _group_forwarders(targets: Iterable[tuple[str, Symbol]]) -> list[Need]:
    by_dll: dict[str, tuple[str, list[Symbol]]] = {}
    for dll, symbol in dict.fromkeys(targets):
        by_dll.setdefault(dll.lower(), (dll, []))[1].append(symbol)
    return [Need(dll, "forwarded", tuple(symbols)) for dll, symbols in by_dll.values()]


def _parse_forwarder(text: str) -> tuple[str, Symbol]:
    dll, _, symbol = text.rpartition(".")
    number = symbol[1:]
    by_ordinal = symbol.startswith("#") and number.isdecimal() and len(number) <= 5
    return dll if "." in dll else f"{dll}.dll", int(number) if by_ordinal else symbol

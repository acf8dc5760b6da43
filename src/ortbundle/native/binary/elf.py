"""Read an ELF file as its loader does: from the program headers and the dynamic segment.

pyelftools parses every structure, but its `ELFFile` is not used to find them, because that reads
symbol versions through the section headers. With pyelftools 0.33, a libz without section headers
showed none of the four versions that it needs, and one whose section headers were cut off raised an
error. glibc loads both files. On 200 system libraries `ELFFile` also took five times as long (0.88
s against 0.18 s).
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from elftools.elf.constants import P_FLAGS, VER_FLAGS
from elftools.elf.enums import ENUM_DT_FLAGS_1
from elftools.elf.structs import ELFStructs

from ortbundle.native.binary.file import MAX_NAME, MAX_NEEDS, MAX_SYMBOL, BinaryFile
from ortbundle.native.binary.model import Binary, Need, Span, UnreadableBinary

_MAX_SEGMENTS = 1024
_MAX_SECTIONS = 4096
_MAX_TAGS = 4 * MAX_NEEDS
_MAX_VERSIONS = 8192
_MAX_FOLDERS = 1024
_MAX_SEARCH_PATH = 1 << 17
#: By `e_machine` and the number of bits. All are little-endian.
_MACHINES = {("EM_X86_64", 64): "x86_64", ("EM_AARCH64", 64): "aarch64", ("EM_386", 32): "x86"}
_NOT_LOADABLE = {"ET_REL": "an object file that has not been linked", "ET_CORE": "a core dump"}
#: The top bit of a symbol's version index only says that the symbol is hidden.
_VERSION_INDEX_MASK = 0x7FFF


class DynamicSymbol(NamedTuple):
    name: str
    is_data: bool
    #: The library and the version that an undefined symbol asks for, if it does.
    library: str
    version: str


@cache
def _make_structs(bits: int, little_endian: bool) -> ELFStructs:
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    return structs


@cache
def _size_of(structure: Any) -> int:
    return int(structure.sizeof())


class ElfFile(BinaryFile):
    format = "ELF"
    machine: str

    def __init__(self, path: Path, stream: BinaryIO, size: int) -> None:
        super().__init__(path, stream, size)
        elf_class, byte_order, version = self.read(4, 3, "the header")
        if elf_class not in (1, 2) or byte_order not in (1, 2) or version != 1:
            raise self.damaged("its header has no valid class, byte order and version")
        bits, little_endian = 32 * elf_class, byte_order == 1
        self._structs = _make_structs(bits, little_endian)
        self._header = self._parse(self._structs.Elf_Ehdr, 0, "the header")
        self.machine = _describe_machine(self._header.e_machine, bits, little_endian)

    def binary(self) -> Binary:
        segments = self._read_loader_tables()
        needed = [value for tag, value in self._all_tags if tag == "DT_NEEDED"]
        self.check_limit(len(needed), MAX_NEEDS, "dependencies")
        # To glibc the empty name means the program, which is loaded already.
        names = dict.fromkeys(filter(None, map(self._read_string, needed)))
        versions = defaultdict(list)
        for library, version, entry in self._read_needed_versions():
            if not entry.vna_flags & VER_FLAGS.VER_FLG_WEAK:
                versions[library].append(version)
        soname, flags = self._tags.get("DT_SONAME"), self._tags.get("DT_FLAGS_1", 0)
        executable = self._header.e_type == "ET_EXEC" or bool(flags & ENUM_DT_FLAGS_1["DF_1_PIE"])
        interpreters = (self.read_text(s.p_offset) for s in segments["PT_INTERP"] if s.p_filesz)
        binary = Binary(
            path=self.path,
            os="linux",
            machine=self.machine,
            size=self.size,
            needs=tuple(Need(name, symbols=tuple(versions[name])) for name in names),
            soname=None if soname is None else self._read_string(soname),
            rpath=self._read_search_path("DT_RPATH"),
            runpath=self._read_search_path("DT_RUNPATH"),
            executable=executable,
            interpreter=next(interpreters, None) if executable else None,
            nodeflib=bool(flags & ENUM_DT_FLAGS_1["DF_1_NODEFLIB"]),
            executable_stack=self._has_executable_stack(segments["PT_GNU_STACK"]),
            exports=frozenset(self._read_defined_versions()),
            read_only=tuple(
                (segment.p_offset, segment.p_filesz)
                for segment in self._loads
                if not segment.p_flags & P_FLAGS.PF_W
            ),
        )
        # The kernel, which loads a program, checks less of the header than glibc does.
        if not executable and self.machine in _MACHINES.values():
            self._check_abi()
        return binary

    def sections(self, name: str) -> list[Span]:
        header = self._header
        self.check_limit(header.e_shnum, _MAX_SECTIONS, "sections")
        if not header.e_shoff or header.e_shstrndx >= header.e_shnum:
            return []
        structure, what = self._structs.Elf_Shdr, "a section header"
        sections = list(self._parse_array(structure, header.e_shoff, header.e_shnum, what))
        names_at = sections[header.e_shstrndx].sh_offset
        return [
            (section.sh_offset, section.sh_size)
            for section in sections
            if self.read_text(names_at + section.sh_name) == name
        ]

    def symbols(self, *, defined: bool) -> list[DynamicSymbol] | None:
        """Return the dynamic symbols, or None without section headers, which give their count."""
        tables, strings = self.sections(".dynsym"), self.sections(".dynstr")
        if not (tables and strings):
            return None
        (table_at, table_size), (names_at, _) = tables[0], strings[0]
        self._read_loader_tables()
        versions = {
            entry.vna_other: (library, version)
            for library, version, entry in self._read_needed_versions()
        }
        structure = self._structs.Elf_Sym
        count = table_size // _size_of(structure)
        symbols = []
        for number, symbol in enumerate(self._parse_array(structure, table_at, count, "a symbol")):
            if symbol.st_name and (symbol.st_shndx != "SHN_UNDEF") == defined:
                name = self.read_text(names_at + symbol.st_name, MAX_SYMBOL)
                is_data = symbol.st_info.type in ("STT_OBJECT", "STT_TLS")
                library, version = versions.get(self._read_version_index(number), ("", ""))
                symbols.append(DynamicSymbol(name, is_data, library, version))
        return symbols

    def _parse(self, structure: Any, offset: int, what: str) -> Any:
        return structure.parse(self.read(offset, _size_of(structure), what))

    def _parse_array(self, structure: Any, start: int, count: int, what: str) -> Iterator[Any]:
        size = _size_of(structure)
        return (self._parse(structure, start + index * size, what) for index in range(count))

    def _parse_version_list(
        self, structure: Any, offset: int, next_field: str
    ) -> Iterator[tuple[int, Any]]:
        """Yield each entry with its offset. Like glibc, follow the links and ignore the counts."""
        while True:
            self.count_one(_MAX_VERSIONS, "symbol versions")
            entry = self._parse(structure, offset, "a version table")
            yield offset, entry
            if not entry[next_field]:
                return
            offset += entry[next_field]

    def _file_offset(self, address: int, what: str) -> int:
        for segment in self._loads:
            if 0 <= address - segment.p_vaddr < segment.p_filesz:
                return int(address - segment.p_vaddr + segment.p_offset)
        raise self.damaged(f"{what} lies outside its segments")

    def _read_loader_tables(self) -> dict[str, list[Any]]:
        """Read the dynamic tags, and return the program headers by their type."""
        if (kind := self._header.e_type) not in ("ET_DYN", "ET_EXEC"):
            what = _NOT_LOADABLE.get(kind) or f"an ELF file of type {kind}"
            raise UnreadableBinary(self.path, f"{what}, not a library or a program", self.machine)
        segments = self._read_segments()
        self._loads = segments["PT_LOAD"]
        dynamic = [segment for segment in segments["PT_DYNAMIC"] if segment.p_filesz]
        if not dynamic and kind == "ET_DYN":
            raise self.damaged("it has no dynamic segment, like a file of debugging symbols")
        self._all_tags = list(self._read_dynamic_tags(dynamic[-1])) if dynamic else []
        # Of a tag that is repeated, glibc keeps the last.
        self._tags = dict(self._all_tags)
        return segments

    def _read_segments(self) -> dict[str, list[Any]]:
        header, structure = self._header, self._structs.Elf_Phdr
        self.check_limit(header.e_phnum, _MAX_SEGMENTS, "segments")
        if header.e_phentsize != _size_of(structure):
            raise self.damaged("its program headers have the wrong size")
        segments = defaultdict(list)
        what = "a program header"
        for segment in self._parse_array(structure, header.e_phoff, header.e_phnum, what):
            segments[segment.p_type].append(segment)
        if not segments["PT_LOAD"]:
            raise self.damaged("it has nothing to load")
        for segment in segments["PT_LOAD"]:
            if segment.p_filesz:
                self.check_bounds(segment.p_offset, segment.p_filesz, "a segment")
        return segments

    def _read_dynamic_tags(self, segment: Any) -> Iterator[tuple[str, int]]:
        what = "the dynamic segment"
        start = self._file_offset(segment.p_vaddr, what)
        for entry in self._parse_array(self._structs.Elf_Dyn, start, _MAX_TAGS + 1, what):
            if entry.d_tag == "DT_NULL":
                return
            yield entry.d_tag, entry.d_val
        raise self.damaged(f"it has more than {_MAX_TAGS:,} dynamic tags")

    def _read_string(self, index: int, limit: int = MAX_NAME) -> str:
        if "DT_STRTAB" not in self._tags:
            raise self.damaged("it has no string table")
        return self.read_text(self._file_offset(self._tags["DT_STRTAB"] + index, "a name"), limit)

    def _read_search_path(self, tag: str) -> tuple[str, ...]:
        if tag not in self._tags:
            return ()
        folders = self._read_string(self._tags[tag], _MAX_SEARCH_PATH).split(":")
        self.check_limit(len(folders), _MAX_FOLDERS, "folders in a search path")
        return tuple(folders)

    def _read_needed_versions(self) -> Iterator[tuple[str, str, Any]]:
        """Yield a library's name, a version that is asked of it, and that version's entry."""
        if "DT_VERNEED" not in self._tags:
            return
        start = self._file_offset(self._tags["DT_VERNEED"], "a version table")
        for offset, need in self._parse_version_list(self._structs.Elf_Verneed, start, "vn_next"):
            library, first = self._read_string(need.vn_file), offset + need.vn_aux
            for _, entry in self._parse_version_list(self._structs.Elf_Vernaux, first, "vna_next"):
                yield library, self._read_string(entry.vna_name), entry

    def _read_defined_versions(self) -> Iterator[str]:
        if "DT_VERDEF" not in self._tags:
            return
        start = self._file_offset(self._tags["DT_VERDEF"], "a version table")
        for offset, entry in self._parse_version_list(self._structs.Elf_Verdef, start, "vd_next"):
            name = self._parse(self._structs.Elf_Verdaux, offset + entry.vd_aux, "a version table")
            yield self._read_string(name.vda_name)

    def _read_version_index(self, symbol_number: int) -> int:
        if not self._tags.get("DT_VERSYM"):
            return 0
        structure = self._structs.Elf_Versym
        start = self._file_offset(self._tags["DT_VERSYM"], "a version table")
        index = self._parse(structure, start + symbol_number * _size_of(structure), "a version").ndx
        # pyelftools gives names to the reserved indices, which stand for no version.
        return index & _VERSION_INDEX_MASK if isinstance(index, int) else 0

    def _check_abi(self) -> None:
        """Refuse a library whose header glibc refuses."""
        ident = self._header.e_ident
        if ident.EI_OSABI not in ("ELFOSABI_SYSV", "ELFOSABI_LINUX"):
            system = str(ident.EI_OSABI).removeprefix("ELFOSABI_")
            cause = f"an ELF file for another system ({system})"
            raise UnreadableBinary(self.path, cause, self.machine)
        # Only System V has one fixed ABI version. Those of GNU grow with glibc's releases.
        wrong_abi_version = ident.EI_OSABI == "ELFOSABI_SYSV" and ident.EI_ABIVERSION != 0
        padding = self.read(9, 7, "the header")
        if wrong_abi_version or self._header.e_version != "EV_CURRENT" or any(padding):
            raise self.damaged("its header has a version or padding that glibc refuses")

    def _has_executable_stack(self, segments: list[Any]) -> bool:
        if not segments:
            # Without PT_GNU_STACK, glibc uses the machine's default.
            return self.machine == "x86_64"
        return self.machine in ("x86_64", "aarch64") and bool(segments[-1].p_flags & P_FLAGS.PF_X)


def _describe_machine(e_machine: str | int, bits: int, little_endian: bool) -> str:
    if little_endian and (usual_name := _MACHINES.get((str(e_machine), bits))):
        return usual_name
    name = str(e_machine).removeprefix("EM_").lower()
    return f"{name} ({bits}-bit{'' if little_endian else ', big-endian'})"

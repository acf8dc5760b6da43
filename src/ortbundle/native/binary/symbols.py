"""The symbols and symbol versions that a file defines, or leaves for others to define."""

import re
from collections.abc import Iterable
from pathlib import Path

from ortbundle.native.binary.elf import DynamicSymbol, ElfFile
from ortbundle.native.binary.model import Binary, Symbol
from ortbundle.native.binary.reader import open_binary, read

#: A name or an ordinal, and the ELF symbol version, which may be empty.
Import = tuple[Symbol, str]
# Symbol versions with no number in their name, and the release that first defined each.
_MARKERS: dict[Symbol, str] = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


def find_newest_version(prefix: str, symbols: Iterable[Symbol]) -> tuple[int, ...]:
    """Return the highest symbol version of a family: (2, 28) for `GLIBC`, or () for none."""
    pattern = re.compile(rf"{prefix}_(\d{{1,4}}(?:\.\d{{1,4}})*)", re.ASCII)
    matches = (pattern.fullmatch(str(_MARKERS.get(symbol, symbol))) for symbol in symbols)
    return max((tuple(map(int, m[1].split("."))) for m in matches if m), default=())


def find_needed_version(prefix: str, binary: Binary) -> tuple[int, ...]:
    if binary.os != "linux":
        return ()
    return find_newest_version(prefix, (symbol for need in binary.needs for symbol in need.symbols))


def read_undefined_symbols(path: Path) -> list[str]:
    return [symbol.name for symbol in _read_symbols(path, defined=False) or ()]


def read_defined_symbols(binary: Binary) -> frozenset[Symbol]:
    if binary.os == "windows":
        return binary.exports
    return frozenset(symbol.name for symbol in _read_symbols(binary.path, defined=True) or ())


def read_imports_from(importer: Path, library: Path, name: str) -> list[Import] | None:
    """Return the functions that `importer` takes from `library`, which it links as `name`.

    Return None if that cannot be determined, or if it also takes data, which a stand-in lacks.
    """
    binary = read(importer)
    asked = [s for need in binary.needs if need.name.lower() == name.lower() for s in need.symbols]
    if binary.os == "windows":
        return [(symbol, "") for symbol in asked]
    wanted = _read_symbols(importer, defined=False)
    offered = _read_symbols(library, defined=True)
    if wanted is None or offered is None:
        return None
    # Only a symbol with a version says which library it is from.
    names, data = {s.name for s in offered}, {s.name for s in offered if s.is_data}
    taken = [s for s in wanted if s.name in names and s.library.lower() in ("", name.lower())]
    if any(s.name in data for s in taken) or not {s.version for s in taken} >= set(asked):
        return None
    return [(symbol.name, symbol.version) for symbol in taken]


def _read_symbols(path: Path, *, defined: bool) -> list[DynamicSymbol] | None:
    with open_binary(path) as file:
        return file.symbols(defined=defined) if isinstance(file, ElfFile) else None

"""Write stand-ins for the libraries of NVIDIA's driver, with no compiler.

A provider that links one does not load at all without it, as CUDA's on Linux from 1.27. Each is the
smallest library that satisfies the link: its functions return "no device".
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ortbundle._app.common import driver
from ortbundle.native.binary import Binary, stand_in
from ortbundle.native.binary.symbols import Import, read_undefined_symbols

NAME = driver.API[0]
_FUNCTIONS = {driver.API: "cu[A-Z]", driver.NVML: "nvml"}
_NO_DEVICE = 100


def write_stand_ins(folder: Path, binaries: Sequence[Binary]) -> Iterator[Path]:
    """Write a stand-in for each driver library that `binaries` link, and yield its path."""
    os, machine = binaries[0].os, binaries[0].machine
    for names, pattern in _FUNCTIONS.items():
        name = names[os == "windows"]
        imports = [each for binary in binaries for each in _list_imports(binary, name, pattern)]
        if imports and (os, machine) in stand_in.TARGETS:
            (folder / name).write_bytes(
                stand_in.make_library(os, machine, name, imports, _NO_DEVICE)
            )
            yield folder / name


def _list_imports(binary: Binary, name: str, pattern: str) -> Iterator[Import]:
    """Select the symbols by `pattern`, as an ELF file does not say which library each is from."""
    for need in (need for need in binary.needs if need.name.lower() == name):
        symbols = need.symbols if binary.os == "windows" else read_undefined_symbols(binary.path)
        yield from ((symbol, "") for symbol in symbols if re.match(pattern, str(symbol)))

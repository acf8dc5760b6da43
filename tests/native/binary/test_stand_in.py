"""The libraries that we write, held to glibc, pefile and binutils."""

import re

import pefile
import pytest

from ortbundle.native.binary import read, stand_in
from ortbundle.native.binary.symbols import read_imports_from
from support import elf, pe, stand_ins
from support.prerequisites import tool
from support.process import run
from support.replaceable import CUFFT, status_of, versioned

TWO_VERSIONS = f"{CUFFT} {{ global: old; }}; A_LONGER_NAME_2.0 {{ global: new; unused; }};"
FUNCTIONS = "".join(
    f"int {name}(void) {{ return 0; }}" for name in ("old", "new", "bare", "unused")
)
SUM = """#include <stdlib.h>
int old(void), new(void), bare(void);
int sum(void) { return getenv("none") ? 0 : old() + new() + bare(); }"""


@elf.needs_glibc
def test_importer_binds_each_symbol_at_its_version_and_gets_the_status(tmp_path):
    (tmp_path / "versions").write_text(TWO_VERSIONS)
    script = f"-Wl,--version-script={tmp_path / 'versions'}"
    real = stand_ins.library(tmp_path / "real" / CUFFT, FUNCTIONS, needs=[script])
    user = stand_ins.library(tmp_path / "user.so", SUM, needs=[real])
    imports = read_imports_from(user, real, CUFFT)
    assert sorted(imports) == [("bare", ""), ("new", "A_LONGER_NAME_2.0"), ("old", CUFFT)]
    ours = tmp_path / CUFFT
    ours.write_bytes(stand_in.make_library("linux", "x86_64", CUFFT, imports, 16))
    assert (status_of("sum", real, user), status_of("sum", ours, user)) == (0, 48)
    assert stand_in.make_library("linux", "x86_64", CUFFT, imports[::-1], 16) == ours.read_bytes()
    listed = run(tool("readelf"), "--use-dynamic", "--syms", "--wide", ours).stdout
    assert re.findall(r"FUNC.* (\S+)", listed) == [
        "bare",
        "new@@A_LONGER_NAME_2.0",
        f"old@@{CUFFT}",
    ]


@elf.needs_glibc
def test_imports_are_unknown_with_data_or_without_section_headers(tmp_path):
    real = versioned(tmp_path / CUFFT, "int table; int f(void) { return 0; }")

    def user(source):
        return stand_ins.library(tmp_path / "user.so", source, needs=[real])

    assert read_imports_from(user("int g;"), real, CUFFT) == []
    assert (
        read_imports_from(user("extern int table; int g() { return table; }"), real, CUFFT) is None
    )
    assert read_imports_from(elf.patch(user("int g;"), 0x28, "<Q", 0), real, CUFFT) is None


def test_code_for_aarch64_is_that_of_an_assembler():
    # `mov w0, #100` and `ret`
    assert bytes.fromhex("800c8052c0035fd6") in stand_in.make_library(
        "linux", "aarch64", "a", [], 100
    )


@pytest.mark.parametrize("wanted", [["cufftXtExec", "Z", "cufftCreate"], ["b", 7, 300], []])
def test_dll_exports_what_its_importer_takes_by_name_and_by_ordinal(tmp_path, wanted):
    name = "cufft64_11.dll"
    user = pe.dll(tmp_path / "user.dll", {name.upper(): wanted, "other.dll": ["f"]})
    path = tmp_path / name
    path.write_bytes(
        stand_in.make_library("windows", "x86_64", name, read_imports_from(user, path, name), 16)
    )
    assert read(path).exports >= set(wanted) and 8 not in read(path).exports

    image = pefile.PE(data=path.read_bytes())
    assert image.is_dll() and image.OPTIONAL_HEADER.AddressOfEntryPoint == 0x1000
    assert image.OPTIONAL_HEADER.SizeOfImage == 0x3000
    assert [text for text in image.get_warnings() if "Byte 0x00 makes up" not in text] == []
    table = image.DIRECTORY_ENTRY_EXPORT
    names = [symbol.name.decode() for symbol in table.symbols if symbol.name]
    assert table.name.decode() == name
    assert names == sorted(symbol for symbol in wanted if isinstance(symbol, str))
    assert {symbol.address for symbol in table.symbols} == {0x1010}

    dump = run(tool("x86_64-w64-mingw32-objdump"), "-p", "-d", path)
    assert not dump.stderr and "pei-x86-64" in dump.stdout
    assert re.search(r"180001000:.*mov +\$0x1,%eax\n.*\tret", dump.stdout)
    assert re.search(r"180001010:.*mov +\$0x10,%eax\n.*\tret", dump.stdout)
    assert all(f"] {symbol}\n" in dump.stdout for symbol in names)
    assert all(f"+base[{n:4}]" in dump.stdout for n in wanted if isinstance(n, int))


def test_unloadable_dll_is_sound_and_its_entry_point_returns_false(tmp_path):
    path = tmp_path / "cudart64_12.dll"
    path.write_bytes(stand_in.make_unloadable("windows", "x86_64", path.name))
    image = pefile.PE(data=path.read_bytes())
    assert image.is_dll() and image.OPTIONAL_HEADER.AddressOfEntryPoint == 0x1000
    assert [text for text in image.get_warnings() if "Byte 0x00 makes up" not in text] == []
    dump = run(tool("x86_64-w64-mingw32-objdump"), "-d", path)
    assert re.search(r"180001000:.*mov +\$0x0,%eax\n.*\tret", dump.stdout)

import struct

import pytest
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from ortbundle.native.binary import UnreadableBinary, read
from ortbundle.native.binary.reader import open_binary
from support import elf

pytestmark = elf.needs_glibc


def cause(path):
    with pytest.raises(UnreadableBinary) as caught:
        read(path)
    return caught.value.cause


@pytest.fixture
def sample(tmp_path):
    return elf.library(
        tmp_path / "liba.so",
        ["libb.so", "libc.so.6"],
        soname="liba.so.1",
        rpath="/one:$ORIGIN",
        runpath="/two:/three",
        defines=["A_1"],
        requires={"libb.so": ["B_1", "B_2"]},
    )


def test_the_dynamic_segment_is_read(sample):
    binary = read(sample)
    assert (binary.os, binary.machine, binary.soname) == ("linux", "x86_64", "liba.so.1")
    assert [(n.name, sorted(n.symbols)) for n in binary.needs] == [
        ("libb.so", ["B_1", "B_2"]),
        ("libc.so.6", []),
    ]
    assert (binary.rpath, binary.runpath) == (("/one", "$ORIGIN"), ("/two", "/three"))
    assert "A_1" in binary.exports and not binary.executable


@pytest.mark.parametrize("offset", [0, 2**62], ids=["absent", "absurd"])
def test_section_headers_play_no_part(sample, offset):
    before = read(sample)
    after = read(elf.patch(sample, 0x28, "<Q", offset))
    assert (after, after.exports) == (before, before.exports)


def test_the_machine_comes_from_the_header(tmp_path):
    assert read(elf.for_aarch64(elf.library(tmp_path / "a.so"))).machine == "aarch64"
    narrow = read(elf.library(tmp_path / "b.so", ["libc.so.6"], bits=32))
    assert (narrow.machine, [need.name for need in narrow.needs]) == ("x86", ["libc.so.6"])


def test_a_static_program_needs_nothing(tmp_path):
    path = elf.library(tmp_path / "a", soname=False, source=".byte 0", flags=("-static", "-e", "0"))
    assert (read(path).executable, read(path).needs) == (True, ())


def test_a_file_cut_anywhere_in_its_segments_is_called_cut_off(sample):
    data = sample.read_bytes()
    for size in (5, 30, 100, 500, data.index(b"libb.so") + 200):
        sample.write_bytes(data[:size])
        assert "cut off" in cause(sample)


def test_an_object_file_is_named_as_such(tmp_path):
    assert "object file" in cause(elf.library(tmp_path / "a.o", soname=False, flags=("-r",)))


def test_an_absurd_number_of_segments_is_refused(sample):
    assert "more than 1,024 segments" in cause(elf.patch(sample, 0x38, "<H", 0xFFFE))


def test_a_name_outside_the_file_is_refused(sample):
    data = sample.read_bytes()
    needed = data.index(struct.pack("<q", 14), data.index(b"libb.so") + 100)
    assert "outside" in cause(elf.patch(sample, needed + 8, "<Q", 2**40))


def test_an_overlong_name_is_refused(tmp_path):
    assert "no end within 4,096" in cause(elf.library(tmp_path / "a.so", soname="x" * 5000))


def test_an_overlong_search_path_is_refused(tmp_path):
    path = elf.library(tmp_path / "a.so", runpath=":".join(f"/{n}" for n in range(1025)))
    assert "more than 1,024 folders" in cause(path)


def test_a_name_that_is_not_utf8_survives(sample):
    assert read(elf.replace(sample, b"libb.so", b"lib\xff.so")).needs[0].name == "lib\udcff.so"


@pytest.mark.parametrize("bits", [32, 64])
def test_pyelftools_reads_the_same_tables_in_our_fixtures(tmp_path, bits):
    source = ".data\n.dc.a theirs"
    path = elf.library(tmp_path / "a.so", ["libb.so"], defines=["A_1"], source=source, bits=bits)
    with path.open("rb") as stream, open_binary(path) as ours:
        theirs = ELFFile(stream)
        for section in theirs.iter_sections():
            assert ours.sections(section.name) == [(section["sh_offset"], section["sh_size"])]
        symbols = theirs.get_section_by_name(".dynsym").iter_symbols()
        undefined = [s.name for s in symbols if s.name and s["st_shndx"] == "SHN_UNDEF"]
        assert [s.name for s in ours.symbols(defined=False)] == undefined == ["theirs"]
        loads = [s for s in theirs.iter_segments("PT_LOAD") if not s["p_flags"] & P_FLAGS.PF_W]
        assert ours.binary().read_only == tuple((s["p_offset"], s["p_filesz"]) for s in loads)


def test_a_rare_machine_is_called_by_its_name(sample):
    assert read(elf.patch(sample, 0x12, "<H", 243)).machine == "riscv (64-bit)"

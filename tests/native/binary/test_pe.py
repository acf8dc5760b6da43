import pefile
import pytest

from ortbundle.native.binary import UnreadableBinary, read
from support import elf, pe


def cause(path):
    with pytest.raises(UnreadableBinary) as caught:
        read(path)
    return caught.value.cause


@pytest.fixture
def sample(tmp_path):
    return pe.dll(tmp_path / "a.dll", {"b.dll": ["g"]}, version=(14, 44, 35211, 7))


@pytest.mark.parametrize(("bits", "machine"), [(64, "x86_64"), (32, "x86")])
def test_all_three_tables_are_read(tmp_path, bits, machine):
    path = pe.dll(
        tmp_path / "a.dll",
        {"B.dll": ["g", 7]},
        delayed={"c.dll": ["h", 9]},
        exports=["f @1", "hidden @5 NONAME", "passed = d.real @6"],
        bits=bits,
    )
    binary = read(path)
    assert (binary.os, binary.machine, binary.executable) == ("windows", machine, False)
    assert [(need.name, need.how, need.symbols) for need in binary.needs] == [
        ("B.dll", "linked", ("g", 7)),
        ("c.dll", "delay-loaded", ("h", 9)),
        ("d.dll", "forwarded", ("real",)),
    ]
    assert binary.exports == {"f", 1, 5, "passed", 6}
    assert binary.forwards == {"passed": ("d.dll", "real"), 6: ("d.dll", "real")}


def test_pefile_reads_the_same_tables_in_our_fixtures(tmp_path):
    path = pe.dll(tmp_path / "a.dll", {"b.dll": ["g", 7]}, delayed={"c.dll": ["h"]})
    image = pefile.PE(data=path.read_bytes())
    entries = (*image.DIRECTORY_ENTRY_IMPORT, *image.DIRECTORY_ENTRY_DELAY_IMPORT)
    assert [(need.name, need.symbols) for need in read(path).needs] == [
        (entry.dll.decode(), tuple(i.ordinal or i.name.decode() for i in entry.imports))
        for entry in entries
    ]


def test_a_forward_may_name_an_ordinal_or_a_file_with_another_extension(tmp_path):
    path = pe.dll(tmp_path / "a.dll", exports=["f = other.x12", 'g = "winspool.drv.Open"'])
    forwards = read(elf.replace(path, b"other.x12", b"other.#12")).forwards
    assert (forwards["f"], forwards["g"]) == (("other.dll", 12), ("winspool.drv", "Open"))


def test_the_versions_are_read(sample):
    with pe.edited(sample) as image:
        image.OPTIONAL_HEADER.MajorLinkerVersion = 14
        image.OPTIONAL_HEADER.MinorLinkerVersion = 38
    binary = read(sample)
    assert (binary.file_version, binary.linker_version) == ((14, 44, 35211, 7), (14, 38))


def test_damaged_resources_cost_only_the_version(sample):
    with pe.edited(sample) as image:
        image.OPTIONAL_HEADER.DATA_DIRECTORY[2].VirtualAddress = 0x7000_0000
    assert (read(sample).file_version, len(read(sample).needs)) == (None, 1)


def test_a_file_cut_anywhere_is_called_cut_off(sample):
    data = sample.read_bytes()
    for size in (2, 70, 200, 420, 1100, len(data) - 1):
        sample.write_bytes(data[:size])
        assert "cut off" in cause(sample)


def test_an_absurd_number_of_exports_is_refused(sample):
    image = pefile.PE(data=sample.read_bytes())
    offset = image.DIRECTORY_ENTRY_EXPORT.struct.get_field_absolute_offset("NumberOfNames")
    assert "more than 65,536 exports" in cause(elf.patch(sample, offset, "<I", 2**32 - 1))


def test_an_absurd_number_of_sections_is_refused(sample):
    with pe.edited(sample) as image:
        image.FILE_HEADER.NumberOfSections = 65535
    assert "more than 2,048 sections" in cause(sample)


def test_an_import_table_outside_the_file_is_not_taken_for_an_empty_one(sample):
    with pe.edited(sample) as image:
        image.OPTIONAL_HEADER.DATA_DIRECTORY[1].VirtualAddress = 0x7000_0000
    assert "import table lies outside" in cause(sample)


def test_imports_that_share_one_long_name_cannot_fill_the_memory(tmp_path):
    path = pe.dll(tmp_path / "a.dll", {"b.dll": ["x" * 16000, *range(1, 5000)]})
    entry = pefile.PE(data=path.read_bytes()).DIRECTORY_ENTRY_IMPORT[0].imports[0].struct_table
    elf.patch(path, entry.get_file_offset(), "<5000Q", *[entry.AddressOfData] * 5000)
    assert "more than 64 MiB" in cause(path)

import pytest

from ortbundle.native.binary import read, strings
from support import elf, pe


@elf.needs_glibc
def test_only_read_only_names_that_are_not_linked_are_hints(tmp_path):
    source = """
        .section .rodata
        .asciz "libplugin.so.3", "cannot open /opt/libother.so", "libnvrtc.so.%d", "a.sort", ".so"
        .data
        .asciz "libwritable.so"
    """
    path = elf.library(tmp_path / "liba.so", ["liblinked.so"], source=source)
    assert strings.find_library_names(read(path)) == (
        "libnvrtc.so.%d",
        "libother.so",
        "libplugin.so.3",
    )


def test_dll_names_are_found_in_utf16_too_and_listed_once(tmp_path):
    source = """
        .section .rdata, "dr"
        .asciz "narrow.dll", "NARROW.DLL", "LINKED.DLL"
        .zero 3
        .string16 "wide.dll"
    """
    path = pe.dll(tmp_path / "a.dll", {"linked.dll": ["f"]}, source=source)
    assert strings.find_library_names(read(path)) == ("narrow.dll", "wide.dll")


@elf.needs_glibc
@pytest.mark.parametrize("before_the_edge", [3, 9, 14])
def test_a_name_across_two_blocks_is_found_whole(tmp_path, before_the_edge):
    path = elf.library(tmp_path / "liba.so", source=".section .rodata\n.zero 5000000")
    elf.patch(path, (1 << 22) - before_the_edge, "14s", b"libacross.so.1")
    assert strings.find_library_names(read(path)) == ("libacross.so.1",)

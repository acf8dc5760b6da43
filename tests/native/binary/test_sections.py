import shutil

import pytest

from ortbundle.native.binary import UnreadableBinary
from ortbundle.native.binary.fingerprint import same_build
from ortbundle.native.binary.symbols import read_undefined_symbols
from support import elf, pe

pytestmark = elf.needs_glibc
CODE = '.text\n.globl own\nown: call theirs@PLT\n.section .rodata\n.asciz "constant"'


@pytest.fixture
def sample(tmp_path):
    return elf.library(tmp_path / "a.so", source=CODE, rpath="/one")


def test_only_symbols_that_others_must_define_are_undefined(sample):
    assert read_undefined_symbols(sample) == ["theirs"]


def test_an_absurd_number_of_sections_is_refused(sample):
    with pytest.raises(UnreadableBinary, match="more than 4,096 sections"):
        read_undefined_symbols(elf.patch(sample, 0x3C, "<H", 0xFFFE))


@pytest.mark.parametrize(
    ("old", "new", "same"), [(b"/one", b"/two", True), (b"constant", b"CONSTANT", False)]
)
def test_a_build_is_known_by_its_code_and_constants(sample, tmp_path, old, new, same):
    copy = shutil.copy(sample, tmp_path / "b.so")
    assert same_build(sample, elf.replace(copy, old, new)) == same


def test_a_dll_is_compared_as_a_whole(tmp_path):
    one = pe.dll(tmp_path / "a.dll", {"one.dll": ["f"]})
    copy = shutil.copy(one, tmp_path / "b.dll")
    assert same_build(one, copy)
    assert not same_build(one, elf.replace(copy, b"one.dll", b"two.dll"))

import os

from ortbundle.native.binary.folder import read_folder
from support import elf, pe


@elf.needs_glibc
def test_a_folder_gives_each_binary_once_and_what_only_looks_like_one(tmp_path):
    real = elf.library(tmp_path / "deep" / "libz9.so.1")
    binaries = [real, elf.program(tmp_path / "tool"), pe.dll(tmp_path / "w.dll")]
    (tmp_path / "a-link.so").symlink_to(real)
    (tmp_path / "deep" / "loop").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("text")
    (tmp_path / "empty.so").touch()
    os.mkfifo(tmp_path / "pipe")

    found, unreadable = read_folder(tmp_path)
    assert [binary.path for binary in found] == binaries
    assert [error.path.name for error in unreadable] == ["empty.so"]

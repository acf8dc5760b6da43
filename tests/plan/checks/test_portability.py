import struct
import sys

import pytest

from ortbundle.native.binary.folder import read_folder
from ortbundle.plan.checks.portability import check_portability
from support import elf
from support.pe import dll
from support.process import run

pytestmark = elf.needs_glibc

LIBSTDCXX = "libstdc++.so.6"
# glibc 2.41 refuses such a library, and an older one makes the stack executable for it.
ASK_GLIBC = """
import ctypes, sys
try:
    ctypes.CDLL(sys.argv[1])
    print(any("[stack]" in line and "rwx" in line for line in open("/proc/self/maps")))
except OSError as error:
    print("executable stack" in str(error))
"""


def findings(folder):
    return check_portability(folder, read_folder(folder)[0])


def library(path, needs=(), stack="noexecstack", **options):
    return elf.library(path, needs, flags=("-shared", "-z", stack), **options)


@pytest.mark.parametrize("stack", ["execstack", "noexecstack", "unstated"])
def test_executable_stack_is_reported_where_glibc_would_need_one(tmp_path, stack):
    path = library(tmp_path / "pkg/a.so", stack=stack.replace("unstated", "noexecstack"))
    if stack == "unstated":
        elf.replace(path, struct.pack("<I", 0x6474E551), bytes(4))
    needs_one = run(sys.executable, "-c", ASK_GLIBC, path).stdout.strip() == "True"
    assert needs_one == (stack != "noexecstack")
    expected = [("executable-stack", "warning", ("pkg/a.so",))] if needs_one else []
    assert [(f.code, f.severity, f.details) for f in findings(tmp_path)] == expected


def test_programs_and_dlls_may_have_any_stack(tmp_path):
    flags = ("-pie", "-e", "0", "--dynamic-linker", elf.LOADER, "-z", "execstack")
    elf.library(tmp_path / "app", soname=False, flags=flags)
    dll(tmp_path / "a.dll")
    assert findings(tmp_path) == []


def test_patching_is_not_advised_for_nvidias_files(tmp_path):
    for number in range(6):
        library(tmp_path / f"lib{number}.so", stack="execstack")
    assert "patchelf" in findings(tmp_path)[0].alternative
    library(tmp_path / "libcudnn.so.9", stack="execstack")
    (finding,) = findings(tmp_path)
    assert finding.message.startswith("7 libraries") and finding.details[-1] == "and 2 more"
    assert not finding.alternative


def test_bundled_libstdcxx_is_a_note_until_the_app_opens_a_graphics_driver(tmp_path):
    library(tmp_path / LIBSTDCXX, defines=("GLIBCXX_3.4.9", "GLIBCXX_3.4.28"))
    library(tmp_path / "a.so", [LIBSTDCXX], requires={LIBSTDCXX: ["GLIBCXX_3.4.9"]})
    (note,) = findings(tmp_path)
    assert (note.code, note.severity) == ("bundled-libstdcxx", "note")
    assert "GLIBCXX_3.4.28" in note.message
    assert note.details == ("without it, the user's own must have GLIBCXX_3.4.9",)
    library(tmp_path / "qt/libQt6Gui.so.6", ["libEGL.so.1"])
    (warning,) = findings(tmp_path)
    assert warning.severity == "warning"
    assert warning.details[0].startswith("qt/libQt6Gui.so.6 links libEGL.so.1")


def test_libstdcxx_counts_only_on_the_search_path_even_through_a_link(tmp_path):
    library(tmp_path / "pkg" / f"{LIBSTDCXX}.0.30", soname=LIBSTDCXX)
    assert findings(tmp_path) == []
    (tmp_path / LIBSTDCXX).symlink_to(f"pkg/{LIBSTDCXX}.0.30")
    assert [finding.code for finding in findings(tmp_path)] == ["bundled-libstdcxx"]

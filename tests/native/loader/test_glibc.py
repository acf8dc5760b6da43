"""One rule each. `checked_by_glibc` also holds every answer against that of glibc's own loader."""

import os
import struct

import pytest

from ortbundle.api import dependencies
from ortbundle.native.loader import glibc_host
from support import elf
from support.elf import library
from support.process import run
from support.reports import codes, named, statuses

pytestmark = elf.needs_glibc


def checked_by_glibc(root):
    report = dependencies(root, loader_only=True)
    ours = elf.loads(report.to_json()["libraries"], root)
    assert [path for _, path in ours] == [path for _, path in elf.trace(root)[0]]
    return report


@pytest.fixture
def t(tmp_path):
    return tmp_path


def test_libraries_load_breadth_first(t):
    library(t / "liba.so", ["libdeep.so"], runpath="$ORIGIN")
    library(t / "libb.so", ["libx.so"], runpath="$ORIGIN/by-b")
    library(t / "libdeep.so", ["libx.so"], runpath="$ORIGIN/by-deep")
    library(t / "by-deep/libx.so")
    winner = library(t / "by-b/libx.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so", "libb.so"], runpath="$ORIGIN"))
    assert list(statuses(report)) == ["liba.so", "libb.so", "libdeep.so", "libx.so"]
    assert named(report, "libx.so").path == winner


@pytest.mark.parametrize(
    ("root", "middle", "expected"),
    [
        pytest.param({"rpath": "$ORIGIN/lib"}, {}, "found", id="rpath_is_inherited"),
        pytest.param({"runpath": "$ORIGIN/lib"}, {}, "missing", id="runpath_is_not_inherited"),
        pytest.param(
            {"rpath": "$ORIGIN/lib"}, {"runpath": "/none"}, "missing", id="runpath_bars_inherited"
        ),
        pytest.param(
            {"rpath": "$ORIGIN/lib", "runpath": "$ORIGIN/lib"},
            {},
            "missing",
            id="rpath_beside_runpath_is_ignored",
        ),
    ],
)
def test_only_an_rpath_is_handed_down(t, root, middle, expected):
    library(t / "lib/liba.so", ["libb.so"], **middle)
    library(t / "lib/libb.so")
    assert (
        statuses(checked_by_glibc(library(t / "root.so", ["liba.so"], **root)))["libb.so"]
        == expected
    )


def test_an_rpath_passes_through_a_library_with_a_runpath(t):
    library(t / "lib/liba.so", ["libb.so"], runpath="$ORIGIN/b")
    library(t / "lib/b/libb.so", ["libx.so"])
    library(t / "lib/libx.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], rpath="$ORIGIN/lib"))
    assert named(report, "libx.so").needed_by[0].reason == "RPATH of root.so"


@pytest.mark.parametrize(("tag", "winner"), [("rpath", "own"), ("runpath", "variable")])
def test_ld_library_path_comes_between_rpath_and_runpath(t, monkeypatch, tag, winner):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/none;{t}/variable")
    library(t / "own/liba.so")
    library(t / "variable/liba.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], **{tag: "$ORIGIN/own"}))
    assert named(report, "liba.so").path == t / winner / "liba.so"


def test_a_given_folder_comes_before_ld_library_path(t, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library(t / "variable/liba.so").parent))
    given = library(t / "given/liba.so")
    report = dependencies(library(t / "root.so", ["liba.so"]), search_path=[given.parent])
    assert named(report, "liba.so").path == given


@pytest.mark.parametrize(("value", "expected"), [("/none:", "found"), ("", "missing")])
def test_an_empty_entry_is_the_working_directory(t, monkeypatch, value, expected):
    monkeypatch.chdir(library(t / "here/liba.so").parent)
    monkeypatch.setenv("LD_LIBRARY_PATH", value)
    assert statuses(checked_by_glibc(library(t / "root.so", ["liba.so"]))) == {"liba.so": expected}


@pytest.mark.parametrize("token", ["$LIB", "${LIB}", "$PLATFORM", "${PLATFORM}", "$LIBRARY"])
def test_tokens_expand_as_this_glibc_has_them(t, token):
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "x86_64", "haswell", "$LIBRARY"):
        library(t / folder / "liba.so")
    assert checked_by_glibc(library(t / "root.so", ["liba.so"], runpath=f"${{ORIGIN}}/{token}")).ok


def test_a_name_with_a_slash_is_not_searched_for(t, monkeypatch):
    monkeypatch.chdir(t)
    for name in ("sub/liba.so", "sub/libb.so", "lib/sub/libx.so", "libfull.so"):
        library(t / name)
    needs = ["sub/liba.so", "$ORIGIN/sub/libb.so", "sub/libx.so", f"{t}/libfull.so"]
    report = checked_by_glibc(library(t / "root.so", needs, runpath="$ORIGIN/lib"))
    assert list(statuses(report).values()) == ["found", "found", "missing", "found"]


def test_a_loaded_library_answers_to_its_soname(t):
    loaded = library(t / "liba.so", soname="libother.so.1")
    library(t / "libother.so.1")
    report = checked_by_glibc(
        library(t / "root.so", ["liba.so", "libother.so.1"], runpath="$ORIGIN")
    )
    assert named(report, "libother.so.1").path == loaded


def test_a_miss_stays_a_miss_though_a_later_importer_finds_the_name(t):
    library(t / "liba.so", ["libx.so"])
    library(t / "libb.so", ["libx.so"], runpath="$ORIGIN")
    library(t / "libx.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so", "libb.so"], runpath="$ORIGIN"))
    assert [lib.status for lib in report.libraries if lib.name == "libx.so"] == ["missing", "found"]
    assert not report.ok


def test_the_systems_libraries_come_from_the_cache(t):
    report = checked_by_glibc(library(t / "root.so", ["libm.so.6"]))
    assert set(statuses(report).values()) == {"system"} and "libc.so.6" in statuses(report)
    assert named(report, "libm.so.6").needed_by[0].reason == "ld.so.cache"


def test_the_default_path_serves_without_a_cache(t, monkeypatch):
    monkeypatch.setattr(glibc_host, "CACHE", str(t / "none"))
    report = checked_by_glibc(library(t / "root.so", ["libm.so.6"]))
    assert named(report, "libm.so.6").needed_by[0].reason == "default path"


def test_nodeflib_bars_the_default_path_also_through_the_cache(t):
    report = checked_by_glibc(
        library(t / "root.so", ["libm.so.6"], flags=("-shared", "-z", "nodefaultlib"))
    )
    assert statuses(report) == {"libm.so.6": "missing"}
    assert "NODEFLIB" in named(report, "libm.so.6").tried[0].problem


def test_a_hwcaps_folder_wins_over_its_parent(t):
    if "x86-64-v2 (supported" not in run(elf.LOADER, "--help", status=None).stdout:
        pytest.skip("this glibc or processor has no x86-64-v2")
    library(t / "liba.so")
    library(t / "glibc-hwcaps/unknown/liba.so")
    better = library(t / "glibc-hwcaps/x86-64-v2/liba.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN"))
    assert named(report, "liba.so").path == better


def test_another_class_or_machine_is_passed_over(t):
    library(t / "32/liba.so", bits=32)
    arm = elf.for_aarch64(library(t / "arm/liba.so"))
    # The header alone decides, so damage further on does not end the search.
    arm.write_bytes(arm.read_bytes()[:100])
    right = library(t / "liba.so")
    report = checked_by_glibc(
        library(t / "root.so", ["liba.so"], runpath="$ORIGIN/32:$ORIGIN/arm:$ORIGIN")
    )
    assert named(report, "liba.so").path == right
    assert [attempt.problem for attempt in named(report, "liba.so").tried] == [
        "built for x86, not x86_64",
        "built for aarch64, not x86_64",
    ]


def test_a_foreign_file_alone_is_unusable(t):
    library(t / "liba.so", bits=32)
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN"))
    assert (statuses(report), codes(report)) == (
        {"liba.so": "unusable"},
        [("wrong-machine", "error")],
    )


def test_an_aarch64_file_is_walked_without_this_machines_libraries(t):
    library(t / "x86/liba.so")
    right = elf.for_aarch64(library(t / "aarch64/liba.so", ["libc.so.6", "ld-linux-aarch64.so.1"]))
    root = library(t / "root.so", ["liba.so"], runpath="$ORIGIN/x86:$ORIGIN/$PLATFORM")
    report = dependencies(elf.for_aarch64(root), loader_only=True)
    assert [(lib.status, lib.path) for lib in report.libraries] == [
        ("found", right),
        ("system", None),
        ("system", None),
    ]


def test_a_librarys_origin_is_where_its_link_lies(t):
    (t / "liba.so").symlink_to(library(t / "real/liba.so", ["libb.so"], runpath="$ORIGIN"))
    library(t / "real/libb.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN"))
    assert statuses(report) == {"liba.so": "found", "libb.so": "missing"}


def test_a_programs_origin_is_where_its_file_lies(t):
    found = library(t / "real/liba.so")
    (t / "link").symlink_to(elf.program(t / "real/tool", ["liba.so"], runpath="$ORIGIN"))
    assert named(dependencies(t / "link"), "liba.so").path == found
    assert str(found) in run(t / "link", env={"LD_TRACE_LOADED_OBJECTS": "1"}).stdout


def test_dot_dot_follows_a_linked_folder(t):
    library(t / "far/lib/liba.so", ["libb.so"], runpath="$ORIGIN/..")
    (t / "lib").symlink_to(t / "far/lib")
    library(t / "libb.so")
    right = library(t / "far/libb.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN/lib"))
    assert named(report, "libb.so").path == right


def test_a_broken_link_is_passed_over_and_named(t):
    (t / "liba.so").symlink_to("gone")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN"))
    assert named(report, "liba.so").tried[0].problem == "a broken link to gone"


def test_a_link_to_itself_ends_that_search_path(t):
    (t / "liba.so").symlink_to("liba.so")
    library(t / "next/liba.so")
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], runpath="$ORIGIN:$ORIGIN/next"))
    assert statuses(report) == {"liba.so": "missing"}


def test_a_cycle_ends(t):
    library(t / "liba.so", ["libb.so"])
    library(t / "libb.so", ["liba.so", "root.so"])
    report = checked_by_glibc(library(t / "root.so", ["liba.so"], rpath="$ORIGIN"))
    assert [edge.library for edge in named(report, "liba.so").needed_by] == ["root.so", "libb.so"]
    assert list(statuses(report)) == ["liba.so", "libb.so"]


@pytest.mark.parametrize(
    ("defines", "expected"), [(["V1"], "unusable"), (["V1", "V2"], "found"), ([], "found")]
)
def test_a_required_version_must_be_defined_where_any_is(t, defines, expected):
    library(t / "liba.so", defines=defines)
    root = library(t / "root.so", ["liba.so"], requires={"liba.so": ["V2"]}, runpath="$ORIGIN")
    assert statuses(checked_by_glibc(root)) == {"liba.so": expected}
    assert ("`V2' not found" in elf.trace(root)[1]) == (expected == "unusable")


def test_a_weak_version_may_be_absent(t):
    library(t / "liba.so", defines=["V1"])
    root = library(t / "root.so", ["liba.so"], requires={"liba.so": ["V2"]}, runpath="$ORIGIN")
    hashed = struct.pack("<I", (ord("V") << 4) + ord("2"))
    elf.replace(root, hashed + b"\0\0", hashed + b"\2\0")
    assert "weak version" in elf.trace(root)[1]
    assert checked_by_glibc(root).ok


def test_a_glibc_that_is_too_old_is_named(t):
    report = checked_by_glibc(
        library(t / "root.so", ["libc.so.6"], requires={"libc.so.6": ["GLIBC_9.9"]})
    )
    assert named(report, "libc.so.6").problem == "it lacks version GLIBC_9.9, which root.so needs"
    assert codes(report) == [("symbol-missing", "error")]


@pytest.mark.parametrize(
    "make",
    [lambda path: path.write_text("GROUP ( liba.so.1 )"), os.mkdir, elf.program],
    ids=["script", "folder", "program"],
)
def test_a_damaged_file_ends_its_search_but_not_the_walk(t, make):
    library(t / "next/liba.so")
    library(t / "libb.so")
    make(t / "liba.so")
    root = library(t / "root.so", ["liba.so", "libb.so"], runpath="$ORIGIN:$ORIGIN/next")
    report = dependencies(root)
    assert "error while loading shared libraries" in elf.trace(root)[1]
    assert statuses(report) == {"liba.so": "unusable", "libb.so": "found"}
    assert codes(report) == [("library-damaged", "error")]


def test_a_fifo_in_a_librarys_place_is_not_opened(t):
    os.mkfifo(t / "liba.so")
    report = dependencies(library(t / "root.so", ["liba.so"], runpath="$ORIGIN"))
    assert "FIFO" in named(report, "liba.so").problem


@pytest.mark.parametrize(("offset", "value"), [(7, 9), (8, 1), (10, 1), (20, 2)])
def test_a_header_that_glibc_refuses_makes_a_library_unusable(t, offset, value):
    elf.patch(library(t / "libx.so"), offset, "B", value)
    root = library(t / "root.so", ["libx.so"], runpath="$ORIGIN")
    assert "error while loading shared libraries" in elf.trace(root)[1]
    assert named(dependencies(root), "libx.so").status == "unusable"


def test_a_program_may_use_its_headers_padding_as_an_appimage_does(t):
    assert dependencies(elf.patch(elf.program(t / "tool"), 8, "3s", b"AI\2")).ok


def test_a_program_needs_a_loader_that_is_not_the_systems(t):
    own = t / "store/ld-linux-x86-64.so.2"
    root = library(t / "tool", flags=("-pie", "-e", "0", "--dynamic-linker", own))
    assert named(dependencies(root), str(own)).status == "missing"
    library(own)
    assert named(dependencies(root), str(own)).status == "found"
    assert dependencies(elf.program(t / "usual")).libraries == ()


def test_empty_name_is_that_of_the_program_and_so_is_loaded_already(t):
    library(t / "liba.so")
    root = library(t / "root.so", ["libblank.so", "liba.so"], runpath="$ORIGIN")
    report = checked_by_glibc(elf.replace(root, b"libblank.so", b"\0ibblank.so"))
    assert (list(statuses(report)), codes(report)) == (["liba.so"], [])

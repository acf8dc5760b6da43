import os

import pytest

from ortbundle.env.index import Sources
from ortbundle.native.binary import read
from ortbundle.native.closure import Scope, source_closure, walk
from ortbundle.native.loader import SearchContext
from support import elf, pe
from support.elf import library
from support.reports import named, record, statuses

pytestmark = elf.needs_glibc


@pytest.fixture
def t(tmp_path):
    return tmp_path


def test_over_wheels_alone_no_search_path_counts(t, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(t))
    library(t / "libnear.so")
    record(t, "nvidia-cublas-cu12", "1", library(t / "nvidia/cublas/lib/libcublas.so.12"))
    needs = ["libnear.so", "libcublas.so.12", "libc.so.6", "libcuda.so.1"]
    closure = source_closure([read(library(t / "root.so", needs, rpath="$ORIGIN"))], Sources([t]))
    assert list(statuses(closure).values()) == ["missing", "wheel", "system", "driver"]
    assert named(closure, "libc.so.6").path is None


def test_over_wheels_alone_roots_satisfy_each_other_and_msvc_is_missing(t):
    roots = [pe.dll(t / "a.dll", {"B.DLL": ["f"]}), pe.dll(t / "x/b.dll", {"msvcp140.dll": ["f"]})]
    closure = source_closure([read(root) for root in roots], Sources([t]))
    assert statuses(closure) == {"msvcp140.dll": "missing"}


def test_a_star_in_a_linked_name_is_no_pattern(t):
    record(t, "nvidia-cublas-cu12", "1", library(t / "nvidia/cublas/lib/libcublas.so.12"))
    closure = source_closure([read(library(t / "root.so", ["lib*"]))], Sources([t]))
    assert statuses(closure) == {"lib*": "missing"}


def test_one_root_does_not_hide_what_another_lacks(t):
    library(t / "libx.so")
    roots = [library(t / "a.so", ["libx.so"], runpath="$ORIGIN"), library(t / "b.so", ["libx.so"])]
    closure = walk([read(root) for root in roots], Scope(SearchContext()))
    assert [(lib.status, lib.needed_by[0].library) for lib in closure.libraries] == [
        ("found", "a.so"),
        ("missing", "b.so"),
    ]


def test_a_root_that_another_requires_is_judged_as_loaded_by_it(t):
    library(t / "libx.so")
    roots = [library(t / "a.so", ["libx.so"]), library(t / "top.so", ["a.so"], rpath="$ORIGIN")]
    closure = walk([read(root) for root in roots], Scope(SearchContext()))
    assert statuses(closure) == {"libx.so": "found"}
    assert [lib.name for lib in closure.needed_roots] == ["a.so"]


def test_a_root_that_another_only_delay_loads_is_judged_by_itself(t):
    roots = [pe.dll(t / "a.dll", delayed={"b.dll": ["f"]}), pe.dll(t / "b.dll", {"c.dll": ["f"]})]
    assert named(walk([read(root) for root in roots], Scope(SearchContext())), "c.dll").required


def test_without_the_host_only_the_given_places_count(t, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(t / "variable"))
    names = ["variable", "absolute", "origin", "given", "loaded"]
    paths = [library(t / name / f"lib{name}.so") for name in names]
    needs = [*(path.name for path in paths), str(paths[1]), "libm.so.6"]
    root = library(t / "root.so", needs, runpath=f"{t}/absolute:$ORIGIN/origin")
    search = SearchContext(folders=(t / "given",), loaded=(paths[-1], t / "gone.so"), host=False)
    assert list(statuses(walk([read(root)], Scope(search))).values()) == [
        *("missing", "missing", "found", "found", "found", "missing", "system")
    ]


def test_what_is_linked_loads_before_anything_is_opened_by_name(t):
    library(t / "lib/libdeep.so", ["libnvJitLink.so.12"], runpath="$ORIGIN/linked")
    linked = library(t / "lib/linked/libnvJitLink.so.12")
    library(t / "lib/libnvJitLink.so.12")
    root = library(t / "libcufft.so.11", ["libdeep.so"], runpath="$ORIGIN/lib")
    assert named(walk([read(root)], Scope(SearchContext())), "libnvJitLink.so.12").path == linked


def test_a_name_known_in_part_is_taken_from_beside_its_importer_first(t):
    library(t / "other/libnvrtc-builtins.so.12.9")
    root = read(library(t / "lib/libnvrtc.so.12", runpath="$ORIGIN"))
    scope = Scope(SearchContext(folders=(t / "other",), host=False))
    assert statuses(walk([root], scope)) == {"libnvrtc-builtins.so.12.9": "found"}
    library(t / "lib/libnvrtc-builtins.so.12.4")
    assert statuses(walk([root], scope)) == {"libnvrtc-builtins.so.12.4": "found"}


def test_hard_links_to_one_file_are_each_judged_where_they_lie(t):
    """Environments that uv or conda made share their files in this way."""
    library(t / "whole/libx.so")
    first = library(t / "whole/root.so", ["libx.so"], runpath="$ORIGIN")
    (t / "broken").mkdir()
    os.link(first, t / "broken/root.so")
    closure = walk([read(first), read(t / "broken/root.so")], Scope(SearchContext()))
    assert [lib.status for lib in closure.libraries] == ["found", "missing"]


def test_a_hard_link_to_a_root_is_a_library_with_its_own_path(t):
    user = library(t / "user/a.so", ["libx.so"], runpath="$ORIGIN")
    os.link(library(t / "libx.so"), t / "user/libx.so")
    found = named(walk([read(user), read(t / "libx.so")], Scope(SearchContext())), "libx.so")
    assert found.path == found.binary.path == t / "user/libx.so"

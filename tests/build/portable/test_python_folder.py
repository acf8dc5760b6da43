"""`--python DIR`: what is taken from the author's own Python, and what is refused."""

import dataclasses
import os
import shutil
import sys
from pathlib import Path

import pytest

from ortbundle.build.collect.portable.python import (
    elf_editor,
    find_host_interpreter,
    get_python,
    open_python_folder,
    read_python_version,
)
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target
from ortbundle.native.binary import read
from support import base_pythons, elf, pe
from support.base_pythons import find_text, for_linux, for_windows, write
from support.prerequisites import tool
from support.process import run

LINUX = Target("linux", "x86_64", (3, 11), (2, 28))
WINDOWS = Target("windows", "x86_64", (3, 11))
STDLIB = "lib/python3.12"
MODULES = f"{STDLIB}/lib-dynload"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a Linux linker")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ortbundle" / "python"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "versions" / "3.12.1"


def list_files(folder, target=LINUX, with_tk=False):
    return open_python_folder(folder, target).list_files(with_tk=with_tk)


def test_only_what_an_app_can_use_ships(folder):
    for_linux(folder)
    unused = ["test/a.py", "unittest/test/a.py", "idlelib/a.py", "ensurepip/a.py", "config-3/a"]
    unused += ["site-packages/a.py", "json/__pycache__/a.pyc", "sitecustomize.py"]
    write(folder / STDLIB, dict.fromkeys([*unused, "unittest/case.py", "tkinter/ttk.py"], ""))
    write(folder, {"include/Python.h": "", "lib/libpython3.12.a": "", "bin/pip": ""})
    elf.library(folder / MODULES / "readline.so", ["libreadline.so.8"])
    elf.library(folder / MODULES / "_testcapi.so")
    elf.library(folder / "lib/libreadline.so.8")
    names = ("os.py", "LICENSE.txt", "_sysconfigdata__linux.py", "unittest/case.py")
    expected = {f"python/{STDLIB}/{name}" for name in (*names, "lib-dynload/_ssl.so")}
    assert set(list_files(folder)) == expected | {"python/python3", "python/lib/libssl.so.3"}


def test_tk_and_what_only_it_links_ship_only_when_asked_for(folder):
    for_linux(folder)
    write(folder, {f"{STDLIB}/tkinter/ttk.py": ""})
    assert not open_python_folder(folder, LINUX).has_tk
    write(folder, {"lib/tcl8.6/init.tcl": "", "lib/tk8.6/demos/a.tcl": ""})
    elf.library(folder / MODULES / "_tkinter.so", ["libtk8.6.so"], rpath="$ORIGIN/../..")
    elf.library(folder / "lib/libtk8.6.so", ["libssl.so.3", "libX11.so.6"], rpath="$ORIGIN")
    python = open_python_folder(folder, LINUX)
    assert set(python.list_files(with_tk=True)) - set(python.list_files(with_tk=False)) == {
        f"python/{STDLIB}/tkinter/ttk.py",
        f"python/{MODULES}/_tkinter.so",
        "python/lib/libtk8.6.so",
        "lib/tcl8.6/init.tcl",
    }
    assert python.has_tk and python.list_unshipped_libraries(with_tk=True) == ["libX11.so.6"]
    assert python.list_unshipped_libraries(with_tk=False) == []


@pytest.mark.parametrize("name", ["libstdc++.so.6", "libgcc_s.so.1", "libc.so.6"])
def test_customers_own_runtime_is_never_shadowed(folder, name):
    for_linux(folder, needs=[name])
    elf.library(folder / "lib" / name)
    assert f"python/lib/{name}" not in list_files(folder)


def test_library_is_found_where_its_link_could_not_be_made(folder):
    for_linux(folder)
    (folder / "lib/libssl.so.3").rename(folder / "lib/libssl.so.4.6.1")
    elf.library(folder / "lib/libssl.so.30")
    assert read(list_files(folder)["python/lib/libssl.so.3"]).soname == "libssl.so.3"


def test_program_that_needs_no_library_of_its_own_gives_wheels_no_search_path(folder):
    files = list_files(for_linux(folder, rpath="$ORIGIN/../lib:/opt/lib"))
    assert read(files["python/python3"]).rpath == ()
    assert read(files[f"python/{MODULES}/_ssl.so"]).rpath == ("$ORIGIN/../..",)


def test_libpython_that_is_linked_by_a_path_is_linked_from_its_new_place(folder):
    for_linux(folder, needs=["XORIGIN_.._lib_libpython3.12.so.1.0"])
    elf.replace(folder / "bin/python3.12", b"XORIGIN_.._lib_", b"$ORIGIN/../lib/")
    elf.library(folder / "lib/libpython3.12.so.1.0")
    files = list_files(folder)
    needs = [need.name for need in read(files["python/python3"]).needs]
    assert needs == ["$ORIGIN/lib/libpython3.12.so.1.0"]
    assert "python/lib/libpython3.12.so.1.0" in files


@pytest.mark.parametrize("rpath", [None, "/lib"])
def test_program_that_could_not_find_its_libpython_after_a_move_is_refused(folder, rpath):
    for_linux(folder, needs=["libpython3.12.so.1.0"], rpath=rpath)
    elf.library(folder / "lib/libpython3.12.so.1.0")
    with pytest.raises(BadInput, match="no RPATH that could lead to its libraries"):
        open_python_folder(folder, LINUX)


def test_change_in_the_folder_changes_the_key_and_the_folder_is_only_read(folder):
    for_linux(folder)
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    first = open_python_folder(folder, LINUX)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    assert open_python_folder(folder, LINUX).key == first.key
    write(folder, {f"{STDLIB}/os.py": "fixed = True"})
    second = open_python_folder(folder, LINUX)
    assert second.key != first.key and first.is_whole()
    assert second.list_files(with_tk=False)[f"python/{STDLIB}/os.py"].read_text() == "fixed = True"


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_text("cut")])
@pytest.mark.parametrize("name", ["index.json", "files/python/python3"])
def test_damaged_cache_is_made_again(folder, name, damage):
    path = open_python_folder(for_linux(folder), LINUX).folder / name
    whole = path.read_bytes()
    damage(path)
    open_python_folder(folder, LINUX)
    assert path.read_bytes() == whole


def test_cache_that_cannot_be_written_is_named_with_the_variable(folder, cache):
    write(cache.parent, {"python": "a file"})
    with pytest.raises(BadInput, match="set XDG_CACHE_HOME to another folder"):
        open_python_folder(for_linux(folder), LINUX)


@pytest.mark.parametrize(
    ("library", "version", "floor"),
    [("libc.so.6", "GLIBC_2.34", "2.34"), ("libstdc++.so.6", "GLIBCXX_3.4.30", "2.35")],
)
def test_python_that_needs_a_newer_system_than_the_target_is_refused(
    folder, library, version, floor
):
    for_linux(folder, needs=[library], requires={library: [version]})
    with pytest.raises(BadInput, match=f"needs glibc {floor}, .* use --glibc {floor}"):
        open_python_folder(folder, LINUX)
    python = open_python_folder(folder, dataclasses.replace(LINUX, glibc=()))
    assert python.glibc == tuple(map(int, floor.split(".")))


def _cut_interpreter(folder):
    program = for_linux(folder) / "bin/python3.12"
    program.write_bytes(program.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda folder: None, "is not a folder"),
        (lambda folder: write(folder, {"a.txt": ""}), "has no regular build of CPython"),
        (lambda folder: for_linux(folder, "3.13t"), "has no regular build of CPython"),
        (lambda folder: write(folder, {"pyvenv.cfg": ""}), "is a virtual environment"),
        (for_windows, "is a Python for windows, .* add --target windows"),
        (lambda folder: for_linux(folder, "3.10"), "PYTHONPATH; use --python 3.11 or newer"),
        (lambda folder: for_linux(for_linux(folder), "3.11"), "has Python 3.11 and 3.12"),
        (lambda folder: write(for_linux(folder), {"conda-meta/a.json": "{"}), "is damaged"),
        (lambda f: write(for_linux(f), {f"{STDLIB}/_sysconfigdata_.py": "("}), "is damaged"),
        (lambda folder: write(for_linux(folder), {"bin/python3.12": "#!/bin/sh"}), "not an ELF"),
        (_cut_interpreter, "python3.12.*(damaged|cut)"),
    ],
)
def test_what_is_no_usable_python_is_refused_with_the_cause(folder, make, message):
    make(folder)
    with pytest.raises(BadInput, match=message):
        open_python_folder(folder, LINUX)


def test_python_for_another_processor_is_refused(folder):
    with pytest.raises(BadInput, match="is for x86_64, but the app is for aarch64"):
        open_python_folder(for_linux(folder), dataclasses.replace(LINUX, machine="aarch64"))


def test_python_3_10_is_refused_for_linux_before_any_download():
    with pytest.raises(BadInput, match=r"use --python 3\.11 or newer"):
        get_python(dataclasses.replace(LINUX, python=(3, 10)), pytest.fail)


@pytest.mark.parametrize("embeddable", [False, True])
def test_both_of_python_orgs_folders_get_one_layout(folder, embeddable):
    for_windows(folder, embeddable)
    pe.dll((folder if embeddable else folder / "DLLs") / "_ssl_d.pyd")
    python = open_python_folder(folder, WINDOWS)
    top = ("python.exe", "pythonw.exe", "python312.dll", "vcruntime140.dll")
    names = (*top, "DLLs/_ssl.pyd", "DLLs/libssl-3.dll")
    names += ("python312.zip" if embeddable else "Lib/os.py",)
    assert set(python.list_files(with_tk=True)) == {f"python/{name}" for name in names}
    lines = python.make_isolation_files(["app"])["python/python312._pth"].decode().splitlines()
    assert lines == ["..\\app", *["python312.zip"] * embeddable, "Lib", "DLLs", "import site"]
    [origin] = python.list_origins(with_tk=True)
    assert str(origin) == "python 3.12.7" and python.version == read_python_version(folder)
    assert [text.read_text() for text in origin.licence([]).texts] == ["Python's licence"]


def test_stripped_program_runs_and_has_nothing_that_is_not_loaded(tmp_path):
    write(tmp_path, {"a.c": "int main(void) { int only_for_debuggers = 7; return 7; }"})
    run(tool("gcc"), "-g", "a.c", "-o", "a", cwd=tmp_path)
    whole = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(stripped := elf_editor.strip(whole))
    assert b"only_for_debuggers" in whole and b"only_for_debuggers" not in stripped
    run(tmp_path / "a", status=7)
    assert run(tool("readelf"), "--all", tmp_path / "a").stderr == ""


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs `._pth` on Linux")
def test_python_that_runs_the_tests_works_after_a_move_and_does_not_name_its_folder(tmp_path):
    python = open_python_folder(Path(sys.base_prefix), Target.of_host())
    interpreter = base_pythons.lay_out(python, tmp_path / "_internal")
    code = "import platform, sqlite3, ssl; print(platform.python_version(), ssl.__file__)"
    version, path = run(interpreter, "-c", code).stdout.split()
    assert version == sys.version.split()[0] and Path(path).is_relative_to(tmp_path)
    # Everyone has a `/usr`, and the standard library's own text speaks of it.
    assert sys.base_prefix.startswith("/usr") or find_text(python, sys.base_prefix) == []
    shutil.rmtree(tmp_path)


def test_running_python_compiles_its_own_version():
    assert find_host_interpreter(sys.version_info[:2], pytest.fail) == Path(sys.executable)

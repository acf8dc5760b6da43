import json
import os
import subprocess
import sys

import pytest

from ortbundle.cli import main
from support import elf, pe
from support.elf import library
from support.process import ortbundle

pytestmark = elf.needs_glibc


@pytest.fixture
def deps(capsys, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)

    def call(*arguments, status):
        assert main(["deps", *map(str, arguments)]) == status
        return capsys.readouterr()

    return call


@pytest.fixture
def root(tmp_path):
    library(tmp_path / "lib/liba.so", ["libshared.so", "libgone.so", "libc.so.6"])
    library(tmp_path / "lib/libb.so", ["libshared.so", "libc.so.6"])
    library(tmp_path / "lib/libshared.so")
    return library(tmp_path / "root.so", ["liba.so", "libb.so"], rpath="$ORIGIN/lib")


def test_the_tree_gives_reasons_folds_repeats_and_ends_with_the_misses(deps, root):
    lib = root.parent / "lib"
    result = deps(root, status=1)
    tree, miss, summary = result.out.split("\n\n")
    assert tree.splitlines() == [
        f"{root}  (linux x86_64)",
        f"├── liba.so  [RPATH of root.so]  {lib}/liba.so",
        "│   ├── libshared.so  [RPATH of root.so]",
        "│   ├── libgone.so  MISSING",
        "│   └── system: libc.so.6",
        f"└── libb.so  [RPATH of root.so]  {lib}/libb.so",
        "    └── also: libshared.so",
    ]
    assert miss.splitlines()[:3] == [
        "error[library-missing]: libgone.so is missing",
        "  needed by liba.so (linked)",
        f"  tried {lib} (RPATH of root.so)",
    ]
    assert (summary, result.err) == ("6 libraries: 3 found, 1 missing, 2 system\n", "")


def test_path_cures_a_miss(deps, root, tmp_path):
    extra = library(tmp_path / "extra/libgone.so").parent
    assert "libgone.so  [--path]" in deps("--path", tmp_path, root, "--path", extra, status=0).out


def test_json_has_the_fixed_fields(deps, root):
    document = json.loads(deps(root, "--json", status=1).out)
    gone = next(entry for entry in document["libraries"] if entry["name"] == "libgone.so")
    assert document["schema"] == 1
    assert gone.items() >= {"status": "missing", "path": None, "required": True}.items()
    assert gone["needed_by"][0].items() >= {"library": "liba.so", "how": "linked"}.items()
    assert document["findings"][0].keys() >= {"code", "severity", "message", "fix"}
    assert "root.so" not in [entry["name"] for entry in document["libraries"]]


def names(result):
    return [entry["name"] for entry in json.loads(result.out)["libraries"]]


def test_missing_shows_only_the_misses(deps, root):
    text = deps(root, "--missing", status=1).out
    assert text.startswith("error[library-missing]: libgone.so") and "libb.so" not in text
    assert names(deps(root, "--missing", "--json", status=1)) == ["libgone.so"]


def test_why_shows_a_way_through_each_importer(deps, root):
    assert deps(root, "--why", "SHARED", status=1).out.split("\n\n")[0].splitlines()[1:] == [
        "  root.so -> liba.so -> libshared.so  [RPATH of root.so]",
        "  root.so -> libb.so -> libshared.so  [already loaded]",
    ]
    assert names(deps(root, "--why", "libgone.so", "--json", status=1)) == ["liba.so", "libgone.so"]
    assert "nothing here needs 'other'" in deps(root, "--why", "other", status=2).err


def test_the_graph_has_sizes_and_every_edge(deps, tmp_path):
    pe.dll(tmp_path / "big.dll", source=".zero 2500000")
    root = pe.dll(tmp_path / "root.dll", {"big.dll": ["f"]}, delayed={"late.dll": ["f"]})
    lines = deps(root, "--format", "dot", status=0).out.splitlines()
    assert (lines[0], lines[-1]) == ("digraph dependencies {", "}")
    assert '  n1 [label="big.dll\\n2.5 MB, found", color=black];' in lines
    assert [line for line in lines if "->" in line] == [
        "  n0 -> n1 [style=solid];",
        '  n0 -> n2 [style=dotted, label="delay-loaded"];',
    ]


def test_scan_lists_hints_that_are_never_errors(deps, tmp_path):
    root = library(tmp_path / "root.so", source='.section .rodata\n.asciz "libplugin.so"')
    assert "\n  libplugin.so\n" in deps(root, "--scan", status=0).out
    assert "libplugin.so" not in deps(root, status=0).out


def test_a_miss_behind_a_system_library_is_not_folded_away(deps, tmp_path):
    (tmp_path / "libc.so.6").touch()
    tree = deps(library(tmp_path / "root.so", ["libm.so.6"]), "--path", tmp_path, status=1).out
    assert "── libc.so.6  UNUSABLE: the file is empty" in tree


def test_a_chain_deeper_than_pythons_stack_is_drawn_in_short_lines(deps, tmp_path):
    data = library(tmp_path / "AAAA.so", ["BBBB.so"], rpath="$ORIGIN").read_bytes()
    for n in range(1200):
        copy = data.replace(b"AAAA", b"%04d" % n).replace(b"BBBB", b"%04d" % (n + 1))
        (tmp_path / f"{n:04}.so").write_bytes(copy)
    tree = deps(tmp_path / "0000.so", status=1).out.split("\n\n")[0].splitlines()[1:]
    assert sum("── " in line for line in tree) == 1200 and max(map(len, tree)) < 150
    assert "(1,181 more)" in deps(tmp_path / "0000.so", "--why", "1200.so", status=1).out


def write(data):
    return lambda path: path.write_bytes(data)


BAD_INPUTS = {
    "No such file": lambda path: None,
    "empty": write(b""),
    "not an ELF or PE file": write(b"hello\n"),
    "cut off": write(b"\x7fELF\2\1\1"),
    "no PE header": write(b"MZ" + bytes(200)),
    "linker script": write(b"/* GNU ld script */\nOUTPUT_FORMAT(elf64-x86-64)\nGROUP ( a )"),
    "Git LFS pointer": write(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"),
    "Mach-O": write(b"\xcf\xfa\xed\xfe" + bytes(28)),
    "static or import library": write(b"!<arch>\n"),
    "link that was saved as text": write(b"../lib/libx.so.1.2"),
    "broken link to gone": lambda path: path.symlink_to("gone"),
    "symbolic links": lambda path: path.symlink_to(path.name),
    "FIFO": lambda path: os.mkfifo(path),
    "a device": lambda path: path.symlink_to(os.devnull),
    "1,024 segments": lambda path: elf.patch(library(path), 0x38, "<H", 60000),
    "no ELF or PE file in this folder": os.mkdir,
}


@pytest.mark.parametrize("cause", BAD_INPUTS)
def test_bad_input_gets_one_line_with_its_cause(deps, tmp_path, monkeypatch, cause):
    monkeypatch.chdir(tmp_path)
    BAD_INPUTS[cause](tmp_path / "x.so")
    result = deps("x.so", "--json", status=2)
    (line,) = result.err.splitlines()
    assert cause in line.removeprefix(f"error: {tmp_path}/x.so: ") and not result.out


def test_a_path_that_is_no_folder_is_refused(deps, root):
    assert "not a folder" in deps(root, "--path", root, status=2).err


@pytest.mark.parametrize(
    "options", [[], ["--missing"], ["--why", "lib"], ["--json"], ["--format", "dot"]], ids=str
)
def test_control_characters_never_reach_the_output(deps, tmp_path, options):
    evil = '\x1b[2J\n\x07\x9b\u202e"\\'
    library(tmp_path / evil / f"lib{evil}.so")
    needs = [f"lib{evil}.so", f"libgone{evil}.so"]
    root = library(tmp_path / f"root{evil}.so", needs, runpath=f"$ORIGIN/{evil}")
    lines = deps(root, *options, status=1).out.split("\n")
    assert all(line.isprintable() for line in lines) and any("libgone" in line for line in lines)
    assert not any(line.startswith("\\x07") for line in lines)


def test_a_name_stays_text_in_the_graph(deps, tmp_path):
    root = library(tmp_path / "root.so", ['a", URL="x\\N&lt;é'])
    graph = deps(root, "--format", "dot", status=1).out
    assert r'[label="a\", URL=\"x\\N&amp;lt;&#233;\nmissing"' in graph


def test_a_console_that_is_not_utf8_gets_ascii(root):
    env = {**os.environ, "PYTHONIOENCODING": "cp437"}
    text = ortbundle("deps", root, status=1, env=env).stdout
    assert text.isascii() and "|-- liba.so" in text and "`-- libb.so" in text


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(root, no_color, coloured):
    ours, theirs = os.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
    command = [sys.executable, "-m", "ortbundle", "deps", root, "--missing"]
    subprocess.run(command, stdout=theirs, env=env, timeout=60, check=False)
    os.write(theirs, b"\n")
    text = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert b"libgone.so" in text and (b"\x1b[31m" in text) == coloured


def test_a_line_break_in_a_folders_name_does_not_split_the_fix(deps, tmp_path):
    needed = library(tmp_path / "one\ntwo/libx.so")
    text = deps(library(tmp_path / "a.so", ["libx.so"]), needed, "--missing", status=1).out
    assert f"fix: put {tmp_path}/one\\ntwo on" in text


def test_why_leaves_out_the_findings_of_a_longer_name(deps, tmp_path):
    root = library(tmp_path / "root.so", ["libx.so.1", "libx.so.12", "my-libx.so.1"])
    assert deps(root, "--why", "libx.so.1", status=1).out.count("error[") == 1


def test_an_elf_file_is_judged_without_the_slow_imports(root):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    lines = ortbundle("deps", root, status=1, env=env).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "ortbundle.native.binary.elf" in imported
    assert imported.isdisjoint(
        {"PyInstaller", "ctypes", "elftools.dwarf", "hashlib", "pefile", "zstandard"}
    )

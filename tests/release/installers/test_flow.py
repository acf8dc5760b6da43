"""`pack --installer`: its checks, its defaults, and what it does to the folder it writes to."""

import os
import shutil
from pathlib import Path

import distlib
import pytest

from ortbundle._app.common.manifest import Product, Program
from ortbundle.cli import main
from ortbundle.diagnostics.findings import Fault
from ortbundle.release import make_installer
from ortbundle.release.checks import check_app
from ortbundle.release.installers.product import list_programs
from support import elf, pe
from support.archives import small_bundle, snapshot
from support.dpkg import control_of, extract, small_app
from support.prerequisites import tool
from support.process import run
from support.projects import write

pytestmark = elf.needs_glibc
DEB = "my-app_1.0_amd64.deb"
APP, OUT = Path("app"), Path("out")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    tool("dpkg-deb")
    monkeypatch.chdir(tmp_path)


def test_command_prints_the_installer_and_its_checksum_file(capsys):
    small_app(APP)
    assert main(["pack", "app", "--installer", "-o", "out"]) == 0
    output = capsys.readouterr()
    assert output.out.split() == [f"out/{DEB}", f"out/{DEB}.sha256"]
    assert "100%" in output.err
    assert sorted(os.listdir(OUT)) == [DEB, f"{DEB}.sha256"]
    assert run(tool("sha256sum"), "-c", f"{DEB}.sha256", cwd=OUT).stdout == f"{DEB}: OK\n"


@pytest.mark.parametrize(
    ("app", "options", "cause"),
    [
        ({}, ["-o", "app.deb"], f"give a folder; the file is {DEB}"),
        ({}, ["-o", "app/out"], "is inside"),
        ({}, ["--max-size", "1GB"], "an installer is always one file"),
        ({}, ["--level", "12"], "1 to 9 for a .deb"),
        ({"product": Product()}, [], "state both under [project]"),
        ({"product": Product("a")}, [], "state both under [project]"),
        ({"product": Product("a", "nightly")}, [], "'nightly' is not a valid version"),
        ({"product": Product("../../a", "1")}, [], "cannot name a file"),
        ({"programs": ()}, [], "under [project.scripts]"),
        ({"programs": [Program("a\tb")]}, [], "cannot name a command"),
        ({"programs": [Program("a\nb")]}, [], "has a line break"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(tmp_path, capsys, app, options, cause):
    small_app(APP, **app)
    before = snapshot(tmp_path)
    assert main(["pack", "app", "--installer", *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert snapshot(tmp_path) == before


def test_missing_tool_is_named_with_the_command_that_installs_it(monkeypatch, capsys):
    small_app(APP)
    monkeypatch.setenv("PATH", "")
    assert main(["pack", "app", "--installer"]) == 2
    assert "apt install dpkg" in capsys.readouterr().err


def test_failure_of_the_tool_is_shown_and_loses_nothing(tmp_path, monkeypatch, capsys):
    make_installer(small_app(APP), OUT)
    before = snapshot(OUT)
    # Without tar on the search path, the real dpkg-deb fails.
    (write(tmp_path / "bin", {}) / "dpkg-deb").symlink_to(tool("dpkg-deb"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert main(["pack", "app", "--installer", "-o", "out"]) == 2
    assert "unable to execute tar" in capsys.readouterr().err
    assert snapshot(OUT) == before


def test_file_that_no_build_made_stops_an_installer_too():
    listing = '["app", "_internal/ortbundle.json", "_internal/ortbundle-files.json"]'
    write(small_app(APP), {"_internal/ortbundle-files.json": listing, "token.txt": ""})
    with pytest.raises(Fault, match=r"(?s)app-file-added.*token\.txt"):
        make_installer(APP, OUT)


def test_other_bytes_of_the_same_version_are_kept_and_a_strangers_file_stays():
    make_installer(small_app(APP), OUT)
    first = snapshot(OUT)
    make_installer(APP, OUT)
    assert snapshot(OUT) == first
    make_installer(write(APP, {"more": ""}), OUT)
    assert snapshot(OUT / "earlier/1.0") == first

    (OUT / DEB).write_text("signed by hand")
    with pytest.raises(Fault, match="output-not-ours"):
        make_installer(APP, OUT)
    assert (OUT / DEB).read_text() == "signed by hand"


def test_folder_with_no_record_is_named_as_its_app_and_offers_the_programs_at_its_top():
    fields = {"app": "My Tool 2.1", "layout": "program", "launcher_path": ("lib",)}
    small_app(APP, Product(), (), **fields)
    for name in ("tool", "bin/helper"):
        elf.program(APP / name)
    elf.library(APP / "libtool.so")
    write(APP, {"tool.sh": "", "README": ""})
    (deb,) = make_installer(APP).archives
    assert (deb.name, control_of(deb)["Maintainer"]) == ("my-tool_2.1_amd64.deb", "My Tool")
    commands = extract(deb, Path("root")) / "usr/bin"
    assert {p.name: p.resolve().name for p in commands.iterdir()} == {"tool": "tool.sh"}


def test_windows_program_with_no_record_says_itself_whether_it_has_a_window():
    small_bundle(APP, "windows")
    for name, launcher in (("cli.exe", "t64.exe"), ("view.exe", "w64.exe")):
        shutil.copy(Path(distlib.__file__).with_name(launcher), APP / name)
    pe.dll(APP.absolute() / "a.dll")
    assert list_programs(check_app(APP, (), ())) == (Program("cli"), Program("view", True))

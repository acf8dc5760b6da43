"""The setup as a file: what 7-Zip finds in it, and what `pack` refuses to put there."""

import os
import sys
from pathlib import Path

import pefile
import pytest

from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.plan.checks import sizes
from ortbundle.release import make_installer
from support.archives import noise
from support.prerequisites import tool
from support.process import ortbundle, run
from support.setups import FILES, PRODUCT, read_tree, unpack_setup, windows_app

OWN_FILES = ("$PLUGINSDIR", "uninstall-viewer.")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    tool("makensis")
    monkeypatch.chdir(tmp_path)


def test_the_setup_holds_the_app_with_its_icon_and_version_and_is_the_same_from_anywhere():
    product = PRODUCT._replace(version="1.2rc1", author='"Größe" $%HOME% ${ID}$', icon="icon.png")
    files = FILES | {f"_internal/many/{n}": noise(n, n) for n in range(120)}
    # makensis would expand the first two, and take the last for a wildcard.
    top = windows_app(Path("$%HOME% ${NSISDIR} 测 ?/app"), product, files=files)
    before = read_tree(top)
    result = ortbundle("pack", top, "--installer", env=os.environ | {"LC_ALL": "C"})
    setup, checksums = map(Path, result.stdout.splitlines())
    assert setup.name == "viewer-1.2rc1-setup.exe"
    assert "100%" in result.stderr and "not signed" in result.stderr
    run(tool("sha256sum"), "--strict", "-c", checksums.name, cwd=checksums.parent)

    found = read_tree(unpack_setup(setup, Path("unpacked")))
    assert before == read_tree(top)
    # 7-Zip does not show the folders that a setup leaves empty.
    del before["_internal/empty folder"]
    assert {name: data for name, data in found.items() if not name.startswith(OWN_FILES)} == before

    for program in (setup.read_bytes(), found["uninstall-viewer.exe"]):
        image = pefile.PE(data=program)
        (table,) = image.FileInfo[0][0].StringTable
        assert table.entries[b"CompanyName"].decode() == product.author
        assert table.entries[b"ProductVersion"] == b"1.2rc1"
        assert b'level="asInvoker"' in program and b"\x89PNG" in program

    for path in top.rglob("*"):
        os.utime(path, (1, 1))
    (again,) = make_installer(top.rename("moved"), Path("again")).archives
    assert again.read_bytes() == setup.read_bytes()


def test_lzma_is_not_reported_as_done_before_it_has_begun(monkeypatch):
    monkeypatch.setattr("ortbundle.release.progress.SECONDS_BETWEEN_REPORTS", 0.01)
    steps = []
    make_installer(windows_app(Path("app")), level=9, progress=steps.append)
    assert "still compressing" in steps and "100%" not in steps


def refuse(kind, top=None, **options):
    top = top or windows_app(Path("app"))
    with pytest.raises(kind) as refusal:
        make_installer(top, Path("out"), **options)
    assert not list(Path("out").glob("*viewer*"))
    return str(refusal.value)


def test_an_app_too_large_for_nsis_is_pointed_to_gpu_packs_before_any_work():
    top = windows_app(Path("app"))
    with (top / "model.onnx").open("wb") as sparse:
        sparse.truncate(sizes.NSIS)
    steps = []
    text = refuse(Fault, top, progress=steps.append)
    assert "error[installer-size]: the app has 2,000 MB" in text and "--gpu-pack" in text
    assert steps == []


def test_a_level_that_does_not_exist_is_refused():
    assert "--level takes 1 to 9" in refuse(BadInput, level=10)


def test_a_file_with_the_uninstallers_name_is_refused():
    top = windows_app(Path("app"), files={"Uninstall-Viewer.exe": b""})
    assert "a file uninstall-viewer.exe, as the setup does" in refuse(BadInput, top)


def test_a_path_that_fits_few_folders_is_a_warning_and_one_that_fits_none_an_error():
    top = windows_app(Path("long"), files={f"_internal/{'x' * 200}": b""})
    *_, finding = make_installer(top).findings
    assert finding.code == "installer-long-path" and "over 48 characters" in finding.message
    top = windows_app(Path("app"), files={f"_internal/{'x' * 240}": b""})
    assert "is too long a path for Windows" in refuse(BadInput, top)


def put_on_path(monkeypatch, script):
    Path("bin").mkdir()
    if script:
        Path("bin/makensis").write_text(f"#!/bin/sh\n{script}\n")
        Path("bin/makensis").chmod(0o755)
    monkeypatch.setenv("PATH", os.path.abspath("bin"))


@pytest.mark.parametrize("script", ["", "echo NSIS_VERSION=v3.06.1,NSISDIR=/a", "exit 1"])
def test_without_a_new_makensis_the_error_says_how_to_install_it(monkeypatch, script):
    put_on_path(monkeypatch, script)
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    text = refuse(BadInput)
    assert "3.08 or newer" in text and "apt install nsis" in text and "[portable]" in text


@pytest.mark.wheels
@pytest.mark.skipif(sys.platform != "linux", reason="conda-forge's NSIS is used only on Linux")
def test_without_a_makensis_conda_forges_is_fetched_once(monkeypatch):
    copy, seven_zip = tool("cp"), tool("7zz")
    put_on_path(monkeypatch, "")
    Path("bin/cp").symlink_to(copy)
    # The index of conda-forge is large, so it stays in the cache that the other tests have.
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rattler/cache")
    monkeypatch.setenv("RATTLER_CACHE_DIR", os.environ.get("RATTLER_CACHE_DIR", str(usual)))
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("cache"))
    top, steps = windows_app(Path("app")), []
    (first,) = make_installer(top, Path("first"), progress=steps.append).archives
    assert "getting NSIS from conda-forge" in steps
    assert "viewer.exe" in run(seven_zip, "l", first).stdout

    monkeypatch.setitem(sys.modules, "rattler", None)
    (second,) = make_installer(top, Path("second")).archives
    assert second.read_bytes() == first.read_bytes()


def test_a_failure_of_makensis_is_reported_with_its_cause(monkeypatch):
    # The real one, with nothing on PATH to copy the uninstaller with.
    put_on_path(monkeypatch, f'exec {tool("makensis")} "$@"')
    assert "status 1" in (text := refuse(BadInput)) and "returned" in text

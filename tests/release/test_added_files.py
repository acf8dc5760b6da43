"""A release has only the files that a build made, and those that the author names."""

import json
import py_compile
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from ortbundle._app.common.manifest import LISTING
from ortbundle.bundle import ledger
from ortbundle.cli import main
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.release import make_release
from support import elf
from support.archives import small_bundle, unpack
from support.folders import small_program, small_site, vendor
from support.process import run


def built(top, contents="_internal"):
    """Return an app with a listing and no hashes, as the first release built them."""
    small_bundle(top, "windows", contents)
    listing = top / contents / LISTING
    listing.touch()
    paths = [path.relative_to(top).as_posix() for path in top.rglob("*") if path.is_file()]
    listing.write_text(json.dumps(paths))
    return top


@pytest.fixture
def app(tmp_path):
    return built(tmp_path / "app")


def add(top, *names):
    for name in names:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("secret")


def refused(top, **options):
    with pytest.raises(Fault) as caught:
        make_release(top, **options)
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    assert error.code == "app-file-added"
    return list(error.details)


def packed_names(top, **options):
    with zipfile.ZipFile(make_release(top, **options).archives[0]) as archive:
        return {name.partition("/")[2] for name in archive.namelist()}


@pytest.mark.parametrize("contents", ["_internal", "."])
def test_files_that_no_build_made_are_named_and_nothing_is_written(tmp_path, contents):
    app = built(tmp_path / "app", contents)
    names = sorted(["settings.json", ".env", Path(contents, "nvidia/user.db").as_posix()])
    add(app, *names)
    assert refused(app) == names
    assert list(tmp_path.iterdir()) == [app]


def test_printed_option_accepts_one_file_and_no_other(app, capsys):
    add(app, "-read me.txt", "settings.json")
    assert main(["pack", str(app)]) == 1
    option = shlex.split(capsys.readouterr().err.partition("as in: ")[2])
    assert main(["pack", str(app), *option]) == 1
    error = capsys.readouterr().err
    assert "settings.json" in error and "read me" not in error
    (app / "settings.json").unlink()
    assert main(["pack", str(app), *option]) == 0


def test_accepted_path_starts_from_the_app_or_from_the_current_folder(app, monkeypatch):
    monkeypatch.chdir(app.parent)
    add(app, "a.txt", "b.txt")
    assert {"a.txt", "b.txt"} < packed_names(app, accept=[Path("a.txt"), Path("app/b.txt")])


@pytest.mark.parametrize("path", [".", "..", "_internal/..", "absent", "../outside"])
def test_accept_takes_only_what_is_inside_the_app(app, path):
    add(app.parent, "outside")
    with pytest.raises(BadInput, match="name a file or a folder inside"):
        make_release(app, accept=[Path(path)])


def test_installed_gpu_pack_is_named_once_and_accepted_as_a_folder(app):
    add(app, "ortbundle-gpu/cuda12-0/a.dll", "ortbundle-gpu/cuda12-0/b.dll")
    assert refused(app) == ["ortbundle-gpu/ (2 files)"]
    assert "ortbundle-gpu/cuda12-0/b.dll" in packed_names(app, accept=[Path("ortbundle-gpu")])


def test_caches_are_left_out_but_for_bytecode_that_stays_valid(app, tmp_path):
    before = packed_names(app)
    add(app, "Thumbs.db", "_internal/.DS_Store", "_internal/__pycache__/kernel.nbi")
    source = tmp_path / "module.py"
    source.touch()
    for mode in (py_compile.PycInvalidationMode[name] for name in ("TIMESTAMP", "CHECKED_HASH")):
        compiled = app / f"_internal/__pycache__/{mode.name}.pyc"
        py_compile.compile(source, compiled, invalidation_mode=mode)
    added = {name.rstrip("/") for name in packed_names(app) - before}
    assert added == {"_internal/__pycache__", "_internal/__pycache__/CHECKED_HASH.pyc"}


def test_file_that_blocks_a_cache_is_packed(app):
    (app / "_internal/__pycache__").touch()
    assert "_internal/__pycache__" in packed_names(app)


def test_folder_unpacked_from_parts_is_checked_without_its_receipts(app, tmp_path):
    copy = unpack(make_release(app, max_size=110_000).archives, tmp_path / "out") / "app"
    assert packed_names(copy) == packed_names(app)
    add(copy, "settings.json")
    assert refused(copy) == ["settings.json"]


def test_app_inside_another_folder_is_checked_by_its_own_listing(tmp_path):
    shell = small_bundle(tmp_path / "shell", "windows")
    inner = built(shell / "resources/backend")
    assert "resources/backend/app" in packed_names(shell)
    add(inner, "settings.json")
    assert refused(shell) == ["resources/backend/settings.json"]


@elf.needs_glibc
def test_vendored_folder_may_hold_what_it_held_when_it_was_vendored(tmp_path):
    site = small_site(tmp_path / "site")
    app = small_program(tmp_path / "app", site)
    vendor(app, "--from", site)
    assert make_release(app).findings == ()
    add(app, "bin/settings.json")
    assert refused(app) == ["bin/settings.json"]

    # The author has updated the program and installed a package since.
    shutil.copy(next(site.rglob("libcudart.so*")), app / "bin/libextra.so")
    add(app, "bin/tool.py", "site/extra/table.csv", "site/extra-1.dist-info/METADATA")
    (app / "site/extra-1.dist-info/RECORD").write_text("extra/table.csv,,\n")
    vendor(app, "--from", site)
    assert refused(app) == ["bin/settings.json"]

    older = json.loads((app / ledger.NAME).read_text())
    del older["other_files"]
    (app / ledger.NAME).write_text(json.dumps(older))
    assert [(f.code, f.severity) for f in make_release(app).findings] == [
        ("app-file-added", "note")
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="names the program as on Linux")
def test_output_of_plain_pyinstaller_is_checked_by_its_work_folder(tmp_path):
    (tmp_path / "app.py").touch()
    run(sys.executable, "-m", "PyInstaller", "app.py", cwd=tmp_path)
    app = tmp_path / "dist/app"
    assert make_release(app, level=1).findings == ()
    add(app, "settings.json", "_internal/user.db")
    assert refused(app) == ["_internal/user.db", "settings.json"]
    # Without that, it is known only that PyInstaller puts nothing beside the program.
    shutil.rmtree(tmp_path / "build")
    assert refused(app) == ["settings.json"]


def test_folder_with_no_record_is_not_packed_in_silence(tmp_path):
    add(tmp_path / "app", "settings.json")
    shutil.copy(sys.executable, tmp_path / "app/app")
    notes = [f for f in make_release(tmp_path / "app").findings if f.code == "app-file-added"]
    assert [note.severity for note in notes] == ["note"]

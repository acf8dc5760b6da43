"""What `pack` does to the folder that it writes to."""

import os
import signal
import sys
from pathlib import Path

import pytest

from ortbundle._app.common import manifest
from ortbundle.diagnostics.findings import Fault
from ortbundle.release import make_release
from support.archives import small_bundle, snapshot
from support.process import run


@pytest.fixture
def app(tmp_path):
    return small_bundle(tmp_path / "app", "windows")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_earlier_archives_go_and_other_files_stay(app, out):
    out.mkdir()
    others = {"app.part1.zip", "app-1.0.part1of2.zip", "app.tar.zst"}
    for name in others:
        (out / name).write_text("mine")
    for max_size in (110_000, 200_000, 10**6, 110_000):
        packed = make_release(app, out, max_size=max_size)
        assert set(os.listdir(out)) == {
            *others,
            "app.zip.sha256",
            *(a.name for a in packed.archives),
        }


@pytest.mark.parametrize("name", ["app.zip", "app.part1of3.zip", "app.zip.sha256"])
@pytest.mark.parametrize("max_size", [110_000, 10**6])
def test_file_that_no_pack_wrote_is_neither_replaced_nor_removed(app, out, max_size, name):
    out.mkdir()
    (out / name).write_text("0  mine")
    with pytest.raises(Fault, match=f"output-not-ours.*{name} is in the way"):
        make_release(app, out, max_size=max_size)
    assert [path.read_text() for path in out.iterdir()] == ["0  mine"]


def test_file_that_comes_during_the_pack_stays_too(app, out):
    with pytest.raises(Fault, match="output-not-ours"):
        make_release(app, out, progress=lambda _: (out / "app.zip").write_text("mine"))
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_archive_is_not_opened_again_for_each_member(app, out, monkeypatch):
    opened, real = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p.name) or real(p, *a, **k))
    make_release(app, out)
    assert opened.count("1") == 1


def test_interrupt_leaves_the_earlier_archives_and_nothing_else(app, out):
    def interrupt(step):
        if step == "100%":
            raise KeyboardInterrupt

    make_release(app, out, max_size=200_000)
    before = snapshot(out)
    with pytest.raises(KeyboardInterrupt):
        make_release(app, out, max_size=110_000, progress=interrupt)
    assert snapshot(out) == before


def test_interrupt_among_the_renames_still_leaves_one_whole_set(app, out, monkeypatch):
    def once_then_interrupt(path, target):
        monkeypatch.undo()
        path.replace(target)
        raise KeyboardInterrupt

    make_release(app, out.with_name("expected"), max_size=110_000)
    make_release(app, out, max_size=200_000)
    monkeypatch.setattr(Path, "replace", once_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_release(app, out, max_size=110_000)
    assert snapshot(out) == snapshot(out.with_name("expected"))


def packing(app, out, setup, options="", status=None):
    code = f"""import os, sys
from pathlib import Path
from ortbundle.release import make_release as pack
{setup}
pack(Path(sys.argv[1]), Path(sys.argv[2]), {options})"""
    return run(sys.executable, "-c", code, app, out, status=status)


def test_killed_run_loses_nothing_and_the_next_clears_up(app, out):
    make_release(app, out)
    before = snapshot(out)
    packing(app, out, "", "progress=lambda step: step == '100%' and os._exit(9)", status=9)
    assert before.items() < snapshot(out).items()
    make_release(app, out)
    assert snapshot(out) == before


def test_run_killed_among_the_renames_is_finished_by_the_next_even_if_that_fails(app, out):
    make_release(app, out.with_name("expected"), max_size=110_000)
    make_release(app, out)
    die = "Path.replace = lambda *paths: (os.replace(*paths), os._exit(9))"
    packing(app, out, die, "max_size=110_000", status=9)
    (app / "large").write_bytes(os.urandom(200_000))
    with pytest.raises(Fault, match="file-too-large"):
        make_release(app, out, max_size=110_000)
    assert snapshot(out) == snapshot(out.with_name("expected"))


@pytest.mark.parametrize("name", ["app.part3of3.zip", "app.part1of2.zip"])
def test_finishing_a_killed_run_spares_a_file_that_has_come_since(app, out, name):
    die = "Path.replace = lambda *paths: (os.replace(*paths), os._exit(9))"
    packing(app, out, die, "max_size=110_000", status=9)
    (out / name).write_text("mine")
    with pytest.raises(Fault, match=f"{name} is in the way"):
        make_release(app, out)
    assert (out / name).read_text() == "mine"
    (out / name).unlink()
    make_release(app, out)
    assert sorted(os.listdir(out)) == ["app.zip", "app.zip.sha256"]


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_drive_that_takes_no_more_is_named_and_loses_nothing(app, out):
    make_release(app, out)
    before = snapshot(out)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    assert "error[no-space]" in packing(app, out, limit).stderr
    assert snapshot(out) == before


def set_version(app, version):
    described = manifest.read(app / "_internal")._replace(app=f"app {version}")
    (app / "_internal" / manifest.NAME).write_text(described.dumps())


@pytest.mark.parametrize("system", ["linux", "windows"])
@pytest.mark.parametrize("max_size", [110_000, 10**6])
def test_archives_of_another_version_are_kept(tmp_path, out, system, max_size):
    app = small_bundle(tmp_path / "app", system)
    set_version(app, "1.0")
    make_release(app, out, max_size=max_size)
    first = snapshot(out)
    set_version(app, "1.1")
    release = make_release(app, out)
    assert snapshot(out / "earlier/1.0") == first
    assert set(out.iterdir()) == {*release.archives, release.checksums, out / "earlier"}
    assert release.checksums.read_text() == make_release(app).checksums.read_text()


def test_same_version_is_kept_only_if_its_files_differ(app, out):
    set_version(app, "1.0")
    make_release(app, out)
    make_release(app, out, level=1)
    assert sorted(os.listdir(out)) == ["app.zip", "app.zip.sha256"]
    first = snapshot(out)
    (app / "app").write_text("corrected")
    make_release(app, out)
    assert snapshot(out / "earlier/1.0") == first


def test_kept_archives_are_never_replaced_in_turn(app, out):
    for number, version in enumerate(["1.0", "../1.1", "1.0", "1/../..", "2"]):
        set_version(app, version)
        (app / "app").write_text(f"build {number}")
        make_release(app, out)
    assert len({path.read_bytes() for path in out.glob("earlier/*/app.zip")}) == 4
    assert {"1.0", "1.0-2"} < set(os.listdir(out / "earlier"))


@pytest.mark.parametrize("system", ["linux", "windows"])
def test_release_with_no_version_is_kept_if_its_files_differ(tmp_path, out, system):
    app = small_bundle(tmp_path / "app", system)
    make_release(app, out, max_size=110_000)
    make_release(app, out, level=1)
    assert not (out / "earlier").exists()
    first = snapshot(out)
    (app / "app").write_text("PROGRAM")
    make_release(app, out)
    (kept,) = (out / "earlier").iterdir()
    assert snapshot(kept) == first


@pytest.mark.parametrize("name", ["app.part2of3.zip", "app.zip.sha256"])
def test_file_that_has_changed_since_it_was_packed_stays(app, out, name):
    make_release(app, out, max_size=110_000)
    with (out / name).open("ab") as file:
        file.write(b"a signature\n")
    before = snapshot(out)
    with pytest.raises(Fault, match=f"output-not-ours.*{name} is in the way"):
        make_release(app, out)
    assert snapshot(out) == before

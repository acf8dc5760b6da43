"""What is in the archives, as the system's own tools unpack them."""

import os
import shutil
import sys
import zipfile

import pytest

from ortbundle._app.common.manifest import RECEIPTS
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.release import make_release
from support import pe
from support.archives import noise, small_bundle, snapshot, unpack
from support.prerequisites import tool
from support.process import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs links, tar, zstd and unzip")
either_system = pytest.mark.parametrize("system", ["linux", "windows"])


@pytest.mark.parametrize("contents", ["_internal", "."])
@pytest.mark.parametrize(("max_size", "count"), [(10**6, 1), (200_000, 2), (110_000, 3)])
@pytest.mark.parametrize(("system", "suffix"), [("linux", ".tar.zst"), ("windows", ".zip")])
def test_archives_unpack_in_any_order_to_the_folder(
    tmp_path, system, suffix, max_size, count, contents
):
    app = small_bundle(tmp_path / "my app", system, contents)
    packed = make_release(app, max_size=max_size)
    names = [f"my app.part{n}of{count}" for n in range(1, count + 1)] if count > 1 else ["my app"]
    assert packed.archives == tuple(tmp_path / f"{name}{suffix}" for name in names)
    assert all(archive.stat().st_size <= max_size for archive in packed.archives)
    checked = run(tool("sha256sum"), "--strict", "-c", f"my app{suffix}.sha256", cwd=tmp_path)
    assert checked.stdout.count("OK") == count
    copy = unpack(packed.archives[::-1], tmp_path / "out") / "my app"
    assert snapshot(copy, modes=system == "linux") == snapshot(app, modes=system == "linux")
    assert (copy / contents / RECEIPTS).exists() == (count > 1)


@either_system
def test_no_archive_passes_the_limit_however_full_it_is(tmp_path, system):
    app = small_bundle(tmp_path / "app", system, sizes=[500] * 500)
    archives = make_release(app, max_size=100_000).archives
    assert 85_000 < max(archive.stat().st_size for archive in archives) <= 100_000


@either_system
def test_bytes_depend_on_no_time_owner_place_or_core_count(tmp_path, system):
    first, second = (small_bundle(tmp_path / place / "app", system) for place in "ab")
    for app in (first, second):
        # Several jobs' worth, ending in the middle of one and exactly at the end of one.
        (app / "odd").write_bytes(noise(20_000) * 900)
        (app / "even").write_bytes(bytes(8 << 20))
    for path in second.rglob("*"):
        os.utime(path, (1e9, 1e9), follow_symlinks=False)
        if os.getuid() == 0:
            os.lchown(path, 1234, 1234)
    one, other = make_release(first, cores=1).archives, make_release(second, cores=5).archives
    assert one[0].read_bytes() == other[0].read_bytes()
    assert one[0].stat().st_size < 500_000
    copy = unpack(one, tmp_path / "out") / "app"
    assert snapshot(copy, modes=False) == snapshot(first, modes=False)


def test_memory_is_bounded_with_many_cores_and_a_large_file(tmp_path):
    app = small_bundle(tmp_path / "app")
    with (app / "large").open("wb") as file:
        file.truncate(1 << 30)
    # Zstandard's buffers are outside Python's heap, so this is the peak of a whole process.
    code = """import sys
from pathlib import Path
from ortbundle.release import make_release as pack
pack(Path(sys.argv[1]), cores=256)
print(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])"""
    assert int(run(sys.executable, "-c", code, app).stdout) * 1024 < 400e6


def test_zip64_is_read_by_unzip_and_by_python(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 85_000)
    app = small_bundle(tmp_path / "app", "windows")
    (archive,) = make_release(app).archives
    assert b"PK\6\6" in archive.read_bytes()[-100:]
    copy = unpack([archive], tmp_path / "out") / "app"
    assert snapshot(copy, modes=False) == snapshot(app, modes=False)
    with zipfile.ZipFile(archive) as opened:
        assert opened.testzip() is None


@either_system
def test_file_that_fits_no_archive_is_named_with_a_size_that_works(tmp_path, system):
    app = small_bundle(tmp_path / "app", system, sizes=[1000, 1_999_000])
    with pytest.raises(Fault, match=r"(?s)nvidia/lib1\.so does not fit.*--max-size 3MB"):
        make_release(app, max_size=2 * 10**6)
    assert os.listdir(tmp_path) == ["app"]
    assert make_release(app, max_size=3 * 10**6).archives


def test_folder_unpacked_from_parts_packs_as_the_original_does(tmp_path):
    app = small_bundle(tmp_path / "app")
    copy = unpack(make_release(app, max_size=110_000).archives, tmp_path / "out") / "app"
    assert make_release(copy).checksums.read_text() == make_release(app).checksums.read_text()


def test_tar_keeps_a_name_that_is_no_text_and_warns_of_a_link_that_leaves(tmp_path):
    app = small_bundle(tmp_path / "app")
    (app / os.fsdecode(b"caf\xe9\n")).write_text("text")
    (app / "outside").symlink_to("../secret")
    (app / "loop").symlink_to("loop")
    packed = make_release(app)
    assert snapshot(unpack(packed.archives, tmp_path / "out") / "app") == snapshot(app)
    (finding,) = (f for f in packed.findings if f.code != "app-file-added")
    assert (finding.code, finding.details) == ("link-outside", ("app/outside -> ../secret",))


def test_zip_copies_a_linked_file_of_the_app_and_no_other(tmp_path):
    app = small_bundle(tmp_path / "app", "windows")
    (app / "alias").symlink_to("app")
    with zipfile.ZipFile(make_release(app).archives[0]) as opened:
        assert opened.read("app/alias") == b"program"
    (tmp_path / "secret").touch()
    (app / "outside").symlink_to("../secret")
    with pytest.raises(BadInput, match="app/outside is a link"):
        make_release(app)


@pytest.mark.parametrize("name", ["..\\up", "c:drive", "dot.", "APP", os.fsdecode(b"caf\xe9")])
def test_zip_refuses_a_name_that_windows_would_read_otherwise(tmp_path, name):
    app = small_bundle(tmp_path / "app", "windows")
    (app / name).touch()
    with pytest.raises(BadInput, match="Windows"):
        make_release(app)


def test_folder_without_a_manifest_is_told_by_its_program(tmp_path):
    (tmp_path / "app/lib").mkdir(parents=True)
    with pytest.raises(BadInput, match="has no program"):
        make_release(tmp_path / "app")
    shutil.copy(tool("tar"), tmp_path / "app/lib/helper")
    assert make_release(tmp_path / "app").archives[0].name == "app.tar.zst"
    pe.dll(tmp_path / "app/zapp.exe")
    assert make_release(tmp_path / "app").archives[0].name == "app.zip"


def test_file_that_changes_meanwhile_stops_the_pack(tmp_path):
    app = small_bundle(tmp_path / "app")
    with pytest.raises(BadInput, match="changed while"):
        make_release(app, progress=lambda _: (app / "app").write_text("a longer program"))

"""Folders that are not whole, and so are not packed."""

import zipfile

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.content import hash_content
from ortbundle.bundle import ledger
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.release import make_release
from support import pe
from support.archives import small_bundle


@pytest.fixture
def app(tmp_path):
    return small_bundle(tmp_path / "app", "windows", ".")


def refusal(app):
    with pytest.raises(Fault) as caught:
        make_release(app)
    assert [path.name for path in app.parent.iterdir()] == ["app"]
    return str(caught.value)


@pytest.mark.parametrize("size", [0, 79_999, 80_001])
def test_library_of_another_size_is_refused_unless_the_build_waived_that(app, size):
    (app / "nvidia/lib1.so").write_bytes(bytes(size))
    error = refusal(app)
    assert "error[file-damaged]" in error and "nvidia/lib1.so" in error
    waiving = manifest.read(app)._replace(settings={"waive": ["file-damaged"]})
    (app / manifest.NAME).write_text(waiving.dumps())
    assert make_release(app).archives


def test_signature_is_no_damage(app):
    dll = app / "signed.dll"
    pe.dll(dll)
    file = manifest.File(dll.name, *hash_content(dll), "", "", "")
    (app / manifest.NAME).write_text(manifest.read(app)._replace(files=(file,)).dumps())
    data = bytearray(dll.read_bytes().ljust(file.size, b"\0"))
    entry = int.from_bytes(data[60:64], "little") + 24 + 144
    data[entry : entry + 8] = (len(data) | 64 << 32).to_bytes(8, "little")
    dll.write_bytes(data + b"s" * 64)
    assert make_release(app).archives


def test_folder_that_vendor_has_not_finished_is_refused(app):
    (app / ledger.NAME).write_bytes(ledger.Ledger(finished=False).dumps())
    assert "error[vendor-unfinished]" in refusal(app)
    for name in (ledger.NAME, manifest.NAME):
        (app / name).unlink()
    pe.dll(app / "app.exe")
    (app / ledger.STAGING).mkdir()
    assert "error[vendor-unfinished]" in refusal(app)


def test_folder_that_has_lost_its_launcher_is_refused(app):
    (app / ledger.NAME).write_bytes(ledger.Ledger((ledger.Entry("app.sh", "0"),)).dumps())
    assert "app.sh is missing" in refusal(app)


@pytest.mark.parametrize("contents", [".", "_internal"])
@pytest.mark.parametrize("absent", [0, 2])
def test_folder_that_lacks_one_of_its_parts_is_refused(tmp_path, contents, absent):
    app = small_bundle(tmp_path / "app", "windows", contents)
    archives = list(make_release(app, max_size=110_000).archives)
    lacking = archives.pop(absent)
    for archive in archives:
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(tmp_path / "out")
    error = refusal(tmp_path / "out/app")
    assert "error[part-missing]" in error
    assert lacking.name in error and ("its first archive" in error) == (not absent)


@pytest.mark.parametrize("given", [".", "dist", "dist/app/_internal"])
def test_folder_above_or_inside_the_app_is_refused_with_the_right_one(tmp_path, given):
    app = small_bundle(tmp_path / "project/dist/app")
    (tmp_path / "project/app.spec").touch()
    with pytest.raises(BadInput, match=f"try: ortbundle pack {app}$"):
        make_release(tmp_path / "project" / given)


def test_app_that_has_a_bundle_deep_inside_it_is_packed(tmp_path):
    small_bundle(tmp_path / "shell/resources/backend", "windows")
    pe.dll(tmp_path / "shell/shell.exe")
    assert make_release(tmp_path / "shell").archives


DEVICES = ["aux.txt", "nul", "CON", "prn.tar.gz", "com1", "LPT9.log", "com0", "COM¹", "aux .txt"]


@pytest.mark.parametrize("name", [*DEVICES, "conin$", "CONOUT$.x", "aux/data", "é" * 100 + "/nul"])
def test_name_that_windows_keeps_for_a_device_is_refused(app, name):
    (app / name).parent.mkdir(exist_ok=True)
    (app / name).touch()
    with pytest.raises(BadInput, match="is not a name that Windows takes"):
        make_release(app)
    assert [path.name for path in app.parent.iterdir()] == ["app"]


def test_name_that_only_resembles_a_device_is_packed(app):
    names = ["auxiliary.txt", "com10", "null", "my.nul", "con_fig", "straße", "STRASSE"]
    for name in names:
        (app / name).touch()
    with zipfile.ZipFile(make_release(app).archives[0]) as archive:
        assert {f"app/{name}" for name in names} <= set(archive.namelist())


def test_names_are_compared_in_upper_case_as_windows_does(app):
    """Both small sigmas have one capital, and `lower` keeps them apart."""
    for name in ("\N{GREEK SMALL LETTER SIGMA}", "\N{GREEK SMALL LETTER FINAL SIGMA}"):
        (app / name).touch()
    with pytest.raises(BadInput, match="are one name on Windows"):
        make_release(app)


@pytest.mark.parametrize("name", ["nul.zip", "what?.zip"])
def test_zip_that_windows_could_not_save_is_refused(app, name):
    with pytest.raises(BadInput, match="is not a name that Windows takes"):
        make_release(app, app.parent / name)


def test_lock_that_a_killed_vendor_has_left_is_not_packed(app):
    (app / ".ortbundle-lock").touch()
    with zipfile.ZipFile(make_release(app).archives[0]) as archive:
        assert "app/.ortbundle-lock" not in archive.namelist()

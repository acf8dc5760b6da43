"""Folders that are not whole, and so are not packed."""

import zipfile

import pytest

from ortbundle.bundle.folder import ledger
from ortbundle.bundle.pack import pack
from ortbundle.findings import BadInput, Fault
from ortbundle.runtime import manifest
from ortbundle.runtime.content import content
from support import pe
from support.archives import small_bundle


@pytest.fixture
def app(tmp_path):
    return small_bundle(tmp_path / "app", "windows", ".")


def refusal(app):
    with pytest.raises(Fault) as caught:
        pack(app)
    assert [path.name for path in app.parent.iterdir()] == ["app"]
    return str(caught.value)


@pytest.mark.parametrize("size", [0, 79_999, 80_001])
def test_library_of_another_size_is_refused_unless_the_build_waived_that(app, size):
    (app / "nvidia/lib1.so").write_bytes(bytes(size))
    error = refusal(app)
    assert "error[file-damaged]" in error and "nvidia/lib1.so" in error
    waiving = manifest.read(app)._replace(settings={"waive": ["file-damaged"]})
    (app / manifest.NAME).write_text(waiving.dumps())
    assert pack(app).archives


def test_signature_is_no_damage(app):
    dll = app / "signed.dll"
    pe.dll(dll)
    file = manifest.File(dll.name, *content(dll), "", "", "")
    (app / manifest.NAME).write_text(manifest.read(app)._replace(files=(file,)).dumps())
    data = bytearray(dll.read_bytes().ljust(file.size, b"\0"))
    entry = int.from_bytes(data[60:64], "little") + 24 + 144
    data[entry : entry + 8] = (len(data) | 64 << 32).to_bytes(8, "little")
    dll.write_bytes(data + b"s" * 64)
    assert pack(app).archives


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
    archives = list(pack(app, max_size=110_000).archives)
    lacking = archives.pop(absent)
    for archive in archives:
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(tmp_path / "out")
    error = refusal(tmp_path / "out/app")
    assert "error[part-missing]" in error
    assert (lacking.name if absent else "its first archive") in error


@pytest.mark.parametrize("given", [".", "dist", "dist/app/_internal"])
def test_folder_above_or_inside_the_app_is_refused_with_the_right_one(tmp_path, given):
    app = small_bundle(tmp_path / "project/dist/app")
    (tmp_path / "project/app.spec").touch()
    with pytest.raises(BadInput, match=f"try: ortbundle pack {app}$"):
        pack(tmp_path / "project" / given)


def test_app_that_has_a_bundle_deep_inside_it_is_packed(tmp_path):
    small_bundle(tmp_path / "shell/resources/backend", "windows")
    pe.dll(tmp_path / "shell/shell.exe")
    assert pack(tmp_path / "shell").archives

"""The hashes that a build leaves, on folders that only look like a frozen app."""

import pytest

from ortbundle._app.common import hashes, manifest
from ortbundle._app.common.content import Content
from ortbundle.build.write import output
from support import pe
from support.archives import small_bundle


@pytest.fixture(params=["_internal", "."])
def contents(request, tmp_path):
    contents = small_bundle(tmp_path / "app", "windows", request.param) / request.param
    (contents / "base_library.zip").write_bytes(b"zip")
    return contents


def test_signature_after_a_programs_archive_is_no_change_and_one_in_the_archive_is(
    contents, tmp_path
):
    program = tmp_path / "app/frozen.exe"
    pe.dll(program)
    program.write_bytes(program.read_bytes() + b"an archive of odd length.")
    output.write_listing(tmp_path / "app", contents)
    data = bytearray(program.read_bytes())
    data += bytes(-len(data) % 8)
    optional = int.from_bytes(data[60:64], "little") + 24
    data[optional + 64 : optional + 68] = b"csum"
    data[optional + 144 : optional + 152] = (len(data) | 64 << 32).to_bytes(8, "little")
    program.write_bytes(data + b"s" * 64)
    assert hashes.find_bad_files(str(contents)) == {}
    program.write_bytes(data.replace(b"odd", b"old") + b"s" * 64)
    assert [path.removeprefix("../") for path in hashes.find_bad_files(str(contents))] == [
        "frozen.exe"
    ]


def test_no_vendored_file_is_read_and_no_other_twice(contents, tmp_path, monkeypatch):
    read, original = [], output.hash_content
    monkeypatch.setattr(output, "hash_content", lambda path: read.append(path) or original(path))
    output.write_listing(tmp_path / "app", contents).record_changes()
    read = [path for path in read if path.name not in (manifest.LISTING, hashes.NAME)]
    assert contents / "base_library.zip" in read
    assert len(read) == len(set(read))
    assert {contents / file.path for file in manifest.read(contents).files}.isdisjoint(read)


def test_doctor_accepts_what_the_build_waived(contents, tmp_path):
    output.write_listing(tmp_path / "app", contents)
    (contents / "base_library.zip").write_bytes(b"other")
    assert list(hashes.find_unwaived_bad_files(str(contents), ["app-file-missing"])) == [
        "base_library.zip"
    ]
    assert hashes.find_unwaived_bad_files(str(contents), ["app-file-changed"]) == {}


@pytest.mark.parametrize("path", ["../outside", "/outside"])
def test_path_that_leads_out_of_the_app_is_not_followed(tmp_path, path):
    (tmp_path / hashes.NAME).write_bytes(hashes.dumps({path: Content(0, "")}, ""))
    assert list(hashes.find_bad_files(str(tmp_path))) == [hashes.NAME]


def test_folder_in_the_place_of_the_hashes_is_called_so(tmp_path):
    (tmp_path / hashes.NAME).mkdir()
    assert hashes.find_bad_files(str(tmp_path))[hashes.NAME].cause == "it is not a file"

import zipfile

import pytest

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import manifest, parts
from ortbundle._app.common.manifest import RECEIPTS
from ortbundle._app.ort import diagnosis
from ortbundle.release import make_release
from support.archives import small_bundle


def unpack(archives, into):
    for archive in archives:
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(into)
    return into / "app" / "_internal"


def problem_of(contents):
    bundle = Libraries(str(contents), manifest.read(contents))
    bundle.load()
    return diagnosis.check_files(bundle)


@pytest.fixture
def archives(tmp_path):
    return make_release(small_bundle(tmp_path / "app", "windows"), max_size=110_000).archives


def test_only_the_parts_that_were_not_unpacked_are_named(archives, tmp_path):
    for unpacked in (1, 2):
        problem = problem_of(unpack(archives[:unpacked], tmp_path / "out"))
        assert problem.code == "part-missing"
        assert problem.facts == {"archives": [archive.name for archive in archives[unpacked:]]}
    assert problem_of(unpack(archives, tmp_path / "out")) is None


def test_file_lost_from_an_unpacked_part_is_not_blamed_on_the_part(archives, tmp_path):
    contents = unpack(archives, tmp_path / "out")
    (contents / "nvidia/lib2.so").unlink()
    assert problem_of(contents).code == "file-missing"


def test_part_of_an_older_release_does_not_count(archives, tmp_path):
    unpack(archives, tmp_path / "out")
    (tmp_path / "app/app").write_text("new program")
    first, second, third = make_release(tmp_path / "app", max_size=110_000).archives
    assert parts.list_missing(str(unpack([first, third], tmp_path / "out"))) == [second.name]


@pytest.mark.parametrize(
    "count", ["{", '"3"', "2.5", "1000000000000", pytest.param("[" * 50_000, id="deep")]
)
def test_damaged_receipt_names_nothing(tmp_path, count):
    (tmp_path / RECEIPTS).mkdir()
    (tmp_path / parts.get_receipt_path(1)).write_text(f'{{"stem":"a","suffix":"","count":{count}}}')
    assert parts.list_missing(str(tmp_path)) == []

"""The zips of hosted GPU packs, as `pack` writes, lists and reuses them."""

import hashlib
import zipfile

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.pack import Archive, Member, Pack
from ortbundle.diagnostics.findings import Fault
from ortbundle.release import make_release
from support.archives import noise, small_bundle, snapshot
from support.prerequisites import tool
from support.process import run

ZIP = "cudnn-9-0123456789abcdef.zip"
# It takes several of the blocks that are deflated in parallel.
LIBRARY = noise(30_000) * 110


@pytest.fixture
def app(tmp_path):
    top = small_bundle(tmp_path / "app")
    member = Member("libcudnn.so", len(LIBRARY), hashlib.sha256(LIBRARY).hexdigest())
    pack = Pack("cuda12-0", "", (), (Archive(ZIP, ("https://example.com/z",), (member,)),), ())
    (tmp_path / "app.gpu-packs/cuda12-0").mkdir(parents=True)
    (tmp_path / "app.gpu-packs/cuda12-0/libcudnn.so").write_bytes(LIBRARY)
    settings = {"gpu-pack-url": ["https://example.com"]}
    return edit_manifest(top, app="app 1", packs=(manifest.to_json(pack),), settings=settings)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def edit_manifest(top, **fields):
    text = manifest.read(top / "_internal")._replace(**fields).dumps()
    (top / "_internal" / manifest.NAME).write_text(text)
    return top


def check_sums(folder):
    lines = run(tool("sha256sum"), "--strict", "-c", "app.tar.zst.sha256", cwd=folder).stdout
    return {line.removesuffix(": OK") for line in lines.splitlines()}


def test_checksum_file_covers_all_that_was_written_and_so_does_a_kept_one(app, out):
    steps = []
    make_release(app, out, progress=steps.append)
    assert steps.count("100%") == 2
    make_release(edit_manifest(app, app="app 2"), out)
    assert check_sums(out) == check_sums(out / "earlier/1") == {"app.tar.zst", ZIP}


def test_zip_has_the_same_bytes_on_any_number_of_cores(app, tmp_path):
    zips = (make_release(app, tmp_path / str(n), cores=n).hosted_zips[0] for n in (1, 7))
    assert len({path.read_bytes() for path in zips}) == 1


def test_zip_of_an_earlier_release_is_not_inflated_again(app, out, monkeypatch):
    make_release(app, out / "app-1.tar.zst")
    monkeypatch.delattr(zipfile, "ZipFile")
    assert ZIP in make_release(app, out / "app-2.tar.zst").checksums.read_text()


def test_zip_of_another_writer_is_kept_if_it_has_the_files(app, out):
    out.mkdir()
    with zipfile.ZipFile(out / ZIP, "w") as archive:
        archive.writestr("libcudnn.so", LIBRARY)
    before = snapshot(out)
    make_release(app, out)
    assert before.items() < snapshot(out).items()
    assert ZIP in check_sums(out)


def test_zip_that_has_changed_is_neither_released_nor_overwritten(app, out):
    make_release(app, out)
    (out / ZIP).write_text("mine")
    (out / "mine.sha256").write_text(run(tool("sha256sum"), ZIP, cwd=out).stdout)
    with pytest.raises(Fault, match=f"output-not-ours.*{ZIP}"):
        make_release(app, out)
    assert (out / ZIP).read_text() == "mine"

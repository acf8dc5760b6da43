"""An archive is not what the manifest says."""

import itertools
import os
import random
import struct
import zipfile
from pathlib import Path

import pytest

from ortbundle._app.common import store
from ortbundle._app.common.download import remote
from ortbundle._app.common.pack import PackError
from support import gpu_packs
from support.gpu_packs import CUDNN, noise
from support.server import Answer

site = pytest.fixture(gpu_packs.site)
LIBRARY, OTHER = CUDNN


def stored(site):
    return sum(path.stat().st_size for path in site.place.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("files", "cause", "most"),
    [
        ({"readme": noise(10**6)}, f"has no {LIBRARY}", 10_000),
        (CUDNN | {LIBRARY: noise(10**6)}, "another size", 10_000),
        (CUDNN | {LIBRARY: noise(300_000, 5)}, "another SHA-256", 1_700_000),
    ],
)
def test_another_file_at_the_address_is_refused_and_not_kept(site, files, cause, most):
    site.serve("cudnn.whl", files)
    problem = site.problem(gpu_packs.pack(site.cudnn))
    assert problem.code == "download-wrong" and cause in problem.message
    assert site.server.total < most and stored(site) == 0


def test_bytes_that_were_spoiled_on_disk_between_two_runs_are_fetched_again(site):
    site.server.fault = lambda request: Answer(404) if request.size > 20_000 else None
    site.problem(pack := gpu_packs.pack(site.cudnn))
    work = Path(store.get_work_folder(pack, site.place))
    pieces = list((work / store.PIECES).iterdir())
    assert pieces
    for piece in pieces:
        piece.write_bytes(bytes(piece.stat().st_size))
    (work / store.STAGED / LIBRARY).write_bytes(bytes(300_000))
    site.server.fault = lambda request: None
    site.install(pack)


def test_names_and_links_in_an_archive_lead_nowhere(site, tmp_path):
    archive = site.serve("x.whl", {"lib/a": b"a"})
    with zipfile.ZipFile(site.server.folder / "x.whl", "a") as file:
        link = zipfile.ZipInfo("lib")
        link.external_attr = 0o120777 << 16
        file.writestr(link, str(tmp_path))
        for name in ("../../../escaped", "../escaped", f"{tmp_path}/escaped"):
            file.writestr(zipfile.ZipInfo(name), b"x")
    folder = site.install(gpu_packs.pack(archive))
    assert not list(tmp_path.rglob("escaped")) and not (folder / "lib").is_symlink()


def test_member_is_not_unpacked_beyond_its_stated_size(site):
    pack = gpu_packs.pack(site.serve("x.whl", {"a": noise(100_000)}))
    site.serve("x.whl", {"a": bytes(50 << 20)})
    data = bytearray((path := site.server.folder / "x.whl").read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 100_000)
    path.write_bytes(data)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    _, said = gpu_packs.installing(pack, site.place, before=limit).communicate()
    assert said.startswith("download-wrong")


def test_method_that_unpacks_without_a_limit_is_refused(site):
    pack = gpu_packs.pack(site.serve("x.whl", {"a": bytes(1000)}))
    with zipfile.ZipFile(site.server.folder / "x.whl", "w", zipfile.ZIP_BZIP2) as file:
        file.writestr("a", bytes(1000))
    assert "unsupported format" in site.problem(pack).message


def test_answer_with_no_end_is_given_up_and_not_kept(site, monkeypatch):
    monkeypatch.setattr(remote, "MAX_ARCHIVE", 1 << 20)
    site.server.fault = lambda request: Answer(200, itertools.repeat(b"PK" * 4096))
    assert "too large" in site.problem(gpu_packs.pack(site.cudnn)).message
    assert stored(site) == 0


def test_stated_size_beyond_the_limit_is_refused_at_once(site):
    site.server.fault = lambda r: Answer(206, b"PK", [("Content-Range", f"bytes 0-1/{1 << 40}")])
    assert site.problem(gpu_packs.pack(site.cudnn)).code == "download-wrong"
    assert len(site.server.requests) == 1


def test_list_of_files_beyond_the_limit_is_not_fetched(site):
    length = remote.MAX_DIRECTORY + 1
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 1, 1, length, 2, 0)
    (site.server.folder / "cudnn.whl").write_bytes(b"PK" + bytes(length) + end)
    assert "too long" in site.problem(gpu_packs.pack(site.cudnn)).message
    assert site.server.total < 10_000


@pytest.mark.parametrize("by_hand", [True, False])
def test_archive_with_random_damage_gives_the_right_files_or_a_problem(site, by_hand):
    archive = site.serve("x.whl", {"a": b"text " * 20, "b/c": noise(20)})
    pack = gpu_packs.pack(archive._replace(urls=()) if by_hand else archive)
    sound, chance = (path := site.server.folder / "x.whl").read_bytes(), random.Random(1)
    codes = set()
    for turn in range(60):
        data = bytearray(sound)
        for _ in range(2):
            data[chance.randrange(len(data))] = chance.choice((0, 255, chance.randrange(256)))
        path.write_bytes(data)
        site.place = site.place.with_name(str(turn))
        try:
            site.install(pack, files=[path] * by_hand)
        except PackError as error:
            codes.add(error.problem.code)
            assert not os.path.exists(site.place / pack.id)
    assert codes == {"file-damaged" if by_hand else "download-wrong"}

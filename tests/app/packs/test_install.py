"""What an install fetches, and what it leaves."""

import importlib.util
import os
import shutil
import threading
import time
import zipfile

import pytest

from ortbundle._app.common import store
from ortbundle._app.common.download.remote import open_zip
from ortbundle._app.common.manifest import Link
from ortbundle._app.common.pack import PackError
from support import gpu_packs
from support.gpu_packs import CUBLAS, CUDNN, noise
from support.server import Answer, Cut, first

site = pytest.fixture(gpu_packs.site)
LIBRARY, OTHER = CUDNN
#: For an archive's first bytes and its list of files.
SLACK = 10_000


def refuse(*_):
    raise PermissionError


def test_pack_has_its_members_and_a_record_with_no_address(site):
    site.install()
    found = {p.relative_to(site.folder).as_posix() for p in site.folder.rglob("*") if p.is_file()}
    assert found == {*CUDNN, *CUBLAS, store.RECORD}
    assert [path for path in site.place.iterdir() if path.is_dir()] == [site.folder]
    assert list(store.read_record(site.folder).members) == list(site.pack.members)
    assert site.server.url not in (site.folder / store.RECORD).read_text()


def test_only_wanted_members_are_fetched_and_neighbours_share_a_request(site):
    small = {f"m/{number}.py": noise(500, number) for number in range(300)} | {"m/empty": b""}
    unwanted = {"a": noise(10**6), "m/150a": b"small", "z": noise(10**6)}
    folder = site.install(gpu_packs.pack(site.serve("ort.whl", small, unwanted=unwanted)))
    assert site.server.total < 200_000 and len(site.server.requests) <= 4
    assert not any((folder / name).exists() for name in unwanted)


def test_pack_that_is_there_costs_no_request(site):
    site.install()
    site.server.forget()
    site.install()
    site.install(rehash=True)
    assert site.server.requests == []


def test_update_fetches_nothing_and_a_changed_cudnn_only_its_changed_file(site):
    assert store.estimate_download(site.pack, [site.place]) == pytest.approx(site.size(), rel=0.01)
    site.install()
    site.server.forget()
    own = gpu_packs.archive(site.place.parent / "app/own.zip", {"ortbundle.json": b"2"})
    update = gpu_packs.pack(site.cudnn, site.cublas, own)
    assert store.estimate_download(update, [site.place]) == 0
    folder = site.install(update, files=[site.place.parent / "app"])
    assert site.server.requests == [] and (folder / LIBRARY).samefile(site.folder / LIBRARY)

    newer = site.serve("new.whl", CUDNN | {LIBRARY: noise(200_000, 9)})
    changed = gpu_packs.pack(newer, site.cublas)
    assert store.estimate_download(changed, [site.place]) == pytest.approx(200_000, rel=0.01)
    site.install(changed)
    assert list(site.server.sent) == ["new.whl"] and site.server.total < 200_000 + SLACK


@pytest.mark.parametrize("hard_links", [True, False])
def test_files_of_another_place_are_taken_only_if_they_still_match(site, monkeypatch, hard_links):
    (site.install() / LIBRARY).write_bytes(bytes(300_000))
    other = site.place.rename(site.place.with_name("beside the program"))
    site.server.forget()
    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    site.install(reuse=[other])
    assert 300_000 < site.server.total < 300_000 + SLACK
    assert (other / site.pack.id / LIBRARY).read_bytes() == bytes(300_000)


def test_removed_file_is_fetched_alone_while_the_pack_is_in_use(site):
    assert store.lock_while_running(site.install())
    (site.folder / LIBRARY).unlink()
    site.server.forget()
    with (site.folder / OTHER).open("rb") as loaded:
        site.install()
        assert os.path.samestat(os.fstat(loaded.fileno()), (site.folder / OTHER).stat())
    assert site.server.total < 300_000 + SLACK


@pytest.mark.parametrize("rehash", [True, False])
def test_changed_file_is_replaced_on_request_or_where_the_record_is_gone(site, rehash):
    (site.install() / LIBRARY).write_bytes(bytes(300_000))
    if not rehash:
        (site.folder / store.RECORD).unlink()
    site.server.forget()
    site.install(rehash=rehash)
    assert site.server.total < 300_000 + SLACK and store.read_record(site.folder)


@pytest.mark.parametrize("symlinks", [True, False])
def test_link_shows_its_target_also_after_a_repair(site, monkeypatch, symlinks):
    if not symlinks:
        monkeypatch.setattr(os, "symlink", refuse)
    pack = gpu_packs.pack(site.cudnn, links=[Link("lib/libcudnn.so", LIBRARY)])
    (site.install(pack) / LIBRARY).write_bytes(b"cut")
    moved = site.install(pack).rename(site.place / "moved")
    assert (moved / "lib/libcudnn.so").read_bytes() == CUDNN[LIBRARY]
    assert (moved / "lib/libcudnn.so").is_symlink() == symlinks


def test_modules_that_every_start_imports_are_compiled(site):
    names = ["onnxruntime/__init__.py", "onnxruntime/capi/state.py", "onnxruntime/tools/rare.py"]
    files = dict.fromkeys(names, b"x = 1") | {"onnxruntime/capi/newer.py": b"syntax of 3.99"}
    folder = site.install(gpu_packs.pack(site.serve("ort.whl", files)))
    cached = [os.path.exists(importlib.util.cache_from_source(folder / name)) for name in names]
    assert cached == [True, True, False]


def test_files_brought_by_hand_need_no_network_even_when_renamed(site, tmp_path):
    renamed = (site.server.folder / "cudnn.whl").rename(tmp_path / "cudnn (1).whl")
    site.install(files=[tmp_path / "absent", renamed, site.server.folder])
    assert site.server.requests == []


@pytest.mark.parametrize("name", ["cudnn (1).whl", "cudnn(2).whl", "cudnn.whl.1"])
def test_second_download_in_a_folder_is_found_beside_a_first_that_was_cut_off(site, name):
    folder = site.server.folder
    shutil.copy(folder / "cudnn.whl", folder / name)
    os.truncate(folder / "cudnn.whl", 1000)
    site.install(files=[folder])
    assert site.server.requests == []


@pytest.mark.parametrize("damage", ["cut", "content"])
def test_damaged_file_brought_by_hand_is_named_unless_the_network_helps(site, tmp_path, damage):
    path = tmp_path / "usb/copy.whl"
    gpu_packs.archive(path, CUDNN | {OTHER: noise(500_000, 7)})
    if damage == "cut":
        os.truncate(path, 400_000)
    site.server.fault = lambda request: (request.path == "cudnn.whl" and Answer(404)) or None
    problem = site.problem(files=[path])
    assert problem.code == "file-damaged" and str(path) in problem.message
    site.server.fault = lambda request: None
    site.install(files=[path])


def test_loss_of_the_archive_that_ships_in_the_app_is_said(site, tmp_path):
    own = gpu_packs.archive(tmp_path / "app/own.zip", {"ortbundle.json": b"{}"})
    shutil.rmtree(tmp_path / "app")
    problem = site.problem(gpu_packs.pack(own), files=[tmp_path / "app"])
    assert problem.code == "file-missing" and "own.zip" in problem.message


def test_progress_comes_on_the_calling_thread_and_rises_to_the_total(site):
    site.server.rate, seen = 2_000_000, []
    site.install(progress=lambda progress: seen.append((threading.current_thread(), progress)))
    threads, reports = zip(*seen, strict=True)
    assert set(threads) == {threading.current_thread()}
    assert [report.done for report in reports] == sorted(report.done for report in reports)
    assert reports[-1].done == reports[-1].total == pytest.approx(site.size(), rel=0.01)
    assert any(0 < r.done < r.total and r.bytes_per_second and r.seconds_left for r in reports)


@pytest.mark.parametrize("kind", [KeyboardInterrupt, BrokenPipeError])
def test_cancelling_a_stalled_download_ends_its_threads_and_keeps_its_bytes(site, kind):
    def cancel(progress):
        if progress.done > 0.49 * site.size():
            raise kind

    site.server.fault = first(1, Cut(stall=True), larger_than=SLACK)
    with pytest.raises(kind):
        site.install(progress=cancel)
    # Far less than the time after which a stall would end them anyway.
    deadline = time.monotonic() + 5
    while any(thread.name.startswith("ortbundle") for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert not site.folder.exists()
    assert store.estimate_download(site.pack, [site.place]) == pytest.approx(
        site.size() / 2, rel=0.05
    )
    site.install()
    assert site.server.total < 1.02 * site.size()


@pytest.mark.parametrize("ranges", [True, False])
def test_one_member_of_a_remote_zip_can_be_read(site, ranges):
    (url,) = site.serve("x.whl", CUDNN | {"a/RECORD": b"rows"}).urls
    site.server.ranges = ranges
    with open_zip(url) as archive:
        assert isinstance(archive, zipfile.ZipFile) and archive.read("a/RECORD") == b"rows"
    assert (site.server.total < SLACK) == ranges


def test_remote_zip_that_is_not_there_is_explained(site):
    with pytest.raises(PackError, match="404 Not Found"), open_zip(f"{site.server.url}/no.whl"):
        pass

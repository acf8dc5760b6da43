"""The customer's drive, other processes, kills and cleaning up."""

import math
import os
import random
import subprocess
import sys
import threading
import time

import pytest

from ortbundle._app.common import store
from ortbundle._app.packs import installer
from ortbundle._app.packs.installer import places
from support import gpu_packs
from support.gpu_packs import CUDNN, assert_whole, installing, noise
from support.server import Answer, Cut, first

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")
site = pytest.fixture(gpu_packs.site)
LIBRARY, OTHER = CUDNN
#: Root may write anywhere.
AS_A_USER = "import os; os.getuid() or os.setuid(65534)"


def test_lack_of_space_is_said_before_the_download(site):
    huge = site.cudnn.members[0]._replace(size=10**15)
    problem = site.problem(gpu_packs.pack(site.cudnn._replace(members=(huge,))))
    assert problem.code == "no-space" and site.server.requests == []
    assert "1,000,000,001 MB" in problem.message and store.VARIABLE in problem.fix


def test_drive_that_fills_up_is_not_blamed_on_the_network_and_the_install_goes_on_later(site):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    _, said = installing(site.pack, site.place, before=limit).communicate()
    assert said.startswith("no-space") and not site.folder.exists()
    site.server.forget()
    site.install()
    assert site.server.total < site.size() - 150_000


def test_read_only_place_is_said_before_the_download(site):
    site.place.mkdir(mode=0o555)
    _, said = installing(site.pack, site.place, before=AS_A_USER).communicate()
    assert said.startswith("folder-unwritable") and site.server.requests == []
    assert "need 3 MB" in said and store.VARIABLE in said


@pytest.mark.parametrize("times", [1, 2])
def test_file_that_is_removed_as_it_is_written_is_fetched_once_more(site, monkeypatch, times):
    left = [times]

    def antivirus(descriptor):
        if (path := os.readlink(f"/proc/self/fd/{descriptor}")).endswith(LIBRARY) and left[0]:
            left[0] -= 1
            os.unlink(path)

    monkeypatch.setattr(os, "fsync", antivirus)
    if times == 2:
        problem = site.problem()
        assert LIBRARY in problem.message and "antivirus" in problem.fix
    site.install()
    assert left == [0] and site.server.total < site.size() + times * 310_000


def test_every_file_is_on_the_drive_before_the_pack_appears(site, monkeypatch):
    pack, synced = gpu_packs.pack(site.serve("x.whl", {"onnxruntime/__init__.py": b"x = 1"})), set()

    def fsync(descriptor):
        assert not (site.place / pack.id).exists()
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    monkeypatch.setattr(os, "fsync", fsync)
    files = [path.stat() for path in site.install(pack).rglob("*") if path.is_file()]
    assert synced == {(file.st_ino, file.st_size) for file in files} and len(files) == 3


def test_ten_processes_at_once_make_one_download(site):
    # The download starts only when all ten have come as far as their first report.
    release = threading.Event()
    site.server.fault = lambda request: release.wait(60) and None
    report = "lambda _: print(flush=True)"
    children = [installing(site.pack, site.place, progress=report) for _ in range(10)]
    assert all(child.stdout.readline() for child in children)
    release.set()
    assert [(child.communicate()[1], child.returncode) for child in children] == [("", 0)] * 10
    assert_whole(site.pack, site.place)
    assert site.server.total <= site.size()


def test_wait_for_another_process_can_be_cancelled(site):
    def cancel(progress):
        raise InterruptedError

    site.place.mkdir()
    with places.lock_place(site.place, None), pytest.raises(InterruptedError):
        site.install(progress=cancel)
    assert site.server.requests == []


def test_twenty_kills_leave_no_half_pack_and_cost_little(site):
    wheels = [{f"{n}/{k}": noise(3_000_000 // 2**k, n + k) for k in range(8)} for n in (0, 10, 20)]
    pack = gpu_packs.pack(*(site.serve(f"{n}.whl", files) for n, files in enumerate(wheels)))
    chance, size = random.Random(15), site.size(pack)
    # A real network is slower than a process, however busy the machine. So the server waits at each
    # point, or the bytes in the sockets' buffers would be lost by the megabyte.
    site.server.rate = 8_000_000
    # With short runs, some members are unpacked while others are still to come.
    short_runs = "installer.archives.RUN = 500_000"
    for point in sorted(chance.uniform(0, 0.9) * size for _ in range(20)):
        site.server.pause_at = point
        with installing(pack, site.place, short_runs, "lambda _: print(flush=True)") as child:
            child.stdout.readline()
            while site.server.total < point and child.poll() is None:
                time.sleep(0.001)
            time.sleep(chance.uniform(0, 0.1))
            child.kill()
        assert child.returncode == -9 and not (site.place / pack.id).exists()
    site.server.pause_at = math.inf
    site.install(pack)
    assert site.server.total <= 1.1 * size


#: Ends the process at its nth change of a file or folder.
_DIE = """
import itertools, os
count = itertools.count()
def die(event, arguments):
    if event in ("os.mkdir", "os.remove", "os.rename", "os.rmdir") and next(count) == {}:
        os.kill(os.getpid(), 9)
sys.addaudithook(die)
"""


@pytest.mark.slow
def test_kill_before_any_step_on_the_drive_leaves_all_or_nothing(site):
    outcomes = set()
    for step in range(1000):
        site.place = site.place.with_name(str(step))
        child = installing(site.pack, site.place, before=_DIE.format(step))
        child.communicate()
        if child.returncode == 0:
            break
        if appeared := (site.place / site.pack.id).exists():
            assert_whole(site.pack, site.place)
        outcomes.add(appeared)
        site.install()
    assert outcomes == {False, True}


def test_clean_up_spares_what_is_kept_and_what_is_in_use(site):
    old, used = gpu_packs.pack(site.cudnn), gpu_packs.pack(site.cublas)
    for pack in (site.pack, old, used):
        site.install(pack)
    hold = "from ortbundle._app.common import store; "
    hold += f"store.lock_while_running({str(site.place / used.id)!r})"
    wait = f"{hold}; print(flush=True); input()"
    with installing(used, site.place, after=wait, stdin=subprocess.PIPE) as app:
        app.stdout.readline()
        assert installer.remove(site.place, keep=[site.pack.id]) == [used.id]
        assert_whole(used, site.place)
        app.kill()
    assert not (site.place / old.id).exists() and not store.lock_while_running(site.place / old.id)
    assert installer.remove(site.place, keep=[site.pack.id]) == []
    assert [path for path in site.place.iterdir() if path.is_dir()] == [site.folder]
    assert_whole(site.pack, site.place)


def test_clean_up_takes_unfinished_installs_and_nothing_of_the_users(site, tmp_path):
    elsewhere = site.install().rename(tmp_path / site.pack.id)
    site.folder.symlink_to(elsewhere)
    backup = site.install(gpu_packs.pack(site.cublas)).rename(site.place / "my backup")
    (site.place / "cuda12-0123456789abcdef").mkdir()
    (site.place / "notes.txt").write_text("mine")
    before = set(site.place.iterdir())
    site.server.fault = lambda request: Answer(404)
    site.problem(new := gpu_packs.pack(site.serve("new.whl", {"a": b"new"})))
    assert installer.remove(site.place, keep=[new.id]) == [] and set(site.place.iterdir()) > before
    assert installer.remove(site.place) == [] and set(site.place.iterdir()) == before
    assert store.read_record(backup) and store.read_record(elsewhere)


def test_clean_up_leaves_a_running_install_alone(site, monkeypatch):
    monkeypatch.setattr(places, "_LOCK_WAIT_SECONDS", 0)
    site.server.fault = first(1, Cut(stall=True), larger_than=20_000)
    with installing(
        site.pack, site.place, progress="lambda p: p.done and print(flush=True)"
    ) as app:
        app.stdout.readline()
        assert installer.remove(site.place) == [site.pack.id]
        app.kill()
    assert store.measure_pieces(store.get_work_folder(site.pack, site.place))


def test_clean_up_of_a_place_that_is_not_there_makes_none(site):
    assert installer.remove(site.place) == [] and not site.place.exists()

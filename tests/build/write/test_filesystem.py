"""Files that another program holds. The refusals are simulated, as only Windows gives them."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from ortbundle._app.common import host
from ortbundle.build.write import filesystem, staging
from ortbundle.build.write.cache import CopyCache
from ortbundle.build.write.vendored import remove_vendored
from ortbundle.bundle import ledger
from ortbundle.diagnostics.findings import Fault
from ortbundle.plan.model import PlannedFile
from ortbundle.release import make_release
from support.archives import small_bundle


@pytest.fixture
def refuse(monkeypatch):
    """`refuse(owner, name, times)` makes that function fail as it does for a held file."""
    monkeypatch.setattr(host, "OS", "windows")
    monkeypatch.setattr(host, "is_in_use", lambda _: False)
    monkeypatch.setattr(filesystem, "_PAUSES", (0, 0, 0))

    def patch(owner, name, times):
        real, left = getattr(owner, name), iter(range(times))

        def held(*arguments, **options):
            if next(left, None) is not None:
                raise PermissionError(13, "Access is denied")
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, held)

    return patch


@pytest.mark.parametrize("call", ["rename", "replace", "unlink"])
def test_pack_waits_for_a_scanner_and_then_advises_its_own_option(tmp_path, refuse, call):
    app = small_bundle(tmp_path / "app", "windows")
    make_release(app)
    refuse(Path, call, 3)
    assert len(make_release(app, max_size=110_000).archives) == 3
    refuse(Path, call, 99)
    with pytest.raises(Fault, match=r"(?s)output-locked.*with -o$"):
        make_release(app)


def test_folder_is_removed_once_it_is_let_go(tmp_path, refuse):
    app = small_bundle(tmp_path / "app", "windows")
    refuse(os, "rmdir", 3)
    filesystem.remove(app)
    assert not app.exists()


def test_folder_that_stays_held_is_a_finding_that_tidying_up_can_ignore(tmp_path, refuse):
    refuse(os, "rmdir", 99)
    with pytest.raises(Fault, match=r"output-locked.*cannot be deleted"):
        filesystem.remove(tmp_path)
    filesystem.try_remove(tmp_path)
    assert tmp_path.exists()


def test_vendor_may_be_run_by_the_folders_own_python(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "is_in_use", lambda _: True)
    (tmp_path / "python.exe").touch()
    with pytest.raises(Fault, match=r"python\.exe is still running"):
        remove_vendored(tmp_path)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python.exe"))
    assert remove_vendored(tmp_path).removed == 0


def test_vendor_loses_no_ledger_to_a_scanner_that_holds_the_new_one(tmp_path, refuse, monkeypatch):
    path = tmp_path / ledger.NAME
    path.write_bytes(earlier := ledger.Ledger().dumps())

    def unless_staged(real):
        def move(source, target):
            if Path(source).name.isdecimal():
                raise PermissionError(13, "Access is denied")
            return real(source, target)

        return move

    for call in ("rename", "replace"):
        monkeypatch.setattr(Path, call, unless_staged(getattr(Path, call)))
    with pytest.raises(Fault, match="output-locked"):
        remove_vendored(tmp_path)
    assert path.read_bytes() == earlier


def test_build_waits_for_a_scanner_that_holds_a_new_library(tmp_path, refuse):
    (tmp_path / "a.dll").write_text("library")
    file = PlannedFile(tmp_path / "a.dll", "nvidia/a.dll", 7, "", "", "")
    with contextlib.closing(CopyCache(tmp_path / "notes", tmp_path / "staging")) as cache:
        cache.start([file], copy=True)
        for owner, call in ((os, "rename"), (os, "replace"), (os, "unlink")):
            refuse(owner, call, 2)
        cache.move_into([file], tmp_path / "new", tmp_path / "old")
    assert (tmp_path / "new/nvidia/a.dll").read_text() == "library"


def test_loaded_library_is_moved_aside_without_waiting_for_it(tmp_path, refuse, monkeypatch):
    new, target, old = (tmp_path / name for name in ("new", "target", "old"))
    new.write_text("new")
    target.write_text("loaded")
    refuse(Path, "replace", 99)
    monkeypatch.setattr(host, "is_in_use", lambda path: path == target)
    monkeypatch.setattr(host.time, "sleep", lambda _: pytest.fail("it waited"))
    staging.commit(new, target, old)
    assert (target.read_text(), old.read_text()) == ("new", "loaded")

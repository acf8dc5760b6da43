"""What is installed, what of it ships, and when it is reused."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from ortbundle.env.contents import format_record_hash
from ortbundle.env.resolving import installing
from support.resolving import LINUX, WINDOWS, read_notes, read_shipped

FILES = {
    "tool/__init__.py": "",
    "tool/__pycache__/old.cpython-39.pyc": "",
    "tool-1.data/scripts/helper": "#!python\nprint()\n",
    "tool-1.data/scripts/native": "#!/bin/sh\n",
    "tool-1.data/data/share/tool.txt": "data",
    "tool-1.data/headers/tool.h": "",
}


@pytest.mark.parametrize(
    ("target", "scripts"), [(LINUX, "../../../bin"), (WINDOWS, "../../Scripts")]
)
def test_only_the_wheels_own_files_ship_and_record_lists_just_those(app, target, scripts):
    app.publish("tool", files=FILES, scripts="tool = tool:main")
    app.project(["tool"])
    resolved = app.resolve(target)
    shipped = read_shipped(resolved)
    metadata = ("METADATA", "RECORD", "WHEEL", "entry_points.txt")
    assert shipped.keys() == {
        ("site", "tool/__init__.py"),
        *(("site", f"tool-1.dist-info/{name}") for name in metadata),
        ("scripts", "helper"),
        ("scripts", "native"),
        ("data", "share/tool.txt"),
    }
    assert shipped["scripts", "helper"] == b"#!python\nprint()\n"
    assert shipped["scripts", "native"] == b"#!/bin/sh\n"
    record = shipped["site", "tool-1.dist-info/RECORD"].decode().splitlines()
    assert len(record) == len(shipped) and any(r.startswith(f"{scripts}/helper,") for r in record)
    assert {file.wheel.name for file in resolved.list_files()} == {"tool"}


@pytest.mark.parametrize("url", ["https://me:TOKEN@127.0.0.1/a.whl?x=1;y", "file:///TOKEN/a.whl"])
def test_address_in_a_requirement_does_not_ship(app, url):
    app.publish("tool", requires=[f"private[fast] @ {url} ; extra == 'more'"])
    app.project(["tool"])
    shipped = read_shipped(app.resolve())
    metadata = shipped["site", "tool-1.dist-info/METADATA"]
    assert b"Requires-Dist: private[fast] ; extra == 'more'\n" in metadata
    assert format_record_hash(metadata).encode() in shipped["site", "tool-1.dist-info/RECORD"]
    cached = Path(os.environ["UV_CACHE_DIR"]).rglob("tool-1.dist-info/METADATA")
    assert any(url in path.read_text() for path in cached)


def test_record_changes_with_a_module_even_if_the_wheel_gives_no_hashes(app):
    """The cache of bytecode goes by the RECORD."""
    app.project(["one"])
    records = set()
    for text in ("VALUE = 1", "VALUE = 2"):
        app.publish("one", files={"one.py": text})
        records.add(read_shipped(app.resolve())["site", "one-1.dist-info/RECORD"])
    assert len(records) == 2


def test_another_interpreter_and_work_folder_give_the_same_bytes(app, tmp_path, monkeypatch):
    app.publish("tool", files=FILES, scripts="tool = tool:main")
    app.project(["tool"])
    first = app.resolve()
    app.uv("venv", environment := tmp_path / "with spaces")
    monkeypatch.setattr(sys, "executable", str(environment / "bin/python"))
    app.work = tmp_path / "elsewhere"
    second = app.resolve()
    assert read_shipped(first) == read_shipped(second)


@pytest.mark.parametrize(("listed", "winner"), [([], "full"), (["headless"], "headless")])
def test_the_same_wheel_always_wins_a_shared_file(app, listed, winner):
    app.publish("headless", files={"cv2/__init__.py": "headless", "cv2/same.py": ""})
    app.publish("full", files={"cv2/__init__.py": "full", "cv2/gui.py": "x" * 100})
    app.publish("user", requires=["full", "headless"])
    app.project(["user", *listed])
    resolved = app.resolve()
    (file,) = (file for file in resolved.list_files() if file.place == "cv2/__init__.py")
    assert file.path.read_text() == file.wheel.name == winner
    assert f"{winner} 1 wins over" in read_notes(resolved)


def test_a_site_is_reused_until_a_chosen_file_changes_and_is_then_deleted(app):
    app.publish("one")
    app.project(["one"])
    first = app.resolve()
    app.project(["one"], "# A comment changes nothing.")
    again = app.resolve()
    assert not app.has_installed and again.list_files() == first.list_files()

    app.publish("one", files={"one.py": "built again"})
    changed = app.resolve()
    assert read_shipped(changed)["site", "one.py"] == b"built again"
    assert not first.list_files()[0].path.exists()


def test_a_site_that_lost_a_file_is_installed_again(app):
    app.publish("one")
    app.project(["one"])
    shipped = read_shipped(first := app.resolve())
    os.remove(first.list_files()[-1].path)
    assert read_shipped(app.resolve()) == shipped


def test_a_killed_install_is_not_taken_for_a_finished_one(app, monkeypatch):
    app.publish("tool", files=FILES)
    app.project(["tool"])

    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(installing, "_replace_content", die)
        # A process that is killed does not clean up.
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        app.resolve()
    (left,) = (app.work / "dependencies").iterdir()
    assert read_shipped(app.resolve())["scripts", "helper"].startswith(b"#!python")
    assert not left.exists()

"""The installer of GPU packs, with a virus scanner and with a pack in use."""

import importlib
import os
import socket
from types import SimpleNamespace

import pytest

from support import gpu_packs
from support.gpu_packs import CUBLAS, CUDNN, assert_whole
from support.server import Cut, Server, each_transfer_once

LIBRARY, OTHER = CUDNN


def start(windows):
    system = windows.start(None).functions
    names = {"installer": "packs.installer", "model": "common.pack", "store": "common.store"}
    modules = {key: importlib.import_module(f"ortbundle._app.{n}") for key, n in names.items()}
    return SimpleNamespace(system=system, **modules)


def by_hand(windows, files=CUDNN):
    path = windows.top / "usb" / f"{len(files)}.whl"
    return gpu_packs.pack(gpu_packs.archive(path, files)), {"files": [str(path)]}


def test_scanner_that_holds_each_new_file_is_waited_for(windows):
    app, place = start(windows), windows.local_app_data / "packs"
    with Server(windows.top / "served") as server:
        pack = gpu_packs.pack(gpu_packs.archive(server.folder / "x.whl", CUDNN, server.url))
        server.fault, windows.drive.scans_new_files = each_transfer_once(Cut()), 2
        folder = app.installer.install(pack, str(place))
    assert_whole(pack, place)
    assert windows.drive.now >= 2 and [str(path) for path in place.iterdir()] == [folder]


@pytest.mark.parametrize(
    ("script_url", "answer", "variables", "is_proxied"),
    [
        ("http://127.0.0.1/proxy.pac", "{proxy}", {}, True),
        (None, "{proxy}", {}, True),
        (None, "{dead}; {proxy}", {}, True),
        (None, "", {}, False),
        (None, "{proxy}", {"no_proxy": "127.0.0.1"}, False),
        (None, "{dead}", {"http_proxy": "{proxy}"}, True),
    ],
    ids=["named", "detected", "second", "direct", "exempt", "overruled"],
)
def test_proxy_is_the_one_that_a_pac_script_chooses(
    windows, script_url, answer, variables, is_proxied
):
    app, served = start(windows), windows.top / "served"
    with Server(served) as origin, Server(served) as proxy, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = {
            "proxy": proxy.url.removeprefix("http://"),
            "dead": f"127.0.0.1:{deaf.getsockname()[1]}",
        }
        os.environ.update({name: text.format(**addresses) for name, text in variables.items()})
        winhttp = app.system.winhttp
        winhttp.auto_detect, winhttp.script_url = not script_url, script_url
        winhttp.scripts[script_url] = lambda url: answer.format(**addresses) or None
        pack = gpu_packs.pack(gpu_packs.archive(served / "x.whl", CUDNN, origin.url))
        app.installer.install(pack, str(windows.local_app_data))
    assert (bool(proxy.requests), bool(origin.requests)) == (is_proxied, not is_proxied)
    assert not winhttp.allocated and not winhttp.sessions


def test_file_that_stays_held_is_explained_and_no_work_is_lost(windows):
    app, place, (pack, files) = start(windows), windows.local_app_data, by_hand(windows)
    windows.drive.scans_new_files = 1000
    with pytest.raises(app.model.PackError, match="antivirus"):
        app.installer.install(pack, str(place), **files)
    assert not (place / pack.id).exists()
    windows.drive.now, windows.drive.scans_new_files = 2000, 0
    app.installer.install(pack, str(place))
    assert_whole(pack, place)


def test_pack_in_use_is_repaired_and_is_spared_by_the_clean_up(windows):
    app, place, (pack, files) = start(windows), windows.local_app_data, by_hand(windows)
    old, old_files = by_hand(windows, CUBLAS)
    app.installer.install(old, str(place), **old_files)
    assert app.store.lock_while_running(app.installer.install(pack, str(place), **files))
    assert app.installer.remove(str(place)) == [pack.id]
    windows.drive.map_image(str(place / pack.id / OTHER))
    (place / pack.id / LIBRARY).unlink()
    app.installer.install(pack, str(place), **files)
    assert_whole(pack, place)
    assert [path.name for path in place.iterdir()] == [pack.id]

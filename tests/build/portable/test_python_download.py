"""The download and its cache, with the real py-rattler and a tiny channel on loopback."""

import dataclasses
import hashlib
import json
import os
import shutil
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ortbundle.build.collect.portable.python import get_python, sources
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target
from support.base_pythons import for_linux, write
from support.server import Answer, Server

TARGET = Target("linux", "x86_64", (3, 12), (2, 28))

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a Linux linker")


class Channel:
    def __init__(self, server, work):
        self.server, self._work, self._records = server, work, {}
        self.folder = server.folder / "conda-forge" / "linux-64"
        write(self.folder.parent, {"noarch/repodata.json": "{}", "linux-64/repodata.json": "{}"})

    def publish(self, version, name="python", depends=()):
        folder = self._work / f"{name}-{version}-0_cpython"
        if name == "python":
            for_linux(folder, prefix="/nonexistent")
        paths = [
            {"_path": str(path.relative_to(folder)), "path_type": "hardlink", **_describe(path)}
            for path in folder.rglob("*")
            if path.is_file()
        ]
        record = {"name": name, "version": version, "build": "0_cpython", "build_number": 0}
        record |= {"depends": list(depends), "subdir": "linux-64", "license": "Python-2.0"}
        info = {"index.json": record, "paths.json": {"paths_version": 1, "paths": paths}}
        write(folder / "info", {file: json.dumps(value) for file, value in info.items()})
        write(folder / "info", {"licenses/LICENSE": f"the licence of {name}"})
        archive = self.folder / f"{folder.name}.tar.bz2"
        with tarfile.open(archive, "w:bz2") as tar:
            for path in folder.iterdir():
                tar.add(path, path.name)
        self._records[archive.name] = record | {"sha256": _describe(archive)["sha256"]}
        repodata = {"info": {"subdir": "linux-64"}, "packages": self._records}
        write(self.folder, {"repodata.json": json.dumps(repodata)})
        return archive

    def go_down(self):
        self.server.fault = lambda request: Answer(403)
        self.server.forget()


def _describe(path):
    data = path.read_bytes()
    return {"sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "ortbundle" / "python"


@pytest.fixture
def channel(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("CONDA_OFFLINE", raising=False)
    folders = {"XDG_CACHE_HOME": "cache", "XDG_CONFIG_HOME": "config", "HOME": "home"}
    for name, folder in {**folders, "RATTLER_CACHE_DIR": "rattler"}.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    with Server(tmp_path / "served") as server:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url)
        channel = Channel(server, tmp_path / "packages")
        channel.first = channel.publish("3.12.1")
        yield channel


def get_version(target=TARGET, progress=lambda step: None):
    return get_python(target, progress).list_origins(with_tk=False)[0].version


def age(cache, days):
    for pointer in cache.glob("*.txt"):
        os.utime(pointer, (time.time() - days * 24 * 3600,) * 2)


def test_warm_cache_needs_no_server_no_rattler_and_not_its_cache(channel, tmp_path, monkeypatch):
    first = get_python(TARGET, lambda step: None)
    channel.go_down()
    shutil.rmtree(tmp_path / "rattler")
    monkeypatch.setitem(sys.modules, "rattler", None)
    python = get_python(TARGET, pytest.fail)
    assert python.key == first.key and channel.server.requests == []
    licence = python.list_origins(with_tk=False)[0].licence([])
    assert [text.read_text() for text in licence.texts] == ["the licence of python"]


def test_newer_release_is_taken_after_thirty_days_and_not_before(channel, cache):
    get_version()
    channel.publish("3.12.2")
    age(cache, 29)
    assert get_version() == "3.12.1"
    age(cache, 31)
    assert get_version() == "3.12.2"


def test_old_python_is_kept_when_no_newer_one_can_be_had_and_not_asked_for_each_time(
    channel, cache, tmp_path
):
    get_version()
    age(cache, 31)
    channel.go_down()
    shutil.rmtree(tmp_path / "rattler")
    steps = []
    assert get_version(progress=steps.append) == "3.12.1"
    assert steps[-1].startswith("keeping the cached Python 3.12")
    assert get_version(progress=pytest.fail) == "3.12.1"
    assert time.time() - next(cache.glob("*.txt")).stat().st_mtime > sources.MAX_AGE * 0.9


@pytest.mark.parametrize("told", [False, True])
def test_rattlers_cache_is_enough_without_a_network(channel, cache, monkeypatch, told):
    get_version()
    shutil.rmtree(cache)
    channel.go_down()
    monkeypatch.setenv("CONDA_OFFLINE", str(told))
    assert get_version() == "3.12.1"
    assert bool(channel.server.requests) != told


def test_solver_is_given_the_targets_glibc_and_avoids_icu(channel):
    channel.publish("3.12.2", depends=["__glibc >=2.34"])
    channel.publish("3.12.3", depends=["icu"])
    channel.publish("78.1", "icu")
    assert get_version() == "3.12.1"
    assert get_version(dataclasses.replace(TARGET, glibc=(2, 34))) == "3.12.2"


@pytest.mark.parametrize("way", ["mirror", "proxy", "variable"])
def test_rattlers_mirrors_and_proxies_are_used(channel, tmp_path, monkeypatch, way):
    with Server(tmp_path / "empty") as empty:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", empty.url)
        original, mirror = (f"{server.url}/conda-forge" for server in (empty, channel.server))
        settings = {
            "mirror": f'[mirrors]\n"{original}" = ["{mirror}"]',
            "proxy": f'[proxy-config]\nhttp = "{channel.server.url}"',
        }
        if way == "variable":
            monkeypatch.setenv("HTTP_PROXY", channel.server.url)
        write(tmp_path, {"config/rattler/config.toml": settings.get(way, "")})
        assert get_version() == "3.12.1" and empty.requests == []


def test_package_with_another_hash_is_refused_and_leaves_nothing(channel, cache):
    shutil.copy(channel.publish("3.12.0"), channel.first)
    with pytest.raises(BadInput, match=r"(?i)cannot download .*(hash|sha256)"):
        get_version()
    assert list(cache.iterdir()) == []


def test_file_that_was_changed_in_rattlers_cache_does_not_ship(channel, cache, tmp_path):
    get_version()
    shutil.rmtree(cache)
    next(tmp_path.glob("rattler/pkgs/python-*/lib/*/LICENSE.txt")).write_text("Another licence!")
    with pytest.raises(BadInput, match=r"LICENSE\.txt has been changed in .*; delete that folder"):
        get_version()


def test_unreachable_channel_is_explained_without_its_password(channel, monkeypatch):
    channel.go_down()
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", channel.server.url.replace("//", "//me:secret@"))
    with pytest.raises(BadInput, match=r"cannot download .*403.*CONDA_CHANNEL_ALIAS") as error:
        get_version()
    assert "secret" not in str(error.value)


def test_version_that_the_channel_lacks_is_named(channel):
    with pytest.raises(BadInput, match=r"conda-forge has no Python 3\.99 for linux with glibc"):
        get_version(dataclasses.replace(TARGET, python=(3, 99)))


def test_damaged_settings_are_named(channel, tmp_path):
    write(tmp_path, {"config/rattler/config.toml": "[mirrors"})
    with pytest.raises(BadInput, match=r"settings of rattler or pixi .*config\.toml"):
        get_version()


def test_missing_extra_is_named(channel, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(BadInput, match=r'install "ortbundle\[portable\]"'):
        get_version()


def test_builds_at_once_download_once_and_clear_what_a_killed_one_left(channel, cache):
    write(cache, {"work-killed/prepared/index.json": "{"})
    steps = []
    with ThreadPoolExecutor() as pool:
        [key] = set(pool.map(lambda _: get_python(TARGET, steps.append).key, range(3)))
    assert sum(step.startswith("getting") for step in steps) == 1
    assert [path.name for path in cache.iterdir() if path.is_dir()] == [key]

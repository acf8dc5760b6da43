import shutil

import pytest

from ortbundle.api import dependencies
from ortbundle.native.loader import glibc_host
from support import elf
from support.prerequisites import tool
from support.process import run
from support.reports import named

pytestmark = elf.needs_glibc


@pytest.fixture(params=["new", "compat"])
def cached(request, tmp_path, monkeypatch):
    """A folder of libraries, and a cache of it that ldconfig made under a root of its own."""
    folder, root = tmp_path / "libs", tmp_path / "root"
    for name in ("libplain.so.1", "libtuned.so.1", "glibc-hwcaps/unknown/libplain.so.1"):
        elf.library(folder / name)
    for level in ("x86-64-v2", "x86-64-v3"):
        elf.library(folder / "glibc-hwcaps" / level / "libtuned.so.1")
    elf.library(folder / "libnarrow.so.1", bits=32)
    shutil.copytree(folder, root / folder.relative_to("/"))
    (root / "conf").write_text(str(folder))
    ldconfig = shutil.which("/sbin/ldconfig") or tool("ldconfig")
    run(ldconfig, "-r", root, "-X", "-c", request.param, "-f", "/conf", "-C", "/cache")
    monkeypatch.setattr(glibc_host, "CACHE", str(root / "cache"))
    return folder


def test_the_cache_gives_the_best_supported_entry_for_the_machine(cached):
    levels = ("glibc-hwcaps/x86-64-v3", "glibc-hwcaps/x86-64-v2")
    for supported, best in ((levels, levels[0]), (levels[1:], levels[1]), ((), "")):
        assert glibc_host.read_cache("x86_64", supported) == {
            "libplain.so.1": str(cached / "libplain.so.1"),
            "libtuned.so.1": str(cached / best / "libtuned.so.1"),
        }
    assert list(glibc_host.read_cache("x86", ())) == ["libnarrow.so.1"]


def test_nodeflib_leaves_the_caches_other_folders(cached, tmp_path):
    flags = ("-shared", "-z", "nodefaultlib")
    report = dependencies(elf.library(tmp_path / "root.so", ["libplain.so.1"], flags=flags))
    assert named(report, "libplain.so.1").path == cached / "libplain.so.1"


def test_a_damaged_cache_is_an_empty_one(tmp_path, monkeypatch):
    with open(glibc_host.CACHE, "rb") as file:
        (tmp_path / "cache").write_bytes(file.read(1000))
    monkeypatch.setattr(glibc_host, "CACHE", str(tmp_path / "cache"))
    assert glibc_host.read_cache("x86_64", ()) == {}

"""A folder with several copies of ONNX Runtime. The loader is real."""

import os
import shutil

import pytest

from support import folders, stand_ins
from support.folders import PROVIDERS, snapshot, vendor, verify
from support.process import run


@pytest.fixture
def sites(tmp_path):
    """Two builds, each with a provider of its own."""
    sites = [folders.small_site(tmp_path / release, release) for release in ("1.25.0", "1.26.0")]
    for site in sites:
        capi, source = site / "onnxruntime/capi", f'const char build[] = "{site.name}";'
        linked = [*site.rglob("libcudart.so.12"), *site.rglob("libcudnn.so.9")]
        stand_ins.library(capi / PROVIDERS[0], source, needs=linked)
        stand_ins.record(site, "onnxruntime-gpu", site.name, sorted(capi.iterdir()))
    return sites


@pytest.fixture
def folder(sites, tmp_path):
    for name, site in zip(("old", "new"), sites, strict=True):
        folders.small_program(tmp_path / "app" / name, site)
    return tmp_path / "app"


def test_each_copy_gets_the_providers_of_its_own_build(sites, folder):
    before, sources = snapshot(folder), [f"--from={site}" for site in sites]
    assert "level reached: closure" in vendor(folder, *sources).stdout
    for name, site in zip(("old", "new"), sites, strict=True):
        assert site.name.encode() in (folder / name / "lib" / PROVIDERS[0]).read_bytes()
        loaded = run(folder / name / "bin/app.sh", env={"PATH": os.defpath}).stdout
        assert f"{folder}/{name}/lib/{PROVIDERS[0]}" in loaded
    assert len(list(folder.rglob("libcudart.so.12"))) == 1
    assert "nothing had to change" in vendor(folder, *sources).stdout

    shutil.move(folder / "old/lib" / PROVIDERS[0], folder.parent)
    assert PROVIDERS[0] in verify(folder, status=1).errors["file-missing"]
    vendor(folder, "--remove")
    assert snapshot(folder) == before


@pytest.mark.parametrize(("given", "served", "other"), [(0, "old", "new"), (1, "new", "old")])
def test_copy_whose_providers_no_source_has_is_reported(sites, folder, given, served, other):
    result = vendor(folder, "--from", sites[given])
    assert f"ONNX Runtime in {other}/lib runs its models on the CPU" in result.stderr
    assert list(folder.rglob(PROVIDERS[0])) == [folder / served / "lib" / PROVIDERS[0]]

"""Portable apps with the real wheels for CUDA, built from an environment that has none."""

import shutil
import sys

import pytest

from support import portable, real, stand_ins
from support.bundles import RIGHT_RESULT, manifest_of, probe, project

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
RELEASES = {12: "1.26.0", 13: "1.32.0"}
RTX_4090 = {"gpus": (89,), "version": "590.44.01", "cuda": 13010}


def build(folder, cuda, *options):
    """The requirements do not name NVIDIA's wheels, so the build has to add them."""
    project(folder).joinpath("requirements.txt").write_text(f"onnxruntime-gpu=={RELEASES[cuda]}")
    return portable.build(folder, "app.py", "--add-data=model.onnx", "--hardlink", *options)


def probe_beside_decoys(app, libraries, scratch, env=None):
    """Make a session on a stand-in GPU, where the customer has libraries of the same names."""
    driver = stand_ins.driver(scratch / "driver", more=stand_ins.OF_THE_DRIVER, **RTX_4090)
    for library in libraries.glob("nvidia/*/lib/*.so.*"):
        stand_ins.library(scratch / "decoys" / library.name)
    search = [driver, scratch / "decoys"]
    report = probe(app / "app", "session", "deep", "9.29.0", library_path=search, env=env)
    assert report["result"] == RIGHT_RESULT and not report["environment_changed"]
    assert report.reached_the_driver, report.output
    assert report["nvrtc"] and report["cudnn"] == {"Ops": 0, "Cnn": 0, "Adv": 0}
    assert report["libraries"]
    assert [path for path in report["libraries"] if not path.startswith(f"{libraries}/")] == []


@pytest.mark.parametrize("cuda", [pytest.param(12, marks=pytest.mark.slow), 13])
def test_self_contained_app_reaches_load_with_its_own_libraries(scratch, cuda):
    output = build(scratch / "project", cuda).stdout
    assert f"level reached: {real.top_level()}" in output
    assert "needs glibc 2.28 or newer" in output or "needs glibc 2.27 or newer" in output
    app = (scratch / "project/dist/app").rename(scratch / "Müller 测试 (x86)")
    shutil.rmtree(scratch / "project")
    site = portable.find_site(app)
    planned = {app / "_internal" / f["path"] for f in manifest_of(app / "_internal")["files"]}
    shipped = {path for path in site.glob("nvidia/**/*.so.*") if not path.is_symlink()}
    assert shipped <= planned and not list(site.glob("nvidia/**/*.h"))
    probe_beside_decoys(app, site, scratch)


@pytest.mark.parametrize("cuda", [12, pytest.param(13, marks=pytest.mark.slow)])
def test_app_with_a_pack_reaches_load_from_it(scratch, cuda):
    output = build(scratch / "project", cuda, "--gpu-pack").stdout
    assert f"level reached: {real.top_level()}" in output
    app, packs = scratch / "project/dist/app", scratch / "project/dist/app.gpu-packs"
    assert not list(app.rglob("*providers_cuda*")) and not list(app.rglob("nvidia"))
    (pack,) = packs.glob(f"cuda{cuda}-*")
    env = {"ORTBUNDLE_GPU_DIR": str(packs), "HOME": str(scratch)}
    probe_beside_decoys(app, pack, scratch, env)

"""One app with packs of the real wheels for CUDA 12 and 13, on three stand-in machines."""

import os
import re
import sys

import pytest
from uv import find_uv_bin

from support import real, stand_ins
from support.bundles import RIGHT_RESULT, manifest_of, out_of_reach, probe, project
from support.environments import RELEASES, Environment

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
#: What this machine needs in order to reach the package index.
NETWORK = {k: v for k, v in os.environ.items() if re.match(r"(?i)SSL_CERT_|\w+_proxy$", k)}
#: A GTX 1080, an RTX 5090 and a GTX 750, each with the newest driver that it has.
MACHINES = {
    12: {"gpus": (61,), "version": "580.65.06", "cuda": 13000},
    13: {"gpus": (120,), "version": "590.44.01", "cuda": 13010},
    None: {"gpus": (50,), "version": "580.65.06", "cuda": 13000},
}


@pytest.fixture(scope="module")
def built(module_scratch):
    environment = Environment.create(module_scratch / "env", *RELEASES["1.32"])
    folder = project(module_scratch / "project")
    options = ("--gpu-pack", "--gpu-pack-extra=pascal-to-blackwell", "--gpu-pack-install=auto")
    command = ("ortbundle", "build", "app.spec", *options, "--hardlink", "--gpu=sm_61,sm_120")
    output = environment.run(*command, cwd=folder, env={"UV": find_uv_bin()}, timeout=1500).stdout
    app = (folder / "dist/app").rename(module_scratch / "Müller 测试 (x86)")
    with out_of_reach(environment.root, folder / "build"):
        yield app, folder / "dist/app.gpu-packs", output


def test_build_proves_each_pack_and_says_who_gets_which(built):
    app, _, output = built
    thirteen, twelve = (pack["id"] for pack in manifest_of(app / "_internal")["packs"])
    assert f"GPU pack {thirteen}: ONNX Runtime 1.32.0, CUDA 13" in output
    assert f"GPU pack {twelve}: ONNX Runtime 1.26.0, CUDA 12, cuDNN 9.10" in output
    assert "(Kepler to Maxwell): none, so the CPU" in output
    assert f"(Pascal to Volta): {twelve} from driver 525.60.13, none" in output
    assert f"sm_120 (Blackwell): {thirteen} from driver 580, {twelve} from driver 570" in output
    assert len(re.findall(r"^level with cuda1[23]-\w+: (load|compute)$", output, re.MULTILINE)) == 2
    assert f"level reached: {real.top_level()}" in output


@pytest.mark.parametrize("cuda", [12, pytest.param(13, marks=pytest.mark.slow), None])
def test_each_machine_gets_its_pack_and_loads_it(built, scratch, cuda):
    """The pack for CUDA 13 is fetched from its wheels. The other lies beside the program."""
    app, packs, _ = built
    driver = stand_ins.driver(scratch / "driver", more=stand_ins.OF_THE_DRIVER, **MACHINES[cuda])
    decoys, data = scratch / "decoys", scratch / "data"
    for library in packs.glob(f"cuda{cuda}-*/nvidia/*/lib/*.so.*"):
        stand_ins.library(decoys / library.name)
    env = {**NETWORK, "XDG_DATA_HOME": str(data)}
    if cuda == 12:
        (app / "ortbundle-gpu").symlink_to(packs)
    try:
        depth = ("deep", "9.10.2" if cuda == 12 else "9.29.0") if cuda else ()
        report = probe(app / "app", "session", *depth, library_path=[driver, decoys], env=env)
    finally:
        (app / "ortbundle-gpu").unlink(missing_ok=True)
    assert report["result"] == RIGHT_RESULT and not report["environment_changed"]
    if cuda is None:
        assert "(gpu-not-supported)" in report.output
        assert report["libraries"] == [] and not list(data.rglob("cuda*"))
        return
    (folder,) = (packs if cuda == 12 else data).rglob(f"cuda{cuda}-{'?' * 16}")
    assert report.reached_the_driver, report.output
    assert report["nvrtc"] and report["cudnn"] == {"Ops": 0, "Cnn": 0, "Adv": 0}
    assert any(f"libcublas.so.{cuda}" in path for path in report["libraries"])
    assert [path for path in report["libraries"] if not path.startswith(f"{folder}/")] == []


@pytest.mark.slow
def test_pack_for_a_model_reaches_load_with_stand_ins(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.26"])
    folder = project(scratch / "project")
    options = ("--gpu-pack", "--gpu-pack-url=http://127.0.0.1", "--model=model.onnx", "--hardlink")
    output = environment.run("ortbundle", "build", "app.spec", *options, cwd=folder).stdout
    assert f"level reached: {real.top_level()}" in output
    (pack,) = (folder / "dist/app.gpu-packs").glob("cuda12-*")
    small = {path.name for path in pack.glob("nvidia/*/lib/*") if path.stat().st_size < 2000}
    assert small >= {"libcufft.so.11", "libcurand.so.10"} and not list(pack.rglob("*nvJitLink*"))

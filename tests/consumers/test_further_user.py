"""A row is all that a further user of CUDA needs. No code knows the name `speech`."""

import json
import sys

import pytest

from ortbundle.build.packs import plan_own_pack
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.gpu_packs import outline_pack
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.catalog import consumers as catalog
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from support import consumers, stand_ins
from support.plans import plan_of, refusal
from support.process import run
from support.released import inputs

ROW = catalog.Consumer(
    "speech",
    "Speech",
    files=("libspeech.so",),
    opens=("cublas",),
    device_module="speech",
    device_counter="count_gpus",
)


@pytest.fixture
def site(tmp_path):
    return consumers.cpu_onnxruntime(inputs.site(tmp_path / "site", only="nvidia"))


@pytest.fixture
def binaries(site):
    library = consumers.naming(site / "speech/libspeech.so", "libcublas.so.12")
    files = {"speech/__init__.py": consumers.SPEECH % b"libcublas.so.12"}
    return consumers.install(site, "speech", "1", files | {"speech/libspeech.so": library})


@pytest.fixture
def row(monkeypatch):
    monkeypatch.setattr(catalog, "CONSUMERS", (*catalog.CONSUMERS, ROW))


@pytest.fixture
def app(site, binaries, row, tmp_path):
    """Run code in the planned app, on a machine with one GPU."""
    plan = plan_of(site, collected=binaries.values())
    inputs.write(
        site, generate_metadata(plan, {f: copy_and_hash(f.source, None) for f in plan.files})
    )
    start = f"from ortbundle._app import startup; startup.start({str(site)!r})"

    def run_app(code, *arguments, sm=86, status=0):
        driver = stand_ins.driver(tmp_path / "driver", gpus=(sm,))
        env = {"LD_LIBRARY_PATH": str(driver), "PYTHONPATH": str(site)}
        return run(sys.executable, "-c", f"{start}\n{code}", *arguments, env=env, status=status)

    return run_app


def test_without_its_row_it_is_no_user_of_cuda(site, binaries):
    assert refusal(site, collected=binaries.values()).code == "no-cuda-provider"


def test_row_gives_it_a_pack(site, binaries, row):
    pack = plan_own_pack(Environment.of([site]), Settings(gpu_pack=True), binaries)
    assert outline_pack(pack, "0").title == "CUDA 12 for Speech"


def test_row_gives_it_its_libraries_and_a_line_of_the_doctor(app):
    assert app("import speech; print(speech.Model('m', 'auto').device)").stdout == "cuda\n"
    assert "Speech on the GPU: no problem was found" in app("", "--ortbundle-doctor").stdout


def test_gpu_that_it_cannot_use_is_refused_and_reported(app):
    result = app("import speech; print(speech.Model('m', 'auto').device)", sm=35)
    assert result.stdout == "cpu\n" and "(gpu-not-supported)" in result.stderr
    report = json.loads(app("", "--ortbundle-doctor", "--json", sm=35).stdout)
    assert report["problem"] == report["consumers"][0]["problem"]
    assert report["problem"]["code"] == "gpu-not-supported"


def test_lost_library_sends_it_to_the_cpu(app, site):
    (site / "nvidia/cublas/lib/libcublasLt.so.12").unlink()
    result = app("import speech; print(speech.Model('m', 'auto').device)")
    assert result.stdout == "cpu\n" and "libcublasLt.so.12 is missing" in result.stderr

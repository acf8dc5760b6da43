"""The CPU wheel with the real plug-ins, frozen, moved, and run on machines with no GPU."""

import json
import sys

import pytest
from uv import find_uv_bin

from support import providers, stand_ins
from support.archives import unpack
from support.bundles import (
    RIGHT_RESULT,
    cut_off,
    manifest_of,
    out_of_reach,
    probe,
    replaced,
    run_bare,
    with_settings,
)
from support.environments import Environment
from support.folders import snapshot, verify
from support.models import model_of
from support.process import ortbundle
from support.providers import CPU, NO_VULKAN, RTX, RTX_MODULE, WEBGPU, WEBGPU_MODULE

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
ON_CPU = "CPUExecutionProvider"


@pytest.fixture(scope="module")
def environment(module_scratch):
    return Environment.create(module_scratch / "env", CPU, WEBGPU, RTX)


def freeze(environment, folder, *command, **options):
    """Return the app, moved, and what the build has said."""
    result = environment.run(*command, cwd=providers.app(folder / "project"), **options)
    return (folder / "project/dist/app").rename(folder / "Müller 测试 (x86)"), result


@pytest.fixture(scope="module")
def built(environment, module_scratch):
    return freeze(environment, module_scratch, "ortbundle", "build", "app.spec")


@pytest.fixture
def app(built, environment):
    with out_of_reach(environment.root):
        yield built[0]


def machine(folder, **facts):
    facts = {"version": "580.65.06", "cuda": 13000, **facts}
    return stand_ins.driver(folder / "driver", more=providers.OF_THE_DRIVER, **facts)


def test_doctor_finds_the_environment_fit_and_names_its_providers(environment, scratch):
    result = environment.run("ortbundle", "doctor", "--json", cwd=scratch)
    assert json.loads(result.stdout)["providers"] == ["TensorRT-RTX", "WebGPU", "CPU"]


def test_build_reaches_load_and_states_the_cards_and_the_licence(built):
    output = built[1].stdout
    assert "TensorRT-RTX runs on an NVIDIA GPU of compute capability 8.6, 8.9" in output
    assert "with driver 580 or newer" in output and "reference/sla.html" in output
    assert "level reached: load" in output and "TensorRT-RTX" in output


def test_moved_app_reaches_load_and_nothing_is_written_into_it(app):
    before = snapshot(app)
    verdict = verify(app)
    assert (verdict["level"], verdict["providers"]) == ("load", ["TensorRT-RTX", "WebGPU", "CPU"])
    assert "WebGPU finds no GPU" in verdict["stopped"] and snapshot(app) == before
    assert list(app.glob("_internal/ortbundle-licences/*rtx*/Acknowledgements.txt"))


def test_each_file_that_is_removed_is_named_by_verify_and_by_the_apps_doctor(app):
    paths = [
        path for row in manifest_of(app / "_internal")["providers"] for path in row.get("files", ())
    ]
    assert len(paths) == 7
    for path in paths:
        with replaced(app / "_internal" / path):
            assert path in verify(app, status=1).errors["file-missing"]
    with replaced(app / "_internal" / paths[0]):
        assert (
            paths[0] in run_bare(app / "app", "--ortbundle-doctor", status=1).stdout.split("\n")[0]
        )


def test_app_that_asks_for_the_cpu_loads_nothing_and_hears_nothing(app):
    report = probe(app / "app", "on_cpu")
    assert report["libraries"] == [] and "ortbundle:" not in report.output


def test_tensorrt_rtx_loads_the_bundles_libraries_and_leaves_child_programs_alone(app, scratch):
    names = ("libcudart.so.13", "libtensorrt_rtx.so.1", "libtensorrt_onnxparser_rtx.so.1")
    decoys = [stand_ins.library(scratch / "decoys" / name).parent for name in names][:1]
    path = [machine(scratch), *decoys]
    report = probe(app / "app", "by_devices", RTX_MODULE, library_path=path)
    assert any("providers_nv_tensorrt_rtx" in path for path in report["libraries"]), report.output
    assert [path for path in report["libraries"] if not path.startswith(f"{app}/")] == []
    assert not report["environment_changed"] and report["result"] == RIGHT_RESULT
    assert "TensorRT-RTX finds no GPU that it can use" in report.output


@pytest.mark.parametrize(
    ("facts", "code"),
    [
        (None, "no-driver"),
        ({"gpus": (75,)}, "gpu-not-supported"),
        ({"gpus": (90,)}, "gpu-not-supported"),
        ({"gpus": (89,), "version": "570.26", "cuda": 12080}, "driver-too-old"),
    ],
)
def test_fall_back_from_tensorrt_rtx_is_explained_once(app, scratch, facts, code):
    path = [machine(scratch, **facts)] if facts else []
    report = probe(app / "app", "by_devices", RTX_MODULE, library_path=path)
    assert (report["provider"], report["result"]) == (ON_CPU, RIGHT_RESULT)
    assert report.output.count("cannot use the GPU") == 1 and f"({code})" in report.output


@pytest.mark.parametrize("way", ["by_devices", "by_name"])
@pytest.mark.parametrize(("env", "code"), [({}, "no-device"), (NO_VULKAN, "provider-failed")])
def test_fall_back_from_webgpu_is_explained_and_is_as_unfrozen(built, environment, way, env, code):
    arguments, folder = (way, WEBGPU_MODULE), built[0].parent / "project"
    frozen = probe(built[0] / "app", *arguments, env=env)
    unfrozen = probe(environment.scripts / "python", folder / "app.py", *arguments, env=env)
    assert frozen.output.count("cannot use the GPU") == 1 and f"({code})" in frozen.output
    for fact in ("provider", "result", "caught"):
        assert frozen[fact] == unfrozen[fact]


def test_app_is_given_the_cpu_with_the_reason_and_off_says_nothing(app):
    assert "WebGPU finds no GPU that it can use" in probe(app / "app", "best").output
    for arguments in (["best"], ["by_name", WEBGPU_MODULE], ["by_devices", WEBGPU_MODULE]):
        report = probe(app / "app", *arguments, env={**NO_VULKAN, "ORTBUNDLE_GPU": "off"})
        assert (report["provider"], report["caught"]) == (ON_CPU, None)
        assert "ortbundle:" not in report.output and "EP Error" not in report.output


@pytest.mark.parametrize("arguments", [["best"], ["by_name", WEBGPU_MODULE]])
def test_policy_error_raises_in_place_of_the_cpu(app, arguments):
    with with_settings(app / "_internal", on_cpu_fallback="error"):
        result = run_bare(app / "app", *arguments, status=1)
    assert "CudaUnavailable: This app cannot use the GPU. WebGPU finds no GPU" in result.stderr


def test_library_that_is_cut_off_is_named_and_does_not_end_the_app(app):
    with replaced(next(app.rglob("libtensorrt_rtx.so.1.*")), cut_off):
        report = probe(app / "app", "by_devices", RTX_MODULE)
        assert (report["caught"], report["result"]) == ("ImportError", RIGHT_RESULT)
        assert "(file-damaged)" in report.output


def test_apps_doctor_says_what_each_provider_lacks(app):
    lines = run_bare(app / "app", "--ortbundle-doctor").stdout.splitlines()
    assert lines[0].startswith("verdict: This app cannot use the GPU. WebGPU finds no GPU")
    assert "built for: TensorRT-RTX, WebGPU" in lines
    assert "provider TensorRT-RTX: This computer has no NVIDIA driver." in lines


@pytest.mark.slow
def test_python_folder_is_vendored_to_load(scratch):
    python = Environment.create(scratch / "python", CPU, WEBGPU, RTX)
    real = next(python.site.glob(f"{WEBGPU_MODULE}/*.so"))
    providers.acme(python.site, provider=real)
    python.uninstall("ortbundle", "onnxruntime-ep-webgpu")
    output = ortbundle("vendor", python.root, cwd=scratch).stdout
    assert "level reached: load" in output and "onnxruntime-ep-acme runs on" in output
    script = providers.app(scratch / "project") / "app.py"
    assert "acme finds no GPU" in probe(python.scripts / "python", script, "best").output


@pytest.mark.slow
def test_webgpu_computes_on_a_software_driver(app, lavapipe, monkeypatch):
    for arguments in (["best"], ["by_devices", WEBGPU_MODULE], ["by_name", WEBGPU_MODULE]):
        report = probe(app / "app", *arguments, env=lavapipe)
        assert (report["provider"], report["result"]) == ("WebGpuExecutionProvider", RIGHT_RESULT)
        assert "ortbundle:" not in report.output
    doctor = run_bare(app / "app", "--ortbundle-doctor", env=lavapipe).stdout
    assert doctor.startswith("verdict: Nothing was found that keeps this app from using the GPU")
    for name, value in lavapipe.items():
        monkeypatch.setenv(name, value)
    assert verify(app)["level"] == "compute"


@pytest.mark.slow
def test_archive_unpacks_to_an_app_that_loads(app, scratch):
    ortbundle("pack", app, "-o", scratch / "app.tar.zst")
    run_bare("/bin/tar", "-xf", scratch / "app.tar.zst", "-C", scratch, env={"PATH": "/usr/bin"})
    assert verify(scratch / app.name)["level"] == "load"


@pytest.mark.slow
def test_plain_pyinstaller_brings_a_plug_in_that_no_table_knows(scratch):
    environment = Environment.create(scratch / "env", CPU, WEBGPU, RTX)
    providers.acme(environment.site, provider=next(environment.site.glob(f"{WEBGPU_MODULE}/*.so")))
    environment.uninstall("onnxruntime-ep-webgpu")
    app, _ = freeze(environment, scratch, "pyinstaller", "app.spec")
    with out_of_reach(environment.root):
        verdict = verify(app)
    assert verdict["providers"] == ["TensorRT-RTX", "onnxruntime-ep-acme", "CPU"]
    assert verdict["level"] == "load" and len(list(app.rglob("libacme_tools.so"))) == 1


@pytest.mark.slow
def test_cpu_app_verifies_with_a_model_run_and_is_packed(scratch):
    environment, folder = (
        Environment.create(scratch / "env", CPU),
        providers.app(scratch / "project"),
    )
    refused = environment.run("ortbundle", "build", "app.spec", cwd=folder, status=1)
    assert "no-cuda-provider" in refused.stderr
    app, result = freeze(environment, scratch, "ortbundle", "build", "app.spec", "--no-cuda")
    assert "level reached: load" in result.stdout and "has run a model on the CPU" in result.stdout
    report = probe(app / "app", "best")
    assert report["provider"] == ON_CPU and "ortbundle:" not in report.output
    assert "problem: none found" in run_bare(app / "app", "--ortbundle-doctor").stdout
    (unfit := scratch / "unfit.onnx").write_bytes(model_of("Conv"))
    for model, expected in ((folder / "model.onnx", False), (unfit, True)):
        codes = [finding["code"] for finding in verify(app, "--model", model)["findings"]]
        assert ("model-not-run" in codes) == expected
    with replaced(next(app.rglob("_multiarray_umath*"))):
        assert "load-failed" in verify(app, "--waive", "app-file-missing", status=1).errors
    ortbundle("pack", app, "-o", scratch / "app.tar.zst")
    assert verify(unpack([scratch / "app.tar.zst"], scratch / "out") / app.name)["level"] == "load"


@pytest.mark.slow
def test_one_app_gets_a_pack_of_either_plug_in(scratch, lavapipe):
    environment = Environment.create(scratch / "env", CPU)
    extras = [f"--gpu-pack-extra={CPU} {plug_in}" for plug_in in (WEBGPU, RTX)]
    command = ("ortbundle", "build", "app.spec", "--gpu-pack", "--gpu-pack-install=manual", *extras)
    app, result = freeze(environment, scratch, *command, env={"UV": find_uv_bin()})
    rtx, webgpu = (pack["id"] for pack in manifest_of(app / "_internal")["packs"])
    assert f"with {rtx}: load" in result.stdout and f"with {webgpu}: load" in result.stdout
    assert f"the GPUs of AMD, Intel and Qualcomm: {webgpu}" in result.stdout
    assert not list(app.rglob("*tensorrt*.so*")) + list(app.rglob("*webgpu*.so"))
    packs = (scratch / "project/dist/app.gpu-packs").rename(app / "ortbundle-gpu")
    env = {**lavapipe, "XDG_DATA_HOME": str(scratch / "data")}
    with out_of_reach(environment.root, scratch / "project/build"):
        old = probe(app / "app", "best", library_path=[machine(scratch, gpus=(61,))], env=env)
        path = [machine(scratch, gpus=(86,))]
        new = probe(app / "app", "by_devices", RTX_MODULE, library_path=path, env=env)
        none = probe(app / "app", "best", env=env)
    assert (old["provider"], old["result"]) == ("WebGpuExecutionProvider", RIGHT_RESULT)
    for report, pack in ((old, webgpu), (new, rtx)):
        assert report["libraries"] and not report["environment_changed"]
        assert all(path.startswith(f"{packs / pack}/") for path in report["libraries"])
    assert none["libraries"] == [] and "This computer has no GPU" in none.output

"""What is planned for a provider other than CUDA, with wheels of tiny libraries."""

import pytest

from support import providers, stand_ins
from support.plans import by_name, plan_of, refusal, wheel

RTX = "onnxruntime_ep_nv_tensorrt_rtx"


@pytest.fixture
def site(tmp_path):
    wheel(tmp_path, "onnxruntime", "1.32.0", "onnxruntime/capi/onnxruntime_pybind11_state.so")
    (tmp_path / "onnxruntime/__init__.py").touch()
    return tmp_path


def titles(plan):
    return [provider.title for provider in plan.providers]


def rtx(site, cuda=13):
    cudart = stand_ins.library(site / RTX / f"libcudart.so.{cuda}.4", soname=f"libcudart.so.{cuda}")
    name = "libonnxruntime_providers_nv_tensorrt_rtx.so"
    files = [cudart, stand_ins.library(site / RTX / name, needs=[cudart])]
    stand_ins.record(site, f"onnxruntime-ep-nv-tensorrt-rtx-cu{cuda}", "0.5.0", files)


def test_cpu_wheel_alone_is_refused_unless_it_is_meant(site):
    assert refusal(site).code == "no-cuda-provider"
    assert titles(plan_of(site, cuda=False)) == ["CPU"]


def test_plug_in_that_no_table_knows_keeps_all_its_libraries_and_gets_what_they_link(site):
    (cublas,) = wheel(site, "nvidia-cublas", "13.1", "nvidia/cu13/lib/libcublas.so.13")
    providers.acme(site, needs=[cublas])
    plan = plan_of(site)
    acme, _ = plan.providers
    assert set(by_name(plan)) == {
        *("libacme.so.2.1", "libacme_tools.so", "libacme_ep.so", "libcublas.so.13")
    }
    assert set(acme.files) == {file.path for file in plan.files}
    assert acme.module == "onnxruntime_ep_acme"
    assert acme.load_order == ("nvidia/cu13/lib/libcublas.so.13", f"{acme.module}/libacme.so.2.1")
    assert [link.path.split("/")[1] for link in plan.links] == ["libacme.so.2", "libacme.so"]


@pytest.mark.parametrize(
    ("name", "code", "cure"),
    [("libcublas.so.13", "wheels-missing", "nvidia-cublas"), ("libnpu.so", "no-wheel-known", "")],
)
def test_what_a_plug_in_links_and_no_wheel_has_is_named(site, tmp_path_factory, name, code, cure):
    providers.acme(site, needs=[stand_ins.library(tmp_path_factory.mktemp("else") / name)])
    error = refusal(site)
    assert (error.code, name in error.details[0], cure in str(error.fix)) == (code, True, True)
    assert [entry.name for entry in plan_of(site, waive=code).left_out if entry.supplied] == [name]


@pytest.mark.parametrize(
    ("release", "works"),
    [("1.24.3", False), ("1.24.4", True), ("1.25.1", True), ("1.26.0", False), ("1.27.0", True)],
)
def test_plug_in_that_cannot_work_with_this_onnxruntime_is_refused(tmp_path, release, works):
    wheel(tmp_path, "onnxruntime", release, "onnxruntime/capi/onnxruntime_pybind11_state.so")
    (tmp_path / "onnxruntime/__init__.py").touch()
    library = "onnxruntime_ep_webgpu/libonnxruntime_providers_webgpu.so"
    wheel(tmp_path, "onnxruntime-ep-webgpu", "0.4.0", library)
    if works:
        assert titles(plan_of(tmp_path)) == ["WebGPU", "CPU"]
        return
    error = refusal(tmp_path)
    assert error.code == "wrong-onnxruntime" and release in error.message
    assert "onnxruntime>=1.24.4,!=1.26.*" in str(error.fix)
    assert titles(plan_of(tmp_path, skip_provider=("webgpu",), cuda=False)) == ["CPU"]


def test_plug_in_that_has_lost_a_file_is_to_be_installed_again(site):
    (providers.acme(site) / "tools/libacme_tools.so").unlink()
    error = refusal(site)
    assert error.code == "wheel-damaged" and "onnxruntime-ep-acme==1.0" in error.fix


@pytest.mark.parametrize("name", ["nv-tensorrt-rtx", "TensorRT-RTX", f"{RTX}_cu13"])
def test_plug_in_is_skipped_by_any_of_its_names(site, name):
    providers.acme(site)
    rtx(site)
    assert titles(plan_of(site)) == ["TensorRT-RTX", "onnxruntime-ep-acme", "CPU"]
    plan = plan_of(site, skip_provider=name)
    assert titles(plan) == ["onnxruntime-ep-acme", "CPU"] and not plan.findings
    assert "libcudart.so.13.4" in [entry.name for entry in plan.left_out]


def test_misspelt_plug_in_to_skip_is_told_with_those_that_there_are(site):
    rtx(site)
    (warning,) = plan_of(site, skip_provider="trt").findings
    assert "'trt'" in warning.message and "nv-tensorrt-rtx" in warning.fix


def test_two_builds_of_one_plug_in_are_refused(site):
    rtx(site, 12)
    rtx(site, 13)
    assert refusal(site).code == "mixed-onnxruntime"


def test_plug_ins_own_cuda_runtime_is_not_taken_for_nvidias_wheel(site):
    rtx(site)
    assert plan_of(site).sources.listing("libcudart.so.*") == []


@pytest.mark.parametrize(
    ("cuda", "gpu", "driver", "code"),
    [
        (13, "RTX 3060", "580", None),
        (12, "RTX 4090", "560", None),
        (13, "RTX 4090", "560", "driver-not-served"),
        (13, "RTX 2080", "", "gpu-not-served"),
        (13, "sm_80", "", "gpu-not-served"),
        (13, "sm_90", "", "gpu-not-served"),
        (13, "sm_130", "", None),
    ],
)
def test_cards_are_held_against_the_plug_ins_range(site, cuda, gpu, driver, code):
    rtx(site, cuda)
    settings = {"gpu": gpu, "min_driver": driver}
    if code:
        assert refusal(site, **settings).code == code
        wheel(site, "onnxruntime-ep-webgpu", "0.4", "onnxruntime_ep_webgpu/libwebgpu.so")
    assert "TensorRT-RTX" in titles(plan_of(site, **settings))

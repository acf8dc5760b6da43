import os
import shutil

import pytest

from ortbundle.native.binary import read
from support import stand_ins
from support.plans import plan_of

pytestmark = pytest.mark.wheels


@pytest.fixture
def site(real_site, scratch):
    return shutil.copytree(real_site("1.26", "linux"), scratch / "site", copy_function=os.link)


@pytest.mark.parametrize(
    ("release", "cuda", "folder"), [("1.26", 12, "cublas"), ("1.32", 13, "cu13")]
)
def test_plan_keeps_the_wheels_layout_and_loads_dependencies_first(
    real_site, release, cuda, folder
):
    site = real_site(release, "linux")
    plan = plan_of(site)
    assert (plan.target.os, plan.target.machine) == ("linux", "x86_64")
    assert (plan.stack.cuda, plan.stack.cudnn) == (cuda, 9)
    assert f"nvidia/{folder}/lib/libcublasLt.so.{cuda}" in plan.load_order
    assert len(plan.load_order) == 18
    names = [path.rpartition("/")[2] for path in plan.load_order]
    for index, path in enumerate(plan.load_order):
        assert not {need.name for need in read(site / path).needs} & set(names[index:])


def test_every_library_of_the_wheels_is_planned_or_left_out_with_a_reason(real_site):
    site = real_site("1.26", "linux")
    plan = plan_of(site)
    assert {entry.name for entry in plan.left_out} == {
        *(
            "libnvblas.so.12",
            "libcufftw.so.11",
            "libnvrtc.alt.so.12",
            "libnvrtc-builtins.alt.so.12.9",
        ),
        *("libonnxruntime.so.1.26.0", "libonnxruntime_providers_tensorrt.so"),
    }
    accounted = {entry.name for entry in (*plan.files, *plan.left_out)}
    assert {path.name for path in site.glob("nvidia/**/*.so*")} < accounted


def test_unknown_part_of_a_needed_wheel_is_kept_with_what_it_links(site):
    helper = stand_ins.library(site / "nvidia/zeta/lib/libzeta.so.1")
    stand_ins.record(site, "nvidia-zeta-cu12", "1.0", [helper])
    stand_ins.library(site / "nvidia/cudnn/lib/libcudnn_novel.so.9", needs=[helper])
    record = next(site.glob("nvidia_cudnn*")) / "RECORD"
    text = record.read_text()
    record.unlink()
    record.write_text(text + "nvidia/cudnn/lib/libcudnn_novel.so.9,,\n")
    plan = plan_of(site)
    files = {file.name: file for file in plan.files}
    assert files["libcudnn_novel.so.9"].reason == "part of nvidia-cudnn-cu12"
    (note,) = plan.findings
    assert (note.code, note.details[0].partition(":")[0]) == (
        "unknown-library",
        "libcudnn_novel.so.9",
    )
    assert not files["libzeta.so.1"].required
    order = [path.rpartition("/")[2] for path in plan.load_order]
    assert order.index("libzeta.so.1") < order.index("libcudnn_novel.so.9")


def test_curand_comes_from_the_wheel_of_the_providers_major(real_site):
    plan = plan_of(real_site("1.26", "linux"), real_site("1.32", "linux"))
    assert {file.wheel for file in plan.files if "curand" in file.name} == {"nvidia-curand-cu12"}


def test_record_cannot_lead_outside_the_bundle(site):
    outside = stand_ins.library(site.parent / "libcudnn_escape.so.9")
    record = next(site.glob("nvidia_cudnn*")) / "RECORD"
    text = record.read_text()
    record.unlink()
    record.write_text(f"{text}../{outside.name},,\n{outside},,\n")
    assert outside.name not in [file.name for file in plan_of(site).files]


def test_python_module_that_links_cuda_needs_it_before_the_import(site):
    assert plan_of(site).activate_before == ()
    cudart = site / "nvidia/cuda_runtime/lib/libcudart.so.12"
    stand_ins.library(next(site.glob("onnxruntime/capi/*pybind11_state*.so")), needs=[cudart])
    assert plan_of(site).activate_before == ("onnxruntime",)

"""Other users of NVIDIA's libraries. Small stand-ins have their file names and their imports."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.layouts import Layout, PyInstallerLayout
from ortbundle.plan.model import Collected
from ortbundle.plan.planner import make_plan
from support import stand_ins
from support.plans import by_name, plan_of, refusal, wheel
from support.windows import lane

pytestmark = pytest.mark.wheels


@pytest.fixture
def cusparse(site):
    (helper,) = wheel(site, "nvidia-nccl-cu12", "2.27", "nvidia/nccl/lib/libnccl.so.2")
    path = "nvidia/cusparse/lib/libcusparse.so.12"
    return wheel(site, "nvidia-cusparse-cu12", "12.5", path, needs=[helper])[0]


def test_any_binary_that_links_a_cuda_library_is_a_root(site, cusparse):
    assert "libcusparse.so.12" not in by_name(plan_of(site))
    plan = plan_of(site, collected=wheel(site, "solver", "1", "solver/_c.so", needs=[cusparse]))
    assert by_name(plan)["libcusparse.so.12"].reason == "linked by _c.so"
    order = [path.rpartition("/")[2] for path in plan.load_order]
    assert order.index("libnccl.so.2") < order.index("libcusparse.so.12")
    assert plan.activate_before == ("solver",)


def test_users_can_add_roots_and_edges(site, cusparse):
    plan = plan_of(site, roots="libcusparse.so.12")
    assert {"libcusparse.so.12", "libnccl.so.2"} < set(by_name(plan))
    assert plan.activate_before == ("__main__",)
    files = by_name(plan_of(site, loads={"libcublas.so.*": "libcusparse.so.12"}))
    assert files["libcusparse.so.12"].reason == "loaded by name by libcublas.so.12"
    binary = stand_ins.library(site.parent / "libplugin.so", needs=[cusparse])
    assert "libcusparse.so.12" in by_name(plan_of(site, roots=str(binary)))


def test_row_of_the_catalogue_gives_what_a_user_opens_by_name(site):
    path = "ctranslate2.libs/libctranslate2-1a2b.so.4"
    source = 'const char name[] = "libcublas.so.12";'
    plan = plan_of(site, collected=wheel(site, "ctranslate2", "4.9", path, source=source))
    assert plan.activate_before == ("ctranslate2",)


def test_need_that_no_wheel_meets_is_a_warning_with_its_wheel(site, scratch):
    absent = stand_ins.library(scratch / "libcufft.so.11")
    user = wheel(site, "solver", "1", "solver/_c.so", needs=[absent])
    (finding,) = plan_of(site, collected=user).findings
    assert (finding.code, finding.severity) == ("not-vendored", "warning")
    assert "nvidia-cufft-cu12" in finding.fix


def test_two_cudnn_majors_are_refused_until_the_other_is_supplied(site, scratch):
    parts = [f"_{a}_{b}" for a in ("ops", "cnn", "adv") for b in ("infer", "train")]
    old = [stand_ins.library(scratch / "cudnn8" / f"libcudnn{p}.so.8") for p in ("", *parts)]
    torch = wheel(site, "torch", "2.3.1", "torch/lib/libtorch_cuda.so", needs=old[:1])
    assert refusal(site, collected=torch).code == "two-cudnn-majors"
    files = by_name(plan_of(site, collected=torch, **{"from": str(scratch / "cudnn8")}))
    assert {"libcudnn.so.9", *(path.name for path in old)} < set(files)


def test_two_cuda_majors_work_while_their_names_differ(site):
    newer = wheel(site, "nvidia-cuda-runtime", "13.0", "nvidia/cu13/lib/libcudart.so.13")
    torch = wheel(site, "torch", "2.11", "torch/lib/libtorch_cuda.so", needs=newer)
    files = by_name(plan_of(site, collected=torch))
    assert {"libcudart.so.12", "libcudart.so.13"} < set(files)

    cudnn = site / "nvidia/cudnn/lib/libcudnn.so.9"
    torch = wheel(site, "torch", "2.11", "torch/lib/libtorch_cuda.so", needs=[*newer, cudnn])
    error = refusal(site, collected=torch)
    assert error.code == "two-cuda-majors"
    assert "libcudnn.so.9 is linked by libtorch_cuda.so" in error.details[0]


def test_two_versions_under_one_name_are_refused(site):
    own = wheel(site, "solver", "1", "solver/libcudart.so.12", source="int older;")
    error = refusal(site, collected=own)
    assert error.code == "two-versions"
    assert error.details[0].startswith("solver/libcudart.so.12 differs")


def test_private_copy_that_equals_the_vendored_one_becomes_a_link(site):
    vendored, place = "nvidia/cuda_runtime/lib/libcudart.so.12", "solver/libcudart.so.12"
    (site / "solver").mkdir()
    stand_ins.record(site, "solver", "1", [shutil.copy(site / vendored, site / place)])
    plan = plan_of(site, collected=[site / place])
    plan = PyInstallerLayout([Collected(place, site / place, "binary")]).place(plan)
    assert plan.kept == ()
    assert (place, vendored) in plan.links


def test_link_that_the_spec_makes_to_a_vendored_file_stays(site):
    target = Path("nvidia/cuda_runtime/lib/libcudart.so.12")
    links = [
        Collected("libcudart.so", target, "link", True),
        Collected(target.name, target, "link"),
    ]
    assert PyInstallerLayout(links).place(plan_of(site)).kept == (links[0],)


def tensorrt(site, major):
    names = [f"lib{name}.so.{major}" for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser")]
    names.append(f"libnvinfer_builder_resource_sm86.so.{major}.14.1")
    wheel(site, "tensorrt-cu12-libs", f"{major}.14.1", *(f"tensorrt_libs/{n}" for n in names))
    return set(names)


@pytest.fixture
def tensorrt_site(real_site, scratch):
    """The TensorRT provider and CUDA's libraries are real here, and TensorRT is not."""
    return shutil.copytree(real_site("1.26", "linux"), scratch / "site", copy_function=os.link)


def test_tensorrt_comes_with_its_builder_resources(tensorrt_site):
    names = {"libonnxruntime_providers_tensorrt.so", *tensorrt(tensorrt_site, 10)}
    assert names < set(by_name(plan_of(tensorrt_site)))
    assert names.isdisjoint(by_name(plan_of(tensorrt_site, tensorrt=False)))


def test_wrong_tensorrt_major_names_the_right_one(tensorrt_site):
    tensorrt(tensorrt_site, 11)
    error = refusal(tensorrt_site)
    assert error.code == "wrong-tensorrt-major"
    assert "tensorrt-cu12-libs==10.*" in error.fix


@pytest.mark.parametrize("imported", [True, False])
def test_torch_lib_on_windows_is_a_source_like_the_wheels(real_site, scratch, imported):
    """torch's CUDA builds for Windows are not on PyPI, so NVIDIA's real DLLs are put there."""
    wheels = real_site("1.26", "windows")
    ignore = shutil.ignore_patterns("nvidia*")
    site = shutil.copytree(wheels, scratch / "site", copy_function=os.link, ignore=ignore)
    folder, info = site / "torch/lib", site / "torch-2.9.0.dist-info"
    folder.mkdir(parents=True)
    info.mkdir()
    for path in wheels.glob("nvidia/*/bin/*.dll"):
        os.link(path, folder / path.name)
    collected = {f"torch/lib/{path.name}": path for path in folder.iterdir()}
    (info / "RECORD").write_text("".join(f"{place},,\n" for place in collected))

    def plan(site, collected):
        folders = (lane.msvc_runtime(lane.NEW_RUNTIME),)
        environment = replace(Environment.of([site]), dll_folders=folders)
        return make_plan(environment, Settings(), Layout(collected))

    ours, usual = plan(site, collected if imported else {}), plan(wheels, {})
    assert sorted(by_name(ours)) == sorted(by_name(usual))
    assert {path.partition("/")[0] for path in ours.load_order} == {
        "torch" if imported else "nvidia"
    }

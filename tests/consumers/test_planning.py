"""Any catalogued user of CUDA roots a plan, and every fix suits all of them."""

import sys

import pytest

from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.packs import plan_own_pack, plan_pack
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.gpu_packs import outline_pack
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Role
from ortbundle.plan.planner import make_plan
from support import consumers, stand_ins
from support.plans import by_name, plan_of, refusal
from support.released import inputs

CUBLAS = {"libcublas.so.12", "libcublasLt.so.12"}
PACKS = Settings(gpu_pack=True)


@pytest.fixture
def site(tmp_path):
    """The CPU build of ONNX Runtime, and all of NVIDIA's wheels for CUDA 12."""
    return consumers.cpu_onnxruntime(inputs.site(tmp_path, only="nvidia"))


def plan_with_packs(site, binaries):
    return make_plan(Environment.of([site]), PACKS, Layout(binaries), Role.APP_WITH_PACKS)


def early_plans(site, imports):
    return EarlyPlans(Environment.of([site]), Reporter(print, print), imports)


def test_ctranslate2_beside_the_cpu_onnxruntime_gets_cublas_and_no_cudnn(site):
    plan = plan_of(site, collected=consumers.ctranslate2(site).values())
    assert set(by_name(plan)) == {*CUBLAS, "libnvrtc.so.12", "libnvrtc-builtins.so.12.9"}
    assert (plan.stack.cuda, plan.cuda, plan.activate_before) == (None, 12, ("ctranslate2",))
    assert [(row.title, row.opens) for row in plan.consumers] == [
        ("CTranslate2", ("libcublas.so.12",))
    ]
    assert [(f.code, f.severity) for f in plan.findings] == [("no-cuda-provider", "note")]


def test_release_that_links_its_own_copy_of_cudnn_gets_the_parts_which_that_opens(site):
    name = "libcudnn-74a4c495.so.9.1.0"
    copy = stand_ins.library(site / "ctranslate2.libs" / name)
    binaries = consumers.ctranslate2(site, [copy], {f"ctranslate2.libs/{name}": copy.read_bytes()})
    plan = plan_of(site, collected=binaries.values())
    assert {"libcudnn_ops.so.9", "libcudnn_cnn.so.9", *CUBLAS} < set(by_name(plan))
    assert plan_with_packs(site, binaries).files == ()


def test_missing_cublas_is_an_error_whose_fix_installs_nothing_else(tmp_path):
    site = consumers.cpu_onnxruntime(tmp_path)
    error = refusal(site, collected=consumers.ctranslate2(site).values())
    assert error.code == "wheels-missing" and error.message.startswith("CTranslate2 needs")
    assert error.fix.endswith(" nvidia-cublas-cu12") and "onnxruntime" not in error.fix


def test_installed_user_that_the_app_does_not_have_changes_nothing(site):
    consumers.ctranslate2(site)
    assert refusal(site).code == "no-cuda-provider"


def test_two_majors_are_named_and_the_fix_moves_onnxruntime_to_the_others(tmp_path):
    site = consumers.onnxruntime_for_cuda_13(tmp_path)
    error = refusal(site, collected=consumers.ctranslate2(site).values())
    assert error.message == "onnxruntime-gpu 1.32.0 is for CUDA 13 and CTranslate2 for CUDA 12"
    assert "onnxruntime-gpu>=1.23,<1.27" in error.fix and "nvidia-cublas-cu12" in error.fix
    assert "13" not in error.fix.partition("onnxruntime-gpu>=")[2]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="these releases have no wheel for 3.10")
def test_fix_for_a_wanted_gpu_offers_no_release_of_another_major(tmp_path):
    site = inputs.site(tmp_path)
    assert "==1.32.0" in refusal(site, gpu="sm_120").fix
    assert (
        "==1.26.0"
        in refusal(site, collected=consumers.ctranslate2(site).values(), gpu="sm_120").fix
    )


def test_pack_for_ctranslate2_has_libraries_and_no_package(site):
    binaries = consumers.ctranslate2(site)
    pack = plan_own_pack(Environment.of([site]), PACKS, binaries)
    assert set(by_name(pack)) > CUBLAS and pack.package == ()
    assert outline_pack(pack, "0")[:2] == ("cuda12-0", "CUDA 12 for CTranslate2")
    app = plan_with_packs(site, binaries)
    assert app.files == () and [(row.package, row.cuda) for row in app.consumers] == [
        ("ctranslate2", 0)
    ]


def test_pack_of_onnxruntime_serves_ctranslate2_too(tmp_path):
    site = inputs.site(tmp_path)
    pack = plan_own_pack(Environment.of([site]), PACKS, consumers.ctranslate2(site))
    assert "onnxruntime/__init__.py" in {file.path for file in pack.package}
    assert pack.activate_before == ("ctranslate2",)


def test_cpu_torch_in_the_app_leaves_the_pack_as_it_is(tmp_path):
    site = inputs.site(tmp_path)
    binaries = consumers.torch(site, cuda=False)
    environment = Environment.of([site])
    assert plan_pack(environment, PACKS, binaries) == plan_pack(environment, PACKS)


def test_cuda_build_of_torch_goes_whole_into_the_pack_but_for_its_headers(site, tmp_path):
    in_the_app = consumers.torch(tmp_path / "app", cuda=False)
    consumers.torch(site, cuda=True)
    pack = plan_pack(Environment.of([site]), PACKS, in_the_app)
    assert set(by_name(pack)) == {"libcudart.so.12"}
    assert {file.path for file in pack.package} == {
        "torch/__init__.py",
        "torch/lib/libtorch_cpu.so",
        "torch/lib/libtorch_cuda.so",
        "torchgen/__init__.py",
    }


def test_app_with_only_the_cuda_build_of_torch_is_told_the_way_to_packs(site):
    with pytest.raises(Fault) as caught:
        plan_with_packs(site, consumers.torch(site, cuda=True))
    (error,) = caught.value.findings
    assert error.code == "gpu-pack-unfit" and "PyTorch" in error.message
    assert "--portable" in error.fix and "gpu-pack-extra" in error.fix


def test_wrong_guess_never_stops_a_build(tmp_path):
    site = inputs.site(tmp_path)
    consumers.torch(site, cuda=True)
    assert early_plans(site, {"onnxruntime", "torch"}).preview(PACKS).consumers == ()

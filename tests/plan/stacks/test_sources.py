"""Libraries from elsewhere than one `site-packages`, and providers from other feeds."""

import json
import shutil
from dataclasses import replace

import pytest

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.environment import Environment
from ortbundle.plan.planner import make_plan
from support import stand_ins
from support.environments import install_site
from support.plans import by_name, plan_of, refusal, wheel
from support.stand_ins import MINIATURE_CLOSURE
from support.windows import lane, small_wheels

pytestmark = pytest.mark.wheels
CUDNN_8 = ["", *(f"_{a}_{b}" for a in ("ops", "cnn", "adv") for b in ("infer", "train"))]


def take_out(site, component):
    """Uninstall a wheel of the miniature, and return the names of its libraries."""
    names = [path.name for path in (site / "nvidia" / component / "lib").iterdir()]
    shutil.rmtree(site / "nvidia" / component)
    shutil.rmtree(next(site.glob(f"nvidia_{component}_*")))
    return names


def origins(plan):
    return {file.name: file.origin.root for file in plan.files}


def test_wheels_may_be_spread_over_sites_and_behind_links(site, scratch):
    user_site, cache = scratch / "user", scratch / "cache"
    (user_site / "nvidia").mkdir(parents=True)
    for path in ("nvidia/cudnn", next(site.glob("nvidia_cudnn*")).name):
        (site / path).rename(user_site / path)
    cache.mkdir()
    for path in list(site.glob("nvidia/cublas/lib/*")):
        path.symlink_to(path.rename(cache / path.name))
    assert refusal(site).code == "wheels-missing"
    plan = plan_of(site, user_site)
    assert set(by_name(plan)) > MINIATURE_CLOSURE
    assert (origins(plan)["libcudnn.so.9"], origins(plan)["libcublas.so.12"]) == (user_site, site)
    assert by_name(plan)["libcublas.so.12"].path == "nvidia/cublas/lib/libcublas.so.12"


def test_toolkit_gives_each_library_once_under_its_soname_and_never_a_stub(site, scratch):
    toolkit = scratch / "cuda-12.4"
    real = stand_ins.library(toolkit / "lib64/libcudart.so.12.4.127", soname="libcudart.so.12")
    for name in ("libcudart.so.12", "libcudart.so"):
        real.with_name(name).symlink_to(real.name)
    stand_ins.library(toolkit / "lib64/stubs/libcublas.so.12")
    plan = plan_of(site, **{"from": str(toolkit)})
    (cudart,) = (file for file in plan.files if "cudart" in file.name)
    assert (cudart.source.resolve(), cudart.version) == (real, "12.4.127")
    assert cudart.path == "nvidia/cuda_runtime/lib/libcudart.so.12"
    assert (cudart.origin.root, origins(plan)["libcublas.so.12"]) == (toolkit, site)


def test_parts_of_cudnn_never_come_from_two_places(site, scratch):
    stand_ins.library(scratch / "archive/lib/libcudnn.so.9")
    error = refusal(site, **{"from": str(scratch / "archive")})
    assert "libcudnn_ops.so.9" in str(error)


def test_archive_that_is_not_unpacked_is_refused(site, scratch):
    (scratch / "cudnn.tar.xz").touch()
    with pytest.raises(BadInput, match="unpack it first"):
        plan_of(site, **{"from": str(scratch / "cudnn.tar.xz")})


def test_conda_packages_supply_what_no_wheel_does(site, scratch):
    prefix = scratch / "conda"
    files = [stand_ins.library(prefix / "lib" / name) for name in take_out(site, "cudnn")]
    package = {"name": "libcudnn", "version": "9.10.2", "files": [f"lib/{f.name}" for f in files]}
    (prefix / "conda-meta").mkdir()
    (prefix / "conda-meta/libcudnn-9.10.2-0.json").write_text(json.dumps(package))
    (prefix / "lib/python3.11").mkdir()
    cudnn = by_name(plan_of(site.rename(prefix / "lib/python3.11/site-packages")))["libcudnn.so.9"]
    assert (cudnn.wheel, cudnn.version, cudnn.origin.root) == ("libcudnn", "9.10.2", prefix)


@pytest.mark.parametrize(
    ("cuda", "cudart", "nvrtc"), [(12, "12", "12"), (11, "11.0", "11.2")], ids=["1.18", "1.19"]
)
def test_builds_from_microsofts_feeds_are_judged_by_their_imports(site, cuda, cudart, nvrtc):
    """Both link cuDNN 8, with the CUDA major that the release on PyPI does not have."""
    for component in ("cuda_runtime", "cublas", "cuda_nvrtc", "cudnn"):
        take_out(site, component)
    wheels = {
        "cuda_runtime": [f"libcudart.so.{cudart}"],
        "cublas": [f"libcublas.so.{cuda}", f"libcublasLt.so.{cuda}"],
        "cuda_nvrtc": [f"libnvrtc.so.{nvrtc}", f"libnvrtc-builtins.so.{cuda}.8"],
        "cudnn": [f"libcudnn{part}.so.8" for part in CUDNN_8],
    }
    linked = [
        wheel(site, f"nvidia-{c}-cu{cuda}", "8.9.7", *(f"nvidia/{c}/lib/{n}" for n in names))[0]
        for c, names in wheels.items()
    ]
    del linked[2]
    stand_ins.library(site / "onnxruntime/capi/libonnxruntime_providers_cuda.so", needs=linked)
    plan = plan_of(site)
    assert (plan.stack.cuda, plan.stack.cudnn) == (cuda, 8)
    assert {path.rpartition("/")[2] for path in plan.load_order} == {
        name for names in wheels.values() for name in names
    }


def test_zlibwapi_is_vendored_where_cudnn_8_links_it(scratch):
    site = install_site(scratch / "site", ["onnxruntime-gpu==1.26.0"], "windows")
    built, zlib = scratch / "built", scratch / "zlib"
    small_wheels.build_dll(built, "zlibwapi.dll")
    others = ["cublas64_11", "cublasLt64_11", "nvrtc64_112_0", "nvrtc-builtins64_118"]
    for stem in (*others, *(f"cudnn{part}64_8" for part in CUDNN_8)):
        dll = small_wheels.build_dll(built, f"{stem}.dll", ["zlibwapi.dll"] * ("cnn_in" in stem))
        owner = "nvidia_cudnn_cu11" if "cudnn" in stem else "nvidia_cublas_cu11"
        small_wheels.install_file(site, owner, "8.9", f"nvidia/all/bin/{dll.name}", dll)
    small_wheels.build_dll(built, small_wheels.PROVIDER, ["cublas64_11.dll", "cudnn64_8.dll"])
    small_wheels.install_provider(built, site)
    assert "zlibwapi.dll" in str(refusal(site))

    zlib.mkdir()
    shutil.copy(built / "zlibwapi.dll", zlib)
    plan = plan_of(site, **{"from": str(zlib)})
    order = [path.rpartition("/")[2] for path in plan.load_order]
    assert order.index("zlibwapi.dll") < order.index("cudnn_cnn_infer64_8.dll")


def test_named_folder_supplies_the_msvc_runtime_only_as_a_set(real_site):
    folder = lane.msvc_runtime(lane.NEW_RUNTIME)
    environment = replace(Environment.of([real_site("1.26", "windows")]), dll_folders=(folder,))
    plan = make_plan(environment, Settings(from_=(str(folder),)))
    assert [file.path for file in plan.files if file.name == "msvcp140.dll"] == ["msvcp140.dll"]
    assert plan.findings == ()

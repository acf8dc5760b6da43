"""The rules, on small libraries with the headers of fat binaries and no code."""

import pytest

from ortbundle.catalog.nvidia import Stack
from ortbundle.diagnostics.findings import format_remedies
from ortbundle.diagnostics.remedies import Installer
from ortbundle.native.binary import read
from ortbundle.plan.checks.requirements import compute_requirements
from ortbundle.plan.checks.wanted_gpus import check_wanted_gpus
from support import elf
from support.fatbins import fatbin, library_with
from support.plans import wanted

pytestmark = elf.needs_glibc

CUDA_12 = "sm_60 sm_70 sm_75 sm_80 sm_86 sm_90a compute_90"
CUDA_13 = "sm_75 sm_80 sm_86 sm_89 sm_90a sm_120a"


@pytest.fixture
def demands(tmp_path):
    def demands(targets, cuda=12, cudnn="9.29.0.40", os="linux", others=()):
        path = tmp_path / ("provider.so" if os == "linux" else "provider.dll")
        stack = Stack(cuda, int(cudnn[:1] or 9))
        return compute_requirements(library_with(path, fatbin(targets)), stack, cudnn, others)

    return demands


def check(demands, *gpus, driver="", os="linux", python=(3, 11)):
    return check_wanted_gpus(demands, wanted(gpus, driver, os, python))


def test_glibc_floor_is_the_highest_of_any_file_and_names_it(tmp_path, demands):
    def needing(name, *versions):
        libc = {"libc.so.6": versions}
        return read(elf.library(tmp_path / name, list(libc), requires=libc))

    files = [needing("old.so", "GLIBC_2.9", "GLIBC_PRIVATE"), needing("né.so", "GLIBC_2.34")]
    assert demands(CUDA_12, others=files).describe()[0] == "needs glibc 2.34 or newer (for né.so)"
    files.append(needing("relr.so", "GLIBC_ABI_DT_RELR"))
    assert demands(CUDA_12, others=files).glibc == "2.36"


@pytest.mark.parametrize("version", ["", "9", "9 of sorts"])
@pytest.mark.parametrize("name", ["libcudnn_ops.so.9", "cudnn_ops64_9.dll"])
def test_cudnn_of_unknown_version_is_judged_by_its_own_code(tmp_path, demands, name, version):
    def pascal_with(targets):
        ops = library_with(tmp_path / name, fatbin(targets))
        return check(demands(CUDA_12, cudnn=version, others=[ops]), "sm_61")

    assert not pascal_with("sm_50 sm_60 sm_70 sm_80")
    assert "this cuDNN no longer supports it" in str(*pascal_with("sm_75 sm_80"))


@pytest.mark.parametrize(
    ("build", "gpu", "reason"),
    [
        ((CUDA_12,), "sm_61", "the provider has code for sm_61, but this cuDNN no longer"),
        ((CUDA_12,), "sm_52", "not compiled for sm_52"),
        ((CUDA_13, 13), "sm_61", "CUDA 13 needs sm_75 or newer"),
        ((CUDA_13, 13), "sm_130", "not compiled for sm_130"),
        ((CUDA_12, 11, "8.9.6"), "sm_120", "cuDNN 8 for CUDA 11 does not run on GPUs that came"),
        ((CUDA_12, 12, "8.9.6"), "sm_120", "cuDNN 8 for CUDA 12 does not run on GPUs that came"),
    ],
)
def test_unserved_gpu_has_its_reason(demands, build, gpu, reason):
    (finding,) = check(demands(*build), gpu, "sm_86")
    assert (finding.code, finding.severity) == ("gpu-not-served", "error")
    assert gpu in finding.message and "sm_86" not in finding.message
    assert reason in finding.details[0]


def test_cudnn_9_is_not_advised_for_a_provider_that_needs_8(demands):
    (finding,) = check(demands("sm_35 sm_50", 11, "8.9.6"), "sm_35")
    assert ">=9" not in finding.fix


def test_provider_with_no_readable_code_is_not_said_to_serve_or_to_fail(demands):
    unknown = demands("")
    assert "GPUs: unknown" in unknown.describe()[-1]
    assert not check(unknown, driver="535")
    (finding,) = check(unknown, "sm_86")
    assert finding.message.startswith("it is not known whether")


@pytest.mark.parametrize(
    ("os", "enough", "too_old"),
    [
        ("linux", ["525", "525.60", "525.60.13", "525.147.05", "1000"], ["520", "525.60.11"]),
        ("windows", ["525", "528", "528.33", "531.14"], ["520", "527", "528.02"]),
    ],
)
def test_branch_stands_for_its_releases_that_are_new_enough(demands, os, enough, too_old):
    build = demands(CUDA_12, os=os)
    assert [v for v in (*enough, *too_old) if check(build, driver=v, os=os)] == too_old


def test_ptx_raises_the_driver_only_for_the_gpus_that_need_it(demands):
    build = demands("sm_86 compute_90", os="windows")
    assert not check(build, "sm_86", driver="535", os="windows")
    (finding,) = check(build, "sm_86", "sm_90", driver="535", os="windows")
    assert finding.code == "driver-not-served"
    assert finding.details == ("the code for sm_90 (Hopper) needs driver 570 or newer",)
    assert "==1.23.2" in finding.fix


def test_driver_from_before_a_gpu_is_not_held_against_that_gpu(demands):
    assert not check(demands(CUDA_12), "sm_86", "sm_100", "sm_120", driver="535")


def test_build_of_nothing_but_ptx_needs_that_driver_for_any_gpu(demands):
    build = demands("compute_75")
    assert build.oldest_driver == "570"
    assert [finding.code for finding in check(build, driver="535")] == ["driver-not-served"]


def test_one_fix_serves_all_targets(demands):
    first, second = check(demands(CUDA_13, 13), "sm_61", driver="470")
    assert first.fix == second.fix and "==1.18.1" in first.fix


def test_targets_that_no_release_serves_get_no_pins(demands):
    build = demands(CUDA_13, 13)
    assert "one build for old GPUs and one for new" in check(build, "sm_52", "sm_120")[0].fix
    assert "no release" in check(build, "sm_35")[0].fix


def test_pins_have_a_wheel_for_the_python_in_use(demands):
    cuda_11, cuda_13 = demands(CUDA_12, 11, "8.9.6"), demands(CUDA_13, 13)
    assert "==1.23.2" in check(cuda_11, "sm_120", python=(3, 10))[0].fix
    fix = check(cuda_13, "sm_52", python=(3, 13))[0].fix
    assert fix.startswith("build with Python 3.12") and "pip" not in fix


def test_fix_is_spelled_for_whichever_installer_manages_the_environment(demands):
    (finding,) = check(demands(CUDA_12), "sm_61")
    fix = format_remedies(finding, Installer(uv=True, windows=False).commands).fix
    assert fix == 'uv pip install "nvidia-cudnn-cu12>=9,<9.11"'

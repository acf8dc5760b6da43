"""What the released providers demand, and that the pins which a refusal names do serve."""

import re
import shlex
import sys

import pytest

from ortbundle.catalog import gpus
from ortbundle.catalog.nvidia import Stack
from ortbundle.native.binary import read
from ortbundle.native.binary.fatbin import read_fatbins
from ortbundle.native.binary.folder import read_folder
from ortbundle.plan.checks.kernels import compute_support, list_release_kernels
from ortbundle.plan.checks.requirements import compute_requirements
from support.bundles import EXAMPLE
from support.environments import RELEASES, Environment, install_site

pytestmark = [pytest.mark.wheels, pytest.mark.slow]

CUDA_11 = [
    "native code: sm_52 to sm_89 (Maxwell to Ada)",
    "only PTX, compiled at first use, needs driver 520: sm_90 (Hopper)",
    "not served: sm_35 to sm_50 (Kepler to Maxwell), sm_100 (Blackwell) and newer",
]
STATED = {
    ("1.18", "linux"): ("2.27", "450.80.02", CUDA_11),
    ("1.18", "windows"): ("", "452.39", CUDA_11),
    ("1.26", "linux"): (
        "2.27",
        "525.60.13",
        [
            "native code: sm_75 to sm_90 (Turing to Hopper)",
            "only PTX, compiled at first use, needs driver 570: sm_100 (Blackwell) and newer",
            "not served: sm_35 to sm_70 (Kepler to Volta)",
        ],
    ),
    ("1.26", "windows"): (
        "",
        "528.33",
        [
            "native code: sm_75 (Turing), sm_86 to sm_89 (Ampere to Ada)",
            "only PTX, compiled at first use, needs driver 570: sm_90 (Hopper) and newer",
            "not served: sm_35 to sm_70 (Kepler to Volta), sm_80 (Ampere)",
        ],
    ),
    ("1.32", "linux"): (
        "2.28",
        "580",
        [
            "native code: sm_75 to sm_90 (Turing to Hopper), sm_120 (Blackwell)",
            "not served: sm_35 to sm_70 (Kepler to Volta), sm_100 to sm_110 (Blackwell), "
            "sm_121 (Blackwell) and newer",
        ],
    ),
    ("1.32", "windows"): (
        "",
        "580",
        [
            "native code: sm_75 to sm_89 (Turing to Ada), sm_120 (Blackwell)",
            "not served: sm_35 to sm_70 (Kepler to Volta), sm_90 to sm_110 (Hopper to Blackwell), "
            "sm_121 (Blackwell) and newer",
        ],
    ),
}
STACKS = {"1.18": Stack(11, 8), "1.26": Stack(12, 9), "1.32": Stack(13, 9)}


def provider_in(site):
    return read(next(site.glob("onnxruntime/capi/*providers_cuda*")))


@pytest.mark.parametrize(("release", "platform"), STATED)
def test_released_provider_demands(real_site, release, platform):
    site = real_site(release, platform)
    files = read_folder(site / "onnxruntime" / "capi")[0]
    files += [read(path) for path in site.glob("nvidia/cudnn/*/*cudnn_ops*") if path.suffix != ".h"]
    version = next(site.glob("nvidia_cudnn_*.dist-info")).name.split("-")[1]
    demands = compute_requirements(provider_in(site), STACKS[release], version, files)
    glibc, driver, lines = STATED[release, platform]
    assert (demands.glibc, demands.oldest_driver) == (glibc, driver)
    assert demands.describe()[-len(lines) :] == lines
    # A folder that another tool made has no record of cuDNN's version.
    assert compute_requirements(provider_in(site), STACKS[release], "", files) == demands


@pytest.mark.parametrize("platform", ["linux", "windows"])
@pytest.mark.parametrize("release", gpus.RELEASES, ids=lambda release: release.version)
def test_table_for_advice_agrees_with_the_wheel(scratch, release, platform):
    site = install_site(scratch, ["--no-deps", f"onnxruntime-gpu=={release.version}"], platform)
    real, listed = read_fatbins(provider_in(site)), list_release_kernels(release, platform)
    assert real and all(codes in real for codes in listed)
    assert compute_support(real, release.cuda, (), platform) == compute_support(
        listed, release.cuda, (), platform
    )


@pytest.mark.skipif(sys.version_info[:2] not in ((3, 11), (3, 12)), reason="a release has no wheel")
@pytest.mark.parametrize(
    ("release", "flags", "code", "then"),
    [
        ("1.26", "--gpu sm_61", "gpu-not-served", "1.26.0"),
        ("1.32", "--gpu gtx1080", "gpu-not-served", "1.26.0"),
        ("1.26", "--gpu gtx970", "gpu-not-served", "1.18.1"),
        ("1.32", "--min-driver 535", "driver-not-served", "1.26.0"),
        ("1.26", "--min-driver 470", "driver-not-served", "1.18.1"),
        ("1.18", "--gpu 8.6 --gpu 12.0", "gpu-not-served", "1.32.0"),
    ],
)
def test_named_pins_serve_what_the_build_could_not(scratch, release, flags, code, then):
    environment = Environment.create(scratch / "env", *RELEASES[release])
    build = ("ortbundle", "build", EXAMPLE / "app.py", "--dry-run", *flags.split())
    refusal = environment.run(*build, status=1).stderr
    assert f"error[{code}]" in refusal
    steps = re.findall(r"pip (\w+) (?:-y |--python \S+ )*(.+?)(?: &&|$)", refusal, re.MULTILINE)
    for verb, words in steps:
        getattr(environment, verb)(*shlex.split(words))
    served = environment.run(*build)
    assert f"onnxruntime-gpu {then}" in served.stdout and "native code: " in served.stdout
    assert "warning[" not in served.stderr

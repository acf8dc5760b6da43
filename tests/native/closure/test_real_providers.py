"""The closures of real CUDA providers, as read from their tables and from NVIDIA's documents."""

import os
import shutil

import pytest

from ortbundle.api import dependencies
from ortbundle.catalog import system
from ortbundle.env.index import Sources
from ortbundle.native.binary import read
from ortbundle.native.closure import source_closure

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.parametrize("platform", ["linux", "windows"]),
    pytest.mark.parametrize(
        "release", [pytest.param("1.18", marks=pytest.mark.slow), "1.26", "1.32"]
    ),
]

LINKED = {
    ("1.18", "linux"): "cublas cublasLt cudart cudnn cufft curand",
    ("1.18", "windows"): "cublas cublasLt cudart cudnn cufft onnxruntime_providers_shared",
    ("1.26", "linux"): "cublas cublasLt cudart cudnn cufft curand",
    ("1.26", "windows"): "cublas cublasLt cudart cudnn cufft onnxruntime_providers_shared",
    ("1.32", "linux"): "cublas cublasLt cuda cudart curand",
    ("1.32", "windows"): "cublas cublasLt onnxruntime_providers_shared",
}
ALWAYS = "cublas cublasLt cudart cudnn cufft nvrtc nvrtc-builtins onnxruntime_providers_shared"
CUDNN_8 = [f"cudnn_{part}_{use}" for part in ("ops", "cnn", "adv") for use in ("infer", "train")]
CUDNN_9 = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"


def stem(name):
    return name.removeprefix("lib").split(".")[0].split("64_")[0].split("_1")[0]


def provider(site):
    return next(site.glob("onnxruntime/capi/*onnxruntime_providers_cuda.*"))


def vendors(report):
    return [
        library
        for library in report.libraries
        if library.status != "system" and not system.is_msvc_runtime(library.name)
    ]


def test_the_closure_is_the_known_one(real_site, release, platform):
    site = real_site(release, platform)
    report = dependencies(provider(site))
    libraries = vendors(report)

    from_provider = [
        library
        for library in libraries
        if (provider(site), "linked") in ((edge.path, edge.how) for edge in library.needed_by)
    ]
    assert sorted(stem(lib.name) for lib in from_provider) == LINKED[release, platform].split()

    required = {*ALWAYS.split(), *LINKED[release, platform].split()}
    if release == "1.18":
        required |= {*CUDNN_8}
    else:
        required |= {"nvJitLink", *(f"cudnn_{part}" for part in CUDNN_9.split())}
    assert {stem(lib.name) for lib in libraries if lib.required} == required
    optional = set() if release == "1.18" else {"cudnn_ext", "cudnn_engines_tensor_ir"}
    assert {stem(lib.name) for lib in libraries if not lib.required} == optional

    shipped = {lib.wheel_path for lib in libraries if lib.status != "driver"}
    assert all(path and path.is_file() and path.is_relative_to(site) for path in shipped)
    assert {lib.status for lib in libraries} <= {"found", "wheel", "driver"}
    closure = source_closure([read(provider(site))], Sources([site]))
    assert {lib.path for lib in closure.libraries if lib.status == "wheel"} == shipped

    errors = {finding.code for finding in report.findings if finding.severity == "error"}
    assert errors <= {"msvc-runtime-missing"}


def test_each_needed_wheel_is_named_when_it_is_taken_away(real_site, release, platform, scratch):
    source = real_site(release, platform)
    wheels = Sources([source])
    needed = {lib.wheel for lib in vendors(dependencies(provider(source))) if lib.required}
    needed -= {None, "onnxruntime-gpu"}
    assert len(needed) >= 5

    for absent in sorted(needed):
        site = scratch / absent / "site-packages"
        for wheel in wheels.wheels:
            if wheel.name != absent and wheel.name.startswith(("nvidia", "onnxruntime")):
                shutil.copytree(wheel.info, site / wheel.info.name)
                for file in wheel.libraries:
                    (site / file.relative).parent.mkdir(parents=True, exist_ok=True)
                    os.link(file.path, site / file.relative)
        report = dependencies(provider(site))
        advice = [f for f in report.findings if f.fix.startswith("pip install")]
        assert {f.fix.split('"')[1].partition("==")[0] for f in advice} == {absent}
        # A toolkit on this machine may stand in for the wheel, and then that is what is said.
        assert {f.code for f in advice} <= {"library-missing", "not-from-a-wheel"}

"""An end user's cudart 12 beside a CUDA 13 app. All is real but the driver, which has no GPU.

So no model reaches cuDNN's front end, and the app calls the provider's look-up of cudart itself.
"""

import re
import shutil
import sys
from pathlib import Path

import pytest

from support import stand_ins
from support.bundles import EXAMPLE, probe, run_bare
from support.cudart import look_up_of
from support.environments import Environment, install_site, uv
from support.folders import linked_copy
from support.prerequisites import tool
from support.process import run

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs a Linux app"),
]
APP = Path(__file__).parents[2] / "support/apps/front_end.py"


@pytest.fixture(scope="module")
def theirs(module_scratch):
    site = install_site(module_scratch / "theirs", ["nvidia-cuda-runtime-cu12"], "linux")
    return site / "nvidia/cuda_runtime/lib"


def vendored(environment, folder):
    uv("venv", "--python", sys.executable, folder / "app")
    for pattern in ("onnxruntime*", "numpy*"):
        for part in environment.site.glob(pattern):
            linked_copy(part, Environment(folder / "app").site / part.name)
    options = ("--no-verify", "--exclude=cudnn,cufft")
    environment.run("ortbundle", "vendor", "app", *options, cwd=folder)
    return folder / "app/bin/python", APP


def frozen(environment, folder):
    shutil.copy(APP, folder / "app.py")
    options = ("--no-verify", "--exclude=cudnn,cufft")
    environment.run("ortbundle", "build", "app.py", *options, cwd=folder)
    return (folder / "dist/app/app",)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("release", "make"),
    [
        ("1.32.0", vendored),
        slow("1.30.0", frozen),
        slow("1.29.0", vendored),
        slow("1.28.0", frozen),
    ],
)
def test_provider_takes_the_bundles_cudart_and_others_get_theirs(release, make, theirs, scratch):
    environment = Environment.create(scratch / "env", f"onnxruntime-gpu[cuda,cudnn]=={release}")
    provider = environment.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    path = [stand_ins.absent_driver(scratch / "driver", provider), theirs]
    model = EXAMPLE.parents[1] / "src/ortbundle/verify/matmul.onnx"
    arguments = (model, str(look_up_of(provider)))

    unaided = (environment.scripts / "python", APP, *arguments)
    wheels = environment.site / "nvidia/cu13/lib"
    fault = run_bare(*unaided, library_path=[*path, wheels], status=None)
    assert "Multiple libcudart libraries found" in fault.stderr
    assert f'"front_end": "{theirs}' in fault.stdout if release >= "1.30" else fault.returncode < 0

    program = make(environment, scratch)
    for when in ((), ("before",), ("after",)):
        # With no GPU, the provider would not be loaded at all.
        report = probe(
            *program, *arguments, *when, library_path=path, env={"ORTBUNDLE_GPU": "force"}
        )
        assert re.search(r"/app/.*/nvidia/cu13/lib/libcudart.so.13$", report["front_end"])
        assert "Multiple libcudart" not in report.output
        assert not report["environment_changed"]
        if when:
            assert report["own"] == 12
        else:
            assert report["in_process"] == [report["front_end"]]


@pytest.mark.parametrize(
    ("release", "flags"),
    [("1.32.0", ()), slow("1.28.0", ()), slow("1.30.0", ("--no-stand-ins",))],
)
def test_vendored_program_takes_its_own_cudart(release, flags, theirs, scratch):
    environment = Environment.create(scratch / "env", f"onnxruntime-gpu[cuda,cudnn]=={release}")
    capi, folder = environment.site / "onnxruntime/capi", scratch / "app"
    folder.mkdir()
    (library := folder / "libonnxruntime.so.1").hardlink_to(next(capi.glob("libonnxruntime.so*")))
    rpath = "-Wl,--disable-new-dtags,-rpath,$ORIGIN"
    run(tool("gcc"), "-o", folder / "app", APP.with_suffix(".c"), library, rpath)
    trimming = ("--exclude=cudnn", "--waive=trimming-unguarded")
    environment.run("ortbundle", "vendor", folder, "--no-verify", *trimming, *flags)

    provider = folder / "libonnxruntime_providers_cuda.so"
    path = [stand_ins.absent_driver(scratch / "driver", provider), theirs]
    address = str(look_up_of(provider))
    guarded = run_bare(folder / ("app.sh" if flags else "app"), address, library_path=path)
    assert guarded.stdout == f"{folder}/libcudart.so.13\n"
    assert "Multiple libcudart" not in guarded.stderr

    (folder / "libcudart.so.12").unlink(missing_ok=True)
    fault = run_bare(folder / "app", address, library_path=path, status=None)
    assert "Multiple libcudart libraries found" in fault.stderr

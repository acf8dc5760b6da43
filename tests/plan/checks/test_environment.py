"""Each wrong environment is named, and the command that is printed cures it."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.bundles import EXAMPLE
from support.environments import PROJECT, RELEASES, Environment
from support.process import run

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.version_info < (3, 11), reason="these releases need Python 3.11"),
]

GPU_12, GPU_13 = "onnxruntime-gpu==1.26.0", "onnxruntime-gpu==1.32.0"
THREE_WHEELS = ("nvidia-cuda-runtime-cu12", "nvidia-cublas-cu12", "nvidia-cudnn-cu12")


def installing(*steps):
    def spoil(environment):
        for step in steps:
            environment.install(*([step] if isinstance(step, str) else step))

    return spoil


def then_uninstalling(name, *steps):
    def spoil(environment):
        installing(*steps)(environment)
        environment.uninstall(name)

    return spoil


def cutting_off(pattern):
    def spoil(environment):
        environment.install(*RELEASES["1.26"])
        library = next(environment.site.glob(pattern))
        library.unlink()
        library.write_bytes(b"")

    return spoil


def deleting_the_libraries(environment):
    environment.install(*RELEASES["1.32"])
    shutil.rmtree(environment.site / "nvidia")


CASES = {
    "no nvidia wheels": (installing(GPU_12), "wheels-missing", "1.26.0"),
    "none for a provider that loads by name": (installing(GPU_13), "wheels-missing", "1.32.0"),
    "only three wheels": (installing((GPU_12, *THREE_WHEELS)), "wheels-missing", "1.26.0"),
    "CUDA 13 on 12": (installing(RELEASES["1.26"], GPU_13), "wrong-cuda-major", "1.32.0"),
    "CUDA 12 on 13": (installing(RELEASES["1.32"], GPU_12), "wrong-cuda-major", "1.26.0"),
    "CUDA 11 on 12": (
        installing(RELEASES["1.26"], "onnxruntime-gpu==1.18.1"),
        "wrong-cuda-major",
        "1.18.1",
    ),
    "cuDNN 8": (installing(RELEASES["1.26"], "nvidia-cudnn-cu12<9"), "wrong-cudnn-major", "1.26.0"),
    "both cuDNNs": (installing(RELEASES["1.26"], "nvidia-cudnn-cu13"), "cudnn-conflict", "1.26.0"),
    "other cuDNN removed": (
        then_uninstalling("nvidia-cudnn-cu13", RELEASES["1.26"], "nvidia-cudnn-cu13"),
        "wheel-damaged",
        "1.26.0",
    ),
    "library cut off": (cutting_off("nvidia/cudnn/*/*cudnn_cnn*"), "wheel-damaged", "1.26.0"),
    "libraries deleted": (deleting_the_libraries, "wheel-damaged", "1.32.0"),
    "NumPy 2 on 1.17": (installing("onnxruntime-gpu==1.17.1"), "numpy-too-new", "1.17.1"),
    "module cut off": (cutting_off("onnxruntime/capi/*pybind11*"), "wheel-damaged", "1.26.0"),
    "CPU wheel too": (installing(GPU_12, "onnxruntime"), "mixed-onnxruntime", "1.26.0"),
    "CPU wheel removed": (
        then_uninstalling("onnxruntime", RELEASES["1.26"], "onnxruntime"),
        "wheel-damaged",
        "1.26.0",
    ),
    "CPU wheel instead": (
        installing(("onnxruntime==1.26.0", *THREE_WHEELS)),
        "no-cuda-provider",
        "1.26.0",
    ),
    "release with no extras removed": (
        then_uninstalling("onnxruntime", "onnxruntime-gpu==1.27.0", "onnxruntime"),
        "wheel-damaged",
        "1.27.0",
    ),
    "nothing": (installing(), "no-cuda-provider", ""),
}
#: Each has the code of another case, with a second release or a second way to spoil it.
REPEATS = {
    "CUDA 12 on 13",
    "CUDA 11 on 12",
    "other cuDNN removed",
    "libraries deleted",
    "module cut off",
    "release with no extras removed",
}


def dry_run(environment, status):
    return environment.run("ortbundle", "build", EXAMPLE / "app.spec", "--dry-run", status=status)


def doctor(environment, status, *options):
    return environment.run("ortbundle", "doctor", *options, cwd=environment.root, status=status)


def paste(label, message):
    """Run the lines that follow `fix:` or `or:` in a shell."""
    commands = re.search(rf"{label} (.*(\n {{7}}.*)*)", message)[1]
    path = os.pathsep.join([str(Path(find_uv_bin()).parent), os.environ["PATH"]])
    for command in commands.splitlines():
        run(command.strip(), shell=True, env={**os.environ, "PATH": path}, timeout=1500)


@pytest.mark.parametrize(
    "case", [pytest.param(c, marks=pytest.mark.slow) if c in REPEATS else c for c in CASES]
)
def test_printed_command_cures_the_environment_and_keeps_the_release(scratch, case):
    spoil, code, release = CASES[case]
    if release.startswith(("1.17", "1.18")) and sys.version_info >= (3, 13):
        pytest.skip("this release has no wheel for this Python")
    environment = Environment.create(scratch / "my env")
    spoil(environment)
    message = doctor(environment, 1).stdout
    assert f"error[{code}]" in message
    assert message[message.index("error[") : message.rindex("not fit")] in (
        dry_run(environment, 1).stderr
    )
    paste("fix:", message)
    cured = doctor(environment, 0).stdout
    assert f"ONNX Runtime: onnxruntime-gpu {release}" in cured
    assert "warning[" not in cured


@pytest.mark.slow
def test_environment_that_pip_made_gets_a_pip_command(scratch):
    environment = Environment(scratch / "env")
    run(sys.executable, "-m", "venv", environment.root)
    environment.install(*RELEASES["1.26"], "pyinstaller", "pefile", "pyelftools", "hatchling")
    environment.run("pip", "install", "--no-deps", "--no-build-isolation", PROJECT)
    environment.run("pip", "uninstall", "-y", "nvidia-cuda-runtime-cu12", "nvidia-nvjitlink-cu12")
    report = json.loads(doctor(environment, 1, "--json").stdout)
    assert (report["schema"], report["installer"], report["cuda"]) == (1, "pip", 12)
    (finding,) = report["findings"]
    assert "pip install" in finding["fix"]
    assert "uv" not in finding["fix"].split()
    paste("fix:", f"fix: {finding['fix']}")
    needs = json.loads(doctor(environment, 0, "--json").stdout)["needs"]
    assert needs and all(need["wheel"] for need in needs)


def test_package_that_pulled_in_the_cpu_wheel_is_named(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.26"])
    environment.install("onnxruntime")
    for name, requirements in {
        "speaker": b"not a requirement!\nRequires-Dist: ONNXRuntime (<2,>=1)",
        "optional": b"onnxruntime; extra == 'cpu'",
        "elsewhere": b"onnxruntime; sys_platform == 'darwin'",
        "content": b"onnxruntime-gpu",
        "damaged": b"\xff",
        "empty": None,
    }.items():
        info = environment.site / f"{name}-1.dist-info"
        info.mkdir()
        if requirements:
            (info / "METADATA").write_bytes(b"Requires-Dist: " + requirements)
    named = re.findall(r"(\S+) requires (\S+) by name", doctor(environment, 1).stdout)
    assert named == [("speaker", "onnxruntime")]


def test_wrong_major_names_both_sides_and_the_other_way_out_works(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.26"])
    environment.install(GPU_13)
    message = dry_run(environment, 1).stderr
    assert "onnxruntime-gpu 1.32.0 needs CUDA 13, but the installed wheels are CUDA 12" in message
    assert re.search(r"links \S*cublas\S*13\S*; nvidia-cublas-cu12 has \S*cublas\S*12", message)
    paste(" or:", message)
    assert "nvidia-cudnn-cu12" in dry_run(environment, 0).stdout


def test_both_cudnn_wheels_only_warn_while_the_right_files_are_on_top(scratch):
    environment = Environment.create(scratch / "env", "nvidia-cudnn-cu13")
    environment.install(*RELEASES["1.26"])
    assert "warning[cudnn-conflict]" in dry_run(environment, 0).stderr


@pytest.mark.parametrize(("extra", "cudnn"), [("cu12", "cudnn-cu12"), ("cu13", "cudnn-cu13")])
def test_extra_gives_an_environment_that_is_fit(scratch, extra, cudnn):
    environment = Environment.create(scratch / "env")
    environment.install("--editable", f"{EXAMPLE.parents[1]}[{extra}]")
    assert cudnn in dry_run(environment, 0).stdout


def test_environment_is_examined_without_importing_onnxruntime(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.26"])
    module = environment.site / "onnxruntime" / "__init__.py"
    module.unlink()
    module.write_text("raise SystemExit('imported')\n")
    shutil.rmtree(module.with_name("__pycache__"), ignore_errors=True)
    assert "the CUDA provider" in dry_run(environment, 0).stdout

"""The window example, frozen with a GPU pack: the real ONNX Runtime and a miniature CUDA."""

import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import stand_ins
from support.bundles import RIGHT_RESULT, manifest_of, with_settings
from support.dpkg import Root, control_of, validate_desktop_entries
from support.environments import PROJECT
from support.fallback import messages
from support.prerequisites import tool
from support.process import ortbundle, run
from support.server import Server

pytestmark = pytest.mark.wheels
CUFFT = "nvidia/cufft/lib/libcufft.so.11"
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
# The program runs a test's code, with the example as the module `app`.
MAIN = """import multiprocessing, os, app
multiprocessing.freeze_support()
exec(os.environ["CODE"])
"""
SESSION = """import numpy, onnxruntime as ort, sys
model, cuda = sys._MEIPASS + "/model.onnx", ["CUDAExecutionProvider"]
image = numpy.arange(16, dtype=numpy.float32).reshape(1, 1, 4, 4)
session = ort.InferenceSession(model, providers=cuda)
print(session.run(None, {"image": image})[0].ravel().round().astype(int).tolist())
"""
NO_FALLBACK = """
import ortbundle.runtime
for call in (
    lambda: ort.OrtValue.ortvalue_from_numpy(image, "cuda", 0),
    lambda: ort.InferenceSession(model, providers=cuda, enable_fallback=0),
    lambda: session.set_providers(cuda),
):
    try:
        call()
    except ortbundle.runtime.CudaUnavailable as error:
        print(error.problem.code)
ort.InferenceSession(model)
"""
# It presses Download, then Cancel once the bar has moved, then Download again.
USER = """import tkinter
def steps(window):
    while "download" not in window.children:
        yield
    label, bar, button = map(window.children["download"].children.get, ("label", "bar", "button"))
    print(label["text"])
    button.invoke()
    while not bar["value"]:
        yield
    print(button["text"], bar["value"] < bar["maximum"], label["text"])
    button.invoke()
    while button["text"] == "Cancel":
        yield
    print(label["text"], app.ortbundle.runtime.gpu_pack().installed)
    button.invoke()
def mainloop(window):
    def act(user):
        if next(user, "done") != "done":
            window.after(10, act, user)
    act(steps(window))
    tkinter.Misc.mainloop(window)
tkinter.Tk.mainloop = mainloop
app.main()
"""


def link_cufft(site):
    """Have the miniature provider import from cuFFT, as the real one does."""
    cufft = stand_ins.library(site / CUFFT, "int cufftCreate(void) { return 0; }")
    stand_ins.record(site, "nvidia-cufft-cu12", "11.4", [cufft])
    jit = stand_ins.library(site / "nvidia/nvjitlink/lib/libnvJitLink.so.12")
    stand_ins.record(site, "nvidia-nvjitlink-cu12", "12.9", [jit])
    linked = [next(site.glob(f"nvidia/*/lib/lib{n}.so.*")) for n in ("cublas", "cudart", "cudnn")]
    source = "int cufftCreate(void); int plan(void) { return cufftCreate(); }"
    stand_ins.library(site / PROVIDER, source, needs=[*linked, cufft])


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    link_cufft(miniature.site)
    folder = shutil.copytree(PROJECT / "examples/window", module_scratch / "project")
    (folder / "main.py").write_text(MAIN)
    spec = folder / "app.spec"
    spec.write_text(spec.read_text().replace("app.py", "main.py"))
    with Server(folder / "served") as server:
        options = ("--gpu-pack", "--gpu-pack-url", server.url, "--model=model.onnx", "--no-verify")
        miniature.run("ortbundle", "build", "app.spec", *options, cwd=folder)
        miniature.run("ortbundle", "pack", "dist/window", "-o", "served/app.tar.zst", cwd=folder)
        yield SimpleNamespace(server=server, program=folder / "dist/window/window")


@pytest.fixture
def start(built, machine, tmp_path):
    def start(code, *arguments, driver=None, screen=(), **options):
        env = {"CODE": code, "HOME": str(tmp_path), "LD_LIBRARY_PATH": str(driver or machine(86))}
        env |= {"PATH": os.defpath, "ORT_DISABLE_TELEMETRY": "1"}
        return run(*screen, built.program, *arguments, env=env, timeout=120, **options)

    return start


@pytest.mark.parametrize(
    ("mode", "gpus", "cuda", "code"),
    [
        ("ask", [86], 13000, "pack-not-installed"),
        ("manual", [86], 13000, "pack-not-installed"),
        ("auto", [86], 11080, "driver-too-old"),
        ("auto", [], 13000, "no-device"),
    ],
)
def test_session_without_a_pack_gets_the_cpu_and_one_message(
    built, start, machine, mode, gpus, cuda, code
):
    with with_settings(built.program.with_name("_internal"), gpu_pack_install=mode):
        result = start(SESSION + NO_FALLBACK, driver=machine(*gpus, cuda=cuda))
    assert result.stdout.splitlines() == [str(RIGHT_RESULT), code, code, code]
    assert messages(result.stderr) == [result.stderr.strip()] and f"({code})" in result.stderr


def test_deb_is_as_small_as_the_archive_and_installs_an_app_that_runs(built, machine, tmp_path):
    app, served = built.program.parent, built.server.folder
    *zips, deb, _ = ortbundle("pack", app, "--installer", "-o", tmp_path).stdout.splitlines()
    assert {Path(path).name for path in zips} == {path.name for path in served.glob("*.zip")}
    assert Path(deb).stat().st_size <= 1.1 * (served / "app.tar.zst").stat().st_size
    assert "libstdc++6" in control_of(deb)["Depends"]

    root = Root(tmp_path / "root")
    root.dpkg("--install", deb)
    (entry,) = validate_desktop_entries(root.path)
    assert entry.name == "com.example.window.desktop"
    env = {"CODE": SESSION, "HOME": str(tmp_path), "LD_LIBRARY_PATH": str(machine(86))}
    assert run(root.path / "usr/bin/window", env=env).stdout == f"{RIGHT_RESULT}\n"
    root.dpkg("--remove", "window")
    assert root.files() == set()


def test_frozen_app_takes_onnxruntime_and_its_libraries_from_the_pack(start):
    start("", "--ortbundle-gpu", "install")
    folder = json.loads(start("", "--ortbundle-gpu", "status", "--json").stdout)["pack"]["folder"]
    maps = start(f"{SESSION}print(open('/proc/self/maps').read())").stdout.splitlines()
    native = {line.split()[-1] for line in maps if "onnxruntime_pybind" in line or "libcu" in line}
    ours = {path for path in native if not path.endswith("libcuda.so.1")}
    assert len(ours) > 5 and all(path.startswith(folder) for path in ours)


def test_stand_in_of_a_pack_costs_no_download_loads_and_is_called_what_it_is(built, start):
    start("", "--ortbundle-gpu", "install")
    pack = json.loads(start("", "--ortbundle-gpu", "status", "--json").stdout)["pack"]
    assert [a["name"] for a in pack["archives"] if re.search("cufft|nvjit", a["name"])] == []
    call = "import ctypes; print(ctypes.CDLL('libcufft.so.11').cufftCreate())"
    assert start(SESSION + call).stdout.splitlines() == [str(RIGHT_RESULT), "16"]

    files = manifest_of(Path(pack["folder"]))["files"]
    assert [file["path"] for file in files if file.get("stand_in")] == [CUFFT]
    (sbom,) = built.program.parent.rglob(f"{pack['id']}.cdx.json")
    names = [component["name"] for component in json.loads(sbom.read_text())["components"]]
    assert "ortbundle stand-ins" in names and "nvidia-cufft-cu12" not in names
    # The miniature provider is no provider, so it does not load.
    report = json.loads(ortbundle("verify", built.program, "--json", "--waive=load-failed").stdout)
    assert [f["details"] for f in report["findings"] if f["code"] == "stand-ins"] == [[CUFFT]]


def test_installer_adds_no_import_to_the_start_of_the_app(start):
    """PyInstaller has runtime hooks that import a package as soon as it is frozen in."""
    imported = start("import sys; print(*sys.modules)").stdout.split()
    assert "ortbundle._app.packs.manager" in imported
    assert not {"setuptools", "filelock", "urllib3", "ssl"}.intersection(imported)


def test_trial_of_a_new_pack_goes_as_far_as_loading_the_provider(start, tmp_path):
    start("", "--ortbundle-gpu", "install")
    (path,) = tmp_path.rglob("libonnxruntime_providers_cuda.so")
    size = path.stat().st_size
    stand_ins.library(path, "__attribute__((constructor)) void f(void) { __builtin_trap(); }")
    os.truncate(path, size)
    result = start(SESSION)
    assert result.stdout == f"{RIGHT_RESULT}\n" and "crashed with signal" in result.stderr


def test_exception_after_the_packs_extension_has_loaded_still_leaves_a_working_app(start, tmp_path):
    start("", "--ortbundle-gpu", "install")
    start("import onnxruntime")
    (path,) = tmp_path.rglob("onnxruntime_inference_collection.py")
    path.write_bytes(b"?" * path.stat().st_size)
    result = start(SESSION)
    assert result.stdout == f"{RIGHT_RESULT}\n"
    (message,) = messages(result.stderr)
    assert "SyntaxError" in message and message.endswith("(pack-set-aside)")


def test_window_example_offers_the_pack_with_a_bar_and_a_cancel_button(built, start, tmp_path):
    built.server.rate = 5_000_000
    try:
        screen = (tool("xvfb-run"), "--auto-servernum")
        offer, under_way, cancelled = start(
            USER, tmp_path / "shown", screen=screen
        ).stdout.splitlines()[:3]
    finally:
        built.server.rate = None
    assert offer.endswith("MB from 127.0.0.1.")
    assert under_way.startswith("Cancel True") and under_way.endswith("s left")
    assert cancelled.startswith("Cancelled.") and cancelled.endswith("False")
    shown = (tmp_path / "shown").read_text()
    assert shown.startswith("Result: [207.0") and "not installed" not in shown
    assert list(tmp_path.rglob("ortbundle-gpu/cuda12-*"))

"""A portable app has the CPU build of torch, and its pack the CUDA build. Both are stand-ins."""

import shutil
import sys

import pytest

from ortbundle.build.collect.portable.dependencies import install_dependencies
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.workspace import Workspace
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from support import portable, stand_ins, uv_projects
from support.bundles import run_bare
from support.environments import uv
from support.process import ortbundle
from support.projects import write
from support.released import inputs
from support.released.binaries import elf
from support.resolving import App, list_versions, read_notes
from support.server import Server

CUDART = "nvidia-cuda-runtime-cu12"
#: How uv's manual has a project choose between the builds.
EXTRAS = """[project.optional-dependencies]
cpu = ["torch==2.9.0+cpu"]
cu128 = ["torch==2.9.0+cu128"]
[tool.uv]
conflicts = [[{ extra = "cpu" }, { extra = "cu128" }]]
"""
TORCH = """import ctypes, os
from torch.version import __version__
for name in os.listdir(folder := os.path.join(os.path.dirname(__file__), "lib")):
    ctypes.CDLL(os.path.join(folder, name))
"""
MAIN = """def main():
    import onnxruntime, torch
    mapped = {line.split()[-1] for line in open("/proc/self/maps") if "cudart" in line}
    print(torch.__version__, *mapped)
"""


def publish_torch(index):
    cudart = {"nvidia/cuda_runtime/lib/libcudart.so.12": elf("libcudart.so.12")}
    uv_projects.wheel(index, CUDART, "12.0.0.1", files=cudart)
    for label in ("cpu", "cu128"):
        version, requires = f"2.9.0+{label}", []
        files = {"torch/__init__.py": TORCH, "torch/version.py": f"__version__ = {version!r}"}
        files["torch/lib/libtorch_cpu.so"] = elf("libtorch_cpu.so")
        if label != "cpu":
            files["torch/lib/libtorch_cuda.so"] = elf("libtorch_cuda.so", ["libcudart.so.12"])
            requires = [f"{CUDART}==12.0.0.1"]
        uv_projects.wheel(index, "torch", version, requires, files)


@pytest.fixture
def app(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    publish_torch(app.index)
    files = {"onnxruntime/__init__.py": "", f"onnxruntime/capi/{inputs.MODULE}": elf("module")}
    app.publish("onnxruntime", "1.26.0", files=files)
    return app


def plan_packs(app, **settings):
    """Return the app's resolved dependencies, and the version of torch in each pack."""
    settings |= {"gpu_pack": True, "gpu_pack_url": ("http://127.0.0.1",)}
    resolved = app.resolve(using=install_dependencies, **settings)
    workspace = Workspace(app.work, app.root / "dist", app.root, print, False, False)
    early_plans = EarlyPlans(resolved.environment, Reporter(print, print), ["torch"])
    plans = early_plans.predict(Settings(**settings), workspace)
    assert all([file.name for file in plan.files] == ["libcudart.so.12"] for plan in plans)
    return resolved, [{file.version for file in plan.package} for plan in plans]


@pytest.mark.parametrize(
    ("dependencies", "extras"), [(["torch"], ()), ([], ("cpu",)), ([], ("cu128",))]
)
def test_cuda_build_of_the_lock_file_goes_into_the_pack(app, dependencies, extras):
    app.project(["onnxruntime", *dependencies], EXTRAS)
    app.uv("lock")
    resolved, packs = plan_packs(app, extras=extras)
    assert list_versions(resolved) == {"onnxruntime": "1.26.0", "torch": "2.9.0+cpu"}
    assert packs == [{"2.9.0+cu128"}]
    assert "has the extra cpu, and leaves cu128 to GPU packs" in read_notes(resolved)


def test_extras_that_the_app_does_not_ask_for_bring_no_torch(app):
    app.project(["onnxruntime"], EXTRAS)
    app.uv("lock")
    resolved = app.resolve(using=install_dependencies, gpu_pack=True)
    assert "torch" not in list_versions(resolved) and not resolved.environment.cuda_builds


def test_without_packs_the_chosen_extra_ships(app):
    app.project(["onnxruntime"], EXTRAS)
    app.uv("lock")
    assert app.installed(using=install_dependencies, extras=("cu128",))["torch"] == "2.9.0+cu128"


@pytest.mark.parametrize("entry", ["torch==2.9.0+cu128", "torch==2.9.0"])
def test_cuda_build_of_the_setting_goes_into_the_pack(app, entry):
    app.project(["onnxruntime", "torch==2.9.0+cpu"])
    assert plan_packs(app, gpu_pack_extra=(entry,))[1] == [{"2.9.0+cu128"}]


@pytest.mark.parametrize(
    ("dependencies", "extra", "words"),
    [
        (["torch==2.9.0+cu128"], (), "depend on the CPU build of torch"),
        (["torch==2.9.0+cpu"], ("torch==2.9.0+cpu",), "which is not a build for CUDA"),
        ([], ("torch==2.9.0+cu128",), "which the app does not have"),
    ],
)
def test_anything_but_a_pair_is_refused(app, dependencies, extra, words):
    app.project(["onnxruntime", *dependencies])
    with pytest.raises(Fault, match=words):
        plan_packs(app, gpu_pack_extra=extra)


@pytest.mark.slow
@pytest.mark.parametrize("named_in", ["lock", "setting"])
def test_built_app_imports_the_build_that_suits_the_machine(scratch, monkeypatch, named_in):
    (index := scratch / "index").mkdir()
    publish_torch(index)
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    torch = "torch==2.9.0+cpu" if named_in == "setting" else "torch==2.9.0"
    head = '[project]\nname = "app"\nversion = "1"\nrequires-python = "==3.11.*"\n'
    head += f'dependencies = {[portable.CPU_RUNTIME, torch]}\nscripts = {{ app = "app:main" }}\n'
    project = write(scratch / "project", {"app.py": MAIN, "pyproject.toml": head})
    options = ["--gpu-pack-extra=torch==2.9.0+cu128"]
    if named_in == "lock":
        write(project, {"pyproject.toml": head + EXTRAS})
        uv("lock", "--project", project, "--python", sys.executable)
        options = []

    with Server(scratch / "release") as server:
        options += ["--gpu-pack", f"--gpu-pack-url={server.url}", "--gpu-pack-install=auto"]
        assert "level reached: load" in portable.build(project, ".", *options).stdout
        ortbundle("pack", project / "dist/app", "-o", server.folder)
        app = (project / "dist/app").rename(scratch / "app")
        shutil.rmtree(project)
        assert not [*app.rglob("libtorch_cuda*"), *app.rglob("libcudart*")]
        home = {"HOME": str(scratch / "home")}
        assert run_bare(app / "app", env=home).stdout == "2.9.0+cpu\n"
        driver = stand_ins.driver(scratch / "driver")
        version, cudart = run_bare(app / "app", library_path=[driver], env=home).stdout.split()
    assert version == "2.9.0+cu128" and cudart.startswith(home["HOME"])

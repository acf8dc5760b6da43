"""The real Windows wheels of the other providers meet the simulated loader. No DLL is run."""

import functools
import shutil
import types
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from ortbundle.build.packs import plan_pack
from ortbundle.build.write import gpu_packs
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.metadata import generate_metadata
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.model import Role
from ortbundle.plan.planner import make_plan
from support import pe
from support.environments import install_site
from support.providers import CPU, DIRECTML, RTX, RTX_MODULE, WEBGPU, WEBGPU_MODULE
from support.simulated_windows.folders import AWKWARD, App, portable, with_python
from support.simulated_windows.internals import module
from support.simulated_windows.loader import ALTERED_SEARCH_PATH
from support.windows import lane
from support.windows.folders import CAPI, MODULE, SITE

pytestmark = pytest.mark.wheels
WHEELS = {"cpu": (CPU,), "directml": (DIRECTML,), "plug-ins": (CPU, WEBGPU, RTX)}
#: What each provider's code opens by name: the strings of its DLL say so.
OPENS = {WEBGPU_MODULE: ["dxil.dll", "dxcompiler.dll"], RTX_MODULE: []}
AMD = r"PCI\VEN_1002&DEV_73BF&SUBSYS_0E3A1002&REV_C1\6&1&0&00000008"
VIRTUAL = r"PCI\VEN_15AD&DEV_0405&SUBSYS_040515AD&REV_00\3&1&0&78"


@pytest.fixture(scope="module")
def sites(module_scratch):
    return functools.cache(
        lambda kind: install_site(module_scratch / kind, WHEELS[kind], "windows")
    )


@pytest.fixture
def python(windows, sites, kind):
    return portable(windows, sites(kind))


def plant(windows, decoy, paths):
    for folder in (windows.system32, windows.on_path, windows.current):
        for path in paths:
            shutil.copy(decoy, folder / Path(path).name)


@pytest.fixture
def nvml(windows, scratch):
    exports = ["nvmlErrorString", "nvmlInit_v2", "nvmlShutdown", "nvmlSystemGetDriverVersion"]
    pe.dll(windows.system32 / "nvml.dll", exports=exports)


def use_onnxruntime(process, capi):
    """Load its module, tell our runtime of the import, and have it load what it delays."""
    extension = process.import_extension(capi / MODULE)
    libraries = module("_app.boot.libraries")
    module("_app.startup").patch_onnxruntime(types.ModuleType("onnxruntime"), libraries.current)
    process.loader.bind(extension.delayed)


def use_plug_in(process, package):
    """Import its package, whose own code is left out, and load it as ONNX Runtime would."""
    module("_app.startup").import_plug_in(types.ModuleType(package.name), lambda _: None)
    (library,) = package.glob("onnxruntime_providers_*.dll")
    process.loader.bind(process.loader.load(str(library), ALTERED_SEARCH_PATH).delayed)
    for name in OPENS[package.name]:
        process.loader.load(name)


@pytest.mark.parametrize("kind", WHEELS)
def test_folder_holds_closure_and_its_copies_win(windows, python, decoy, nvml, kind):
    if kind == "cpu":
        assert "no-cuda-provider" in windows.ortbundle("vendor", python, status=1).stderr
    windows.ortbundle("vendor", python, "--no-verify", *["--no-cuda"] * (kind == "cpu"))
    app = App(python.rename(windows.top / AWKWARD))
    theirs = [path for row in app.manifest["providers"] for path in row.get("files", ())]
    assert len(theirs) == {"cpu": 0, "directml": 1, "plug-ins": 8}[kind]
    plant(windows, decoy, [*theirs, *app.manifest["load_at_start"]])
    assert windows.verify(app.root)["level"] == "closure"

    for start in (app.start, app.start_frozen):
        process = start(windows)
        process.loader.load(str(app.root / "python311.dll"))
        use_onnxruntime(process, app.capi)
        for package in filter(Path.is_dir, (app.root / SITE / name for name in OPENS)):
            use_plug_in(process, package)
        outside = [path.name for path in process.loaded if not path.is_relative_to(app.root)]
        assert outside == ["nvml.dll"] * (kind == "plug-ins")
        by_path = {"tensorrt_plugins.dll", "cudart64_13.dll"}
        wanted = {"msvcp140.dll", *(Path(path).name for path in theirs)} - by_path
        assert {path.name for path in process.loaded} >= wanted
        process.end()
    for path in (*theirs, "msvcp140.dll"):
        aside = (app.root / path).rename(windows.top / "aside")
        findings = windows.verify(app.root, status=1)["findings"]
        aside.rename(app.root / path)
        assert f"{path} is missing" in [finding["message"] for finding in findings]


@pytest.mark.parametrize("kind", ["directml"])
def test_program_folder_that_lacks_directml_is_told_so_and_gets_it(windows, python, decoy, sites):
    folder, site = windows.top / "program", sites("directml")
    folder.mkdir()
    shutil.copy(site / CAPI / "onnxruntime.dll", folder)
    shutil.copy(python / "python.exe", folder / "app.exe")
    shutil.copy(python / "python311.dll", folder)
    plant(windows, decoy, ["DirectML.dll"])
    assert "DirectML.dll" in windows.ortbundle("vendor", folder, status=1).stderr
    windows.ortbundle("vendor", folder, "--from", site)
    assert (folder / "DirectML.dll").stat().st_size == (site / CAPI / "DirectML.dll").stat().st_size
    assert windows.verify(folder)["level"] == "closure"


def hashed(files):
    return {file: copy_and_hash(file.source, None) for file in files}


@pytest.fixture
def frozen(windows, sites, real_site, nvml):
    """Lay out an app with packs as a build would, as PyInstaller cannot. CUDA's is not hashed."""
    app, msvc = windows.top / AWKWARD, (lane.msvc_runtime(lane.NEW_RUNTIME),)
    settings = Settings(gpu_pack=True, gpu_pack_url=("http://127.0.0.1:9",))
    settings = replace(settings, gpu_pack_install="manual")
    own, cuda, directml = (
        replace(Environment.of([site]), dll_folders=msvc)
        for site in (sites("cpu"), real_site("1.32", "windows"), sites("directml"))
    )
    planned = plan_pack(directml, settings)
    pack, _, files = gpu_packs.describe(planned, hashed(planned.files + planned.package), None)
    (archive,) = (archive for archive in pack.archives if archive.urls)
    with zipfile.ZipFile(windows.current / archive.name, "w") as zip_file:
        for member in archive.members:
            zip_file.write(sites("directml") / member.path, member.path)
    packs = (gpu_packs.outline_pack(plan_pack(cuda, settings), "0"), pack)
    plan = make_plan(own, settings, role=Role.APP_WITH_PACKS)
    files |= generate_metadata(plan, hashed(plan.files), (), packs, "demo") | {
        "base_library.zip": b""
    }
    files |= {file.path: file.source.read_bytes() for file in plan.files}
    files[f"{CAPI}/{MODULE}"] = (sites("cpu") / CAPI / MODULE).read_bytes()
    for path, content in files.items():
        (app / "_internal" / path).parent.mkdir(parents=True, exist_ok=True)
        (app / "_internal" / path).write_bytes(content)
    with_python(app / "_internal", sites("cpu"), sites("directml"))
    (app / "_internal/python.exe").rename(app / "app.exe")
    return app


def test_one_app_takes_cuda_on_nvidias_cards_and_directml_on_the_others(windows, frozen, decoy):
    def start(gpus, adapters):
        process = windows.start(frozen / "app.exe")
        process.functions.gpus, process.functions.adapters = gpus, adapters
        return process.as_frozen(frozen / "_internal", "_app.packs.startup")

    assert "CUDA 13" in start([86], [AMD]).runtime.gpu_pack().title
    assert "DirectML" in start([61], []).runtime.gpu_pack().title
    assert start([], [VIRTUAL]).runtime.gpu_pack() is None

    process = start([], [VIRTUAL, AMD])
    plant(windows, decoy, ["DirectML.dll"])
    packs = module("_app.boot.libraries").packs
    packs.install(lambda _: None, [str(windows.current)], fetch=False)
    pack = Path(packs.choose().root)
    process.loader.load(str(frozen / "_internal/python311.dll"))
    use_onnxruntime(process, pack / CAPI)
    assert pack / CAPI / "DirectML.dll" in process.loaded
    assert windows.system32 / "DirectML.dll" not in process.loaded
    assert [each["level"] for each in windows.verify(frozen)["packs"]] == [None, "closure"]

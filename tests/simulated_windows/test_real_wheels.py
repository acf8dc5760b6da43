"""The real DLLs of CUDA 12 and 13 meet the simulated loader. They are read, and never run."""

import mmap
import re
import shutil
from pathlib import Path

import pefile
import pytest

from support.simulated_windows import internals, nvidia
from support.simulated_windows.folders import AWKWARD, App, portable, strangers
from support.simulated_windows.loader import read_tables
from support.windows.folders import CAPI, SITE

pytestmark = [pytest.mark.wheels, pytest.mark.parametrize("release", ["1.26", "1.32"])]
NOT_NEEDED = re.compile(r"\.alt\.|nvblas|cufftw|curand|tensorrt|onnxruntime\.dll")
#: The order with which commit 756c0a7 reached *load* under Wine, for CUDA 12.
ORDER = """
    vcruntime140 vcruntime140_1 vcruntime140_threads msvcp140 msvcp140_1 msvcp140_2
    msvcp140_atomic_wait msvcp140_codecvt_ids cublasLt cublas cudart cudnn cudnn_graph cudnn_ops
    cudnn_adv cudnn_cnn cudnn_engines_precompiled cudnn_engines_runtime_compiled
    cudnn_engines_tensor_ir cudnn_ext cudnn_heuristic cufft nvJitLink nvrtc-builtins nvrtc
"""


def needed_dlls(site):
    everything = (*site.glob("nvidia/**/*.dll"), *site.glob(f"{CAPI}/*.dll"))
    return [path for path in everything if not NOT_NEEDED.search(path.name)]


@pytest.fixture
def site(real_site, release):
    return real_site(release, "windows")


@pytest.fixture
def python(windows, site):
    return portable(windows, site)


def test_every_import_and_every_name_that_is_opened_is_the_bundles(
    windows, python, site, decoy, release
):
    windows.ortbundle("vendor", python, "--no-verify")
    app, dlls = App(python.rename(windows.top / AWKWARD)), needed_dlls(site)
    names = [path.name for path in dlls]
    for folder in (windows.system32, windows.on_path, windows.current):
        for name in (*names, *app.manifest["load_at_start"]):
            shutil.copy(decoy, folder / name)
    assert windows.verify(app.root)["level"] == "closure"

    for start in (app.start, app.start_frozen):
        process = start(windows)
        if start == app.start_frozen:
            # The bootloader has loaded it.
            process.loader.load(str(app.root / "python311.dll"))
        assert strangers(process, app, names) == []
        assert {path.name for path in process.loaded} >= set(names)
        order = [nvidia.stem(Path(name).name) for name, _ in process.requests]
        assert {flags for _, flags in process.requests} == {0x1100}
        if release == "1.26":
            assert [stem for stem in order if stem in ORDER.split()] == ORDER.split()
        else:
            internals.hide_other_cudart("1.32.0", 13)
            memory = process.loader.load("onnxruntime_providers_cuda.dll").memory
            assert b"cudart64_12.dll\0" not in memory and b"cudart64_13.dll\0" in memory
        process.end()


def test_stand_in_serves_the_provider_that_links_cufft_when_it_is_asked_for(
    windows, python, site, decoy, release
):
    for path in [*python.rglob("cufft*.dll"), *python.rglob("nvJitLink*.dll")]:
        path.unlink()
    for info in [*python.glob(f"{SITE}/nvidia_cufft*"), *python.glob(f"{SITE}/nvidia_nvjitlink*")]:
        shutil.rmtree(info)
    options = ("vendor", python, "--from", site, "--exclude", "cufft", "--no-verify")
    if release == "1.26":
        assert "add --stand-ins" in windows.ortbundle(*options, status=1).stderr
    windows.ortbundle(*options, "--stand-ins")
    app = App(python.rename(windows.top / AWKWARD))
    ours = [app.root / file["path"] for file in app.manifest["files"] if file.get("stand_in")]
    assert [path.name for path in ours] == (["cufft64_11.dll"] if release == "1.26" else [])
    assert windows.verify(app.root)["level"] == "closure"
    shutil.copy(decoy, windows.system32 / "cufft64_11.dll")
    process = app.start(windows)
    names = [path.name for path in needed_dlls(site) if not re.match("cufft|nvJit", path.name)]
    assert strangers(process, app, names) == []
    assert [path for path in process.loaded if "cufft" in path.name] == ours
    process.end()
    windows.ortbundle("vendor", app.root, "--remove")
    assert not list(app.root.rglob("cufft*.dll"))


def strings_ending_in_dll(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for section in pefile.PE(data=data, fast_load=True).sections:
            at, end = section.PointerToRawData, section.PointerToRawData + section.SizeOfRawData
            while (
                section.Name.startswith(b".rdata") and (at := data.find(b".dll", at + 1, end)) > 0
            ):
                yield re.search(rb"[\w%-]*\.dll$", data[at - 60 : at + 4])[0].decode()


def test_simulation_opens_every_library_of_the_wheels_that_a_real_dll_names(site):
    dlls = needed_dlls(site)
    names = [path.name for path in dlls]
    stems, mentioned = set(map(nvidia.stem, names)), set()
    for path in dlls:
        _, imports, delayed = read_tables(path)
        linked = set(map(nvidia.stem, (*imports, *delayed, path.name)))
        named = {nvidia.stem(text.replace("%d", "0")) for text in strings_ending_in_dll(path)}
        opened = set(map(nvidia.stem, nvidia.opened_by(path.name, names)))
        assert (named & stems) - linked <= opened, path.name
        mentioned |= named
    assert {stem for opened in nvidia.OPENS.values() for stem in opened} <= mentioned

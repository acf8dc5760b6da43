"""`ortbundle vendor` and `verify` on Windows folders. The files are read, and never run."""

import shutil

import pytest

from support import pe
from support.bundles import manifest_of
from support.folders import linked_copy, snapshot, vendor, verify
from support.prerequisites import tool
from support.process import ortbundle, run
from support.windows import lane, small_wheels
from support.windows.folders import CAPI, LINKED, MODULE, SITE, sign, small_embedded, small_site

pytestmark = pytest.mark.wheels


@pytest.fixture(scope="module")
def wheels(module_scratch):
    return small_site(module_scratch / "wheels", module_scratch / "built")


@pytest.fixture(scope="module")
def sources(wheels):
    return "--from", wheels, "--from", lane.msvc_runtime(lane.NEW_RUNTIME)


@pytest.fixture
def embedded(wheels, scratch):
    return small_embedded(scratch / "embedded", wheels)


def test_embedded_python_passes_the_closure_signed_or_not(embedded, sources):
    (embedded / "vcruntime140.dll").rename(embedded / "VCRUNTIME140.dll")
    before = snapshot(embedded)
    result = vendor(embedded, *sources)
    assert "level reached: closure" in result.stdout
    assert "VCRUNTIME140.dll 14.29" in result.stderr
    after = snapshot(embedded)
    assert before.items() <= after.items() and "vcruntime140.dll" not in after
    assert {"msvcp140.dll", f"{SITE}/{CAPI}/_ld_preload/__init__.py"} <= after.keys()
    loaded = {path.rpartition("/")[2] for path in manifest_of(embedded)["load_order"]}
    assert loaded == set(small_wheels.NEEDED)

    for file in manifest_of(embedded)["files"]:
        sign(embedded / file["path"])
    assert verify(embedded)["level"] == "closure"
    vendor(embedded, "--remove")
    assert snapshot(embedded).keys() == before.keys()


def test_dll_of_another_major_is_named_though_it_needs_what_is_not_there(embedded, sources):
    vendor(embedded, *sources, "--no-verify")
    (cublas,) = embedded.rglob("cublas64_12.dll")
    cublas.unlink()
    pe.dll(cublas, {"cublasLt64_13.dll": ["f"]})
    errors = verify(embedded, status=1).errors
    assert list(errors) == ["file-damaged"] and cublas.name in errors["file-damaged"]
    errors = verify(embedded, "--waive", "file-damaged", status=1).errors
    assert "cublasLt64_13.dll is missing" in errors["library-missing"]


def test_lost_interpreter_is_an_error_from_any_host(embedded, sources):
    vendor(embedded, *sources, "--no-verify")
    (embedded / "python.exe").unlink()
    assert "python.exe" in verify(embedded, status=1).errors["probe-failed"]


def test_zip_of_the_folder_verifies_after_unzip(embedded, sources, scratch):
    vendor(embedded, *sources, "--no-verify")
    archive, _ = ortbundle("pack", embedded).stdout.splitlines()
    run(tool("unzip"), "-q", archive, "-d", scratch / "download")
    assert verify(scratch / "download/embedded")["level"] == "closure"


def test_embedded_python_that_imports_site_gets_a_pth_file(embedded, sources):
    with (embedded / "python311._pth").open("ab") as file:
        file.write(b"import site\r\n")
    assert f"adds {SITE}/ortbundle-runtime.pth" in vendor(embedded, *sources, "--dry-run").stdout


def test_old_cpp_runtime_in_the_folder_is_in_the_way(embedded, sources):
    shutil.copy(lane.msvc_runtime(lane.OLD_RUNTIME) / "msvcp140.dll", embedded)
    assert "msvcp140.dll is there, and differs" in vendor(embedded, *sources, status=1).stderr


def test_what_is_lacking_is_asked_for_in_the_folders_own_terms(embedded, wheels):
    command = f"--target {embedded / SITE} --python-platform x86_64-pc-windows-msvc"
    assert f"{command} --python-version 3.11 nvidia-" in vendor(embedded, status=1).stderr
    error = vendor(embedded, "--from", wheels, status=1).stderr
    assert "error[msvc-runtime-missing]" in error and "--from DIR" in error


def test_advice_of_a_warning_is_in_the_folders_own_terms_too(embedded, wheels, scratch):
    site = shutil.copytree(wheels, scratch / "wheels", ignore=shutil.ignore_patterns("*curand*"))
    sources = "--from", site, "--from", lane.msvc_runtime(lane.NEW_RUNTIME)
    pe.dll(embedded / SITE / "other/solver.pyd", {"curand64_10.dll": ["f"]})
    warning = vendor(embedded, *sources, "--dry-run").stderr.partition("warning[not-vendored]")[2]
    assert f"fix: uv pip install --target {embedded / SITE} --python-platform" in warning


def test_program_gets_linked_dlls_beside_the_provider_and_the_rest_beside_itself(
    wheels, sources, scratch
):
    folder = scratch / "frozen"
    pe.dll(folder / "bin/app.exe")
    pe.dll(folder / "bin/python311.dll")
    home = linked_copy(wheels / CAPI, folder / "lib" / CAPI)
    for provider in home.glob("*providers*"):
        provider.unlink()
    assert "level reached: closure" in vendor(folder, *sources).stdout
    linked = {*LINKED, "cublasLt64_12.dll"}
    beside = {path.name for path in home.iterdir() if path.name != MODULE}
    assert beside == {*linked, small_wheels.PROVIDER, "onnxruntime_providers_shared.dll"}
    by_name = set(small_wheels.NEEDED) - linked
    assert {*by_name, "msvcp140.dll"} <= {path.name for path in (folder / "bin").iterdir()}


def test_advice_is_for_the_python_of_the_folder_and_not_the_one_that_runs(scratch):
    """The newest releases have no wheel for Python 3.10, and 1.23.2 has none for 3.14."""
    advice = {}
    for python in ("python310", "python314"):
        site = small_site(scratch / python / "wheels", scratch / python / "built", python)
        folder = small_embedded(scratch / python / "embedded", site)
        flags = "--from", site, "--gpu", "RTX 3060", "--dry-run"
        advice[python] = vendor(folder, *flags, status=1).stderr
    assert "onnxruntime-gpu[cuda,cudnn]==1.23.2" in advice["python310"]
    assert "onnxruntime-gpu[cuda,cudnn]==1.32.0" in advice["python314"]

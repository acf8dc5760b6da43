"""Which DLLs an app gets on the simulated Windows."""

import json
import os
import shutil
import sys

import pytest

from support import pe
from support.simulated_windows import internals
from support.simulated_windows.folders import RUNTIME, SMALL_NAMES, App, strangers
from support.windows.folders import MODULE
from support.windows.small_wheels import NEEDED

WAYS = pytest.mark.parametrize("start", [App.start, App.start_frozen])


@pytest.fixture
def provider_13(tmp_path):
    names = '.section .rdata\n.asciz "cudart64_12.dll", "cudart64_13.dll"\n.zero 65536'
    return pe.dll(tmp_path / "onnxruntime_providers_cuda.dll", source=names)


def names(paths):
    return {path.name for path in paths}


@WAYS
def test_every_dll_is_the_bundles_whatever_else_the_machine_has(windows, app, decoys, start):
    process = start(app, windows)
    assert names(process.loaded) == set(RUNTIME)
    assert strangers(process, app, SMALL_NAMES) == []
    assert names(process.loaded) >= set(NEEDED)
    rows = {row["name"]: row["loaded_from"] for row in process.runtime.status()["libraries"]}
    assert all(rows[name] == str(app.file(name)) for name in (*NEEDED, *RUNTIME))


def test_bare_machine_is_enough(windows, app):
    assert strangers(app.start(windows), app, SMALL_NAMES) == []


def test_copies_beside_the_program_and_in_qts_dll_directory_lose(windows, app, decoys):
    shutil.copytree(windows.on_path, app.root.parent, dirs_exist_ok=True)
    process = app.start_frozen(windows)
    process.loader.dll_directory = str(windows.on_path)
    assert strangers(process, app, SMALL_NAMES) == []


def test_child_would_inherit_only_the_switch_for_telemetry(windows, app):
    before = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    process = app.start(windows)
    assert process.runtime.activate()
    assert (dict(os.environ), process.loader.dll_directory) == (before, None)


def test_extension_that_links_a_vendored_dll_finds_it_before_cuda_is_asked_for(
    windows, app, decoys
):
    process = app.start(windows)
    process.import_extension(shutil.copy(app.file("cublas64_12.dll"), app.root / "solver.pyd"))
    assert process.loaded[-1] == app.file("cublasLt64_12.dll")


def test_names_in_another_case_are_the_same_files(windows, app, decoys):
    for name in ("cudnn_ops64_9.dll", "msvcp140.dll", "nvidia", "ortbundle.json"):
        path = app.file(name)
        path.rename(path.with_name(name.upper()))
    process = app.start(windows)
    assert strangers(process, app, SMALL_NAMES) == []
    assert {"CUDNN_OPS64_9.DLL", "MSVCP140.DLL"} <= names(process.loaded)


def test_loads_are_those_that_met_the_real_dlls(windows, app):
    """Commit 756c0a7 reached *load* under Wine with these flags and this order. Keep to them."""
    process = app.start(windows)
    assert process.runtime.activate()
    order = """
        vcruntime140 msvcp140 cublasLt64_12 cublas64_12 cudart64_12 cudnn64_9 cudnn_graph64_9
        cudnn_ops64_9 cudnn_adv64_9 cudnn_cnn64_9 cudnn_engines_precompiled64_9
        cudnn_engines_runtime_compiled64_9 cudnn_heuristic64_9 cufft64_11 nvJitLink_120_0
        nvrtc-builtins64_129 nvrtc64_120_0
    """
    assert process.requests == [(str(app.file(f"{name}.dll")), 0x1100) for name in order.split()]
    del process.requests[:]
    process.runtime.status()
    assert {r for r in process.requests if r[0] != "kernel32"} == {("nvcuda.dll", 0x800)}


@pytest.mark.parametrize("damage", ["file-missing", "file-damaged"])
def test_with_one_dll_spoiled_none_is_loaded(windows, app, decoys, damage):
    path = app.file("cudnn_cnn64_9.dll")
    path.unlink() if damage == "file-missing" else path.write_bytes(path.read_bytes()[:1500])
    process = app.start(windows)
    assert not process.runtime.activate()
    assert names(process.loaded) == set(RUNTIME)
    problem = process.runtime.status()["problem"]
    assert (problem["code"], problem["facts"]["file"]) == (damage, str(path))


def test_loaders_own_words_are_given_though_pyinstaller_replaces_them(windows, app):
    path = app.file("cufft64_11.dll")
    path.write_bytes(path.read_bytes().replace(b"PE\0\0\x64\x86", b"PE\0\0\x64\xaa"))
    process = app.start_frozen(windows)
    assert not process.runtime.activate()
    assert "not a valid Win32 application" in process.runtime.status()["problem"]["message"]


def test_library_that_the_end_user_supplies_is_looked_for_on_path(windows, app):
    manifest, path = app.manifest, app.file("cufft64_11.dll")
    manifest["files"] = [file for file in manifest["files"] if path.name not in file["path"]]
    manifest["load_order"] = [entry for entry in manifest["load_order"] if path.name not in entry]
    manifest["left_out"].append({"name": path.name, "reason": "the end user supplies it"})
    (app.root / "ortbundle.json").write_text(json.dumps(manifest))
    path = path.rename(windows.top / path.name)
    app.start(windows)
    assert "on PATH" in internals.supplied_problem().fix
    path.rename(windows.on_path / path.name)
    app.start(windows)
    assert internals.supplied_problem() is None


@pytest.mark.parametrize("name", ["nvcuda.dll", "nvml.dll"])
def test_stray_copy_in_the_bundle_is_not_taken_for_the_driver(windows, app, name):
    # Not in the current folder too: with one there, PyInstaller's hook leaves the name alone.
    for folder in (app.root, app.root.parent, windows.on_path):
        shutil.copy(app.file("cudart64_12.dll"), folder / name)
    if name == "nvml.dll":
        shutil.copy(app.root / name, windows.system32 / "nvcuda.dll")
    process = app.start_frozen(windows)
    driver = process.runtime.status()["driver"]
    assert name not in names(process.loaded)
    assert driver == (
        None if name == "nvcuda.dll" else {"version": "", "cuda": 13000, "error": 100}
    )

    process.end()
    shutil.copy(app.root / name, windows.system32)
    process = app.start_frozen(windows)
    assert process.runtime.status()["driver"]["version"] == ("580.88" if "nvml" in name else "")
    assert windows.system32 / name in process.loaded


def test_windowed_apps_doctor_writes_a_file_and_names_it_in_a_box(windows, app):
    process = windows.start(app.program, "--ortbundle-doctor")
    sys.stdout = sys.stderr = sys.__stderr__ = None
    with pytest.raises(SystemExit, match="0"):
        process.as_frozen(app.root)
    report = windows.local_app_data / "ortbundle" / "python-doctor.txt"
    assert process.functions.message_boxes == [("python", f"The report is in\n{report}")]
    assert f"): {app.file('cudnn64_9.dll')}\n" in report.read_text("utf-8")


def test_other_majors_cudart_is_hidden_in_the_providers_memory_and_not_in_its_file(
    windows, app, provider_13
):
    path = shutil.copy(provider_13, app.capi)
    process = app.start(windows)
    provider = process.loader.load(path)
    internals.hide_other_cudart("1.32.0", 13)
    assert b"?udart64_12.dll\0cudart64_13.dll\0" in provider.memory
    assert (app.capi / provider_13.name).read_bytes() == provider_13.read_bytes()


def deep(windows, app):
    """Move the app to where the paths of its DLLs are too long, and that of its program is not."""
    folder = windows.top / ("long name " * 30)[: 224 - len(str(windows.top))].strip()
    folder.mkdir()
    return App(app.root.rename(folder / "app"))


def frozen_layout(app):
    """PyInstaller puts the packages at the top of the contents."""
    manifest = app.manifest | {"packages": [], "interpreter": "", "layout": "pyinstaller"}
    text = json.dumps(manifest).replace("Lib/site-packages/", "")
    (app.root / "ortbundle.json").write_text(text)
    for package in ("onnxruntime", "nvidia"):
        app.file(package).rename(app.root / package)
    return app


def test_dlls_beyond_max_path_are_loaded(windows, app, decoys):
    app = deep(windows, frozen_layout(app))
    process = app.start_frozen(windows)
    assert process.runtime.activate(), process.runtime.status()["problem"]
    assert max(len(str(path)) for path in process.loaded) > 260
    assert names(path for path in process.loaded if path.is_relative_to(app.root)) >= set(NEEDED)


def test_onnxruntime_beyond_max_path_is_loaded_by_its_short_name(windows, app, capfd):
    process = deep(windows, frozen_layout(app)).start_frozen(windows)
    (module,) = (module for module in process.loader.modules if module.name == MODULE)
    assert len(module.path) > 260 > len(module.spelling) and "LONGNA~1" in module.spelling
    assert not module.spelling.startswith("\\\\") and capfd.readouterr().err == ""


def test_drive_without_short_names_gets_a_warning(windows, app, capfd):
    windows.drive.has_short_names = False
    deep(windows, frozen_layout(app)).start_frozen(windows)
    assert "a folder with a shorter path" in capfd.readouterr().err


def test_damaged_dll_fails_with_no_bad_image_box_and_the_apps_error_mode_stays(windows, app):
    path = app.file("cudnn_ops64_9.dll")
    path.write_bytes(bytes(path.stat().st_size))
    process = windows.start(app.program)
    process.functions.SetThreadErrorMode(0x8000, None)
    with pytest.raises(OSError, match="not a valid Win32"):
        process.host.load_by_path(str(path))
    assert process.loader.bad_image_boxes == []
    assert process.functions.GetThreadErrorMode() == 0x8000
    # Any other caller does get the box.
    with pytest.raises(OSError, match="not a valid Win32"):
        process.import_extension(path)
    assert process.loader.bad_image_boxes == [str(path)]

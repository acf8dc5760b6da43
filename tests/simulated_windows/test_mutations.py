"""Each of these faults is put into the product, and the simulation must show it."""

import ctypes
import json
import os

import pytest

from support.simulated_windows.folders import SMALL_NAMES, strangers
from support.simulated_windows.internals import module
from support.windows.small_wheels import NEEDED


def mutant(windows, app, **changes):
    process = windows.start(app.program)
    for name, value in changes.items():
        assert hasattr(process.host, name)
        setattr(process.host, name, value)
    return process.as_python_folder(app.root)


def test_loading_by_bare_name_gets_another_copy(windows, app, decoys):
    process = mutant(
        windows, app, load_by_path=lambda p: ctypes.CDLL(os.path.basename(p), winmode=0)
    )
    assert windows.system32 / "cudnn_ops64_9.dll" in strangers(process, app, SMALL_NAMES)


def test_adding_folders_without_loading_does_not_reach_what_cudnn_opens(windows, app):
    process = mutant(windows, app, load_by_path=lambda path: None)
    process.import_extension(app.file("cudnn64_9.dll"))
    with pytest.raises(OSError, match=r"could not be found.*, for cudnn64_9\.dll"):
        process.open_by_name(SMALL_NAMES)


def test_skipping_any_library_that_none_of_the_others_links_gets_another_copy(windows, app, decoys):
    manifest = app.manifest
    linked = {name for dll in NEEDED.values() for name in dll.links}
    for name in NEEDED.keys() - linked:
        order = [path for path in manifest["load_order"] if not path.endswith(name)]
        (app.root / "ortbundle.json").write_text(json.dumps(manifest | {"load_order": order}))
        assert strangers(app.start(windows), app, SMALL_NAMES) == [windows.system32 / name]


def test_flags_that_windows_does_not_allow_together_load_nothing(windows, app):
    process = mutant(windows, app, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR=0x8)
    assert not process.runtime.activate()
    assert "parameter is incorrect" in process.runtime.status()["problem"]["message"]


def test_wrong_flag_for_the_driver_gets_the_stray_copy(windows, app):
    (app.root / "nvcuda.dll").write_bytes(app.file("cudart64_12.dll").read_bytes())
    process = mutant(windows, app, LOAD_LIBRARY_SEARCH_SYSTEM32=0x200)
    assert process.runtime.status()["driver"] and app.root / "nvcuda.dll" in process.loaded


@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("GetCurrentProcess", "kernel32 DWORD"),
        ("GetModuleFileNameW", "kernel32 DWORD DWORD LPWSTR DWORD"),
        ("K32EnumProcessModules", "kernel32 BOOL DWORD LPHANDLE DWORD LPDWORD"),
    ],
)
def test_handle_that_is_declared_too_narrow_loses_the_modules(windows, app, name, declaration):
    host = app.start(windows).host
    assert str(app.file("msvcp140.dll")) in host.list_loaded_files()
    module("_app.common.win32").FUNCTIONS[name] = declaration
    assert str(app.file("msvcp140.dll")) not in host.list_loaded_files()


def test_function_that_is_looked_for_in_the_wrong_dll_is_not_found(windows, app):
    app.start(windows)
    win32 = module("_app.common.win32")
    win32.FUNCTIONS["MessageBoxW"] = win32.FUNCTIONS["MessageBoxW"].replace("user32", "kernel32")
    with pytest.raises(AttributeError, match="MessageBoxW"):
        win32.show_message_box("title", "text")

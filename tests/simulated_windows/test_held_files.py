"""A virus scanner holds a file of the app, for a moment or for good."""

import json

import pytest

from support.simulated_windows.folders import RUNTIME, SMALL_NAMES, strangers

MOMENT = 1.0
#: Longer than this, a user takes the app for hung.
PATIENCE = 5.0


@pytest.mark.parametrize("name", ["cudnn_ops64_9.dll", "msvcp140.dll", "ortbundle.json"])
def test_file_that_is_held_for_a_moment_is_waited_for(windows, app, decoys, capfd, name):
    windows.drive.hold(app.file(name), MOMENT)
    assert strangers(app.start(windows), app, SMALL_NAMES) == []
    assert MOMENT <= windows.drive.now < PATIENCE and capfd.readouterr().err == ""


def test_dll_that_is_taken_between_its_check_and_its_load_is_waited_for(windows, app, decoys):
    process, left = app.start_frozen(windows), {str(app.file("cudnn_graph64_9.dll"))}

    def scan(path):
        if path in left:
            left.remove(path)
            windows.drive.hold(path, MOMENT)

    windows.drive.before_mapping = scan
    assert strangers(process, app, SMALL_NAMES) == [] and not left


def doctor(windows, app, status):
    report = windows.top / "report.json"
    with pytest.raises(SystemExit) as end:
        app.start_frozen(windows, "--ortbundle-doctor", "--json", "--output", report)
    assert end.value.code == status
    return json.loads(report.read_bytes())


def test_doctor_waits_to_hash_a_file(windows, app):
    windows.drive.hold(app.file("cufft64_11.dll"), MOMENT)
    assert doctor(windows, app, 0)["problem"]["code"] == "no-driver"


def assert_truthful(problem, name):
    assert name in problem["message"] and "Another program may be using" in problem["fix"]


def test_files_that_stay_held_are_not_called_incomplete_and_share_one_wait(windows, app):
    for path in app.root.rglob("cudnn*.dll"):
        windows.drive.hold(path)
    process = app.start(windows)
    assert not process.runtime.activate()
    assert_truthful(process.runtime.status()["problem"], "cudnn")
    assert windows.drive.now < PATIENCE


def test_doctor_too_waits_once_and_does_not_say_that_a_held_file_differs(windows, app):
    for path in app.root.rglob("cudnn*.dll"):
        windows.drive.hold(path)
    assert_truthful(doctor(windows, app, 1)["problem"], "cudnn")
    assert windows.drive.now < PATIENCE


def test_dll_that_is_taken_for_good_after_its_check_is_said_to_be_held(windows, app):
    process = app.start(windows)
    windows.drive.before_mapping = windows.drive.hold
    assert not process.runtime.activate()
    windows.drive.before_mapping = lambda path: None
    assert_truthful(process.runtime.status()["problem"], "being used by another process")


def test_cpp_runtime_that_stays_held_does_not_call_for_a_new_install(windows, app, capfd):
    for name in RUNTIME:
        windows.drive.hold(app.file(name))
    app.start(windows)
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == 2 and all(line.endswith("; start the app again") for line in lines)
    assert windows.drive.now < PATIENCE


def test_manifest_that_stays_held_is_not_called_damaged(windows, app, capfd):
    windows.drive.hold(app.root / "ortbundle.json")
    process = app.start(windows)
    assert_truthful(process.runtime.status()["problem"], "ortbundle.json")
    assert "cannot be read" in capfd.readouterr().err and windows.drive.now < PATIENCE

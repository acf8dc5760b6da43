"""The code in a windowed portable app's launcher shows the error that ends the app."""

import io
import sys
import zipfile

import pytest

from ortbundle.build.collect.portable.launchers import make_launchers
from ortbundle.build.collect.portable.python.base import Places
from ortbundle.build.project.project import Program
from ortbundle.env.target import Target
from support.simulated_windows.internals import module


@pytest.fixture(scope="module")
def launcher_code():
    program = Program("viewer", "viewer.py", "", True)
    python, target = Places("windows", (3, 11)), Target("windows", "x86_64", (3, 11))
    (exe,) = make_launchers([program], None, python, target, "").values()
    return zipfile.ZipFile(io.BytesIO(exe)).read("__main__.py")


def start(windows, app, script, *, with_streams=False):
    process = windows.start(app.program)
    (app.root / "viewer.py").write_text(script)
    sys.prefix, sys.argv, sys._base_executable = str(app.root), ["viewer.exe"], sys.executable
    sys.excepthook = sys.__excepthook__
    if not with_streams:
        sys.stdout = sys.stderr = sys.__stderr__ = None
    module("_app.portable").set_up("viewer.exe")
    return process.functions.message_boxes


def test_the_box_names_the_error_and_the_log(windows, app, launcher_code):
    boxes = start(windows, app, "import absent")
    with pytest.raises(SystemExit, match="1"):
        exec(launcher_code, {"__name__": "__main__"})
    ((title, text),) = boxes
    log = windows.local_app_data / "ortbundle/viewer.log"
    assert title == "viewer" and "No module named 'absent'" in text and text.endswith(str(log))
    assert log.read_text("utf-8").count('viewer.py", line 1') == 1


def test_the_apps_own_hook_still_gets_the_error(windows, app, launcher_code):
    boxes = start(windows, app, "import sys; sys.excepthook = print; 1 / 0")
    with pytest.raises(ZeroDivisionError):
        exec(launcher_code, {"__name__": "__main__"})
    assert len(boxes) == 1


def test_a_caller_that_reads_the_streams_is_not_kept_waiting(windows, app, launcher_code):
    boxes = start(windows, app, "1 / 0", with_streams=True)
    with pytest.raises(ZeroDivisionError):
        exec(launcher_code, {"__name__": "__main__"})
    assert boxes == []


def test_an_exit_shows_no_box_and_imports_no_code_for_one(windows, app, launcher_code):
    boxes = start(windows, app, "raise SystemExit(3)")
    with pytest.raises(SystemExit, match="3"):
        exec(launcher_code, {"__name__": "__main__"})
    assert boxes == [] and "ortbundle._app.boot.crash" not in sys.modules

"""A windowed app with a GPU pack: the question, the progress window and the notes."""

import importlib
import os
import shutil
import sys

import pytest

from ortbundle._app.common import manifest
from support import gpu_packs, pack_apps
from support.server import Server
from support.simulated_windows.drive import LONG
from support.simulated_windows.folders import AWKWARD
from support.simulated_windows.internals import module


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        # The tests run in a child, which can neither change the server nor see its requests.
        server.rate = 400_000
        yield server


@pytest.fixture
def contents(windows, parts, server):
    folder, dll = windows.top / AWKWARD / "_internal", parts / "built/cudart64_12.dll"
    for name, content in pack_apps.package("app", "IN_APP").items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for copy in (windows.system32 / "nvml.dll", folder.parent / "app.exe"):
        shutil.copy(dll, copy)
    own = manifest.Manifest(manifest.BuiltFor("windows", "x86_64", 12, 9), {}, *[()] * 5)
    files = pack_apps.package("pack", "IN_PACK") | {manifest.NAME: own.dumps().encode()}
    files["data"] = os.urandom(200_000)
    pack = gpu_packs.pack(gpu_packs.archive(server.folder / "pack.zip", files, server.url))
    target = manifest.BuiltFor("windows", "x86_64")
    app = own._replace(target=target, packs=(pack,), data_folder="demo")
    (folder / manifest.NAME).write_text(app.dumps())
    return folder


def start(windows, contents, answer="No", console=False):
    for name in [name for name in sys.modules if name.startswith("onnxruntime")]:
        del sys.modules[name]
    sys.meta_path[:] = [f for f in sys.meta_path if type(f).__name__ != "ImportWatcher"]
    sys.path.insert(0, str(contents))
    if not console:
        sys.stdin = sys.stdout = sys.stderr = sys.__stderr__ = None
    process = windows.start(contents.parent / "app.exe")
    process.functions.gpus, process.functions.desktop.answer = [86], answer
    process.as_frozen(contents, "_app.packs.startup")
    return process.functions


def where():
    return importlib.import_module("onnxruntime").WHERE


def test_yes_installs_behind_a_window_with_a_bar_and_the_numbers(windows, contents):
    seen = []
    system = start(windows, contents, "Yes")
    desktop = system.desktop
    desktop.user = lambda: seen.append(
        (desktop.visible("msctls_progress32")[1].value, desktop.visible("STATIC")[1].text)
    )
    assert where() == "pack"
    ((title, question),) = system.message_boxes
    assert title == "app" and "0.2 MB, from 127.0.0.1" in question
    assert any(0 < percent < 100 and "MB/s" in text for percent, text in seen)
    assert not desktop.windows


def test_streams_that_lead_to_nul_are_no_terminal(windows, contents):
    seen, system = [], start(windows, contents, "Yes")
    system.desktop.user = lambda: seen.append(system.desktop.visible("STATIC")[1].text)
    # Windowed apps do this, so that libraries can print.
    with open(os.devnull) as sys.stdin, open(os.devnull, "w") as sys.stderr:
        assert where() == "pack"
    assert len(system.message_boxes) == 1 and any("MB/s" in text for text in seen)


def test_console_is_a_terminal(windows, contents):
    system = start(windows, contents, console=True)
    near, far = os.openpty()
    os.write(near, b"y\n")
    with open(far) as sys.stdin, open(os.dup(far), "w") as sys.stderr:
        assert (where(), system.message_boxes) == ("pack", [])


@pytest.mark.parametrize("length", [200, 240, 300])
def test_pack_is_installed_used_and_removed_where_its_paths_pass_the_limit(
    windows, contents, length
):
    # In two folders, as one name has at most 255 characters.
    base = f"{windows.local_app_data}/{'x' * 50}/".ljust(length, "x")
    os.environ["ORTBUNDLE_GPU_DIR"] = base
    start(windows, contents)
    assert module("runtime").install_gpu_pack().installed
    assert module("_app.packs.installer").remove(base) == []
    assert not module("runtime").gpu_pack().installed
    spelled = LONG + base.replace("/", "\\")
    assert all(name.startswith(".") for name in os.listdir(spelled))
    for questions in (1, 0):
        for name in (name for name in os.listdir(spelled) if name.startswith(".claim-")):
            os.unlink(os.path.join(spelled, name))
        system = start(windows, contents, "Yes")
        assert (where(), len(system.message_boxes)) == ("pack", questions)
        assert any(name.startswith(".claim-") for name in os.listdir(spelled))


def test_cancel_button_goes_on_with_the_cpu(windows, contents):
    desktop = start(windows, contents, "Yes").desktop
    clicks = iter([True])
    desktop.user = lambda: next(clicks, 0) and desktop.clicks.append(desktop.visible("BUTTON")[0])
    assert (where(), desktop.windows) == ("app", {})


def test_no_is_remembered(windows, contents):
    for questions in (1, 0):
        system = start(windows, contents)
        assert (where(), len(system.message_boxes)) == ("app", questions)


@pytest.mark.parametrize("console", [True, False])
def test_no_window_waits_for_a_script_or_a_service(windows, contents, console):
    system = start(windows, contents, "Yes", console)
    system.desktop.shell = system.desktop.shell if console else None
    assert (where(), system.message_boxes) == ("app", [])


def test_note_that_is_still_open_is_no_crash(windows, contents):
    start(windows, contents)
    notes = module("_app.packs.notes").Notes(str(windows.local_app_data))
    with notes.mark_loading("cuda12-0"):
        assert not notes.is_untried("cuda12-0")
        (name,) = windows.local_app_data.iterdir()
    assert not notes.is_untried("cuda12-0")
    name.write_bytes(b"")
    assert notes.is_untried("cuda12-0")

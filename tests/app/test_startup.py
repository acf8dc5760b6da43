"""The runtime in a fresh interpreter, with tiny libraries and no ONNX Runtime."""

import os
import sys

import pytest

from ortbundle._app.common import manifest
from support import stand_ins
from support.process import run

ANNOUNCING = (
    '#include <unistd.h>\n__attribute__((constructor)) void f(void) { write(1, "loaded ", 7); }'
)


@pytest.fixture
def bundle(tmp_path):
    stand_ins.library(tmp_path / "nvidia" / "libone.so", ANNOUNCING)
    file = manifest.File("nvidia/libone.so", 0, "", "", "", "")
    target = manifest.BuiltFor("linux", "x86_64", 12, 9)
    content = manifest.Manifest(target, {}, (file,), (file.path,), ("linked",), (), ())
    (tmp_path / manifest.NAME).write_text(content.dumps())
    return tmp_path


def app(bundle, code, before="", **options):
    start = "from ortbundle.runtime import activate; from ortbundle._app import startup; "
    start += "startup.start(os.getcwd())"
    script = f"import os, sys\n{before}\n{start}\n{code}"
    return run(sys.executable, "-uc", script, cwd=bundle, **options)


def test_nothing_loads_until_activate_and_then_only_once(bundle):
    code = """
from concurrent.futures import ThreadPoolExecutor
print("started", end=" ")
print(set(ThreadPoolExecutor(8).map(lambda _: activate(), range(8))))
"""
    assert app(bundle, code).stdout == "started loaded {True}\n"


def test_session_on_the_cpu_imports_nothing_that_only_cuda_needs(bundle):
    code = """
import ortbundle._app.ort.patches
print(*(name.rpartition(".")[2] for name in sys.modules if name.startswith("ortbundle.")))
"""
    imported = set(app(bundle, code).stdout.split())
    assert "patches" in imported
    assert not imported & {
        "content",
        "diagnosis",
        "driver",
        "onnx",
        "output",
        "parts",
        "process",
        "report",
        "sessions",
        *["win32", "windows"] * (sys.platform != "win32"),
    }


def test_package_that_links_cuda_gets_it_before_its_import_and_not_when_asked_about(bundle):
    (bundle / "linked.py").write_text("print('imported', type(__loader__).__name__)")
    code = (
        "import importlib.util as u; u.find_spec('linked'); print('asked', end=' '); import linked"
    )
    assert app(bundle, code).stdout == "asked loaded imported SourceFileLoader\n"


def test_library_that_cannot_load_fails_activate_and_is_named_by_status(bundle):
    (bundle / "nvidia" / "libone.so").write_text("")
    code = "import ortbundle.runtime as r; print(activate(), r.status()['problem']['message'])"
    assert app(bundle, code).stdout.startswith("False Its file nvidia/libone.so cannot be used")


@pytest.mark.parametrize("streams", ["", "sys.stderr = None"])
def test_damaged_manifest_does_not_stop_the_app_and_a_windowed_one_logs_it(bundle, streams):
    (bundle / manifest.NAME).write_text("{")
    before = f"os.environ['XDG_STATE_HOME'] = os.getcwd(); {streams}"
    result = app(bundle, "print(activate())", before=before)
    assert result.stdout == "False\n"
    logs = "".join(log.read_text() for log in bundle.glob("ortbundle/*.log"))
    assert ("is damaged" in result.stderr, "is damaged" in logs) == (not streams, bool(streams))


def test_runtime_is_inert_outside_a_bundle_and_status_still_answers(tmp_path):
    code = "import ortbundle.runtime as r; print(activate(), r.status()['bundle'])"
    result = app(tmp_path, code)
    assert (result.stdout, result.stderr) == ("False None\n", "")


def test_status_names_a_missing_file_before_any_request_for_cuda(bundle):
    (bundle / "nvidia" / "libone.so").unlink()
    code = "import ortbundle.runtime as r; print(r.status()['problem']['code'])"
    assert app(bundle, code).stdout == "file-missing\n"


def test_app_whose_streams_lead_nowhere_logs(bundle):
    (bundle / manifest.NAME).write_text("{")
    nowhere = "for n in 1, 2: os.dup2(os.open(os.devnull, os.O_WRONLY), n)"
    app(bundle, "", before=f"os.environ['XDG_STATE_HOME'] = os.getcwd()\n{nowhere}")
    assert "is damaged" in next(bundle.glob("ortbundle/*.log")).read_text()


def test_file_that_comes_after_status_has_missed_it_still_loads(bundle):
    (bundle / "nvidia" / "libone.so").rename(bundle / "late")
    code = """
from ortbundle.runtime import status
print(status()["libraries"][0]["fault"])
os.rename("late", "nvidia/libone.so")
print(activate())
"""
    assert app(bundle, code).stdout == "No such file or directory\nloaded True\n"


def test_status_does_not_let_a_supplied_library_bring_its_own_copy_of_ours(bundle):
    """The driver is a stand-in."""
    theirs = stand_ins.driver(bundle / "theirs")
    stand_ins.library(theirs / "libtwo.so", needs=[stand_ins.library(theirs / "libone.so")])
    supplied = manifest.LeftOut("libtwo.so", manifest.SUPPLIED_BY_END_USER)
    (bundle / manifest.NAME).write_text(
        manifest.read(bundle)._replace(left_out=(supplied,)).dumps()
    )
    code = "import ortbundle.runtime as r; print(r.status()['libraries'][0]['loaded_from'])"
    output = app(bundle, code, env={**os.environ, "LD_LIBRARY_PATH": str(theirs)}).stdout
    assert output == f"loaded {bundle}/nvidia/libone.so\n"


def test_pyinstallers_ctypes_hook_cannot_pass_a_stray_file_off_as_the_driver(bundle):
    """The folder is on no search path, so only the hook could lead to it."""
    code = """
from PyInstaller.loader import pyimod03_ctypes
from ortbundle.runtime import status
sys._MEIPASS = os.path.abspath("stray")
pyimod03_ctypes.install()
print(status()["driver"])
"""
    without = app(bundle, code).stdout
    stand_ins.driver(bundle / "stray")
    assert app(bundle, code).stdout == without


@pytest.mark.parametrize(
    ("stall", "seconds"),
    [
        ("host.load_by_path = slow(host.load_by_path)", 0.3),
        ("host.load_by_path = slow(host.load_by_path)", 60),
        # Here the other thread also holds Python's lock for that module.
        ("sys.path.insert(0, 'late'); host.load_by_path = lambda _: __import__('stalling')", 0.3),
    ],
)
def test_child_forked_during_the_first_load_is_not_stuck(bundle, stall, seconds):
    (bundle / "late").mkdir()
    (bundle / "late/stalling.py").write_text("import __main__; __main__.slow(int)()")
    code = f"""
import signal, threading
from ortbundle._app.common import host
parent, loading, done = os.getpid(), threading.Event(), threading.Event()
def slow(function):
    def wait_and_call(*arguments):
        if os.getpid() == parent:
            loading.set()
            done.wait({seconds})
        return function(*arguments)
    return wait_and_call
{stall}
threading.Thread(target=activate).start()
loading.wait()
if os.fork() == 0:
    signal.alarm(10)
    os._exit(7 if activate() else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]), file=sys.stderr)
done.set()
"""
    assert app(bundle, code).stderr.splitlines()[-1] == "7"

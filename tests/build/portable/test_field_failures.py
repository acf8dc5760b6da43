"""Ways in which shipped apps break for their users, tried on one portable app.

Workers, the environment of children and imports by a computed name are in `test_script.py` and
`test_project.py`. Real packages are in `tests/project/test_other_apps.py`.
"""

import re
import sys
import textwrap

import pytest

from ortbundle._app.common import manifest
from support import portable, stand_ins, uv_projects
from support.bundles import QUIET, out_of_reach, run_bare
from support.prerequisites import tool
from support.process import run
from support.projects import write

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's launchers"),
]
APP = """\
import ctypes.util, os, subprocess, sys

if os.environ.get("NEVER"):
    import onnxruntime, tkinter
exec(sys.argv[1])
"""
SOUND = """\
from ctypes.util import find_library

def find():
    return [find_library(name) for name in ["sound"]], find_library("silence"), find_library("GL")
"""
TOOL = '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d\\n", answer()); }'
BUNDLED, CUSTOMERS = 1, 2
TAG = "py3-none-manylinux_2_17_x86_64"
QT = "PySide6/Qt/plugins/platforms/libqxcb.so"


def library(folder, name, source="int stand_in;", *needs):
    return stand_ins.library(folder / name, source, needs=[folder / need for need in needs])


def publish_packages(index, system):
    """Their binaries are linked against `system`, which the customer does not have."""
    library(system, "libnamesake.so.1", f"int answer(void) {{ return {BUNDLED}; }}")
    library(
        system, "libsound.so.2", "int answer(); int play() { return answer(); }", "libnamesake.so.1"
    )
    for name in ("libxcb-cursor.so.0", "libnss3.so", "libsqlite3.so.0", "libcudart.so.12"):
        library(system, name)
    library(system, "libfast.so.1", "", "libcudart.so.12")
    binaries = {
        QT: ("libxcb-cursor.so.0", "libsqlite3.so.0"),
        "PySide6/Qt/lib/libweb.so": ("libnss3.so",),
        "speaker/libspeaker.so": ("libsound.so.2",),
        "speaker/libfaster.so": ("libfast.so.1",),
    }
    files = {
        path: library(system, path.rpartition("/")[2], "", *needs).read_bytes()
        for path, needs in binaries.items()
    }
    files |= {"speaker/__init__.py": SOUND, "speaker/tests/test_it.py": "find_library('check')"}
    index.mkdir()
    uv_projects.wheel(index, "speaker", files=files, tag=TAG)


@pytest.fixture(scope="module")
def built(module_scratch):
    requirements = f"--find-links index\n{portable.CPU_RUNTIME}\nspeaker"
    project = write(module_scratch, {"app.py": APP, "requirements.txt": requirements})
    publish_packages(project / "index", project / "system")
    added = ("libsound.so.2", "libnamesake.so.1", "libfast.so.1")
    options = (f"--add-data=system/{name}:." for name in added)
    result = portable.build(project, "app.py", "--no-cuda", *options)
    with out_of_reach(project / "system"):
        yield project / "dist/app/app", result.stderr


@pytest.fixture
def app(built):
    def start(code, **options):
        result = run_bare(built[0], textwrap.dedent(code), **options)
        assert result.stderr == ""
        return result.stdout.strip()

    return start


def find_warning(built, text):
    (warning,) = (w for w in re.split(r"\n(?! )", built[1]) if text in w)
    assert warning.startswith("warning[system-library-needed]")
    return warning


def test_find_library_finds_an_added_library_and_still_the_machines(app):
    code = """
        find = ctypes.util.find_library
        print(find("c"), find("name"), ctypes.CDLL(find("sound")).play())
    """
    assert app(code) == f"libc.so.6 None {BUNDLED}"


def test_library_that_a_package_looks_for_and_the_app_lacks_is_named(built):
    warning = find_warning(built, "the app looks for")
    assert "looks for silence, which customers must install\n  silence: by speaker\n" in warning
    assert manifest.read(built[0].parent / "_internal").wanted_libraries == (("silence",),)


def test_added_library_serves_a_wheel_that_links_it(app):
    code = "import speaker; print(ctypes.CDLL(speaker.__path__[0] + '/libspeaker.so').play())"
    assert app(code) == str(BUNDLED)


def test_needs_of_qts_platform_are_named_apart_with_a_fix_that_suits_a_portable_app(built):
    warning = find_warning(built, "libxcb-cursor.so.0")
    assert "apt install libxcb-cursor0\n" in warning and "--add-data" in warning
    assert "build machine" not in warning and "libnss3" not in warning
    assert "apt install libnss3" in find_warning(built, "libnss3.so")


def test_library_of_the_apps_python_does_not_count_for_a_wheel(built):
    assert list(built[0].parent.glob("_internal/python/**/libsqlite3.so.0"))
    assert f"libsqlite3.so.0 is linked by {QT}" in find_warning(built, "libsqlite3.so.0")


def test_customers_program_gets_the_customers_library(app, tmp_path):
    theirs = library(tmp_path, "libnamesake.so.1", f"int answer(void) {{ return {CUSTOMERS}; }}")
    write(tmp_path, {"tool.c": TOOL})
    run("cc", tmp_path / "tool.c", theirs, "-o", program := tmp_path / "tool")
    code = f"subprocess.run([{str(program)!r}]); print(ctypes.CDLL('libnamesake.so.1').answer())"
    assert app(code, library_path=[tmp_path]).split() == [str(CUSTOMERS), str(BUNDLED)]


def test_app_without_streams_writes_to_its_log(built, tmp_path):
    code = "sys.stderr.write('\\r50% 测试'); sys.stderr.flush(); print('', sys.stdout.isatty())"
    command = ("/bin/sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", built[0], code)
    run_bare(*command, env={"XDG_STATE_HOME": str(tmp_path)})
    assert (tmp_path / "ortbundle/app.log").read_bytes().decode() == "\r50% 测试 False\n"


def test_tk_shows_a_themed_window(built):
    code = """
        from tkinter import Tk, ttk
        (label := ttk.Label(window := Tk(), text="Müller")).pack()
        window.update()
        print(label.winfo_viewable(), window.tk.eval("info library").startswith(sys.prefix))
    """
    command = (tool("xvfb-run"), "-a", built[0], textwrap.dedent(code))
    assert run(*command, env={**QUIET, "PATH": "/usr/bin:/bin"}).stdout == "1 True\n"


NUMBA = """
import numba, onnxruntime
@numba.njit(cache=True)
def double(x): return 2 * x
double(1)
print("found" if double.stats.cache_hits else "compiled")
"""


@pytest.mark.slow
def test_numba_compiles_once_and_writes_nothing_into_the_app(scratch):
    write(scratch, {"app.py": NUMBA, "requirements.txt": f"{portable.CPU_RUNTIME}\nnumba"})
    portable.build(scratch, "app.py", "--no-cuda", "--no-verify")
    app, env = scratch / "dist/app", {**QUIET, "HOME": str(scratch / "home")}
    before = portable.read_tree(app)
    starts = (("/", app / "app"), (scratch, "dist/app/app"), (app, "./app"))
    said = [run(program, cwd=folder, env=env).stdout for folder, program in starts]
    assert said == ["compiled\n", "found\n", "found\n"]
    assert portable.read_tree(app) == before

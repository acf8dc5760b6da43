"""A rebuild ships what a clean build would, whatever the times of the files say."""

import os
import random
import shutil
import sys

import pytest

from support.bundles import FOLDER
from support.process import run
from support.projects import write

pytestmark = pytest.mark.wheels
APP = """\
import os
import first, second

try:
    import late
except ImportError:
    late = None
data = open(os.path.join(os.path.dirname(__file__), "data.txt")).read()
print(first.VALUE, second.VALUE, late and late.VALUE, data)
"""
LONG_AGO = (1e9, 1e9)


def copy_with_its_time(path, text):
    path.write_text(text)
    os.utime(path, LONG_AGO)


def move_an_older_file(path, text):
    copy_with_its_time(older := path.with_name("older"), text)
    older.replace(path)


def overwrite_and_keep_the_time(path, text):
    before = path.stat() if path.exists() else None
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns) if before else (0, 0))


def edit_at_random(folder, generator):
    for name in ("first.py", "second.py", "late.py", "data.txt"):
        edit = generator.choice(
            [copy_with_its_time, move_an_older_file, overwrite_and_keep_the_time]
        )
        edit(folder / name, f"VALUE = {generator.randrange(100, 1000)}")


@pytest.mark.parametrize("shape", ["--onedir", pytest.param("--onefile", marks=pytest.mark.slow)])
def test_rebuild_after_random_edits_equals_a_clean_build(miniature, tmp_path, shape):
    files = {"app.py": APP, "first.py": "VALUE = 100", "second.py": "VALUE = 200"}
    write(tmp_path, files | {"data.txt": "VALUE = 300"})
    program = tmp_path / ("dist/app/app" if shape == "--onedir" else "dist/app")

    def build():
        arguments = ("app.py", "--add-data", "data.txt", "--", shape)
        miniature.run("ortbundle", "build", *arguments, cwd=tmp_path, env={"PYTHONHASHSEED": "1"})
        return run(program).stdout, program.read_bytes()

    build()
    edit_at_random(tmp_path, random.Random(shape))
    rebuilt = build()
    assert rebuilt[0] == run(sys.executable, "-B", "app.py", cwd=tmp_path).stdout
    shutil.rmtree(tmp_path / "build")
    assert rebuilt == build()


@pytest.mark.slow
def test_module_that_is_saved_during_a_build_is_in_the_next(miniature, tmp_path):
    saves = 'if not os.path.exists("dist/app"): open("first.py", "w").write("VALUE = 2")\n'
    spec = 'a = Analysis(["app.py"])\n' + saves + FOLDER
    files = {"app.py": "import first; print(first.VALUE)", "first.py": "VALUE = 1"}
    write(tmp_path, files | {"app.spec": spec})
    for _ in range(2):
        miniature.run("ortbundle", "build", "app.spec", cwd=tmp_path)
    assert run(tmp_path / "dist/app/app").stdout == "2\n"


def test_imported_module_with_a_syntax_error_fails_the_build_until_it_is_mended(
    miniature, tmp_path
):
    app = "def main():\n    import first\n    print(first.VALUE)\nmain()\n"
    write(tmp_path, {"app.py": app, "first.py": "\nVALUE = = 1"})
    error = miniature.run("ortbundle", "build", "app.py", cwd=tmp_path, status=1).stderr
    assert "error[import-failed]" in error
    assert "first.py:2: invalid syntax" in error
    assert not (tmp_path / "dist/app").exists()
    copy_with_its_time(tmp_path / "first.py", "VALUE = 1")
    miniature.run("ortbundle", "build", "app.py", cwd=tmp_path)
    assert run(tmp_path / "dist/app/app").stdout == "1\n"


def test_plain_pyinstaller_ships_no_old_code_where_our_hook_acts(miniature, tmp_path):
    write(tmp_path, {"app.py": "import onnxruntime, first; print(first.VALUE)"})
    for value in (1, 2):
        copy_with_its_time(tmp_path / "first.py", f"VALUE = {value}")
        miniature.run("pyinstaller", "--noconfirm", "app.py", cwd=tmp_path)
    assert run(tmp_path / "dist/app/app").stdout == "2\n"

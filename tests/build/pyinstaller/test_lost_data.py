"""A build deletes only what a build wrote, and what has not changed since."""

import os

import pytest

from support.bundles import ANALYSIS, FOLDER, project
from support.projects import write

pytestmark = pytest.mark.wheels
SMALL_APP = {"app.py": "print('plain')", "settings.ini": "as shipped"}
SMALL_ANALYSIS = 'a = Analysis(["app.py"], datas=[("settings.ini", ".")])\n'
# The audit hook stands for the first app, which is running and saves its work at that moment.
TWO_OUTPUTS = """
import sys
def save(event, arguments):
    if event == "shutil.copyfile" and ".second." in str(arguments[1]):
        with open("dist/first/saved.txt", "w") as file:
            file.write("work")
sys.addaudithook(save)
for name in ("first", "second"):
    exe = EXE(PYZ(a.pure), a.scripts, exclude_binaries=True, name=name)
    COLLECT(exe, a.binaries, a.datas, name=name)
    open(f"dist/{name}/README.txt", "w").close()
"""


def build(environment, folder, *arguments, **options):
    command = ("ortbundle", "build", "app.spec", "--no-verify", *arguments)
    return environment.run(*command, cwd=folder, **options).stderr


def refused(environment, folder):
    error = build(environment, folder, status=1).partition("error[output-not-ours]")[2]
    return [line.strip() for line in error.partition("fix:")[0].splitlines()[1:-1]]


@pytest.mark.parametrize(
    "earlier",
    [pytest.param(("pyinstaller",), marks=pytest.mark.slow), ("ortbundle", "build")],
    ids=" ".join,
)
def test_file_that_was_added_or_edited_stops_the_build(miniature, tmp_path, earlier):
    write(tmp_path, SMALL_APP | {"app.spec": SMALL_ANALYSIS + FOLDER})
    miniature.run(*earlier, "app.spec", cwd=tmp_path)
    contents = write(tmp_path / "dist/app/_internal", {"user.db": "x", "settings.ini": "edited"})
    assert refused(miniature, tmp_path) == ["_internal/settings.ini", "_internal/user.db"]
    assert (contents / "settings.ini").read_text() == "edited"

    # An edit that has been copied to its source is not lost.
    (contents / "user.db").unlink()
    write(tmp_path, {"settings.ini": "edited"})
    build(miniature, tmp_path)


@pytest.mark.slow
def test_file_saved_into_one_output_while_the_next_is_built_is_not_taken_for_the_specs(
    miniature, tmp_path
):
    write(tmp_path, SMALL_APP | {"app.spec": SMALL_ANALYSIS + TWO_OUTPUTS})
    build(miniature, tmp_path)
    assert refused(miniature, tmp_path) == ["saved.txt"]


def test_untouched_output_of_plain_pyinstaller_is_replaced(miniature, scratch):
    project(scratch)
    miniature.run("pyinstaller", "app.spec", cwd=scratch)
    with (scratch / "app.py").open("a") as file:
        file.write("\nimport wave\n")
    build(miniature, scratch)


@pytest.mark.slow
def test_packs_change_only_together_with_their_app(miniature, scratch):
    def packs():
        return os.listdir(scratch / "dist/app.gpu-packs")

    hosted = ("--gpu-pack", "--gpu-pack-url", "https://example.org/app")
    build(miniature, project(scratch), *hosted)
    before = packs()
    project(scratch, ANALYSIS + 'a.datas += [("zz", SPECPATH, "DATA")]\n' + FOLDER)
    assert "build-failed" in build(miniature, scratch, *hosted, "--keep", "nvblas", status=1)
    assert packs() == before

    build(miniature, project(scratch), *hosted, "--keep", "nvblas")
    (new,) = packs()
    assert new not in before
    assert new in (scratch / "dist/app/_internal/ortbundle.json").read_text()

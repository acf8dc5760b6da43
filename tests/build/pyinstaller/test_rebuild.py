"""What a second build reuses, and what it must not."""

import os
import shutil

import pytest

from support import stand_ins
from support.bundles import ANALYSIS, FOLDER, manifest_of, project, regular_files
from support.environments import PROJECT

pytestmark = pytest.mark.wheels
CUBLAS, CUDART = "nvidia/cublas/lib/libcublas.so.12", "nvidia/cuda_runtime/lib/libcudart.so.12"
ADDS_A_FILE = f"import shutil; shutil.copy({str(PROJECT / 'README.md')!r}, DISTPATH + '/app')\n"


@pytest.fixture(scope="module")
def app(miniature, module_scratch):
    folder = project(module_scratch / "app", ANALYSIS + FOLDER + ADDS_A_FILE)

    def build(*arguments, **options):
        command = ("ortbundle", "build", "app.spec", "--no-verify", *arguments)
        return miniature.run(*command, cwd=folder, **options).stderr

    build()
    return build, folder / "dist/app/_internal"


def inodes(contents):
    """ONNX Runtime's own files are links into uv's cache, which other tests touch."""
    paths = (file["path"] for file in manifest_of(contents)["files"])
    return {path: (contents / path).stat().st_ino for path in paths if path.startswith("nvidia/")}


def test_only_a_file_that_was_changed_in_the_output_is_copied_again(app, miniature):
    build, contents = app
    before, status = inodes(contents), (contents / CUBLAS).stat()
    with (contents / CUBLAS).open("r+b") as file:
        file.write(b"sign")
    os.utime(contents / CUBLAS, ns=(status.st_atime_ns, status.st_mtime_ns))
    build("--", "--noconfirm")
    assert [path for path, inode in inodes(contents).items() if inode != before[path]] == [CUBLAS]
    assert (contents / CUBLAS).read_bytes() == (miniature.site / CUBLAS).read_bytes()


def test_output_shares_files_with_the_environment_only_on_request(app, miniature):
    build, contents = app
    build("--hardlink")
    assert (contents / CUBLAS).samefile(miniature.site / CUBLAS)
    build()
    assert {path.stat().st_nlink for path in regular_files(contents)} == {1}


def test_file_that_differs_from_its_record_is_copied_anew_and_reported(app, miniature, scratch):
    build, contents = app
    assert CUDART not in build()
    saved = shutil.move(miniature.site / CUDART, scratch)
    try:
        patched = stand_ins.library(miniature.site / CUDART, "int patched;")
        warning = build().partition("warning[wheel-modified]")[2]
        assert f"{CUDART} (nvidia-cuda-runtime-cu12 12.9)" in warning
        assert (contents / CUDART).read_bytes() == patched.read_bytes()
    finally:
        os.replace(saved, miniature.site / CUDART)


@pytest.mark.slow
def test_file_that_no_build_made_is_not_deleted(app):
    build, contents = app
    notes = contents / "nvidia" / "notes.txt"
    notes.write_text("mine")
    (contents / "__pycache__").mkdir()
    (contents / "__pycache__" / "plugin.pyc").touch()
    error = build(status=1).partition("error[output-not-ours]")[2].partition("fix:")[0]
    assert error.split("\n")[1:-1] == ["  _internal/nvidia/notes.txt"]
    notes.unlink()
    build()


@pytest.mark.slow
def test_builds_of_the_same_input_agree(app, miniature, scratch):
    build, contents = app
    build()
    other = project(scratch / "elsewhere")
    miniature.run("ortbundle", "build", "app.spec", "--no-verify", cwd=other)
    for path in ("ortbundle.json", *inodes(contents)):
        assert (contents / path).read_bytes() == (other / "dist/app/_internal" / path).read_bytes()

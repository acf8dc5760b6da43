"""`ortbundle verify` on frozen apps whose CUDA libraries are tiny.

Their provider is no real one, so a sound bundle here gets past the closure and fails to load.
"""

import os
import platform
import re
import shutil
import stat

import pytest

from ortbundle.build.write import output
from support import folders, stand_ins
from support.bundles import (
    ANALYSIS,
    FOLDER,
    RIGHT_RESULT,
    out_of_reach,
    probe,
    project,
    replaced,
    run_bare,
)
from support.environments import Environment
from support.process import ortbundle
from support.verdicts import assert_each_spoiled_file_is_named, verify

pytestmark = pytest.mark.wheels

# The spec's own hook runs before ours, and does whatever the file beside it says.
EARLY = """
import ctypes, os, sys, time
script = os.path.join(sys._MEIPASS, "early.txt")
if os.path.exists(script):
    exec(open(script).read())
model = "forgotten.onnx"
"""


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    spec = ANALYSIS.replace("datas=", 'runtime_hooks=["early.py"], datas=') + FOLDER
    folder = project(module_scratch / "project", spec)
    (folder / "early.py").write_text(EARLY)
    (folder / "forgotten.onnx").touch()
    result = miniature.run("ortbundle", "build", "../project/app.spec", cwd=folder, status=1)
    return folder / "dist/app", result


@pytest.fixture
def bundle(built, scratch):
    return shutil.copytree(built[0], scratch / "app", symlinks=True, copy_function=os.link)


def test_build_fails_where_its_verify_does(built):
    assert "error[load-failed]" in built[1].stderr
    last = "(the app's own code was not run; --smoke=ARGS runs it), but it is not fit to ship\n"
    assert built[1].stdout.endswith(last)


def test_build_names_a_model_that_the_spec_forgot_however_its_path_is_spelled(built):
    assert "forgotten.onnx" in built[1].stderr.partition("warning[model-not-bundled]")[2]


def test_load_fails_where_cudnn_nvrtc_or_the_provider_do_not_answer(bundle):
    verdict = verify(bundle, status=1)
    assert (verdict["schema"], verdict["level"]) == (1, "closure")
    assert list(verdict.errors) == ["load-failed"]
    for part in ("cudnnOpsVersionCheck", "nvrtcCreateProgram", "cannot load the CUDA provider"):
        assert part in verdict.errors["load-failed"]


def test_each_file_taken_away_cut_off_or_swapped_is_named(bundle):
    def other_major(_, path):
        stand_ins.library(path, soname=path.name.replace("12", "13").replace("9", "8") + ".0")

    assert_each_spoiled_file_is_named(bundle, bundle / "_internal", other_major)


def test_library_loaded_from_outside_fails_the_load(bundle, scratch):
    foreign = stand_ins.library(scratch / "toolkit/libcufft.so.11")
    (bundle / "_internal/early.txt").write_text(f"ctypes.CDLL({str(foreign)!r})")
    assert str(foreign) in verify(bundle, status=1).errors["loaded-from-outside"]


@pytest.mark.parametrize(
    ("code", "said"), [("time.sleep(600)", "stopped after 3 s"), ("os.abort()", "signal 6")]
)
def test_probe_that_hangs_or_dies_is_a_finding(bundle, code, said):
    (bundle / "_internal/early.txt").write_text(code)
    assert said in verify(bundle, "--timeout", "3", status=1).errors["probe-failed"]


def test_lost_links_and_a_bundled_driver_are_errors_and_can_be_waived(bundle):
    next(bundle.glob("_internal/nvidia/cudnn/lib/*.so.9.29")).unlink()
    stand_ins.library(bundle / "_internal/libcuda.so.1")
    assert set(verify(bundle, status=1).errors) == {"link-missing", "driver-bundled"}
    waived = verify(bundle, "--waive", "link-missing", "--waive", "driver-bundled", status=1)
    assert waived["level"] == "closure"


def test_damaged_manifest_is_a_finding(bundle):
    with replaced(bundle / "_internal/ortbundle.json", lambda _, path: path.write_text("[")):
        assert "is damaged" in verify(bundle, status=1).errors["manifest-unreadable"]


def test_lost_manifest_is_named(bundle):
    (bundle / "_internal/ortbundle.json").unlink()
    assert "ortbundle.json" in verify(bundle, status=1).errors["file-missing"]


def test_lost_file_of_the_app_itself_is_named(bundle):
    (bundle / "_internal/model.onnx").unlink()
    findings = {finding["code"]: finding for finding in verify(bundle, status=1)["findings"]}
    assert findings["app-file-missing"]["details"] == ["_internal/model.onnx"]


def test_flat_app_in_a_folder_has_lost_nothing(bundle):
    (bundle / "app").rename(bundle / "_internal/app")
    flat = (bundle / "_internal").rename(bundle / "flat")
    output.write_listing(flat, flat)
    codes = [finding["code"] for finding in verify(bundle, status=1)["findings"]]
    assert "app-file-missing" not in codes


def test_two_contents_folders_are_told_apart_by_their_programs(bundle):
    folders.linked_copy(bundle / "_internal", bundle / "_another")
    assert ortbundle("verify", bundle, status=2).stderr.endswith(f"verify {bundle / 'app'}\n")


@pytest.mark.parametrize("name", ["ortbundle.json", "ortbundle-files.json"])
def test_fifo_in_the_place_of_a_record_is_not_waited_on(bundle, name):
    (bundle / "_internal" / name).unlink()
    os.mkfifo(bundle / "_internal" / name)
    assert "level reached" in ortbundle("verify", bundle, status=1, timeout=20).stdout


def test_lost_program_is_an_error_from_any_host(bundle, monkeypatch):
    (bundle / "app").unlink()
    monkeypatch.setattr(platform, "machine", lambda: "another")
    assert list(folders.verify(bundle, status=1).errors) == ["app-file-missing"]
    waived = folders.verify(bundle, "--waive", "app-file-missing", status=1)
    assert "no program here" in waived.errors["probe-failed"]


def test_one_file_program_is_verified_by_what_it_holds(miniature, scratch):
    project(scratch, ANALYSIS + 'EXE(PYZ(a.pure), a.scripts, a.binaries, a.datas, name="app")')
    miniature.run("ortbundle", "build", "app.spec", "--no-verify", cwd=scratch)
    verdict = verify(scratch / "dist/app", status=1)
    assert (verdict["level"], list(verdict.errors)) == ("closure", ["load-failed"])


@pytest.fixture
def foreign(miniature, scratch):
    """A folder as other freezers lay it out, whose program leaves a mark if it is run."""
    capi = scratch / "app/lib/onnxruntime/capi"
    shutil.copytree(miniature.site / "onnxruntime/capi", capi, copy_function=os.link)
    for library in miniature.site.glob("nvidia/*/lib/*"):
        os.link(library, scratch / "app/lib" / library.name)
    program = scratch / "app/app"
    program.write_text(f"#!/bin/sh\ntouch {scratch}/ran\n")
    program.chmod(stat.S_IRWXU)
    yield scratch / "app"
    assert not (scratch / "ran").exists()


def test_foreign_folder_stops_at_the_closure_and_is_never_run(foreign):
    assert "libcublas.so.12" in verify(foreign, status=1).errors["not-on-search-path"]
    verdict = verify(foreign, "--path", foreign / "lib")
    assert verdict["level"] == "closure"
    assert "nothing else is executed" in verdict["stopped"]


@pytest.mark.parametrize(
    ("provider", "code"), [("shared", "library-missing"), ("cuda", "no-cuda-provider")]
)
def test_foreign_folder_without_a_provider_fails(foreign, provider, code):
    next(foreign.rglob(f"*providers_{provider}.so")).unlink()
    errors = verify(foreign, "--path", foreign / "lib", status=1).errors
    assert f"onnxruntime_providers_{provider}" in errors[code]


@pytest.mark.parametrize("release", [pytest.param("1.22.0", marks=pytest.mark.slow), "1.26.0"])
def test_waiving_the_wheels_lets_the_end_user_supply_cuda(real_site, scratch, release):
    """The probe loads the provider of 1.26, and has glibc only bind that of 1.22."""
    environment = Environment.create(scratch / "env", f"onnxruntime-gpu=={release}")
    project(scratch)
    result = environment.run(
        "ortbundle", "build", "app.spec", "--waive", "wheels-missing", cwd=scratch
    )
    assert "the end user is to supply libraries" in result.stdout
    theirs = list(real_site("1.26", "linux").glob("nvidia/*/lib"))
    program, driver = scratch / "dist/app/app", stand_ins.driver(scratch / "driver")
    with out_of_reach(environment.root):
        verify(program, "--require=load", *(f"--path={f}" for f in theirs))
        told = probe(program, "session", library_path=[driver]).output
        assert re.search(r"libcublas\.so\.12.*CUDA 12 and cuDNN 9.*\(library-missing\)", told, re.S)
        report = run_bare(program, "--ortbundle-doctor", library_path=[driver]).stdout
        assert "(library-missing)" in report
        report = run_bare(program, "--ortbundle-doctor", library_path=[driver, *theirs]).stdout
        assert "cudnn/lib/libcudnn.so.9" in report and "problem: none found" in report
        cudnn = next(folder for folder in theirs if folder.parent.name == "cudnn")
        loaded = probe(program, "preload", env={"APP_CUDA": str(cudnn)})["libraries"]
        assert str(cudnn / "libcudnn.so.9") in loaded
        assert probe(program, "preload")["result"] == RIGHT_RESULT


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nothing"], "does not exist"),
        (["dist"], "holds apps and is not one"),
        (["dist/app/_internal"], "only a part of an app"),
        (["app.spec"], "app.spec"),
        (["dist/app/_internal/nvidia/cudnn/lib/libcudnn.so.9"], "ortbundle deps"),
        (["dist/app", "--model", "nothing.onnx"], "is not a file"),
        (["dist/app", "--path", "app.py"], "is not a folder"),
        (["dist/app", "--timeout", "nan"], "takes seconds"),
    ],
)
def test_wrong_usage_gets_one_line_and_status_2(built, arguments, cause):
    result = ortbundle("verify", *arguments, cwd=built[0].parents[1], status=2)
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert cause in result.stderr

"""`ortbundle vendor` on the folder of a C program. The libraries are tiny, and the loader real."""

import json
import os
import sys

import pytest

from ortbundle.api import dependencies
from support import folders, stand_ins
from support.archives import small_bundle
from support.bundles import out_of_reach, run_bare
from support.folders import PROVIDERS, rewrite, snapshot, vendor, verify
from support.prerequisites import tool
from support.process import ortbundle, run
from support.reports import named


def test_program_with_an_rpath_gets_the_libraries_there_and_no_launcher(site, tmp_path):
    folder = folders.small_program(tmp_path / "app", site, "rpath")
    assert "no-cuda-provider" in verify(folder, status=1).errors
    assert "level reached: closure" in vendor(folder, "--from", site).stdout
    moved = folder.rename(tmp_path / "elsewhere")
    with out_of_reach(site):
        assert f"{moved}/lib/libcudnn.so.9" in run_bare(moved / "bin/app").stdout
    assert not list(moved.rglob("*.sh"))
    verdict = verify(moved / "bin/app")
    assert (verdict["level"], verdict["findings"]) == ("closure", [])


def test_launcher_takes_names_as_text_and_beats_the_users_own_libraries(site, tmp_path):
    name = "it's $(touch mark) `touch mark`"
    folder = folders.small_program(tmp_path / "app", site, name=name)
    assert f"start the program with bin/{name}.sh" in vendor(folder, "--from", site).stdout
    moved = folder.rename(tmp_path / 'a:b;c "$HOME"')
    decoys = stand_ins.library(tmp_path / "decoys/libcudnn.so.9").parent
    (tmp_path / "shortcut").symlink_to(moved / f"bin/{name}.sh")
    env = {"LD_LIBRARY_PATH": str(decoys), "PATH": os.defpath}
    with out_of_reach(site):
        output = run(tmp_path / "shortcut", "two words", env=env, cwd=tmp_path).stdout
        assert "libcublas.so.12" in run_bare(moved / "bin" / name, status=1).stderr
    assert f"{moved}/nvidia/lib/libcudnn.so.9" in output
    assert "argument two words\n" in output
    assert not list(tmp_path.rglob("mark"))
    ortbundle("deps", moved / "lib/libonnxruntime_providers_cuda.so")
    (moved / f"bin/{name}.sh").unlink()
    assert f"{name}.sh" in verify(moved, status=1).errors["file-missing"]


@pytest.mark.parametrize(
    ("flags", "customers", "expected"), [([], "", "1"), ([], "0", "0"), (["--telemetry"], "", "")]
)
def test_launcher_turns_telemetry_off_by_default(site, tmp_path, flags, customers, expected):
    folder = folders.small_program(tmp_path / "app", site)
    vendor(folder, "--from", site, *flags)
    (folder / "bin/app").write_text('#!/bin/sh\necho "$ORT_DISABLE_TELEMETRY"')
    env = {"PATH": os.defpath, "ORT_DISABLE_TELEMETRY": customers}
    assert run(folder / "bin/app.sh", env=env).stdout.strip() == expected


def test_providers_come_only_from_the_same_build_even_if_that_was_stripped(program, site, tmp_path):
    library = program / "lib/libonnxruntime.so.1"
    rewrite(library, library.read_bytes())
    run(tool("strip"), library)
    other, before = folders.small_site(tmp_path / "other", "1.22.0"), snapshot(program)
    error = vendor(program, "--from", other, status=1).stderr
    assert "error[no-matching-provider]" in error
    assert f"{other}/onnxruntime/capi has another build" in error
    assert snapshot(program) == before
    result = vendor(program, "--from", other, "--from", site)
    assert "onnxruntime-gpu 1.26.0" in result.stdout
    assert "crashes-without-driver" not in result.stderr

    old = folders.small_program(tmp_path / "old", other)
    assert "warning[crashes-without-driver]" in vendor(old, "--from", other, "--dry-run").stderr


def test_second_run_touches_nothing_and_remove_restores_the_folder(program, site):
    before = snapshot(program)
    assert "adds nvidia/lib/libcudnn.so.9" in vendor(program, "--from", site, "--dry-run").stdout
    assert snapshot(program) == before
    vendor(program, "--from", site, "--no-verify")
    assert (program / "ortbundle.cdx.json").is_file()
    assert str(site).encode() not in b"".join(p.read_bytes() for p in program.glob("*.json"))

    def stamps():
        return {p: p.lstat().st_mtime_ns for p in (program, *program.rglob("*"))}

    first = stamps()
    assert "nothing had to change" in vendor(program, "--from", site, "--no-verify").stdout
    assert "would remove" in vendor(program, "--remove", "--dry-run").stdout
    assert stamps() == first
    vendor(program, "--remove")
    assert snapshot(program) == before


def test_update_replaces_what_has_changed_and_drops_what_is_no_longer_wanted(
    program, site, tmp_path
):
    fresh, newer = (folders.linked_copy(f, tmp_path / f"2{f.name}") for f in (program, site))
    cudart = stand_ins.library(newer / "nvidia/cuda_runtime/lib/libcudart.so.12", "int f() {}")
    stand_ins.record(newer, "nvidia-cuda_runtime-cu12", "12.9", [cudart])
    vendor(program, "--from", site, "--keep", "libnvblas*", "--no-verify")
    untouched = (program / "nvidia/lib/libcudnn.so.9").stat().st_ino
    for folder in (program, fresh):
        vendor(folder, "--from", newer, "--no-verify")
    assert snapshot(program) == snapshot(fresh)
    assert (program / "nvidia/lib/libcudnn.so.9").stat().st_ino == untouched


def test_wheels_file_that_has_changed_is_reported(program, site, tmp_path):
    assert "wheel-modified" not in vendor(program, "--from", site).stderr
    changed = folders.linked_copy(site, tmp_path / "changed")
    cudart = stand_ins.library(next(changed.rglob("libcudart*")), "int other;")
    warning = vendor(program, "--from", changed).stderr.partition("warning[wheel-modified]")[2]
    assert str(cudart) in warning

    (next(changed.glob("nvidia_cuda_runtime*")) / "INSTALLER").write_text("conda\n")
    assert "wheel-modified" not in vendor(program, "--from", changed).stderr


def test_libraries_are_left_out_of_a_program_only_at_its_authors_risk(program, site):
    trimming = ("--from", site, "--exclude", "cudnn_adv")
    assert "error[trimming-unguarded]" in vendor(program, *trimming, status=1).stderr
    result = vendor(program, *trimming, "--waive", "trimming-unguarded")
    assert result.stderr.count("not-confirmed-on-gpu") == 1
    assert not list(program.rglob("libcudnn_adv*"))
    assert "not-confirmed-on-gpu" in [finding["code"] for finding in verify(program)["findings"]]


def test_files_that_were_there_are_used_and_never_claimed(program, site):
    for name in PROVIDERS:
        os.link(site / "onnxruntime/capi" / name, program / "lib" / name)
    rewrite(program / "nvidia/lib/libcudart.so.12", next(site.rglob("libcudart*")).read_bytes())
    before = snapshot(program)
    vendor(program, "--from", site)
    vendor(program, "--remove")
    assert snapshot(program) == before


def test_libraries_that_a_freezer_put_out_of_the_loaders_sight_are_linked_to(program, site):
    folders.linked_copy(site / "nvidia", program / "lib/nvidia")
    result = vendor(program, "--from", site)
    assert "duplicate-library" not in result.stderr
    assert all(path.is_symlink() for path in (program / "nvidia/lib").iterdir())
    output = run_bare(program / "bin/app.sh").stdout
    assert f"{program}/lib/nvidia/cudnn/lib/libcudnn.so.9" in output
    assert "nothing had to change" in vendor(program, "--from", site, "--no-verify").stdout


@pytest.mark.parametrize(
    "path", ["nvidia/lib/libcudnn.so.9", "nvidia", "bin/app.sh", "ortbundle.cdx.json"]
)
def test_someone_elses_file_is_never_overwritten(program, site, path):
    rewrite(program / path, b"mine")
    before = snapshot(program)
    error = vendor(program, "--from", site, status=1).stderr
    assert "error[file-in-the-way]" in error and f"\n  {path} " in error
    assert snapshot(program) == before


def test_file_that_was_changed_after_vendoring_is_neither_replaced_nor_removed(program, site):
    before = snapshot(program)
    vendor(program, "--from", site, "--no-verify")
    rewrite(program / "bin/app.sh", b"mine")
    assert "bin/app.sh has been changed" in vendor(program, "--from", site, status=1).stderr
    assert "bin/app.sh" in vendor(program, "--remove").stderr.partition("warning[file-left]")[2]
    assert snapshot(program).keys() - before.keys() == {"bin/app.sh"}


def test_link_does_not_lead_a_write_or_a_removal_out_of_the_folder(program, site, tmp_path):
    vendor(program, "--from", site, "--no-verify")
    outside = (program / "nvidia").rename(tmp_path / "outside")
    (program / "nvidia").symlink_to(outside)
    before = snapshot(outside)
    assert "behind a link" in vendor(program, "--from", site, status=1).stderr
    vendor(program, "--remove")
    assert snapshot(outside) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"entries": [{"path": "../mine", "link": "app"}]}, "not a path inside"),
        ({"folders": ["/"]}, "not a path inside"),
        ({"entries": [{"path": "app.c", "sha256": []}]}, "is damaged"),
        ({"schema": 2}, "newer ortbundle"),
    ],
)
def test_ledger_that_cannot_be_trusted_stops_everything(program, change, cause):
    mine = program.with_name("mine")
    mine.symlink_to("app")
    sound = {"schema": 1, "finished": True, "sites": [], "folders": [], "entries": []}
    (program / "ortbundle-vendor.json").write_text(json.dumps(sound | change))
    assert cause in vendor(program, "--remove", status=2).stderr
    assert mine.is_symlink()


def test_folder_that_is_no_subject_gets_the_cause(program):
    assert "is not a folder" in vendor(program / "app.c", status=2).stderr
    assert "error[no-onnxruntime]" in vendor(program / "bin", status=1).stderr
    assert "no Python and no program" in vendor(program / "lib", status=2).stderr
    for name in ("lib", "lib2"):
        stand_ins.library(program / name / "onnxruntime_pybind11_state.so")
    assert "in both lib and lib2" in vendor(program, status=2).stderr


@pytest.mark.parametrize("contents", [".", "_internal", "lib"])
def test_pyinstallers_folder_is_sent_to_build_whatever_its_contents_are_called(program, contents):
    if contents == "_internal":
        (program / "lib").rename(program / contents)
    rewrite(program / contents / "base_library.zip", b"")
    for given in (program, program.parent):
        assert "ortbundle build" in vendor(given, status=2).stderr


def test_dry_run_names_all_that_a_run_writes_but_the_papers(program, site):
    before, listed = snapshot(program), vendor(program, "--from", site, "--dry-run").stdout
    vendor(program, "--from", site, "--no-verify")
    added = {path for path, state in snapshot(program).items() if state and path not in before}
    unlisted = {path for path in added if f"adds {path}\n" not in listed}
    assert unlisted < added and all(path.startswith("ortbundle") for path in unlisted)


def test_verify_of_a_project_names_its_app_and_not_its_work_folder(tmp_path):
    for path in ("build/app/base_library.zip", "dist/app/_internal/ortbundle.json"):
        rewrite(tmp_path / path, b"")
    error = ortbundle("verify", tmp_path, status=2).stderr
    assert error.endswith(f"try: ortbundle verify {tmp_path}/dist/app\n")


def test_frozen_tool_in_a_programs_folder_does_not_make_it_pyinstallers(program, site):
    rewrite(program / "tool/base_library.zip", b"")
    assert "adds " in vendor(program, "--from", site, "--dry-run").stdout


def test_python_that_is_too_old_is_not_taken_for_a_program(tmp_path):
    package = tmp_path / "lib/python3.9/site-packages/onnxruntime"
    stand_ins.library(package / "capi/onnxruntime_pybind11_state.so")
    for path in (package / "__init__.py", tmp_path / "bin/python3.9"):
        rewrite(path, b"")
    assert "error[python-too-old]" in vendor(tmp_path, status=1).stderr


@pytest.mark.parametrize("contents", [".", "_internal"])
def test_verify_does_not_take_one_of_two_apps_for_both(program, site, contents):
    vendor(program, "--from", site, "--no-verify")
    small_bundle(program.with_name("other"), contents=contents)
    assert "holds apps" in ortbundle("verify", program.parent, status=2).stderr


@pytest.mark.parametrize(("release", "warned"), [("1.22.0", True), ("1.23.0", False)])
def test_verify_warns_of_a_release_that_crashes_where_nothing_guards_it(
    program, site, release, warned
):
    vendor(program, "--from", site, "--no-verify", "--waive", "file-damaged")
    (program / "versions").write_text(f"VERS_{release} {{ global: *; }};")
    script = f"-Wl,--version-script={program / 'versions'}"
    stand_ins.library(program / "lib/libonnxruntime.so.1", needs=[script])
    codes = [finding["code"] for finding in verify(program)["findings"]]
    assert ("crashes-without-driver" in codes) == warned


def test_deps_does_not_find_at_the_top_what_the_loader_would_not(program, site):
    """Only PyInstaller's bootloader puts the top of a folder on the search path."""
    vendor(program, "--from", site, "--no-verify")
    (provider,) = program.rglob("libonnxruntime_providers_cuda.so")
    dlopen = (sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", provider)
    as_launched = {"LD_LIBRARY_PATH": str(program / "nvidia/lib")}
    assert named(dependencies(provider), "libcudart.so.12").status == "found"
    assert "libcudart" not in run(*dlopen, env=as_launched, status=None).stderr

    (program / "nvidia/lib/libcudart.so.12").rename(program / "libcudart.so.12")
    assert "libcudart.so.12: cannot open" in run(*dlopen, env=as_launched, status=1).stderr
    report = dependencies(provider)
    assert named(report, "libcudart.so.12").status == "missing"
    assert f"{program}/libcudart.so.12 is there, but" in str(report.findings[-1])

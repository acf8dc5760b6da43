"""What a frozen app says about itself on Windows, and what `ortbundle verify` says about it."""

import json
import re
import time
from pathlib import PureWindowsPath

import pytest

from support import real
from support.windows.bundles import (
    AWKWARD,
    NVIDIA,
    RIGHT_RESULT,
    probe,
    probe_without_streams,
    run_without_streams,
    start_without_streams,
    user_files,
)
from support.windows.machine import NATIVE, read_only
from support.windows.small_wheels import NEEDED, PROVIDER, build_dll

pytestmark = [pytest.mark.wine, pytest.mark.xdist_group("wine")]
DOCTOR = "--ortbundle-doctor"
LACKS_DRIVER = not (NATIVE and real.has_gpu())
#: No import table names it. cuDNN opens it when first used, and ends the process if it cannot.
BY_NAME = "nvidia/cudnn/bin/cudnn_adv64_9.dll"


@pytest.fixture
def incomplete(by_build, copy_of):
    bundle = copy_of(by_build)
    (bundle.contents / BY_NAME).unlink()
    return bundle


@pytest.fixture
def verify(builder, python, scratch):
    def run(subject, *options, status=0, **more):
        command = (python, "-m", "ortbundle", "verify", subject, "--json", *options)
        output = builder.run(*command, cwd=scratch, status=status, **more).stdout
        verdict = json.loads(output[output.index("{\n") :])
        errors = {f["code"]: f for f in verdict["findings"] if f["severity"] == "error"}
        return verdict["level"], errors

    return run


def test_doctor_prints_where_each_dll_came_from(frozen, customer, toolkit):
    report = json.loads(customer.run(frozen.program, DOCTOR, "--json", path=[toolkit]).stdout)
    rows = {row["name"]: row for row in report["libraries"] if NVIDIA.match(row["name"])}
    assert sorted(rows) == sorted(NEEDED)
    for row in rows.values():
        assert PureWindowsPath(row["loaded_from"]).is_relative_to(report["bundle"]["folder"])
    assert [row for row in report["libraries"] if row["fault"]] == []
    assert ((report["problem"] or {}).get("code") == "no-driver") == LACKS_DRIVER


def test_doctor_escapes_what_the_code_page_lacks(by_build, customer):
    output = customer.run(by_build.program, DOCTOR).stdout
    assert r"ller \u6d4b\u8bd5 (x86)\app\app.exe" in output
    assert "built for: CUDA 12, cuDNN 9" in output


def test_doctor_works_in_an_app_without_cuda(without_cuda, customer):
    assert "built for: no CUDA" in customer.run(without_cuda.program, DOCTOR).stdout


def test_doctor_of_a_windowed_app_writes_a_file_in_the_users_folder(by_build, customer):
    file = user_files(customer) / "windowed-doctor.txt"
    process = start_without_streams(customer, by_build.windowed, DOCTOR)
    # Where there is a desktop, it goes on to wait in a message box.
    deadline = time.monotonic() + 60
    try:
        while not (file.exists() and file.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.1)
    finally:
        process.kill()
        process.wait()
    text = file.read_text("utf-8")
    assert rf"{AWKWARD}\app\_internal\nvidia\cudnn\bin\cudnn64_9.dll" in text
    assert "problem: " in text


def test_doctor_of_a_windowed_app_exits_with_1_for_a_missing_file(incomplete, customer, scratch):
    file = scratch / "doctor.json"
    options = ("--json", "--output", file)
    assert run_without_streams(customer, incomplete.windowed, DOCTOR, *options) == 1
    assert json.loads(file.read_text())["problem"]["code"] == "file-missing"


def test_windowed_app_in_a_read_only_folder_logs_its_fallback(by_build, customer, copy_of):
    bundle = copy_of(by_build)
    with read_only(bundle.folder):
        report = probe_without_streams(customer, bundle.windowed, "cuda", "cuda")
    assert report["result"] == RIGHT_RESULT
    assert report.output.count("This app cannot use the GPU") == 1
    assert ("(no-driver)" in report.output) == LACKS_DRIVER


def test_missing_dll_is_reported_and_no_toolkit_fills_in(incomplete, customer, toolkit):
    report = probe(customer, incomplete.program, "preload", "cuda", path=[toolkit])
    assert re.search(rf"Its file {BY_NAME} is missing\.\n.*\n  \(file-missing\)", report.output)
    assert (report["provider"], report["result"]) == ("CPUExecutionProvider", RIGHT_RESULT)
    assert report.loaded(NVIDIA) == []


def test_missing_dll_ends_the_process_where_nothing_checks_first(incomplete, customer, scratch):
    manifest = incomplete.contents / "ortbundle.json"
    facts = json.loads(manifest.read_text())
    facts["files"] = [file for file in facts["files"] if file["path"] != BY_NAME]
    facts["load_order"].remove(BY_NAME)
    manifest.unlink()
    manifest.write_text(json.dumps(facts))
    output = customer.run(incomplete.program, scratch / "report", "cuda", status=127).stdout
    assert "Could not locate cudnn_adv64_9.dll" in output


def test_windowed_app_logs_a_missing_dll_and_goes_on(incomplete, customer):
    report = probe_without_streams(customer, incomplete.windowed, "preload", "cuda")
    assert "(file-missing)" in report.output
    assert report["result"] == RIGHT_RESULT


@pytest.mark.parametrize("path", [BY_NAME, f"onnxruntime/capi/{PROVIDER}"])
def test_dll_that_is_cut_off_is_reported_and_the_app_goes_on(by_build, customer, copy_of, path):
    bundle = copy_of(by_build)
    whole = (bundle.contents / path).read_bytes()
    (bundle.contents / path).unlink()
    (bundle.contents / path).write_bytes(whole[: len(whole) // 2])
    report = probe(customer, bundle.program, "cuda")
    assert re.search(rf"Its file {path} cannot be used.*\n.*\n  \(file-damaged\)", report.output)
    assert report["result"] == RIGHT_RESULT


def test_build_ends_by_reaching_the_load_level_for_a_folder_and_for_one_file(by_build):
    assert re.findall(r"level reached: (\w+)", by_build.log) == ["load", "load"]


def test_verify_reaches_the_load_level_beside_a_toolkit(by_hook, verify, toolkit):
    assert verify(by_hook.folder, "--require", "load", path=[toolkit]) == ("load", {})


def test_verify_runs_the_probe_of_a_windowed_program(by_build, verify):
    assert verify(by_build.windowed) == ("load", {})


def test_verify_names_a_missing_dll_that_a_toolkit_would_supply(incomplete, verify, toolkit):
    level, errors = verify(incomplete.folder, status=1, path=[toolkit])
    assert (level, list(errors)) == ("none", ["file-missing"])
    assert BY_NAME in errors["file-missing"]["message"]


def test_verify_reports_a_probe_that_cudnn_ends(by_build, verify, copy_of, scratch):
    bundle = copy_of(by_build)
    cudnn = bundle.contents / "nvidia/cudnn/bin/cudnn64_9.dll"
    cudnn.unlink()
    build_dll(cudnn.parent, cudnn.name, loads=["cudnn_future64_9.dll"])
    level, errors = verify(bundle.folder, "--waive", "file-damaged", status=1)
    assert (level, list(errors)) == ("closure", ["probe-failed"])
    assert "status 127, at the step 'cudnn'" in errors["probe-failed"]["message"]
    assert "Could not locate cudnn_future64_9.dll" in json.dumps(errors)

"""What the end user is told, by frozen apps of the real wheels.

Every driver here is a small compiled stand-in for the public API of NVIDIA's.
"""

import json
import os
import re

import pytest

from support import real, stand_ins
from support.bundles import cut_off, probe, replaced, run_bare, with_settings
from support.fallback import (
    assert_old_release_falls_back,
    assert_runs_on_the_cpu_with_one_message,
    messages,
)

pytestmark = [*real.MARKS, pytest.mark.skipif(real.has_gpu(), reason="needs a machine with no GPU")]


@pytest.fixture
def bundle(real_bundle):
    return real_bundle("1.26")


@pytest.mark.parametrize("release", ["1.26", "1.32"])
def test_with_no_driver_the_app_is_right_and_says_why_once(real_bundle, release):
    message = assert_runs_on_the_cpu_with_one_message(real_bundle(release), "no-driver")
    assert {"1.26": "525.60.13", "1.32": "580"}[release] in message


def test_release_that_would_crash_does_the_same(session_scratch, scratch):
    assert_old_release_falls_back("1.22", session_scratch, scratch)


@pytest.mark.parametrize(
    ("driver", "code", "words"),
    [
        ({"version": "470.82", "cuda": 11040}, "driver-too-old", r"470\.82.*version 525\.60\.13"),
        ({"gpus": (61,)}, "gpu-not-supported", r"Stand-in 61\\x1b.*capability 6\.1"),
        ({"gpus": (120,), "cuda": 12020}, "driver-too-old", r"version 5[7-9]\d"),
        ({"gpus": ()}, "no-device", "sees no GPU"),
        ({"error": 803}, "driver-error", "803.*Restart"),
        ({}, "cuda-failed", "--ortbundle-doctor"),
    ],
)
def test_stand_in_driver_gets_its_own_message(bundle, tmp_path, driver, code, words):
    path = [stand_ins.driver(tmp_path, **driver)]
    message = assert_runs_on_the_cpu_with_one_message(bundle, code, library_path=path)
    assert re.search(words, message, re.DOTALL)


def test_gpu_that_the_build_has_no_code_for_gets_no_session(bundle, tmp_path):
    """The stand-in driver fails ONNX Runtime's first call, and that shows whether it was made."""
    for sm, tried in ((86, True), (61, False)):
        path = [stand_ins.driver(tmp_path, gpus=(sm,))]
        assert probe(bundle.program, "session", library_path=path).reached_the_driver == tried


def test_gpu_that_is_hidden_or_not_there_is_told_apart_by_a_stand_in_driver(bundle, tmp_path):
    options = {"library_path": [stand_ins.driver(tmp_path)]}
    message = assert_runs_on_the_cpu_with_one_message(bundle, "no-device", "second_gpu", **options)
    assert "GPU number 1" in message
    stand_ins.driver(tmp_path, gpus=())
    options["env"] = {"CUDA_VISIBLE_DEVICES": "-1"}
    message = assert_runs_on_the_cpu_with_one_message(bundle, "no-device", **options)
    assert "CUDA_VISIBLE_DEVICES is set to '-1'" in message


@pytest.mark.parametrize(("write", "code"), [(None, "file-missing"), (cut_off, "file-damaged")])
def test_spoiled_library_that_only_cudnn_opens_is_caught_first(bundle, write, code):
    with replaced(bundle.contents / "nvidia/cudnn/lib/libcudnn_cnn.so.9", write):
        assert "libcudnn_cnn.so.9" in assert_runs_on_the_cpu_with_one_message(bundle, code)
        assert f"({code})" in run_bare(bundle.program, "--ortbundle-doctor", status=1).stdout


def test_error_raises_and_silent_says_nothing(real_bundle):
    bundle = real_bundle("1.32")
    with with_settings(bundle.contents, on_cpu_fallback="silent"):
        assert run_bare(bundle.program, "session").stderr == ""
    for bundle in map(real_bundle, ("1.26", "1.32")):
        with with_settings(bundle.contents, on_cpu_fallback="error"):
            log = run_bare(bundle.program, "session", status=1).stderr
        assert "CudaUnavailable: This app cannot use the GPU. This computer has no NVIDIA" in log


@pytest.mark.parametrize("way", ["one_string", "pairs_from_json", "too_few_options"])
def test_request_that_onnxruntime_refuses_is_no_silent_way_to_the_cpu(bundle, tmp_path, way):
    """With a stand-in driver and its GPU, so that nothing else is in the way."""
    path = [stand_ins.driver(tmp_path)]
    assert_runs_on_the_cpu_with_one_message(bundle, "providers-refused", way, library_path=path)
    with with_settings(bundle.contents, on_cpu_fallback="error"):
        log = run_bare(bundle.program, way, library_path=path, status=1).stderr
    assert "CudaUnavailable: This app cannot use the GPU. ONNX Runtime refused" in log


def test_dialog_goes_to_the_desktops_own_program_once(bundle, tmp_path):
    zenity = tmp_path / "zenity"
    zenity.write_text(f'#!/bin/sh\necho "[$LD_LIBRARY_PATH] $*" >> {tmp_path}/shown\n')
    zenity.chmod(0o755)
    with with_settings(bundle.contents, on_cpu_fallback="dialog"):
        probe(bundle.program, "threads", env={"DISPLAY": ":none", "PATH": str(tmp_path)})
    shown = (tmp_path / "shown").read_text()
    assert shown.startswith("[] --warning")
    assert shown.count("This computer has no NVIDIA driver") == 1


def test_callback_replaces_the_message_and_status_has_the_same_facts(bundle, tmp_path):
    path = [stand_ins.driver(tmp_path, gpus=(61,))]
    output = probe(bundle.program, "with_callback", library_path=path).output
    assert messages(output) == []
    (told,) = re.findall("told: (.*)", output)
    assert re.match(r"gpu-not-supported .*'driver': '570.26'.*'sm': 61", told)
    status = json.loads(re.search("status: (.*)", output)[1])
    assert status["problem"]["code"] == "gpu-not-supported"
    assert [gpu["sm"] for gpu in status["gpus"]] == [61]


def test_debug_logs_each_load(bundle):
    report = probe(bundle.program, "session", env={"ORTBUNDLE_DEBUG": "1"})
    logged = re.findall(r"ortbundle: loading .*/(.*)", report.output)
    assert sorted(logged) == sorted(path.rpartition("/")[2] for path in report["libraries"]) != []


def test_doctor_reports_the_stand_in_driver_and_each_library_and_the_app_does_not_run(
    bundle, tmp_path
):
    path = [stand_ins.driver(tmp_path, gpus=(86, 75)), bundle.machines.decoys]
    text = run_bare(bundle.program, "--ortbundle-doctor", library_path=path).stdout
    assert "driver: 570.26, for CUDA up to 12.8\nGPU 0: Stand-in 86\\x1b[2J, compute" in text
    assert text.endswith("problem: none found\n")

    report = tmp_path / "report.json"
    run_bare(bundle.program, "--ortbundle-doctor", "--json", "--output", report, library_path=path)
    libraries = json.loads(report.read_text())["libraries"]
    places = [row["loaded_from"] for row in libraries if row["wheel"].startswith("nvidia")]
    assert len(places) == 18
    assert all(place.startswith(str(bundle.contents)) for place in places)


def test_policy_that_prefers_the_gpu_asks_for_it(real_bundle):
    assert_runs_on_the_cpu_with_one_message(real_bundle("1.32"), "no-driver", "prefer_gpu")


def test_library_that_was_unpacked_only_halfway_into_its_full_size_is_caught(bundle):
    def halfway(original, path):
        cut_off(original, path)
        os.truncate(path, original.stat().st_size)

    with replaced(bundle.contents / "nvidia/cudnn/lib/libcudnn_cnn.so.9", halfway):
        assert "libcudnn_cnn" in assert_runs_on_the_cpu_with_one_message(bundle, "file-damaged")


def test_file_that_onnxruntime_opens_on_import_is_named_before_it_ends_the_app(bundle):
    with replaced(next(bundle.contents.rglob("*providers_shared.so")), cut_off):
        (message,) = messages(run_bare(bundle.program, "on_cpu", status=None).stderr)
    assert "providers_shared.so cannot be used" in message


def test_lost_manifest_reaches_the_callback_and_status(bundle):
    with replaced(bundle.contents / "ortbundle.json"):
        output = probe(bundle.program, "with_callback").output
    assert len(messages(output)) == 1
    assert re.search(r"told: file-missing .*ortbundle\.json", output)
    assert json.loads(re.search("status: (.*)", output)[1])["problem"]["code"] == "file-missing"

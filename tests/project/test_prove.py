"""tools/prove.py passes on a sound clone, and each of its checks can fail."""

import getpass
import hashlib
import json
import platform
import re
import sys
import sysconfig
import zipfile
from pathlib import Path, PureWindowsPath

import pytest

from support.environments import PROJECT
from support.process import run

sys.path.append(str(PROJECT / "tools"))
from proof import checks, machine, processes, report, unpack
from proof.report import BLOCKED, FAILED, NO_GPU, PASSED, Failure, Report

PROVE = (sys.executable, PROJECT / "tools" / "prove.py")
CUDA_13 = pytest.mark.skipif(sys.version_info < (3, 11), reason="CUDA 13 needs Python 3.11")
DRIVER = machine.Driver("580.65.06", "13.0", (("NVIDIA A10", "8.6"), ("NVIDIA B200", "10.0")))
DOCTOR = {
    "driver": {"version": "580.65.06", "cuda": 13000},
    "gpus": [{"name": "NVIDIA B200", "sm": 100}, {"name": "NVIDIA A10", "sm": 86}],
    "libraries": [{"name": "libcudnn.so.9", "fault": None}],
    "problem": None,
}


def results(markdown):
    return dict(re.findall(r"^\| (.+?) \| (.+?) \| \d* \|$", markdown, re.MULTILINE))


def python(code, folder):
    return processes.start(sys.executable, "-c", code, cwd=folder)


@pytest.mark.slow
@CUDA_13
@pytest.mark.wheels
@pytest.mark.xdist_group("longest")
@pytest.mark.skipif(sys.platform != "linux", reason="the workflow runs the command by itself")
def test_every_step_passes_that_this_machine_can_run(scratch):
    result = run(*PROVE, "--work", scratch, timeout=1800, status=None)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    rows = results(result.stdout)
    on_gpu = [title for title in rows if re.search("on the GPU|compute|nvidia-smi", title)]
    expected = dict.fromkeys(on_gpu, PASSED if machine.driver() else NO_GPU)
    assert rows == dict.fromkeys(rows, PASSED) | expected
    assert (len(rows), len(on_gpu)) == (45, 14)
    assert str(scratch) not in result.stdout

    (kept,) = scratch.iterdir()
    again = "from proof.environment import *; work = Path(sys.argv[1]);"
    again += "print(Environment(work, 13).make(work))"
    assert run(sys.executable, "-c", again, kept.parent, cwd=PROJECT / "tools").stdout == "reused\n"


@CUDA_13
def test_without_an_environment_nothing_is_proven_and_the_report_says_why(scratch):
    environment = scratch / f"cuda13-python{sysconfig.get_python_version()}"
    (environment / "pyvenv.cfg").mkdir(parents=True)
    result = run(*PROVE, "--work", scratch, status=1)
    assert re.match(r"This needs \d+ GB of disk", result.stderr)
    first, *between, last = results(result.stdout).values()
    assert (first, last) == (FAILED, PASSED)
    assert BLOCKED in between and all(text.startswith("not run: ") for text in between)
    assert "pyvenv.cfg" in result.stdout.partition("### Failed: make the environment")[2]
    assert list(scratch.iterdir()) == [environment]


@CUDA_13
def test_a_work_folder_that_cannot_be_made_is_wrong_usage(scratch):
    (scratch / "file").touch()
    assert "another folder with --work" in run(*PROVE, "--work", scratch / "file", status=2).stderr


def test_a_failed_step_stops_only_those_that_need_it(tmp_path):
    proof = Report(has_gpu=False)
    code = "print(*range(1000, 1100), sep='\\n'); raise SystemExit(3)"
    built = proof.step("build", lambda: processes.run(sys.executable, "-c", code, cwd=tmp_path))
    proof.step("move", pytest.fail, built)
    proof.step("compute", pytest.fail, gpu=True)
    proof.step("setup", pytest.fail, missing_tool="NSIS")
    proof.step("odd", lambda: {}["field"])
    proof.step("vendor", lambda: None)
    text = proof.markdown()
    no_tool = "not run: NSIS is not installed"
    assert list(results(text).values()) == [FAILED, BLOCKED, NO_GPU, no_tool, FAILED, PASSED]
    assert not proof.passed and text.startswith("## ortbundle proof: failed")
    assert "exit status 3, not 0" in text and "KeyError: 'field'" in text
    assert "\n1099\n" in text and "\n1001\n" not in text


def test_an_interrupted_run_does_not_pass():
    assert Report(has_gpu=False).passed
    assert not Report(has_gpu=False, interrupted=True).passed


def test_foreign_text_stays_text():
    proof = Report(has_gpu=False)
    proof.step("step", lambda: "````\n<img src=x> \x1b[2J \u202e 测")
    seen = proof.markdown().partition("### Seen\n\n")[2]
    assert seen == "`````text\nstep\n  ````\n<img src=x> \\x1b[2J \\u202e \\u6d4b\n`````"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (r"c:\users\Jörg 测\x", r"~\x"),
        (r"C:\Users\Jörg \u6d4b\x", r"~\x"),
        (r"C:\Users\J\xf6rg \u6d4b\work\x", r"<work>\x"),
        (json.dumps(r"C:\Users\Jörg 测\x"), r'"~\\x"'),
        ("C:/Users/Jörg 测/x", "~/x"),
        (r"C:\Users\JRG~1\AppData", r"C:\Users\<user>\AppData"),
        ("owner jorg; jorgensen; hostname=DESK-7", "owner <user>; jorgensen; hostname=<host>"),
        ("https://me:secret@example.org/simple", "https://<login>@example.org/simple"),
    ],
)
def test_the_user_and_the_machine_are_masked_in_every_spelling(monkeypatch, text, masked):
    home = PureWindowsPath(r"C:\Users\Jörg 测")
    monkeypatch.setattr(Path, "home", lambda: home)
    monkeypatch.setattr(getpass, "getuser", lambda: "jorg")
    monkeypatch.setattr(platform, "node", lambda: "desk-7")
    assert report.mask(text, {"<work>": home / "work"}) == masked


def test_a_second_run_that_does_not_wait_fails(tmp_path):
    with python("print('done')", tmp_path) as process, pytest.raises(Failure, match="not say"):
        process.wait_for("waiting")


def test_a_program_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "TIMEOUT", 0.2)
    hanging = python("import time; time.sleep(60)", tmp_path)
    with hanging as process, pytest.raises(Failure, match="stopped after"):
        process.finish()
    assert process.child.returncode is not None


@pytest.fixture
def plan(tmp_path):
    names = ("libcublas.so.13", "cudnn64_9.dll", "libcufft.so.12", "msvcp140.dll")
    (tmp_path / "app").mkdir()
    for name in (*names, "libnvblas.so.13"):
        (tmp_path / "app" / name).touch()
    return [tmp_path / "app" / name for name in names]


@pytest.mark.parametrize(
    "name", ["cudnn64_9.dll", "libcudnn_new.so.9.30", "MSVCP140.DLL", "app/libnvblas.so.13"]
)
def test_a_library_that_is_not_the_plans_fails(plan, tmp_path, name):
    loaded = [*map(str, plan), str(tmp_path / "libcuda.so.1"), str(tmp_path / "libc.so.6")]
    assert checks.libraries(loaded, tmp_path / "app", plan).endswith("NVIDIA's: libcuda.so.1")
    (tmp_path / name).touch()
    with pytest.raises(Failure) as failure:
        checks.libraries([*loaded, str(tmp_path / name)], tmp_path / "app", plan)
    assert str(failure.value).splitlines()[1:] == [str(tmp_path / name)]


def test_loading_nothing_proves_nothing(plan):
    with pytest.raises(Failure, match="never loaded\ncudnn\ncufft"):
        checks.libraries([str(plan[0])], plan[0].parent, plan)


@pytest.mark.skipif(sys.platform != "linux", reason="the trace is glibc's")
def test_the_trace_names_what_was_loaded():
    trace = run(sys.executable, "-c", "", env={"LD_DEBUG": "libs"}).stderr
    assert "libc.so.6" in [Path(path).name for path in checks.traced(trace)]


@pytest.mark.parametrize(
    "wrong",
    [
        {"ran_on": ["CPUExecutionProvider"], "agrees": True},
        {"ran_on": ["CUDAExecutionProvider"], "agrees": False},
        {"error": "NOT_IMPLEMENTED"},
        None,
    ],
)
def test_a_model_must_run_on_the_gpu_and_agree(wrong):
    right = {"ran_on": ["CUDAExecutionProvider"], "agrees": True}
    models = dict.fromkeys(("Conv", "Gemm", "Rfft"), right)
    assert checks.results(models, "CUDA") == "Conv, Gemm, Rfft agree with NumPy"
    with pytest.raises(Failure, match="\nRfft: "):
        checks.results(models | {"Rfft": wrong}, "CUDA")


@pytest.mark.parametrize("banner", ["CUDA Version: 13.0  |", "CUDA UMD Version: 13.0  |"])
def test_nvidia_smi_is_understood(banner):
    header = "driver_version, name, compute_cap\r\n"
    table = f"{header}580.65.06, NVIDIA A10, 8.6\r\n580.65.06, NVIDIA B200, 10.0\r\n"
    assert machine.parse_driver(table, banner) == DRIVER
    assert machine.parse_driver(header, banner) is None


@pytest.mark.parametrize(
    ("change", "subject"),
    [
        ({"driver": {"version": "", "cuda": 13000}}, "driver"),
        ({"driver": {"version": "580.65.06", "cuda": 12080}}, "CUDA"),
        ({"gpus": DOCTOR["gpus"][:1]}, "GPUs"),
        ({"problem": {"code": "gpu-not-supported"}}, "problem"),
    ],
)
def test_the_doctor_must_agree_with_nvidia_smi(change, subject):
    assert checks.doctor_on_gpu(DOCTOR, DRIVER, all_visible=True).endswith("2 GPUs")
    with pytest.raises(Failure, match=f"nvidia-smi\n{subject}: [^\n]*$"):
        checks.doctor_on_gpu(DOCTOR | change, DRIVER, all_visible=True)


def test_a_gpu_that_only_the_doctor_sees_is_not_passed_over():
    with pytest.raises(Failure, match="lists no GPU"):
        checks.doctor(DOCTOR, None)


def test_an_uninstaller_must_leave_the_users_file_and_nothing_else(tmp_path):
    (saved := tmp_path / "saved").touch()
    checks.has_only(tmp_path, [saved])
    (tmp_path / "left").touch()
    with pytest.raises(Failure, match=r"left behind\n.*left$"):
        checks.has_only(tmp_path, [saved])
    saved.unlink()
    with pytest.raises(Failure, match=r"had to stay\n.*saved$"):
        checks.has_only(tmp_path, [saved])


def test_a_zip_is_held_to_its_checksum_and_unpacked(tmp_path):
    archive = tmp_path / "测 试.zip"
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("测 试/app.exe", "program")
    line = f"{hashlib.sha256(archive.read_bytes()).hexdigest()}  {archive.name}\n"
    (tmp_path / "app.zip.sha256").write_bytes(line.encode())
    assert checks.archives(tmp_path) == [archive]
    unpack.unpack(str(archive), str(tmp_path))
    assert (tmp_path / "测 试" / "app.exe").read_text() == "program"
    archive.write_bytes(b"cut")
    with pytest.raises(Failure, match="checksum file is wrong"):
        checks.archives(tmp_path)

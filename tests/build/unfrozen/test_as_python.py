"""`ortbundle run` beside plain Python, over tiny wheels."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from support import elf, stand_ins
from support.models import model_of
from support.process import run

pytestmark = elf.needs_glibc

RUN = (sys.executable, "-m", "ortbundle", "run")
FACTS = """
import os, signal, sys
print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sorted(globals()))
print(sorted(os.environ.items()), sys.flags, sys.stdout.errors, sorted(os.listdir("/proc/self/fd")))
print(list(map(signal.getsignal, range(1, 32))), sys.stdin.buffer.read())
print(getattr(sys.modules.get("sitecustomize"), "__file__", None), file=sys.stderr)
"""
LOADED = """
def loaded():
    from ortbundle.runtime import activate
    activate()
    return sorted({line.split(None, 5)[5].strip() for line in open("/proc/self/maps")
                   if "/libcu" in line})
"""
WORKERS = f"""{LOADED}
import multiprocessing, subprocess, sys
def nested():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(loaded) == loaded() != []
if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=nested)
    worker.start()
    worker.join()
    subprocess.run([sys.executable, "-c", "import app; assert not app.loaded()"], check=True)
    sys.exit(worker.exitcode)
"""


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    site = tmp_path_factory.mktemp("wheels")
    module = stand_ins.library(site / "onnxruntime/capi/onnxruntime_pybind11_state.so")
    stand_ins.library(module.with_name("libonnxruntime_providers_shared.so"))
    (site / "onnxruntime/__init__.py").touch()
    stand_ins.miniature_cuda(site)
    stand_ins.record(site, "onnxruntime-gpu", "1.26.0", list(module.parent.iterdir()))
    return site


class Project:
    def __init__(self, top, wheels):
        self.folder, self.site = top / "Müller 测试", shutil.copytree(wheels, top / "site")
        self.cache = top / 'it\'s "cached" é'
        self.folder.mkdir()
        self.env = {"PYTHONPATH": str(self.site), "XDG_CACHE_HOME": str(self.cache)}
        self.env |= {"LANG": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
        # `ortbundle run` would add this one, and plain Python would not.
        self.env["ORT_DISABLE_TELEMETRY"] = "1"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def start(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes)

    def run(self, *arguments, status=0):
        return run(*RUN, *arguments, cwd=self.folder, env=self.env, status=status)

    def as_python(self, *arguments, send=None):
        """Return the status and both streams, which must be those that Python alone gives."""
        outcomes = []
        for command in (RUN, RUN[:1]):
            with self.start(*command, *arguments) as process:
                if send:
                    process.stdout.readline()
                    process.send_signal(send)
                    process.wait(60)
                streams = process.communicate(b"\xff\r\n", timeout=60)
            outcomes.append((process.returncode, *streams))
        assert outcomes[0] == outcomes[1]
        return outcomes[0]


@pytest.fixture
def project(tmp_path, wheels):
    made = Project(tmp_path, wheels)
    made.write("pyproject.toml", '[tool.ortbundle]\nwaive = ["licence-text-missing"]\n')
    return made


@pytest.mark.parametrize("what", [["app.py"], ["-m", "app"], ["tool"], ["--", "app.py"]], ids=str)
def test_script_sees_what_python_shows_it(project, what):
    project.write("app.py", FACTS)
    project.write("tool/__main__.py", FACTS)
    status, stdout, _ = project.as_python(*what, "--help", "-m", "--", "", "a b", b"\xfe")
    assert status == 0 and b"'--help', '-m', '--', '', 'a b'" in stdout and b"\\xff" in stdout


@pytest.mark.parametrize(
    ("code", "status"),
    [("raise SystemExit(7)", 7), ("def f(): 1 / 0\nf()", 1), ("def", 1), (None, 2)],
)
def test_failure_is_pythons(project, code, status):
    project.write("app.py" if code else "other.py", code or "")
    assert project.as_python("app.py")[0] == status


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_reaches_the_script(project, number):
    handler = f"signal.signal({int(number)}, lambda *_: os._exit(9))"
    project.write(
        "app.py", f"import os, signal, time\n{handler}\nos.write(1, b'\\n')\ntime.sleep(60)"
    )
    assert project.as_python("app.py", send=number)[0] == 9


def test_own_sitecustomize_and_namesakes_of_standard_modules_are_kept(project):
    (project.site / "sitecustomize.py").write_text("print('customized')")
    project.write("json.py", "print('own json')")
    project.write("app.py", "import json, sitecustomize; print(sitecustomize.__file__)")
    # With -m, the launcher itself would import the folder's json.
    script = os.path.join(os.path.dirname(sys.executable), "ortbundle")
    result = run(script, "run", "app.py", cwd=project.folder, env=project.env)
    own = str(project.site / "sitecustomize.py")
    assert result.stdout.splitlines()[-3:] == ["customized", "own json", own]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_get_the_libraries_and_other_children_nothing(project, method):
    project.write("app.py", WORKERS)
    assert project.run("app.py", method).stderr == ""


def test_plan_is_kept_until_the_environment_changes(project):
    project.write("app.py", f"{LOADED}\nprint(*loaded(), sep='\\n')")
    stand_ins.library(project.folder / "decoys/libcudart.so.12")
    project.env["LD_LIBRARY_PATH"] = str(project.folder / "decoys")
    cudart = project.site / "nvidia/cuda_runtime/lib/libcudart.so.12"
    assert str(cudart) in project.run("app.py").stdout
    (manifest,) = project.cache.rglob("ortbundle.json")
    made = manifest.stat().st_mtime_ns
    assert str(cudart) in project.run("app.py").stdout
    assert manifest.stat().st_mtime_ns == made
    manifest.write_text("{")
    assert str(cudart) in project.run("app.py").stdout
    shutil.rmtree(cudart.parent)
    shutil.rmtree(next(project.site.glob("nvidia_cuda_runtime*")))
    refusal = project.run("app.py", status=1)
    assert "nvidia-cuda-runtime-cu12" in refusal.stderr and not refusal.stdout


@pytest.mark.parametrize(
    ("models", "changed"), [("m/*.onnx", "m/a.onnx"), ("m/*.onnx", "m/b.onnx"), ("m", "m/n/b.onnx")]
)
def test_changed_or_new_model_gets_its_libraries(project, models, changed):
    project.write("pyproject.toml", f'[tool.ortbundle]\nmodels = ["{models}"]\n')
    project.write("app.py", f"{LOADED}\nprint(loaded())")
    (project.folder / "m/n").mkdir(parents=True)
    (project.folder / "m/a.onnx").write_bytes(model_of("MatMul"))
    assert "libcudnn_adv" not in project.run("app.py").stdout
    (project.folder / changed).write_bytes(model_of("LSTM"))
    assert "libcudnn_adv" in project.run("app.py").stdout


def test_bad_usage_and_unusable_cache_are_explained(project):
    for arguments in ((), ("-m",), ("-u", "app.py")):
        assert "usage: ortbundle run SCRIPT|-m MODULE" in project.run(*arguments, status=2).stderr
    for cache in ("a:b", "pyproject.toml"):
        project.env["XDG_CACHE_HOME"] = str(project.folder / cache)
        assert "set XDG_CACHE_HOME to another folder" in project.run("app.py", status=2).stderr


def test_fault_of_a_package_that_the_script_may_never_import_is_a_warning(project):
    gone = stand_ins.library(project.folder / "libcusparse.so.12")
    extension = stand_ins.library(project.site / "other/_native.so", needs=[gone])
    stand_ins.record(project.site, "other", "1.0", [extension])
    project.write("app.py", f"{LOADED}\nassert loaded()")
    said = project.run("app.py").stderr
    assert said.startswith("warning[") and "cusparse" in said


@pytest.mark.parametrize(("setting", "expected"), [("", "1"), ("telemetry = true", "None")])
def test_telemetry_is_off_unless_the_setting_allows_it(project, setting, expected):
    del project.env["ORT_DISABLE_TELEMETRY"]
    project.write("pyproject.toml", (project.folder / "pyproject.toml").read_text() + setting)
    project.write("app.py", "import os; print(os.environ.get('ORT_DISABLE_TELEMETRY'))")
    assert project.run("app.py").stdout.strip() == expected

"""The dry run of a frozen build refuses what the build would, in the same words."""

import shutil

import pytest

from support import consumers, uv_projects
from support.process import ortbundle
from support.projects import write
from support.released import inputs
from support.resolving import BUILD_SYSTEM, App

HOSTED = "--gpu-pack --gpu-pack-url=http://127.0.0.1"
PROJECT = '[project]\nname = "tool"\nversion = "1"\nscripts = {{ tool = "{}" }}\n'
FILES = {
    "app.py": "import onnxruntime\n",
    "heavy.py": "import onnxruntime, torch\n",
    "faulty.py": "import onnxruntime\ndef later(): from helpers import broken\n",
    "helpers/__init__.py": "",
    "helpers/broken.py": "def (:\n",
    "template.py": "import onnxruntime, helpers\n",
    "one.spec": "a = Analysis(['app.py'])\nEXE(PYZ(a.pure), a.scripts, a.binaries, name='one')\n",
    "no_function/pyproject.toml": PROJECT.format("tool:mian"),
    "no_function/tool.py": "def main(): import onnxruntime\n",
    "no_module/pyproject.toml": PROJECT.format("tol:main"),
    "backend/pyproject.toml": PROJECT.format("tool:main") + BUILD_SYSTEM,
    "backend/lib/tool.py": "def main(): import onnxruntime\n",
}


@pytest.fixture
def build(tmp_path, monkeypatch):
    app = App(tmp_path, monkeypatch)
    write(app.root, FILES)
    site = inputs.site(tmp_path / "site")
    consumers.torch(site, cuda=True)
    monkeypatch.setenv("PYTHONPATH", str(site))

    def run_build(words, status=None):
        return ortbundle("build", *words.split(), cwd=app.root, status=status)

    run_build.app = app
    return run_build


def read_error(result):
    assert result.returncode, result.stdout
    lines = result.stderr.splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith(("error", "ortbundle")))
    return result.returncode, lines[first:]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("no_function", "has no 'mian'"),
        ("no_module", "starts in tol"),
        ("app.py --gpu-pack", "wheel-not-published"),
        (f"app.py {HOSTED} --gpu=sm_35", "no GPU pack runs on"),
        (f"app.py {HOSTED} --gpu-pack-extra=onnxruntime-gpu==1.99", "cannot be installed"),
        pytest.param("faulty.py", "broken.py:1", marks=pytest.mark.slow),
        pytest.param(f"heavy.py {HOSTED}", "gpu-pack-unfit", marks=pytest.mark.slow),
        pytest.param(f"one.spec {HOSTED}", "add --onedir", marks=pytest.mark.slow),
    ],
)
def test_dry_run_and_build_give_the_same_error(build, words, cause):
    refusal = read_error(build(f"{words} --dry-run"))
    assert cause in "\n".join(refusal[1])
    assert read_error(build(words)) == refusal


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("faulty.py --dry-run", "broken.py:1"),
        (f"heavy.py --dry-run {HOSTED}", "gpu-pack-unfit"),
        (f"app.py --dry-run {HOSTED} -- --onefile", "add --onedir"),
    ],
)
def test_dry_run_foresees_what_the_build_finds_only_after_the_analysis(build, words, cause):
    assert cause in "\n".join(read_error(build(words))[1])


@pytest.mark.parametrize("words", ["template.py", "backend", f"one.spec --onedir {HOSTED}"])
def test_dry_run_refuses_nothing_that_may_build_and_writes_nothing(build, words):
    before = sorted(build.app.root.rglob("*"))
    assert "libcublas.so.12" in build(f"{words} --dry-run", 0).stdout
    assert sorted(build.app.root.rglob("*")) == before


def test_dry_run_counts_the_gpus_of_an_extra_pack(build, tmp_path):
    (index := tmp_path / "made").mkdir()
    shutil.copytree(uv_projects.make_index(index), build.app.index, dirs_exist_ok=True)
    words = f"app.py --dry-run {HOSTED} --gpu-pack-extra=onnxruntime-gpu[cuda,cudnn]==1.32.0"
    assert "GPU pack: ONNX Runtime 1.32.0, CUDA 13" in build(f"{words} --gpu=sm_120", 0).stdout
    assert "gpu-not-served" in build(f"{words} --gpu=sm_35", 1).stderr

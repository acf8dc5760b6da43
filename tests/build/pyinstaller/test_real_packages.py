"""Real packages that a plain freeze leaves dead, each built with the default settings."""

import shutil
import sys

import pytest

from support.bundles import QUIET, run_bare
from support.environments import Environment
from support.folders import snapshot
from support.process import run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="freezes and runs a Linux app"),
]
NUMBA = """
import numba, onnxruntime
@numba.njit(cache=True)
def double(x): return 2 * x
double(1)
print("found" if double.stats.cache_hits else "compiled")
"""
GRADIO = """
import gradio, onnxruntime
print(len(gradio.Interface(str.upper, "text", "text").get_config_file()["components"]) > 0)
"""


def build(scratch, package, code):
    environment = Environment.create(scratch / "env", "onnxruntime", package)
    (scratch / "app.py").write_text(code)
    environment.run("ortbundle", "build", "app.py", "--no-cuda", cwd=scratch)
    shutil.rmtree(environment.root)
    return scratch / "dist/app/app"


def test_genai_imports_without_cuda(scratch):
    app = build(scratch, "onnxruntime-genai", "import onnxruntime_genai\nprint('imported')")
    assert run_bare(app).stdout == "imported\n"


def test_numba_compiles_once_wherever_the_app_is_started(scratch):
    app = build(scratch, "numba", NUMBA)
    env = {**QUIET, "HOME": str(scratch / "home")}
    said = [run(app, cwd=folder, env=env).stdout for folder in ("/", scratch, app.parent)]
    assert said == ["compiled\n", "found\n", "found\n"]


def test_gradio_reads_its_sources_and_writes_no_stubs_into_the_app(scratch):
    app = build(scratch, "gradio>=6", GRADIO)
    before = snapshot(app.parent)
    env = {
        "HOME": str(scratch / "home"),
        "PATH": "",
        "GRADIO_ANALYTICS_ENABLED": "False",
        "HF_HUB_OFFLINE": "1",
    }
    assert run_bare(app, env=env).stdout == "True\n"
    after = snapshot(app.parent)
    # Gradio makes this for each installation, where it may.
    after.pop("_internal/gradio/hash_seed.txt", None)
    assert after == before

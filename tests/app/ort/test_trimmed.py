"""A frozen app of the newest real release, built for a model that has only a MatMul."""

import json
import shutil
from pathlib import Path

import pytest

from ortbundle.catalog import operators
from ortbundle.verify.probe import OWN_MODEL, OWN_MODEL_WITHOUT_CONV
from support import real, stand_ins
from support.bundles import manifest_of, out_of_reach, replaced, run_bare
from support.verdicts import verify

pytestmark = real.MARKS
APP = Path(real.__file__).parent / "apps" / "open_model.py"
# ONNX Runtime looks for cuDNN right after these calls, which fail without a GPU.
AS_IF_A_GPU = """
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaSetDevice() { return 0; }
int cudaDeviceSynchronize() { return 0; }
int cudaGetDeviceProperties() { return 0; }
int cudaMemGetInfo() { return 0; }
int cublasCreate_v2() { return 0; }
int cublasLtCreate() { return 0; }
int cublasSetStream_v2() { return 0; }
int cublasDestroy_v2() { return 0; }
int cublasLtDestroy() { return 0; }
"""
ANNOUNCING = """#include <unistd.h>
__attribute__((constructor)) void f(void) { write(1, "the end user's cuDNN\\n", 21); }"""
SCHEMAS = """
import json
from onnxruntime.capi._pybind_state import get_all_operator_schema
print(json.dumps([f"{s.domain}.{s.name}".lstrip(".") for s in get_all_operator_schema()]))
"""


@pytest.fixture(scope="module")
def machines(session_scratch):
    return real.machines("1.32", session_scratch)


@pytest.fixture(scope="module")
def bundle(machines, module_scratch):
    shutil.copy(APP, module_scratch / "app.py")
    shutil.copy(OWN_MODEL_WITHOUT_CONV, module_scratch / "mine.onnx")
    command = ("ortbundle", "build", "app.py", "--model", "mine.onnx")
    result = machines.environment.run(*command, cwd=module_scratch)
    moved = (module_scratch / "dist/app").rename(module_scratch / "Müller 测试")
    return real.Bundle(machines, "", moved, result.stdout + result.stderr)


def test_bundle_is_small_still_loads_and_is_marked(bundle, module_scratch):
    assert f"level reached: {'compute' if real.has_gpu() else 'load'}" in bundle.build_output
    assert "note[not-confirmed-on-gpu]" in bundle.build_output
    assert "left out: libcudnn.so.9 (no model needs it)" in bundle.build_output
    assert not [*bundle.folder.rglob("*cudnn*"), *bundle.folder.rglob("*cufft*")]
    assert manifest_of(bundle.contents)["settings"]["models"] == ["mine.onnx"]
    assert str(module_scratch) not in (bundle.contents / "ortbundle.json").read_text()


def test_moved_bundle_loads_with_a_stand_in_for_curand(bundle):
    with out_of_reach(bundle.machines.environment.root):
        verdict = verify(bundle.folder)
    assert verdict["level"] == real.top_level()
    (note,) = (finding for finding in verdict["findings"] if finding["code"] == "stand-ins")
    assert note["details"] == ["nvidia/cu13/lib/libcurand.so.10"]
    assert (bundle.contents / note["details"][0]).stat().st_size < 1000


def test_model_that_needs_more_is_refused_on_the_gpu_only(bundle, tmp_path):
    ways = ["path", "bytes", "later", "ort", "options", "cpu"]
    model, driver = shutil.copy(OWN_MODEL, tmp_path), bundle.machines.driver
    output = run_bare(bundle.program, model, *ways, library_path=driver).stdout
    said = dict(line.split(": ", 1) for line in output.splitlines())
    assert said.pop("cpu") == "made"
    assert list(said) == ways[:-1]
    for text in said.values():
        assert text.startswith("CudaUnavailable")
        assert "operator Conv, and the app was built without libcudnn.so.9" in text


def test_end_users_cudnn_is_not_loaded(bundle, tmp_path):
    stand_ins.library(tmp_path / "libcudnn.so.9", ANNOUNCING)
    env = {"LD_PRELOAD": str(stand_ins.library(tmp_path / "as-if-a-gpu.so", AS_IF_A_GPU))}
    env["ORTBUNDLE_GPU"] = "force"

    def run(*ways):
        path = [*bundle.machines.driver, tmp_path]
        return run_bare(bundle.program, OWN_MODEL_WITHOUT_CONV, *ways, library_path=path, env=env)

    result = run("path", "tuple", "paired", "bytes", "later", "options")
    assert "the end user's cuDNN" not in result.stdout
    # Each has come past that point, to its first allocation.
    assert result.stdout.count("cuda_allocator.cc ;") == 6
    unaware = json.dumps({**manifest_of(bundle.contents), "left_out": []})
    with replaced(bundle.contents / "ortbundle.json", lambda _, path: path.write_text(unaware)):
        for way in ("path", "options"):
            assert "the end user's cuDNN" in run(way).stdout


def test_table_has_every_operator_of_the_release_that_it_claims(machines):
    major, minor = operators.CHECKED_UP_TO
    assert next(machines.environment.site.glob(f"onnxruntime_gpu-{major}.{minor}.*"))
    schemas = set(json.loads(machines.environment.run("python", "-c", SCHEMAS).stdout))
    assert schemas >= operators.KNOWN
    opaque = {name for name in schemas if name.endswith(("_TRT", ".EPContext", ".Snpe"))}
    assert schemas - operators.KNOWN == opaque

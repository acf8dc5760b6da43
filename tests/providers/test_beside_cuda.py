"""Other providers beside the real CUDA provider, on stand-in GPUs that take a session."""

import sys
import textwrap

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import BuiltFor, File, Manifest, Provider
from support import stand_ins
from support.bundles import run_bare
from support.environments import Environment
from support.fallback import messages
from support.providers import NO_VULKAN, WEBGPU, WEBGPU_MODULE
from support.runnable import FLOAT, node, runnable, tensor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
LIBRARY = "libonnxruntime_providers_webgpu.so"
PROVIDERS = (
    Provider("WebGPU", "WebGpuExecutionProvider", "Vulkan", (LIBRARY,), module=WEBGPU_MODULE),
    Provider("CUDA", "CUDAExecutionProvider", "an NVIDIA GPU"),
    Provider("CPU", "CPUExecutionProvider"),
)
START = """
import sys
from ortbundle.runtime import execution_providers
from ortbundle._app import startup
startup.start(sys.argv[1])
import onnxruntime as ort
CPU, CUDA, DML, WEB = (name + "ExecutionProvider" for name in ("CPU", "CUDA", "Dml", "WebGpu"))
def providers_of(*args):
    return ort.InferenceSession(sys.argv[1] + "/model.onnx", None, *args).get_providers()
"""


@pytest.fixture(scope="module")
def environment(module_scratch):

    return Environment.create(module_scratch / "env", "onnxruntime-gpu[cuda,cudnn]==1.28.0", WEBGPU)


@pytest.fixture
def run_app(environment, tmp_path):
    """Run code in a bundle of WebGPU and CUDA, and return its messages."""

    def run_app(code, *, layout="pyinstaller", env=NO_VULKAN, sm=89):
        (tmp_path / LIBRARY).write_text("x")
        model = runnable([tensor("x", FLOAT, 1)], node("Identity", "x"))
        (tmp_path / "model.onnx").write_bytes(model)
        files, target = (File(LIBRARY, 1, "", "", "", ""),), BuiltFor("linux", "x86_64", 13)
        content = Manifest(target, {}, files, (), (), (), (), providers=PROVIDERS, layout=layout)
        (tmp_path / manifest.NAME).write_text(content.dumps())
        gpus = stand_ins.working_gpus(tmp_path / "driver", as_cudnn=True, gpus=(sm,), cuda=13000)
        path = [gpus.pop("LD_LIBRARY_PATH"), *environment.site.glob("nvidia/*/lib")]
        command = (environment.scripts / "python", "-c", START + textwrap.dedent(code), tmp_path)
        return messages(run_bare(*command, library_path=path, env=env | gpus).stderr)

    return run_app


def test_app_that_asks_only_for_directml_gets_the_cuda_of_its_pack(run_app):
    code = """
        assert providers_of([DML]) == [CUDA, CPU]
        assert providers_of([(DML, {"device_id": 1}), CPU]) == [CUDA, CPU]
        assert providers_of([DML, CPU], [{"device_id": 1}, {}]) == [CUDA, CPU]
        assert providers_of([CPU]) == [CPU]
    """
    assert run_app(code, layout="pack") == []


def test_plug_in_that_fails_leaves_cuda_to_take_the_session(run_app):
    code = """
        assert execution_providers() == [WEB, CUDA, CPU]
        assert providers_of(execution_providers()) == [CUDA, CPU]
    """
    assert run_app(code) == []


def test_session_gets_both_the_plug_in_and_cuda_in_the_order_asked_for(run_app, lavapipe):
    code = """
        assert providers_of(execution_providers()) == [WEB, CUDA, CPU]
        assert providers_of([CUDA, WEB]) == [CUDA, WEB, CPU]
    """
    assert run_app(code, env=lavapipe) == []

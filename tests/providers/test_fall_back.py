"""What an app is told, with the real ONNX Runtime and WebGPU, and a manifest written by hand.

This ONNX Runtime has neither CUDA nor DirectML, and so passes them over as if they had not loaded.
"""

import sys
import textwrap

import pytest

from ortbundle.runtime import manifest
from ortbundle.runtime.manifest import File, Manifest, Provider, Target
from support import stand_ins
from support.bundles import EXAMPLE, run_bare
from support.environments import Environment
from support.fallback import messages
from support.providers import CPU, NO_VULKAN, WEBGPU, WEBGPU_MODULE

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
ROWS = {
    "cuda": Provider("CUDA", "CUDAExecutionProvider", "an NVIDIA GPU"),
    "directml": Provider("DirectML", "DmlExecutionProvider", "DirectX", ("libdml.so",)),
    "webgpu": Provider(
        "WebGPU",
        "WebGpuExecutionProvider",
        "Vulkan",
        ("libonnxruntime_providers_webgpu.so",),
        module=WEBGPU_MODULE,
    ),
}
ROWS["unknown"] = ROWS["webgpu"]._replace(name="")
START = f"""
import sys
from ortbundle.runtime import CudaUnavailable, execution_providers, startup
startup.start(sys.argv[1])
import onnxruntime as ort, {WEBGPU_MODULE} as plug_in
CPU, CUDA, DML, WEB = (name + "ExecutionProvider" for name in ("CPU", "CUDA", "Dml", "WebGpu"))
def session(*args, model={str(EXAMPLE / "model.onnx")!r}, **kwargs):
    return ort.InferenceSession(model, *args, **kwargs)
def register():
    ort.register_execution_provider_library(WEB, plug_in.get_library_path())
"""


@pytest.fixture(scope="module")
def python(module_scratch):
    return Environment.create(module_scratch / "env", CPU, WEBGPU).scripts / "python"


@pytest.fixture
def told(python, tmp_path):
    """Run code in a bundle with these providers, and return the codes of its messages."""

    def told(names, code, *, policy="warn", lost=False, gpu=False, **options):
        rows = (*(ROWS[name] for name in names.split()), Provider("CPU", "CPUExecutionProvider"))
        files = tuple(File(path, 1, "", "", "", "") for row in rows for path in row.files)
        for file in () if lost else files:
            (tmp_path / file.path).write_text("x")
        target = Target("linux", "x86_64", 12 if "cuda" in names else None)
        found = Manifest(target, {"on-cpu-fallback": policy}, files, (), (), (), (), providers=rows)
        (tmp_path / manifest.NAME).write_text(found.dumps())
        path = [stand_ins.driver(tmp_path / "driver")] if gpu else []
        program = START + textwrap.dedent(code)
        result = run_bare(python, "-c", program, tmp_path, library_path=path, **options)
        told.output = result.stderr
        return [message.split()[-1].strip("()") for message in messages(result.stderr)]

    return told


@pytest.mark.parametrize(
    ("names", "asked", "code"), [("cuda", "CUDA", "cuda-failed"), ("directml", "DML", "no-device")]
)
@pytest.mark.parametrize("rest", ["CPU", "'AzureExecutionProvider', CPU"])
def test_provider_that_is_passed_over_is_explained(told, names, asked, code, rest):
    assert told(names, f"session(providers=[{asked}, {rest}])", gpu=True) == [code]


def test_app_that_does_not_ask_for_directml_hears_nothing(told):
    assert told("directml", "session(); session(providers=[CPU]); session([])") == []


def test_lost_directml_is_named_and_windows_own_is_not_tried(told):
    assert told("directml", "session(providers=[DML])", lost=True) == ["file-missing"]
    assert "Specified provider" not in told.output


@pytest.mark.parametrize("malformed", ["DML", "[[DML, {}]]", "[DML], provider_options=[{}, {}]"])
def test_malformed_providers_are_named_as_the_cause(told, malformed):
    assert told("directml", f"session(providers={malformed})") == ["providers-refused"]


def test_app_that_has_caught_the_error_may_have_the_cpu(told):
    code = """
        try:
            sys.exit(execution_providers())
        except CudaUnavailable:
            session(providers=[CPU])
    """
    assert told("webgpu", code, policy="error") == []


def test_policy_error_holds_for_every_session_that_asks(told):
    code = """
        register()
        for _ in range(2):
            try:
                sys.exit(session(providers=[WEB, CPU]).get_providers())
            except CudaUnavailable:
                pass
    """
    assert told("webgpu", code, policy="error", env=NO_VULKAN) == []


def test_models_own_fault_is_not_laid_on_the_provider(told):
    code = r"""
        register()
        try:
            sys.exit(session(model=b"\x08\x63:\x00B\x02\x10\x0d", providers=[WEB]))
        except Exception as error:
            assert type(error).__name__ == "Fail", error
        session(providers=[CPU])
    """
    assert told("webgpu", code, env=NO_VULKAN) == []


def test_plug_in_without_a_device_is_no_news_where_cuda_has_one(told):
    code = "register(); session(providers=[CPU])"
    assert told("cuda webgpu", code, gpu=True) == []
    assert told("cuda webgpu", code) == ["no-device"]


def test_app_may_register_what_execution_providers_has(told):
    assert told("webgpu", "execution_providers(); register()", env=NO_VULKAN) == []


def test_plug_in_with_only_a_list_of_names_is_offered(told):
    code = """
        del plug_in.get_ep_name
        plug_in.get_ep_names = lambda: [WEB]
        assert execution_providers() == [WEB, CPU]
    """
    assert told("unknown", code, env=NO_VULKAN) == []


def test_failure_of_the_second_choice_is_not_called_a_refusal(told):
    code = """
        RTX = "NvTensorRTRTXExecutionProvider"
        plug_in.get_ep_name = lambda: RTX
        register()
        session(providers=[RTX, WEB, CPU])
    """
    assert told("cuda unknown", code, env=NO_VULKAN) == ["provider-failed"]


def test_off_holds_for_a_policy(told):
    code = """
        register()
        options = ort.SessionOptions()
        options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
        assert not options.has_providers()
    """
    assert told("webgpu", code, env={**NO_VULKAN, "ORTBUNDLE_GPU": "off"}) == []


def test_folder_that_pip_has_changed_says_why_it_offers_only_the_cpu(told):
    code = """
        from ortbundle.runtime import libraries
        startup.step_aside(sys.argv[1], libraries.current.manifest.target, {}, ["webgpu is new"])
        assert execution_providers() == [CPU]
    """
    assert told("webgpu", code) == ["packages-changed"]


@pytest.mark.parametrize(("names", "on_cpu"), [("", True), ("directml", False)])
def test_app_that_keeps_directml_has_not_lost_the_gpu_with_its_pack(told, tmp_path, names, on_cpu):
    code = """
        from ortbundle.gpu_pack.app import Packs
        from ortbundle.gpu_pack.model import Archive, Member, Pack
        app = startup.libraries.current
        app.manifest = app.manifest._replace(data_folder="app")
        packs, archive = Packs(app), Archive("a.zip", ("a.zip",), (Member("a", 9, "", 9),))
        packs.all, packs.chosen = [Pack("cuda12-0", "CUDA", (), (archive,), ())], False
        packs.choose()
    """
    env = {"XDG_DATA_HOME": str(tmp_path / "data")}
    assert told(names, code, gpu=True, env=env) == ["pack-not-installed"]
    assert ("cannot use the GPU" in told.output) == on_cpu


@pytest.mark.slow
@pytest.mark.parametrize("names", ["webgpu", "cuda unknown"])
def test_session_that_gets_the_gpu_hears_nothing(told, lavapipe, names):
    code = """
        register()
        first = [CUDA] * bool(startup.libraries.current.manifest.target.cuda)
        assert WEB in session(providers=[*first, WEB]).get_providers()
        assert WEB in session(providers=[CPU, WEB]).get_providers()
        session(providers=[WEB]).set_providers([CPU])
    """
    assert told(names, code, env=lavapipe) == []


@pytest.mark.slow
def test_fall_back_after_a_session_on_the_gpu_is_explained(told, lavapipe):
    later = "register(); first = session(providers=[WEB]); "
    assert told("webgpu", later + "session(providers=WEB)", env=lavapipe) == ["providers-refused"]
    # As `run` does it when a provider fails.
    again = later + "first.set_providers(first._fallback_providers)"
    assert told("webgpu", again, env=lavapipe) == ["provider-failed"]

"""What an app is told, with the real ONNX Runtime and WebGPU, and a manifest written by hand.

This ONNX Runtime has neither CUDA nor DirectML, and so passes them over as if they had not loaded.
"""

import functools
import json
import sys
import textwrap

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import BuiltFor, File, Manifest, Provider
from ortbundle.verify.child import ProbeResult
from ortbundle.verify.probe import OWN_MODEL, check_patches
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
from ortbundle.runtime import CudaUnavailable, execution_providers
from ortbundle._app import startup
startup.start(sys.argv[1])
import onnxruntime as ort, {WEBGPU_MODULE} as plug_in
CPU, CUDA, DML, WEB = (name + "ExecutionProvider" for name in ("CPU", "CUDA", "Dml", "WebGpu"))
def session(*args, model={str(EXAMPLE / "model.onnx")!r}, **kwargs):
    return ort.InferenceSession(model, *args, **kwargs)
def register():
    ort.register_execution_provider_library(WEB, plug_in.get_library_path())
"""
#: These know a plug-in only by its devices, and pass over its name.
OLDER_RELEASES = ["1.24.4", "1.28.0", "1.31.0"]


@pytest.fixture(scope="module")
def pythons(module_scratch):
    @functools.cache
    def create(release):
        wanted = f"onnxruntime=={release}" if release else CPU
        return Environment.create(module_scratch / f"env{release}", wanted, WEBGPU).scripts

    return lambda release: create(release) / "python"


@pytest.fixture
def run_app(pythons, tmp_path):
    """Run code in a bundle with these providers, and return the codes of its messages."""

    def run_app(names, code, *, policy="warn", lost=False, gpu=False, release="", **options):
        rows = (*(ROWS[name] for name in names.split()), Provider("CPU", "CPUExecutionProvider"))
        files = tuple(File(path, 1, "", "", "", "") for row in rows for path in row.files)
        for file in () if lost else files:
            (tmp_path / file.path).write_text("x")
        target = BuiltFor("linux", "x86_64", 12 if "cuda" in names else None)
        found = Manifest(target, {"on-cpu-fallback": policy}, files, (), (), (), (), providers=rows)
        (tmp_path / manifest.NAME).write_text(found.dumps())
        path = [stand_ins.driver(tmp_path / "driver")] if gpu else []
        program = START + textwrap.dedent(code)
        result = run_bare(pythons(release), "-c", program, tmp_path, library_path=path, **options)
        run_app.output = result.stderr
        return [message.split()[-1].strip("()") for message in messages(result.stderr)]

    return run_app


@pytest.mark.parametrize(
    ("names", "asked", "code"), [("cuda", "CUDA", "cuda-failed"), ("directml", "DML", "no-device")]
)
@pytest.mark.parametrize("rest", ["CPU", "'AzureExecutionProvider', CPU"])
def test_provider_that_is_passed_over_is_explained(run_app, names, asked, code, rest):
    assert run_app(names, f"session(providers=[{asked}, {rest}])", gpu=True) == [code]


def test_app_that_does_not_ask_for_directml_hears_nothing(run_app):
    assert run_app("directml", "session(); session(providers=[CPU]); session([])") == []


def test_lost_directml_is_named_and_windows_own_is_not_tried(run_app):
    assert run_app("directml", "session(providers=[DML])", lost=True) == ["file-missing"]
    assert "Specified provider" not in run_app.output


@pytest.mark.parametrize("malformed", ["DML", "[[DML, {}]]", "[DML], provider_options=[{}, {}]"])
def test_malformed_providers_are_named_as_the_cause(run_app, malformed):
    assert run_app("directml", f"session(providers={malformed})") == ["providers-refused"]


def test_app_that_has_caught_the_error_may_have_the_cpu(run_app):
    code = """
        try:
            sys.exit(execution_providers())
        except CudaUnavailable:
            session(providers=[CPU])
    """
    assert run_app("webgpu", code, policy="error") == []


def test_policy_error_holds_for_every_session_that_asks(run_app):
    code = """
        register()
        for _ in range(2):
            try:
                sys.exit(session(providers=[WEB, CPU]).get_providers())
            except CudaUnavailable:
                pass
    """
    assert run_app("webgpu", code, policy="error", env=NO_VULKAN) == []


def test_models_own_fault_is_not_laid_on_the_provider(run_app):
    code = r"""
        register()
        try:
            sys.exit(session(model=b"\x08\x63:\x00B\x02\x10\x0d", providers=[WEB]))
        except Exception as error:
            assert type(error).__name__ == "Fail", error
        session(providers=[CPU])
    """
    assert run_app("webgpu", code, env=NO_VULKAN) == []


def test_plug_in_without_a_device_is_no_news_where_cuda_has_one(run_app):
    code = "register(); session(providers=[CPU])"
    assert run_app("cuda webgpu", code, gpu=True) == []
    assert run_app("cuda webgpu", code) == ["no-device"]


def test_app_may_register_what_execution_providers_has(run_app):
    assert run_app("webgpu", "execution_providers(); register()", env=NO_VULKAN) == []


def test_plug_in_with_only_a_list_of_names_is_offered(run_app):
    code = """
        del plug_in.get_ep_name
        plug_in.get_ep_names = lambda: [WEB]
        assert execution_providers() == [WEB, CPU]
    """
    assert run_app("unknown", code, env=NO_VULKAN) == []


def test_failure_of_the_second_choice_is_not_called_a_refusal(run_app):
    code = """
        RTX = "NvTensorRTRTXExecutionProvider"
        plug_in.get_ep_name = lambda: RTX
        register()
        session(providers=[RTX, WEB, CPU])
    """
    assert run_app("cuda unknown", code, env=NO_VULKAN) == ["provider-failed"]


def test_off_holds_for_a_policy(run_app):
    code = """
        register()
        options = ort.SessionOptions()
        options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
        assert not options.has_providers()
    """
    assert run_app("webgpu", code, env={**NO_VULKAN, "ORTBUNDLE_GPU": "off"}) == []


def test_folder_that_pip_has_changed_says_why_it_offers_only_the_cpu(run_app):
    code = """
        from ortbundle._app.boot import libraries
        target = libraries.current.manifest.target
        startup.install_without_libraries(sys.argv[1], target, {}, ["webgpu is new"])
        assert execution_providers() == [CPU]
    """
    assert run_app("webgpu", code) == ["packages-changed"]


@pytest.mark.parametrize(("names", "on_cpu"), [("", True), ("directml", False)])
def test_app_that_keeps_directml_has_not_lost_the_gpu_with_its_pack(
    run_app, tmp_path, names, on_cpu
):
    code = """
        from ortbundle._app.packs.manager import Packs
        from ortbundle._app.common.pack import Archive, Member, Pack
        app = startup.libraries.current
        app.manifest = app.manifest._replace(data_folder="app")
        packs, archive = Packs(app), Archive("a.zip", ("a.zip",), (Member("a", 9, "", 9),))
        packs.all, packs.has_chosen = [Pack("cuda12-0", "CUDA", (), (archive,), ())], False
        packs.choose()
    """
    env = {"XDG_DATA_HOME": str(tmp_path / "data")}
    assert run_app(names, code, gpu=True, env=env) == ["pack-not-installed"]
    assert ("cannot use the GPU" in run_app.output) == on_cpu


def test_policy_error_holds_where_cuda_is_passed_over(run_app):
    code = """
        try:
            sys.exit(session(providers=[CUDA, CPU]).get_providers())
        except CudaUnavailable:
            pass
    """
    assert run_app("cuda", code, policy="error", gpu=True) == []


@pytest.mark.parametrize(("names", "asked"), [("cuda", "DML"), ("directml", "CUDA")])
def test_provider_that_the_bundle_lacks_is_explained(run_app, names, asked):
    assert run_app(names, f"session(providers=[{asked}, CPU])", gpu=True) == ["provider-failed"]
    assert "which this build does not have" in run_app.output


def test_lost_file_of_a_plug_in_leaves_cuda_on(run_app):
    code = """
        assert execution_providers() == [CUDA, CPU]
        assert startup.libraries.activate()
        session(providers=[CUDA, CPU])
    """
    assert run_app("cuda webgpu", code, lost=True, gpu=True) == ["cuda-failed"]


@pytest.mark.parametrize(
    "release",
    [OLDER_RELEASES[0], *(pytest.param(r, marks=pytest.mark.slow) for r in OLDER_RELEASES[1:])],
)
def test_older_release_is_given_the_device_of_a_plug_in_that_is_named(run_app, release):
    code = """
        import ortbundle.runtime
        assert session(providers=execution_providers()).get_providers() == [CPU]
        print(ortbundle.runtime.status()["problem"], file=sys.stderr)
    """
    assert run_app("webgpu", code, env=NO_VULKAN, release=release) == ["provider-failed"]
    # Only a session that has reached the plug-in gets its complaint.
    assert "Failed to get a WebGPU adapter" in run_app.output.splitlines()[-1]


@pytest.mark.parametrize("renamed", [None, "_create_inference_session", "_fallback_providers"])
def test_verify_fails_if_onnxruntime_has_renamed_what_is_patched(
    run_app, pythons, tmp_path, renamed
):
    site = next(pythons("").parent.parent.glob("lib/*/site-packages"))
    source = site / "onnxruntime/capi/onnxruntime_inference_collection.py"
    request = {"models": [str(OWN_MODEL)], "stand_ins": []}
    (tmp_path / "request.json").write_text(json.dumps(request))
    code = "from ortbundle._app.doctor import probe; "
    code += "probe.run(startup.libraries.current, sys.argv[1])"
    original = source.read_bytes()
    # An installed file is a hard link into uv's cache, and must not be written through.
    source.unlink()
    source.write_bytes(original.replace(renamed.encode(), b"_renamed") if renamed else original)
    try:
        run_app("webgpu", code)
    finally:
        source.write_bytes(original)
    answer = json.loads((tmp_path / "answer.json").read_text())
    findings = list(check_patches(ProbeResult(answer, "", ())))
    assert [(finding.severity, *finding.details) for finding in findings] == (
        [("error", f"InferenceSession.{renamed}")] if renamed else []
    )


@pytest.mark.slow
@pytest.mark.parametrize("release", [*OLDER_RELEASES, ""])
def test_execution_providers_gives_the_plug_in_on_every_release(run_app, lavapipe, release):
    code = """
        import numpy, warnings
        warnings.simplefilter("error")
        shared = ort.SessionOptions()
        for options in (None, shared, shared):
            made = session(options, providers=execution_providers())
            assert made.get_providers() == [WEB, CPU]
            (node,) = made.get_inputs()
            made.run(None, {node.name: numpy.ones(node.shape, "float32")})
        made.set_providers([CPU])
        assert made.get_providers() == [CPU]
        made.set_providers([WEB, CPU])
        assert made.get_providers() == [WEB, CPU]
        assert session(shared).get_providers() == [CPU] and not shared.has_providers()
    """
    assert run_app("webgpu", code, env=lavapipe, release=release) == []


@pytest.mark.slow
@pytest.mark.parametrize("names", ["webgpu", "cuda unknown"])
def test_session_that_gets_the_gpu_hears_nothing(run_app, lavapipe, names):
    code = """
        register()
        first = [CUDA] * bool(startup.libraries.current.manifest.target.cuda)
        assert WEB in session(providers=[*first, WEB]).get_providers()
        assert WEB in session(providers=[CPU, WEB]).get_providers()
        session(providers=[WEB]).set_providers([CPU])
    """
    assert run_app(names, code, env=lavapipe) == []


@pytest.mark.slow
def test_fall_back_after_a_session_on_the_gpu_is_explained(run_app, lavapipe):
    later = "register(); first = session(providers=[WEB]); "
    assert run_app("webgpu", later + "session(providers=WEB)", env=lavapipe) == [
        "providers-refused"
    ]
    # As `run` does it when a provider fails.
    again = later + "first.set_providers(first._fallback_providers)"
    assert run_app("webgpu", again, env=lavapipe) == ["provider-failed"]

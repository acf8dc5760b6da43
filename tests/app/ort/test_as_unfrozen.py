"""One script, frozen and unfrozen, with no driver and with stand-ins for the driver and its GPUs.

Unfrozen is the author's environment with NVIDIA's wheels on LD_LIBRARY_PATH. Without that, ONNX
Runtime would find no CUDA at all.
"""

import functools
import json
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from support import real, stand_ins
from support.bundles import EXAMPLE, manifest_of, replaced, run_bare, with_settings
from support.fallback import messages
from support.protobuf import field

pytestmark = [*real.MARKS, pytest.mark.skipif(real.has_gpu(), reason="needs a machine with no GPU")]

SCRIPT = Path(__file__).with_name("usage_patterns.py")
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FLAT = [[0, 1, 2, 3]]
ON_CPU, ON_GPU = {"result": [[CPU], None, FLAT]}, {"result": [[CUDA, CPU], "0", FLAT]}
BANNER = re.compile(r"\*+ EP Error \*+\n.*?\n\*{40}\n", re.DOTALL)
ITERATORS = {"generator": ON_GPU, "filter": ON_GPU}
#: Where the frozen app's result is better. The manual has the same list.
BETTER = {
    ("1.22", "GPUs"): {**ITERATORS, "every_provider": ON_GPU},
    ("1.26", "no driver"): {"every_provider": ON_CPU},
    ("1.26", "GPUs"): ITERATORS,
    ("1.32", "GPUs"): ITERATORS,
}
#: Requests that ONNX Runtime itself refuses, with its banner, on any machine.
MALFORMED = {"one_string", "pairs_from_json", "unknown_provider"}


class Outcome(NamedTuple):
    #: It has `result`, `raised` with the exception's classes, or `crashed`.
    end: dict
    stdout: str
    stderr: str

    @property
    def codes(self):
        return [re.search(r"\(([a-z-]+)\)$", text)[1] for text in messages(self.stderr)]


def write_models(folder):
    """A Flatten only copies, so it runs on a stand-in GPU."""
    x, y = (field(1, name) + field(2, field(1, field(1, 1))) for name in "xy")
    node = field(1, field(1, "x"), field(2, "y"), field(4, "Flatten"))
    graph = field(7, node, field(2, "graph"), field(11, x), field(12, y))
    variants = {}
    for provider in (CUDA, CPU):
        (folder / "package" / provider).mkdir(parents=True)
        for place in (folder, folder / "package" / provider):
            (place / "flatten.onnx").write_bytes(field(1, 8) + field(8, field(2, 13)) + graph)
        info = {"ort": {"model_file": "flatten.onnx"}}
        variants[provider] = {"variant_directory": provider, "ep": provider, "executor_info": info}
    package = {"schema_version": "1.0", "components": {"flatten": {"variants": variants}}}
    (folder / "package/manifest.json").write_text(json.dumps(package))
    shutil.copy(EXAMPLE / "model.onnx", folder / "conv.onnx")


class App:
    def __init__(self, release, environment, folder):
        self.release, self.environment, self.folder = release, environment, folder
        self.contents = folder / "dist/app/_internal"
        shutil.copy(SCRIPT, folder / "app.py")
        environment.run("ortbundle", "build", "app.py", "--hardlink", "--no-verify", cwd=folder)

    def gpus(self, *cards, real_cudnn=False):
        as_cudnn = self.release >= "1.28" and not real_cudnn
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        return stand_ins.working_gpus(folder, as_cudnn=as_cudnn, gpus=cards, cuda=13000)

    def frozen(self, *patterns, **env):
        return self._run([self.folder / "dist/app/app"], patterns, env)

    def unfrozen(self, **env):
        path = [*self.environment.site.glob("nvidia/*/lib"), env.get("LD_LIBRARY_PATH")]
        env["LD_LIBRARY_PATH"] = ":".join(map(str, filter(None, path)))
        return self._run([self.environment.scripts / "python", SCRIPT], (), env)

    def _run(self, command, patterns, env):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        write_models(folder)
        run_bare(*command, folder, *patterns, env={"ORT_DISABLE_TELEMETRY": "1", **env})
        return {
            path.stem: Outcome(
                json.loads(path.read_text()),
                path.with_suffix(".out").read_text(),
                path.with_suffix(".err").read_text(),
            )
            for path in folder.glob("*.json")
        }


@pytest.fixture(scope="module")
def apps(session_scratch, module_scratch):
    @functools.cache
    def app(release):
        (module_scratch / release).mkdir()
        environment = real.machines(release, session_scratch).environment
        return App(release, environment, module_scratch / release)

    return app


def difference(name, frozen, unfrozen, better):
    """Say how the frozen app did worse, if it did."""
    if "crashed" in frozen.end:
        return "it crashed"
    if "crashed" in unfrozen.end or "BrokenProcessPool" in unfrozen.end.get("raised", ()):
        # So there is nothing to compare with. The caller looks at these.
        return None
    # A banner's text has the paths of libraries, so only their number is compared.
    (ours, banners), (theirs, allowed) = (BANNER.subn("", o.stdout) for o in (frozen, unfrozen))
    if name == "threads":
        # Unfrozen, the banners of several threads may run into each other. Nothing else is printed.
        theirs = ""
    if ours != theirs or banners > allowed:
        return f"it printed {frozen.stdout!r}"
    if name in better:
        return None if frozen.end == better[name] != unfrozen.end else "it is not better"
    # Ours is a subclass of what ONNX Runtime raises.
    raised = [kind for kind in frozen.end.get("raised", ()) if kind != "CudaUnavailable"]
    if "raised" in unfrozen.end and set(raised) - {"RuntimeError"} <= set(unfrozen.end["raised"]):
        return None if unfrozen.end["raised"][0] in raised else f"it raised {raised}"
    return None if frozen.end == unfrozen.end else f"{frozen.end}, not {unfrozen.end}"


@pytest.mark.parametrize(
    ("release", "machine"),
    [
        pytest.param("1.22", "no driver", marks=pytest.mark.slow),
        pytest.param("1.22", "GPUs", marks=pytest.mark.slow),
        pytest.param("1.26", "no driver", marks=pytest.mark.slow),
        ("1.26", "GPUs"),
        ("1.32", "no driver"),
        pytest.param("1.32", "GPUs", marks=pytest.mark.slow),
    ],
)
def test_frozen_app_does_what_it_does_unfrozen(apps, release, machine):
    app = apps(release)
    env = app.gpus(86, 86) if machine == "GPUs" else {}
    frozen, unfrozen = app.frozen(**env), app.unfrozen(**env)
    assert len(frozen) > 50 and frozen.keys() == unfrozen.keys()
    better = BETTER.get((release, machine), {})
    found = {name: difference(name, frozen[name], unfrozen[name], better) for name in frozen}
    assert {name: text for name, text in found.items() if text} == {}

    crashed = [name for name in unfrozen if "crashed" in unfrozen[name].end]
    assert bool(crashed) == ((release, machine) == ("1.22", "no driver"))
    if machine == "GPUs":
        assert unfrozen["cuda_and_cpu"].end == ON_GPU
        on_gpu = [name for name in frozen if CUDA in str(frozen[name].end.get("result"))]
        assert [name for name in on_gpu if frozen[name].codes] == []
        return
    assert {name for name in frozen if BANNER.search(frozen[name].stdout)} == MALFORMED
    for name in ("cuda_and_cpu", "generator", "subclass", "fork", "spawn"):
        assert (frozen[name].end, frozen[name].codes) == (ON_CPU, ["no-driver"])
    assert frozen["own_fallback"].end["result"][0] == "cpu"
    assert frozen["bind_to_gpu"].end == {"result": FLAT}
    assert "CudaUnavailable" in frozen["value_on_gpu"].end["raised"]
    for name in crashed:
        raised = frozen[name].end.get("raised")
        assert not raised or raised[0] in ("CudaUnavailable", "InvalidArgument", "TypeError")


@pytest.mark.parametrize(
    ("release", "never", "not_with_cudnn"), [("1.26", [52], [61, 70]), ("1.32", [61, 100], [])]
)
def test_each_session_is_judged_by_its_own_card_and_model(apps, release, never, not_with_cudnn):
    cards = (*never, *not_with_cudnn, 75, 86, 90, 120)
    cases = {
        f"{model},{device},CUDA": sm in (never + not_with_cudnn if model == "conv" else never)
        for model in ("flatten", "conv")
        for device, sm in enumerate(cards)
    }
    outcomes = apps(release).frozen(*cases, **apps(release).gpus(*cards))
    for name, refused in cases.items():
        expected = ({"result": CPU}, ["gpu-not-supported"]) if refused else ({"result": CUDA}, [])
        assert (outcomes[name].end, outcomes[name].codes) == expected, name


def test_memory_needs_no_code_for_the_card(apps):
    patterns = ("value_on_gpu", "value_on_second_gpu", "bind_to_second_gpu", "value_on_absent_gpu")
    *served, absent = map(apps("1.26").frozen(*patterns, **apps("1.26").gpus(52, 86)).get, patterns)
    assert [("result" in outcome.end, outcome.codes) for outcome in served] == [(True, [])] * 3
    assert "GPU number 7" in absent.stderr


def test_tensorrt_is_judged_by_its_own_device_and_not_by_cudas_code(apps):
    app, patterns = apps("1.26"), ("conv,0,Tensorrt", "conv,0,Tensorrt,CUDA", "conv,3,Tensorrt")
    # The provider is absent, so ONNX Runtime's complaint shows that it was asked for.
    unaware = json.dumps({**manifest_of(app.contents), "left_out": []})
    with replaced(app.contents / "ortbundle.json", lambda _, path: path.write_text(unaware)):
        alone, both, absent = map(app.frozen(*patterns, **app.gpus(52)).get, patterns)
    for outcome in (alone, both):
        assert "TensorRT" in outcome.stdout and outcome.codes == ["providers-refused"]
    assert absent.codes == ["no-device"] and "GPU number 3" in absent.stderr


def test_force_lets_onnxruntime_try(apps):
    app = apps("1.26")
    (outcome,) = app.frozen("cuda_and_cpu", ORTBUNDLE_GPU="force", **app.gpus(52)).values()
    assert outcome == (ON_GPU, "", "")
    (outcome,) = app.frozen("cuda_and_cpu", ORTBUNDLE_GPU="Force ").values()
    assert "CUDA failure" in outcome.stdout and outcome.codes == ["no-driver"]
    (outcome,) = app.frozen("threads", ORTBUNDLE_GPU="\x1byes", **app.gpus(86)).values()
    assert outcome.end == {"result": [ON_GPU["result"]] * 4}
    assert set(messages(outcome.stderr)) == {
        r"ortbundle: ORTBUNDLE_GPU=\x1byes is ignored: set it to force or off, or remove it"
    }


def test_off_loads_nothing_and_says_nothing_whatever_the_setting(apps):
    app = apps("1.32")
    sessions = ("cuda_alone", "no_fallback", "set_providers", "every_provider", "add_provider")
    sessions += ("prefer_gpu", "preload", "package_on_gpu", "spawn")
    env = {"ORTBUNDLE_GPU": "off", "ORTBUNDLE_DEBUG": "1", **app.gpus(86)}
    with with_settings(app.contents, on_cpu_fallback="error"):
        outcomes = app.frozen(*sessions, "own_fallback", **env)
    assert outcomes.pop("own_fallback").end["result"][0] == "cpu"
    assert outcomes == dict.fromkeys(sessions, (ON_CPU, "", ""))


@pytest.mark.parametrize("release", [pytest.param("1.22", marks=pytest.mark.slow), "1.26", "1.32"])
def test_error_is_not_swallowed_by_onnxruntimes_fallback(apps, release):
    patterns = ("cuda_and_cpu", "subclass", "generator", "set_providers", "fork")
    with with_settings(apps(release).contents, on_cpu_fallback="error"):
        outcomes = apps(release).frozen(*patterns)
        outcomes |= apps(release).frozen("unknown_option", **apps(release).gpus(86))
    ends = {(*outcome.end["raised"][:2], outcome.stdout) for outcome in outcomes.values()}
    assert ends == {("CudaUnavailable", "RuntimeError", "")}


def test_failure_of_onnxruntimes_own_type_is_explained_and_keeps_its_type(apps):
    """The real cuDNN fails on a stand-in GPU."""
    app, patterns = apps("1.32"), ("cuda_and_cpu", "package_on_gpu")
    env = app.gpus(86, real_cudnn=True)
    for outcome in app.frozen(*patterns, **env).values():
        assert (outcome.end["raised"][0], outcome.codes) == ("Fail", ["cuda-failed"])
    with with_settings(app.contents, on_cpu_fallback="error"):
        outcomes = app.frozen(*patterns, "fork", **env)
    assert outcomes.pop("fork").end["raised"][0] == "CudaUnavailable"
    for outcome in outcomes.values():
        assert {"CudaUnavailable", "Fail"} <= set(outcome.end["raised"])


def test_model_package_is_judged_and_explained(apps):
    app = apps("1.32")
    outcomes = app.frozen("package_on_gpu", "package_preferring_gpu", **app.gpus(61))
    assert "not support the Stand-in 61" in outcomes["package_on_gpu"].stderr
    assert outcomes["package_preferring_gpu"].codes == ["gpu-not-supported"]

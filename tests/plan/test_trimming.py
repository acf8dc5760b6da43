"""`models` and `exclude`, on plans. Tiny libraries stand for NVIDIA's, except where it says so."""

import pytest

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.plan.layouts import Layout
from ortbundle.plan.planner import make_plan
from support import stand_ins
from support.models import model_of

FFT = {"libcufft.so.11", "libnvJitLink.so.12"}
RNN = {"libcudnn_adv.so.9"}
CUDNN = {name for name in stand_ins.MINIATURE_CLOSURE if "cudnn" in name}


class Site:
    """An installation whose provider, like the newer releases', loads cuDNN and cuFFT by name."""

    def __init__(self, folder):
        self.folder = folder
        stand_ins.miniature_cuda(folder)
        for component, name in zip(("cufft", "nvjitlink"), sorted(FFT), strict=True):
            file = stand_ins.library(folder / "nvidia" / component / "lib" / name)
            stand_ins.record(folder, f"nvidia-{component}-cu12", "12.9", [file])
        self.provider_links()
        (folder / "onnxruntime/__init__.py").touch()

    def library(self, stem):
        return next(self.folder.glob(f"nvidia/*/lib/lib{stem}.so.*"))

    def provider_links(self, *stems):
        capi = self.folder / "onnxruntime/capi"
        needs = [self.library(stem) for stem in ("cublas", "cublasLt", "cudart", *stems)]
        stand_ins.library(capi / "libonnxruntime_providers_cuda.so", needs=needs)
        stand_ins.library(capi / "libonnxruntime_providers_shared.so")
        stand_ins.library(capi / "onnxruntime_pybind11_state.so")
        stand_ins.record(self.folder, "onnxruntime-gpu", "1.28.0", list(capi.iterdir()))

    def plan(self, *operators, collected=None, **settings):
        if operators:
            (self.folder / "m.onnx").write_bytes(model_of(*operators))
            settings["models"] = str(self.folder / "m.onnx")
        chosen = Settings().updated(settings, "a test")
        return make_plan(Environment.of([self.folder]), chosen, Layout(collected))

    def error(self, *operators, **settings):
        with pytest.raises(Fault) as fault:
            self.plan(*operators, **settings)
        (error,) = (finding for finding in fault.value.findings if finding.severity == "error")
        return str(error)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("site"))


def trimmed(plan):
    names = {entry.name for entry in plan.left_out if entry.trimmed}
    loaded = set(plan.load_order) - {file.path for file in plan.stand_ins}
    paths = (*(f.path for f in plan.files), *loaded, *(k.target for k in plan.links))
    assert not names & {path.rpartition("/")[2] for path in paths}
    assert bool(names) == ("not-confirmed-on-gpu" in [finding.code for finding in plan.findings])
    return names


@pytest.mark.parametrize(
    ("operators", "gone"),
    [
        ((), set()),
        (("MatMul", "Add", "LayerNormalization"), CUDNN | FFT),
        (("Conv",), RNN | FFT),
        (("Add", "Softmax"), RNN | FFT),
        (("ReduceMean",), RNN | FFT),
        (("LSTM",), FFT),
        (("com.microsoft.Rfft",), CUDNN),
        (("MatMul", "mine.Custom"), set()),
    ],
)
def test_model_keeps_what_it_can_reach(site, operators, gone):
    assert trimmed(site.plan(*operators)) == gone


@pytest.mark.parametrize(
    ("pattern", "gone"),
    [("cufft", FFT), ("LIBCUDNN*", CUDNN), ("cudnn", CUDNN), ("cudnn_adv", RNN), ("nvblas", set())],
)
def test_exclusion_takes_along_what_nothing_else_needs(site, pattern, gone):
    assert trimmed(site.plan(exclude=pattern)) == gone


def test_each_saving_is_what_its_option_takes_off(site):
    def size(plan):
        return sum(file.size for file in plan.files)

    whole = site.plan()
    smaller = {f"--exclude {n}": site.plan(exclude=n) for n in ("cudnn", "cudnn_adv", "cufft")}
    smaller["--model FILE"] = site.plan("MatMul")
    expected = {option: size(whole) - size(plan) for option, plan in smaller.items()}
    assert {saving.option: saving.size for saving in whole.trimming.savings} == expected
    assert {option: plan.trimming.size for option, plan in smaller.items()} == expected
    assert smaller["--model FILE"].trimming.savings == ()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"exclude": "cublas"}, "[exclude-needed]: .*libcublas.so.12 is linked by libonnxruntime"),
        ({"exclude": "cublas", "waive": "exclude-needed"}, "[exclude-needed]"),
        ({"exclude": "*providers_cuda*"}, "[exclude-needed]: .*is the CUDA provider"),
        ({"exclude": "cufft", "keep": "libcufft*"}, "[exclude-needed]: .*the keep setting"),
        ({"exclude": "cuftt"}, "[exclude-matches-nothing]: .*did you mean 'cufft'"),
        ({"exclude": "cudnn_heuristic"}, "[exclude-unsafe]: .*by name by libcudnn_graph.so.9"),
    ],
)
def test_exclusion_that_cannot_work_is_refused_with_the_reason(site, settings, words):
    error = site.error(**settings)
    assert all(part in error for part in words.split(".*"))


def test_unsafe_exclusion_can_be_waived(site):
    plan = site.plan(exclude="cudnn_heuristic", waive="exclude-unsafe")
    assert trimmed(plan) == {"libcudnn_heuristic.so.9"}


def test_exclusion_cannot_contradict_a_model(site):
    error = site.error("GRU", exclude="cudnn_adv")
    assert "error[exclude-breaks-model]" in error
    assert "cudnn_adv.so.9 is excluded, but a named model has GRU" in error


def test_what_another_root_needs_stays_with_all_that_it_loads(site, tmp_path):
    other = {
        "pkg/other.so": stand_ins.library(tmp_path / "other.so", needs=[site.library("cudnn")])
    }
    assert trimmed(site.plan("MatMul", collected=other)) == FFT
    assert "linked by other.so" in site.error(exclude="cudnn_adv", collected=other)
    assert trimmed(site.plan("MatMul", roots="libcufft.so.11")) == CUDNN
    assert trimmed(site.plan("MatMul", loads="libcublas*=libnvJitLink.so.12")) == CUDNN | {
        "libcufft.so.11"
    }
    assert trimmed(site.plan("MatMul", keep="libcudnn_ops*")) == FFT


def test_package_that_runs_its_own_models_keeps_everything(site, tmp_path):
    genai = stand_ins.library(tmp_path / "libonnxruntime-genai.so")
    stand_ins.library(tmp_path / "libonnxruntime-genai-cuda.so")
    assert (
        trimmed(site.plan("MatMul", collected={f"onnxruntime_genai/{genai.name}": genai})) == set()
    )


def test_linked_library_stays_unless_a_stand_in_takes_its_place(tmp_path):
    site = Site(tmp_path)
    site.provider_links("cudnn", "cufft")
    assert trimmed(site.plan("MatMul", stand_ins=False)) == RNN
    assert trimmed(site.plan("MatMul")) == RNN | FFT
    site.provider_links("cudnn", "cudnn_adv", "cufft")
    assert trimmed(site.plan("MatMul", stand_ins=False)) == set()


def test_unknown_part_of_cudnn_goes_only_with_the_whole_and_keeps_what_it_links(tmp_path):
    site = Site(tmp_path)
    folder = site.library("cudnn").parent
    novel = stand_ins.library(folder / "libcudnn_novel.so.9", needs=[site.library("cudnn_adv")])
    stand_ins.record(tmp_path, "nvidia-cudnn-cu12", "9.29.0.40", list(folder.iterdir()))
    assert trimmed(site.plan("Conv")) == FFT
    assert trimmed(site.plan("MatMul")) == CUDNN | FFT | {novel.name}
    assert trimmed(site.plan(exclude="*novel*")) == {novel.name}


def test_unknown_part_of_cudnn_does_not_go_with_the_rnn_part_that_links_it(tmp_path):
    site = Site(tmp_path)
    folder = site.library("cudnn").parent
    novel = stand_ins.library(folder / "libcudnn_novel.so.9")
    stand_ins.library(site.library("cudnn_adv"), needs=[novel])
    stand_ins.record(tmp_path, "nvidia-cudnn-cu12", "9.29.0.40", list(folder.iterdir()))
    assert trimmed(site.plan("Conv")) == RNN | FFT


def test_tensorrt_keeps_what_it_links_and_shows_its_price(tmp_path):
    site = Site(tmp_path)
    nvinfer = stand_ins.library(tmp_path / "tensorrt_libs/libnvinfer.so.10")
    stand_ins.record(tmp_path, "tensorrt-cu12-libs", "10.9", [nvinfer])
    provider = tmp_path / "onnxruntime/capi/libonnxruntime_providers_tensorrt.so"
    stand_ins.library(provider, needs=[nvinfer, site.library("cudnn")])
    site.provider_links()
    plan = site.plan("Conv")
    assert trimmed(plan) == FFT
    price = nvinfer.stat().st_size + provider.stat().st_size
    assert [(saving.option, saving.size) for saving in plan.trimming.savings] == [
        ("--no-tensorrt", price)
    ]


@pytest.mark.wheels
@pytest.mark.parametrize(
    ("release", "platform", "stems"),
    [
        ("1.26", "linux", {"libcudnn_adv", "libcufft", "libcurand", "libnvJitLink"}),
        ("1.26", "windows", {"cudnn_adv"}),
        ("1.32", "windows", {"cudnn", "cufft", "nvJitLink"}),
    ],
)
def test_real_release_drops_only_what_it_cannot_call(real_site, tmp_path, release, platform, stems):
    (tmp_path / "m.onnx").write_bytes(model_of("MatMul"))
    settings = Settings(models=(str(tmp_path / "m.onnx"),), waive=("msvc-runtime-missing",))
    plan = make_plan(Environment.of([real_site(release, platform)]), settings)
    assert all(name.startswith(tuple(stems)) for name in trimmed(plan))
    assert all(any(name.startswith(stem) for name in trimmed(plan)) for stem in stems)
    assert not [file for file in plan.files if file.name.startswith(tuple(stems))]


def test_keep_takes_the_names_that_exclude_takes(site):
    assert trimmed(site.plan("MatMul", keep="cufft")) == CUDNN
    assert "libnvblas.so.12" in [entry.name for entry in site.plan().left_out]
    assert "libnvblas.so.12" in [file.name for file in site.plan(keep="nvblas").files]


def test_keep_that_keeps_nothing_is_told(site, tmp_path):
    leaked = {"libcusparse.so.12": stand_ins.library(tmp_path / "libcusparse.so.12")}

    def told(keep, collected=leaked, **settings):
        findings = site.plan(keep=keep, collected=collected, **settings).findings
        return [str(finding) for finding in findings if finding.code == "keep-matches-nothing"]

    (warning,) = told(["nvbals", "nvblas", "cusparse", "libcudart*", "*providers_shared*"])
    assert warning.startswith("warning") and warning.endswith("did you mean 'nvblas'?")
    assert told("nvbals", waive="keep-matches-nothing")[0].startswith("note")
    # Before the analysis, nobody knows what it will find.
    assert told("cusparse", collected=None) == []

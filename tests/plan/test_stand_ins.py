"""Which libraries get a stand-in, and what the metadata says of it."""

import json

import pytest

from ortbundle._app.common.left_out import check_model
from ortbundle.build.write.copying import copy_and_hash
from ortbundle.build.write.metadata import check_records, generate_metadata
from ortbundle.config.settings import Settings
from ortbundle.env.environment import Environment
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected
from ortbundle.plan.planner import make_plan
from support import folders, replaceable, stand_ins
from support.models import model_of
from support.plans import by_name, plan_of, refusal, wheel
from support.replaceable import CALLS_CUFFT, CUFFT, CURAND, NVJITLINK

BOTH = {CUFFT, CURAND}
RFFT = "com.microsoft.Rfft"


@pytest.fixture(scope="module")
def _site(tmp_path_factory):
    site = folders.small_site(tmp_path_factory.mktemp("site"))
    stand_ins.library(site / "onnxruntime/capi/onnxruntime_pybind11_state.so")
    (site / "onnxruntime/__init__.py").touch()
    for operator in ("Conv", RFFT, "mine.Custom"):
        (site / f"{operator}.onnx").write_bytes(model_of(operator))
    return replaceable.add_to(site)


@pytest.fixture
def site(_site, tmp_path, monkeypatch):
    monkeypatch.chdir(folders.linked_copy(_site, tmp_path / "site"))
    return tmp_path / "site"


def replaced(plan):
    names = {file.name for file in plan.stand_ins}
    assert BOTH & by_name(plan).keys() == BOTH - names
    assert (NVJITLINK in by_name(plan)) == (CUFFT not in names)
    assert {file.path for file in plan.stand_ins} <= set(plan.load_order)
    return names


def for_conv(site, **options):
    return plan_of(site, models=str(site / "Conv.onnx"), **options)


@pytest.mark.parametrize(
    ("model", "settings", "names"),
    [
        (None, {}, set()),
        (None, {"stand_ins": True}, set()),
        (None, {"exclude": "cufft"}, BOTH),
        (None, {"exclude": "curand"}, {CURAND}),
        ("Conv", {}, BOTH),
        (RFFT, {}, {CURAND}),
        ("mine.Custom", {}, set()),
        ("Conv", {"stand_ins": False}, set()),
        ("Conv", {"keep": "curand"}, {CUFFT}),
        ("Conv", {"roots": CUFFT}, {CURAND}),
        ("Conv", {"loads": f"libcublas*={CURAND}"}, {CUFFT}),
    ],
)
def test_library_is_replaced_only_on_request_and_where_it_cannot_be_called(
    site, model, settings, names
):
    models = {"models": str(site / f"{model}.onnx")} if model else {}
    assert replaced(plan_of(site, **models, **settings)) == names


def test_library_that_the_provider_imports_from_for_no_known_operator_stays(site):
    replaceable.add_to(site, CALLS_CUFFT + "int curandGenerate(); int r() { curandGenerate(); }")
    assert replaced(for_conv(site)) == {CUFFT}
    error = refusal(site, exclude="curand")
    assert f"{CURAND} is linked by libonnxruntime_providers_cuda.so" in str(error)
    assert "--stand-ins" not in str(error)


def test_library_that_another_vendored_one_calls_stays(site):
    blas = next(site.rglob("libcublas.so.12"))
    stand_ins.library(blas, CALLS_CUFFT, needs=[next(site.rglob(CUFFT))])
    assert replaced(for_conv(site)) == {CURAND}


def test_library_that_another_package_links_or_has_a_copy_of_stays(site):
    linking = wheel(site, "other", "1", "other/ext.so", needs=[next(site.rglob(CURAND))])
    assert replaced(for_conv(site, collected=linking)) == {CUFFT}
    assert replaced(for_conv(site, collected=[stand_ins.library(site / "mine" / CUFFT)])) == {
        CURAND
    }


def test_real_one_that_a_spec_collects_gives_way_and_is_named(site):
    real = next(site.rglob(CUFFT))
    collected = [
        Collected(real.relative_to(site).as_posix(), real, "binary", named=True),
        Collected(CUFFT, stand_ins.library(site.parent / "toolkit" / CUFFT), "binary"),
    ]
    settings = Settings(exclude=("cufft",))
    plan = make_plan(Environment.of([site]), settings, PyInstallerLayout(collected))
    assert replaced(plan) == BOTH and plan.kept == ()
    (told,) = (finding for finding in plan.findings if finding.code == "spec-files-dropped")
    assert "a stand-in ships instead" in str(told)


def test_each_saving_is_what_its_options_take_off(site):
    def size(plan):
        return sum(file.size for file in plan.files + plan.stand_ins)

    def savings(plan):
        return {saving.option: saving.size for saving in plan.trimming.savings}

    whole, expected = plan_of(site), {"--model FILE": size(plan_of(site)) - size(for_conv(site))}
    for name in ("cudnn_adv", "cufft", "curand"):
        plan = plan_of(site, exclude=name)
        expected[f"--exclude {name}"] = size(whole) - size(plan)
        assert plan.trimming.size == size(whole) - size(plan)
    assert savings(whole) == expected
    without = for_conv(site, stand_ins=False)
    assert savings(without) == {"--stand-ins": size(without) - size(for_conv(site))}
    offered = savings(plan_of(site, stand_ins=False))
    assert offered["--exclude cufft --stand-ins"] == expected["--exclude cufft"]
    assert "add --stand-ins" in str(refusal(site, exclude="cufft", stand_ins=False))


def test_app_still_refuses_a_model_that_would_call_the_stand_in(site):
    left_out = for_conv(site).left_out
    assert check_model(model_of("Conv"), left_out) is None
    problem = check_model(model_of(RFFT), left_out)
    assert problem.code == "library-left-out" and f"without {CUFFT}" in problem.message
    error = refusal(site, models=str(site / f"{RFFT}.onnx"), exclude="cufft")
    assert error.code == "exclude-breaks-model"


def test_metadata_never_passes_a_stand_in_off_as_nvidias(site):
    plan = for_conv(site)
    hashes = {file: copy_and_hash(file.source, None) for file in plan.files}
    files = generate_metadata(plan, hashes)
    assert list(check_records(plan, hashes)) == []
    listed = [file for file in json.loads(files["ortbundle.json"])["files"] if "stand_in" in file]
    assert [(f["path"], f["size"], f["wheel"], f["stand_in"]) for f in listed] == [
        (path, len(files[path]), "", True)
        for path in (f"nvidia/cufft/lib/{CUFFT}", f"nvidia/curand/lib/{CURAND}")
    ]
    *others, ours = json.loads(files["ortbundle.cdx.json"])["components"]
    assert ours["name"] == "ortbundle stand-ins" and len(ours["components"]) == 2
    assert not any(word in json.dumps(ours) for word in ("purl", "licenses", "EULA"))
    assert not any(word in json.dumps(others) for word in ("nvidia-cufft", "nvidia-curand"))

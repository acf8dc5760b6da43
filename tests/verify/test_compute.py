"""The compute level's comparison and its findings. The CPU stands in for the GPU here."""

import json
from pathlib import Path

import pytest

from ortbundle.diagnostics.findings import BadInput
from ortbundle.verify.child import ProbeResult
from ortbundle.verify.models import parse_inputs
from ortbundle.verify.probe import (
    OWN_MODEL,
    OWN_MODEL_WITHOUT_CONV,
    check_compute,
    check_user_models,
)
from support.environments import Environment
from support.protobuf import field
from support.runnable import FLOAT, INT64, STRING, node, runnable, tensor

COMPUTE = """
import json, sys
from ortbundle._app.doctor import probe
print(json.dumps(probe._compare_models(json.loads(sys.argv[1]), ".", "CPUExecutionProvider")))
"""
CLOSE = """
import numpy
from ortbundle._app.doctor.compute import is_close as close
right = numpy.array([100, 0], "float32")
ragged, zipped = (lambda x: [x, x[:1]]), (lambda x: [dict(zip("ab", x.tolist()))])
for shape in (numpy.asarray, ragged, zipped):
    print(*(close(numpy, [shape(right + e)], [shape(right)]) for e in (0.01, 1, numpy.nan)))
print(close(numpy, [right], [right, right]), close(numpy, {"a": 1.0}, {"b": 1.0}))
print(close(numpy, numpy.array([10001]), numpy.array([10000])))
"""
# Each line of the output has a case's name, and whether the two results agree.
DETECTOR = """
import itertools, numpy
from ortbundle._app.doctor.compute import is_close as close
random = numpy.random.default_rng(0)

def detections(count, dtype):
    boxes, scores = random.uniform(0, 640, (count, 4)), random.uniform(0.2, 0.4, (count, 2))
    return numpy.hstack([boxes, scores]).astype(dtype)

def with_scores(rows, change):
    return numpy.hstack([rows[:, :4], change(rows[:, 4:])])

layouts = {"rows": numpy.asarray, "channels": lambda rows: rows.T[None], "flat": numpy.ravel}
changes = {"zeroed": numpy.zeros_like, "inverted": lambda scores: 1 - scores}
for dtype, count in itertools.product(("float32", "float16"), (300, 3, 1)):
    right = detections(count, dtype)
    for name in layouts:
        for kind, change in changes.items():
            wrong = layouts[name](with_scores(right, change))
            print(f"{dtype}-{count}-{name}-{kind}", close(numpy, wrong, layouts[name](right)))
"""
ROUNDING = """
import numpy
from ortbundle._app.doctor.compute import is_close as close
random = numpy.random.default_rng(0)

def network(x, layers, dtype, order):
    for weights in layers:
        x = numpy.maximum(x, 0).astype(dtype).astype("float32")
        x = x[:, order] @ weights[order]
    return x.astype(dtype)

layers = [random.normal(0, 1 / 16, (512, 512)).astype("float32") for _ in range(8)]
for dtype in ("float32", "float16"):
    for rows in (1, 2, 64):
        for scale in (1e-3, 1, 200):
            x = random.normal(0, scale, (rows, 512))
            # The CPU computes halves as floats, and a GPU sums in another order.
            expected = network(x, layers, "float32", numpy.arange(512)).astype(dtype)
            result = network(x, layers, dtype, random.permutation(512))
            assert (result != expected).any()
            print(f"{dtype}-{rows}-{scale}", close(numpy, result, expected))
            result, expected = numpy.maximum(result, 0), numpy.maximum(expected, 0)
            print(f"{dtype}-{rows}-{scale}-relu", close(numpy, result, expected))
"""


@pytest.fixture(scope="module")
def environment(module_scratch):
    return Environment.create(module_scratch / "env", "onnxruntime-gpu==1.26.0")


@pytest.fixture
def compute(environment, tmp_path):
    """Return the probe's results for a request, with the CPU in the GPU's place."""

    def results(**request):
        question = json.dumps(request, default=str)
        return json.loads(environment.run("python", "-c", COMPUTE, question, cwd=tmp_path).stdout)

    return results


@pytest.fixture
def findings_for(compute, tmp_path):
    """Return the findings for a model, each in one string."""

    def findings(content, files=(), shapes=()):
        model = tmp_path / "mine.onnx"
        model.write_bytes(content)
        given = [{}, parse_inputs(model, files, shapes)]
        run = ProbeResult(
            {"given": given, "compute": compute(models=[OWN_MODEL, model], given=given)}, "", ()
        )
        return [
            *map(str, (*check_compute(run, [model]), *check_user_models(run, [model], given[1:])))
        ]

    return findings


def failures(*results, models=()):
    findings = list(check_compute(ProbeResult({"compute": results or None}, "", ()), models))
    assert {finding.code for finding in findings} <= {"compute-failed"}
    return [detail for finding in findings for detail in finding.details]


@pytest.mark.wheels
def test_profile_of_our_model_shows_a_conv_and_a_matmul(compute):
    """The request is an older `verify`'s, which gives no inputs."""
    with_conv, without = compute(models=[OWN_MODEL, OWN_MODEL_WITHOUT_CONV])
    assert failures(with_conv) == []
    assert (without["operators"], failures(without)) == (["MatMul"], [])


@pytest.mark.wheels
def test_rounding_is_tolerated_in_tensors_sequences_and_maps_and_nothing_more(environment):
    lines = environment.run("python", "-c", CLOSE).stdout.splitlines()
    assert lines == [*["True False False"] * 3, "False False", "False"]


def agreements(environment, script):
    lines = environment.run("python", "-c", script).stdout.splitlines()
    return {name: answer == "True" for name, answer in map(str.split, lines)}


@pytest.mark.wheels
def test_wrong_scores_do_not_hide_beside_large_boxes(environment):
    cases = agreements(environment, DETECTOR)
    assert len(cases) == 36 and [name for name, agrees in cases.items() if agrees] == []


@pytest.mark.wheels
def test_sums_in_another_order_and_in_halves_still_agree(environment):
    cases = agreements(environment, ROUNDING)
    assert len(cases) == 36 and [name for name, agrees in cases.items() if not agrees] == []


def convolution(size):
    values = [tensor("x", FLOAT, "n", "c", "h", "w"), tensor("w", FLOAT, 2, 3, size, size)]
    return runnable(values, node("Conv", "x", "w"))


LABELS = field(5, field(1, "classlabels_int64s"), field(8, 0), field(8, 1), field(20, 7))
SEVENS = runnable(
    [tensor("x", FLOAT, "batch", "width"), tensor("w", FLOAT, 7, 2)], node("MatMul", "x", "w")
)
GOOD = {
    "free channels and sizes": convolution(5),
    "too small at 64": convolution(75),
    "only runs with 1": runnable(
        [tensor("x", FLOAT, "n", "m"), tensor("w", FLOAT, 1, 2)], node("MatMul", "x", "w")
    ),
    "ZipMap": runnable(
        [tensor("x", FLOAT, "n", 2)], node("ai.onnx.ml.ZipMap", "x", attributes=LABELS)
    ),
    "ragged sequence": runnable(
        [tensor("x", FLOAT, 2), tensor("w", FLOAT, 3)], node("SequenceConstruct", "x", "w")
    ),
    "text": runnable([tensor("x", STRING, "n")], node("Shape", "x")),
}


@pytest.mark.wheels
@pytest.mark.parametrize("name", GOOD)
def test_good_model_passes_on_made_up_input(findings_for, name):
    assert findings_for(GOOD[name]) == []


@pytest.mark.wheels
@pytest.mark.parametrize("operator", ["RandomNormalLike", "Bernoulli"])
def test_random_model_runs_and_is_said_not_to_be_compared(findings_for, operator):
    (note,) = findings_for(runnable([tensor("x", FLOAT, 64)], node(operator, "x")))
    assert note.startswith("note[model-not-compared]: mine.onnx draws random numbers")


@pytest.mark.wheels
def test_input_that_the_cpu_refuses_is_no_failure_of_the_gpu_and_a_shape_cures_it(findings_for):
    (made_up,) = findings_for(SEVENS)
    assert made_up.startswith("warning[model-not-run]: mine.onnx cannot run made-up input, even on")
    assert "dimension mismatch" in made_up
    (given,) = findings_for(SEVENS, shapes=["x=2x6"])
    assert given.startswith("error[model-not-run]: mine.onnx cannot run this input, even on")
    assert findings_for(SEVENS, shapes=["x=2x7"]) == findings_for(SEVENS, shapes=["width=7"]) == []


@pytest.mark.wheels
def test_users_arrays_are_fed_and_size_the_inputs_that_they_leave_out(
    findings_for, environment, tmp_path
):
    save = """from numpy import *
savez("right", shape=array([2, 3]), x=ones(6, "float32"))
savez_compressed("wrong", shape=array([2, 4]), x=ones(6, "float32"))
savez("part", x=ones((2, 7), "float32"))
savez("pickle", x=array([None]))"""
    environment.run("python", "-c", save, cwd=tmp_path)
    values = [tensor("x", FLOAT, 6), tensor("shape", INT64, 2)]
    reshape = runnable(values, node("Reshape", "x", "shape"))
    assert "made-up input" in findings_for(reshape)[0]
    assert findings_for(reshape, [tmp_path / "right.npz"]) == []
    assert "requested shape:{2,4}" in findings_for(reshape, [tmp_path / "wrong.npz"])[0]
    values = [tensor("x", FLOAT, "n", "k"), tensor("w", FLOAT, "k", 2)]
    assert findings_for(runnable(values, node("MatMul", "x", "w")), [tmp_path / "part.npz"]) == []
    with pytest.raises(BadInput, match="is no array of numbers or text"):
        findings_for(reshape, [tmp_path / "pickle.npz"])


def test_each_way_of_not_computing_is_a_failure():
    right = {"operators": ["Conv", "MatMul"], "agrees": True}
    assert failures() == ["ONNX Runtime did not put the session on the GPU"]
    assert "ran MatMul" in failures({**right, "operators": ["MatMul"]})[0]
    assert "differ" in failures({**right, "agrees": False})[0]
    own = failures(right, {**right, "operators": []}, models=[Path("mine.onnx")])
    assert own == ["mine.onnx: on the GPU ran nothing"]
    assert failures({**right, "cpu_error": "no kernel"}) == ["conv_matmul.onnx: no kernel"]

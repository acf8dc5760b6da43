"""Run a model on the CPU and on another provider, and compare the results."""

import importlib
import json
import math
import os
import re
from typing import Any

from ortbundle._app.common.probing import MAX_ELEMENTS
from ortbundle._app.common.providers import EXACT

#: For free dimensions, tried in turn. The first two survive a network that halves them five times.
_FREE_SIZES = (64, 224, 1)
_NUMPY_TYPES = {"float": "float32", "double": "float64", "string": "str"}
#: The share of its scale by which an element may differ, for floats and for halves.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 2e-2
#: The scale of an output that is all zeros.
_SMALLEST_SCALE = 1e-3
#: A row, column or channel with fewer values that are not zero may be small by chance.
_SMALLEST_SAMPLE = 16
#: A value below this share of the output's largest one is probably another kind of quantity.
_SMALL_VALUE = 1 / 200
#: Each provider has its own generator, whatever the seed.
_RANDOM = r"Random\w+|Bernoulli|Multinomial|Sampling|\w*Dropout"


def compare_with_cpu(
    model: str, provider: str, folder: str, given: dict[str, Any]
) -> dict[str, Any]:
    """`given` may have `arrays`, the path of an `.npz` file, and `shapes` by name."""
    ort, numpy = importlib.import_module("onnxruntime"), importlib.import_module("numpy")
    answer = {"model": model, "operators": [], "agrees": False}
    try:
        feed, expected = run_on_cpu(model, given)
    except Exception as error:
        return answer | {"cpu_error": str(error)}
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = os.path.join(folder, "profile")
    session = ort.InferenceSession(model, options, providers=[(provider, EXACT.get(provider, {}))])
    session.disable_fallback()
    results = session.run(None, feed)
    with open(session.end_profiling(), encoding="utf-8") as file:
        nodes = [event.get("args") or {} for event in json.load(file)]
    ran = {node["op_name"] for node in nodes if node.get("provider") == provider}
    random = {n["op_name"] for n in nodes if re.fullmatch(_RANDOM, n.get("op_name", ""))}
    agrees = bool(random) or is_close(numpy, results, expected)
    return answer | {"operators": sorted(ran), "random": sorted(random), "agrees": agrees}


def run_on_cpu(model: str, given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return inputs that the model runs with, and its results."""
    ort, numpy = importlib.import_module("onnxruntime"), importlib.import_module("numpy")
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    arrays = dict(numpy.load(given["arrays"], allow_pickle=False)) if given.get("arrays") else {}
    others = [node for node in session.get_inputs() if node.name not in arrays]
    errors = []
    for free in _FREE_SIZES:
        known = {name: array.shape for name, array in arrays.items()} | given.get("shapes", {})
        shapes = _choose_shapes(session.get_inputs(), known, free)
        random = numpy.random.default_rng(0)
        try:
            feed = arrays | {
                n.name: _make_up_input(numpy, random, n, shapes[n.name]) for n in others
            }
            return feed, session.run(None, feed)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _choose_shapes(nodes: list[Any], known: dict[str, Any], free: int) -> dict[str, list[int]]:
    """`known` has inputs and named dimensions. A name has one size, in all inputs."""
    sizes = {name: shape[0] for name, shape in known.items() if len(shape) == 1}
    for node in nodes:
        sizes |= dict(zip(node.shape, known.get(node.name, ()), strict=False))

    def size_of(shape: list[Any], axis: int) -> int:
        if isinstance(size := shape[axis], int):
            return size
        is_channels = len(shape) == 4 and axis == 1 and shape[3] not in (1, 3, 4)
        guess = 1 if axis == 0 or free == 1 else 3 if is_channels else free
        return int(sizes.setdefault(size, guess)) if size else guess

    return {
        node.name: known.get(node.name) or [size_of(node.shape, i) for i in range(len(node.shape))]
        for node in nodes
    }


def _make_up_input(numpy: Any, random: Any, node: Any, shape: list[int]) -> Any:
    if not node.type.startswith("tensor(") or math.prod(shape) > MAX_ELEMENTS:
        raise ValueError(f"the input {node.name}, a {node.type} of {shape}, cannot be made up")
    kind = node.type.removeprefix("tensor(").removesuffix(")")
    # Integers are usually indices or masks, for which 1 is safe.
    values = random.random(shape) if "float" in kind or kind == "double" else numpy.ones(shape)
    return numpy.asarray(values, _NUMPY_TYPES.get(kind, kind))


def is_close(numpy: Any, result: Any, expected: Any) -> bool:
    """Compare element by element. A sequence is a list here, and a map is a dict."""
    if isinstance(expected, list):
        pairs = zip(result, expected, strict=False)
        return len(result) == len(expected) and all(is_close(numpy, *pair) for pair in pairs)
    if isinstance(expected, dict):
        if result.keys() != expected.keys():
            return False
        result, expected = [result[key] for key in expected], list(expected.values())
    result, expected = numpy.asarray(result), numpy.asarray(expected)
    if expected.dtype.kind != "f":
        return bool(numpy.array_equal(result, expected))
    if result.shape != expected.shape:
        return False
    tolerance = _HALF_TOLERANCE if expected.itemsize == 2 else _TOLERANCE
    result, expected = result.astype("float64"), expected.astype("float64")
    allowed = tolerance * _find_scales(numpy, expected)
    with numpy.errstate(invalid="ignore"):
        is_near = numpy.abs(result - expected) <= allowed
    both_nan = numpy.isnan(result) & numpy.isnan(expected)
    if not (is_near | both_nan | (result == expected)).all():
        return False
    return _do_small_values_agree(numpy, result, expected, tolerance)


def _do_small_values_agree(numpy: Any, result: Any, expected: Any, tolerance: float) -> bool:
    """Check values that are much smaller than the rest as a group, such as scores beside boxes.

    In a flat output, or one with few rows, no axis sets them apart. A sum may cancel to such a
    value by chance, but not many sums at once. So if there are many, their typical error must be
    small for their typical size.
    """
    is_counted = numpy.isfinite(expected) & (expected != 0)
    result, expected = result[is_counted], expected[is_counted]
    sizes = numpy.abs(expected)
    largest = sizes.max(initial=_SMALLEST_SCALE)
    is_small = sizes < largest * _SMALL_VALUE
    if is_small.sum() < max(2, sizes.size / 10):
        return True
    scale = 10 * numpy.median(sizes[is_small]) + _find_scale_floor(largest)
    return bool(numpy.median(numpy.abs(result - expected)[is_small]) <= tolerance * scale)


def _find_scales(numpy: Any, expected: Any) -> Any:
    """Return for each element the magnitude that its rounding error grows with.

    A sum that cancels to nearly zero has the error of its terms, so an element's own value is not
    enough. The terms are unknown, but they are like the values in the same row, column or channel.
    The smallest of those counts, so that a detector's boxes give no slack to its scores.
    """
    sizes = numpy.abs(numpy.nan_to_num(expected, nan=0, posinf=0, neginf=0))
    largest = sizes.max(initial=_SMALLEST_SCALE)
    # Large values may lie beside small ones with no axis to tell them apart, so they count less.
    nearby = min(largest, max(largest / 10, 10))
    for axis in range(sizes.ndim):
        others = {"axis": tuple(n for n in range(sizes.ndim) if n != axis), "keepdims": True}
        is_sample = numpy.count_nonzero(sizes, **others) >= _SMALLEST_SAMPLE
        slice_scale = numpy.where(is_sample, sizes.max(initial=0, **others), numpy.inf)
        nearby = numpy.minimum(nearby, slice_scale)
    return numpy.maximum(sizes, nearby) + _find_scale_floor(largest)


def _find_scale_floor(largest: float) -> float:
    """A whole channel may cancel to almost zero, and still have the error of its terms."""
    return min(largest, 10) / 100

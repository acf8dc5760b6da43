import random
import sys
import tracemalloc

import pytest

from ortbundle._app.common.onnx import MAX_FIELDS
from ortbundle.native.binary.onnx import list_external_files
from support.bundles import EXAMPLE
from support.environments import install_site
from support.process import run
from support.protobuf import field, model, tensor, varint

SAVE_WITH_WEIGHTS_APART = """
import sys
sys.path.insert(0, sys.argv[1])
import onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.optimized_model_filepath = sys.argv[3]
prefix = "session.optimized_model_external_initializers"
options.add_session_config_entry(f"{prefix}_file_name", "weights.bin")
options.add_session_config_entry(f"{prefix}_min_size_in_bytes", "1")
onnxruntime.InferenceSession(sys.argv[2], options, providers=["CPUExecutionProvider"])
"""


@pytest.fixture
def files_of(tmp_path):
    def files_of(data):
        (tmp_path / "m.onnx").write_bytes(data)
        return list_external_files(tmp_path / "m.onnx")

    return files_of


@pytest.mark.wheels
@pytest.mark.skipif(
    (sys.platform, sys.version_info[:2]) != ("linux", (3, 11)), reason="the wheel's"
)
def test_reads_the_weights_file_that_onnx_runtime_writes(scratch):
    site = install_site(scratch / "site", ["onnxruntime-gpu==1.26.0"], "linux")
    saved = scratch / "saved.onnx"
    run(sys.executable, "-c", SAVE_WITH_WEIGHTS_APART, site, EXAMPLE / "model.onnx", saved)
    assert (scratch / "weights.bin").is_file()
    assert list_external_files(saved) == ["weights.bin"]
    assert list_external_files(EXAMPLE / "model.onnx") == []


@pytest.mark.parametrize(
    "route",
    [
        pytest.param((7, 5), id="initializer"),
        pytest.param((7, 15, 1), id="sparse initializer"),
        pytest.param((7, 1, 5, 5), id="Constant"),
        pytest.param((7, 1, 5, 6, 5), id="branch of an If"),
        pytest.param((25, 7, 5, 5), id="function"),
    ],
)
def test_weights_are_found_wherever_a_tensor_can_be(files_of, route):
    data = tensor("w.bin")
    for number in reversed(route):
        data = field(number, data)
    assert files_of(data) == ["w.bin"]


def test_each_file_is_named_once_and_a_stale_location_not_at_all(files_of):
    stale = field(7, field(5, tensor("old.bin", external=False)))
    assert files_of(model("a", "b", "a") + stale) == ["a", "b"]


def test_long_lists_of_a_tree_ensemble_do_not_use_up_the_limit(files_of):
    ints = field(5, field(1, "nodes_treeids"), field(8, 1) * MAX_FIELDS)
    assert files_of(field(7, field(1, ints), field(5, tensor("w.bin")))) == ["w.bin"]


def test_weights_inside_the_model_are_not_read(tmp_path):
    size = 1 << 28
    raw = varint(9 << 3 | 2) + varint(size)
    initializer = varint(5 << 3 | 2) + varint(len(raw) + size) + raw
    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(varint(7 << 3 | 2) + varint(len(initializer) + size) + initializer)
        file.seek(size, 1)
        file.write(model("w.bin"))
    files, peak = with_peak(lambda: list_external_files(tmp_path / "m.onnx"))
    assert files == ["w.bin"] and peak < 1 << 20


def test_endless_names_do_not_fill_the_memory(tmp_path):
    (tmp_path / "m.onnx").write_bytes(model(*(f"{n:04000}" for n in range(6000))))
    files, peak = with_peak(lambda: list_external_files(tmp_path / "m.onnx"))
    assert files and peak < 20 << 20


def with_peak(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def nested(levels):
    graph = field(5, tensor("deep.bin"))
    for _ in range(levels):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


DAMAGE = {
    "cut off": lambda: model("b")[:-3],
    "text": lambda: b"version https://git-lfs.github.com/spec/v1\n",
    "zeros": lambda: bytes(1 << 20),
    "number with no end": lambda: b"\xff" * (1 << 20),
    "length past the file": lambda: varint(7 << 3 | 2) + varint(1 << 69),
    "deep": lambda: nested(2000),
    "endless fields": lambda: field(1, 1) * MAX_FIELDS + model("b"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_model_gives_what_it_named_before_the_damage(files_of, damage):
    data = model("a") + DAMAGE[damage]()
    assert files_of(data) == ["a"]


def test_no_change_to_a_model_raises(files_of):
    intact, chance, counts = model("a.bin", "b.bin") + nested(3), random.Random(0), set()
    for _ in range(1000):
        data = bytearray(intact)
        data[chance.randrange(len(data))] = chance.getrandbits(8)
        counts.add(len(files_of(data)))
    assert counts == {0, 1, 2, 3}

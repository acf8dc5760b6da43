import io
import random

import pytest

from ortbundle._app.common import onnx
from ortbundle._app.common.left_out import check_model
from ortbundle._app.common.manifest import LeftOut
from support.bundles import EXAMPLE
from support.models import function, graph, model_of, node
from support.protobuf import field

WITHOUT_RNN = [LeftOut("libcudnn_adv.so.9", "", True, ("LSTM",))]


def operators(data):
    return onnx.read_operators(io.BytesIO(data))


def test_operators_are_those_that_the_onnx_package_wrote():
    assert operators((EXAMPLE / "model.onnx").read_bytes()) == ({"Conv", "MatMul"}, set())


def test_subgraphs_functions_and_domains_are_read():
    loop = node("Loop", graph(node("If", graph("LSTM"), graph("ai.onnx.Add"))))
    found = operators(model_of(loop, "mine.F") + function("mine.F", "com.microsoft.Rfft"))
    assert found == ({"Loop", "If", "LSTM", "Add", "mine.F", "com.microsoft.Rfft"}, {"mine.F"})


def test_weights_are_stepped_over():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

    file = Counting(field(7, field(5, field(9, bytes(1 << 20))), graph("Conv")))
    assert onnx.read_operators(file).used == {"Conv"}
    assert file.count < 100


def test_model_past_a_limit_is_refused_as_it_cannot_be_checked():
    many = model_of(*(f"Op{n}" for n in range(onnx.MAX_OPERATORS + 1)))
    assert check_model(many, WITHOUT_RNN).code == "model-too-complex"
    assert check_model(many, []) is None


def test_damaged_model_is_left_for_onnx_runtime_to_refuse(tmp_path):
    intact, chance, codes = model_of(node("If", graph("LSTM"))), random.Random(0), set()
    for _ in range(500):
        data = bytearray(intact)
        data[chance.randrange(len(data))] = chance.getrandbits(8)
        problem = check_model(bytes(data), WITHOUT_RNN)
        codes.add(problem and problem.code)
    assert codes == {None, "library-left-out"}
    for path in (tmp_path, tmp_path / "absent.onnx", "a\0b"):
        assert check_model(str(path), WITHOUT_RNN) is None


@pytest.mark.parametrize("padding", [0, (1 << 22) - 14])
def test_ort_format_is_searched_across_blocks(padding):
    start = b"\0\0\0\0ORTM" + bytes(padding)
    assert check_model(start + b"\4\0\0\0LSTM\0", WITHOUT_RNN).facts["operator"] == "LSTM"
    assert check_model(start + b"\6\0\0\0LSTM_0\0", WITHOUT_RNN) is None

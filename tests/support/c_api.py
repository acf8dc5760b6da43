"""The project of `apps/c_api.py`, with a model for each of its packages."""

import json
import shutil
import struct
import sys
from pathlib import Path

from support.environments import uv
from support.protobuf import field
from support.runnable import FLOAT, STRING, tensor

DATA = ("--add-data=silero_vad.onnx", "--add-data=counting", "--add-data=upper.onnx")
_INT32, _WORDS = 6, 8


def _model(*graph, domain=""):
    opsets = (field(8, field(1, name), field(2, n)) for name, n in {domain: 1, "": 17}.items())
    return b"".join((field(1, 8), field(7, field(2, "graph"), *graph), *opsets))


def _output(*description):
    return b"\x62" + tensor(*description)[1:]


def _write_counting_model(folder):
    """A language model of eight words, each of which is followed by the next."""
    logits = [float(word == row + 1) for row in range(_WORDS) for word in range(_WORDS)]
    shape, data = (field(1, _WORDS),) * 2, field(9, struct.pack(f"<{len(logits)}f", *logits))
    table = field(5, *shape, field(2, FLOAT), field(8, "table"), data)
    gather = field(
        1, field(1, "table"), field(1, "input_ids"), field(2, "logits"), field(4, "Gather")
    )
    ends = tensor("input_ids", _INT32, "n", "t"), _output("logits", FLOAT, "n", "t", _WORDS)
    sizes = dict.fromkeys(
        ("head_size", "hidden_size", "num_attention_heads", "num_key_value_heads"), 1
    )
    decoder = {"filename": "model.onnx", "num_hidden_layers": 0, **sizes}
    model = {"type": "llama", "vocab_size": _WORDS, "context_length": 16, "decoder": decoder}
    model |= {"bos_token_id": 1, "eos_token_id": 0, "pad_token_id": 0}
    folder.mkdir()
    (folder / "model.onnx").write_bytes(_model(gather, table, *ends))
    (folder / "genai_config.json").write_text(
        json.dumps({"model": model, "search": {"max_length": 5}})
    )


def project(folder, requirements=()):
    folder.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("apps") / "c_api.py", folder / "app.py")
    (folder / "requirements.txt").write_text("\n".join(requirements))
    wheel = folder.with_name("silero")
    uv("pip", "install", "--python", sys.executable, "--no-deps", "--target", wheel, "silero-vad")
    shutil.copy(wheel / "silero_vad/data/silero_vad.onnx", folder)
    _write_counting_model(folder / "counting")
    domain = "ai.onnx.contrib"
    upper = field(1, field(1, "x"), field(2, "y"), field(4, "StringUpper"), field(7, domain))
    ends = tensor("x", STRING, 1), _output("y", STRING, 1)
    (folder / "upper.onnx").write_bytes(_model(upper, *ends, domain=domain))
    return folder

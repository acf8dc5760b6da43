import os

import pytest

from ortbundle._app.common import manifest
from ortbundle.diagnostics.findings import BadInput
from ortbundle.plan.checks.models import check_models
from ortbundle.plan.checks.operators import read_model_operators
from support.models import function, model_of


def of(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    return read_model_operators([str(tmp_path / "m.onnx")])


def test_own_function_counts_as_its_body(tmp_path):
    used, findings = of(tmp_path, model_of("mine.F") + function("mine.F", "Conv"))
    assert "Conv" in used and findings == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (model_of("MatMul", "mine.MatMul"), "unknown operator mine.MatMul"),
        (model_of("com.microsoft.EPContext"), "unknown operator com.microsoft.EPContext"),
        (b"\x14\0\0\0ORTM", "it is in the .ort format"),
    ],
)
def test_what_is_not_understood_may_need_anything(tmp_path, content, cause):
    used, (note,) = of(tmp_path, content)
    assert (used, note.code) == (None, "model-not-understood")
    assert note.details[0].startswith(f"m.onnx: {cause}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it has no graph"),
        (model_of("MatMul", "Conv")[:-4], "is cut off"),
        (b"PK\3\4", "is no ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, content, cause):
    with pytest.raises(BadInput, match=cause):
        of(tmp_path, content)


def test_folder_or_pattern_stands_for_its_models_and_must_have_some(tmp_path):
    folder = tmp_path / "[x]"
    (folder / "more").mkdir(parents=True)
    (folder / "a.onnx").write_bytes(model_of("Add"))
    (folder / "more/b.onnx").write_bytes(model_of("GRU"))
    assert read_model_operators([str(folder)])[0] == {"Add", "GRU"}
    assert read_model_operators([str(folder / "*.onnx")])[0] == {"Add"}
    for name, cause in (("*.ort", "no model at"), ("c.onnx", "does not exist")):
        with pytest.raises(BadInput, match=cause):
            read_model_operators([str(folder / name)])
    with pytest.raises(BadInput, match="model"):
        read_model_operators([os.devnull])


def test_bundled_model_that_needs_what_was_left_out_is_reported(tmp_path):
    left_out = (manifest.LeftOut("libcudnn.so.9", "", True, ("Conv",)),)
    content = manifest.Manifest(manifest.BuiltFor("linux", "x86_64"), {}, (), (), (), (), left_out)
    (tmp_path / manifest.NAME).write_text(content.dumps())
    (tmp_path / "fine.onnx").write_bytes(model_of("MatMul"))
    (tmp_path / "net.onnx").write_bytes(model_of("Conv"))
    (finding,) = check_models(tmp_path, (), None)
    assert finding.code == "model-needs-left-out"
    assert "net.onnx has the operator Conv" in finding.details[0]

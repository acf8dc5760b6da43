"""What `verify` sees in a vendored program's folder without running anything."""

import shutil

import pytest

from ortbundle.diagnostics.findings import BadInput
from ortbundle.verify import Request
from ortbundle.verify import verify as verify_request
from support.folders import vendor, verify
from support.models import model_of
from support.protobuf import field


@pytest.mark.parametrize("fault", ["deleted", "not executable", "second program"])
def test_every_program_needs_its_launcher_and_vendor_restores_it(program, site, fault):
    vendor(program, "--from", site, "--no-verify")
    launcher = program / "bin/app.sh"
    if fault == "deleted":
        launcher.unlink()
    elif fault == "not executable":
        launcher.chmod(0o644)
    else:
        shutil.copy(program / "bin/app", program / "bin/second")
        launcher = program / "bin/second.sh"
    verdict = verify(program, status=1)
    assert verdict["level"] == "none"
    assert f"bin/{launcher.name}" in verdict.errors["launcher-unusable"]
    assert "level reached: closure" in vendor(program, "--from", site).stdout


_EXTERNAL = field(13, field(1, "location"), field(2, "weights.bin")) + field(14, 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"junk", "is no ONNX model"),
        (b"", "is no ONNX model"),
        (model_of("Conv")[:-2], "is cut off"),
        (field(7, field(5, _EXTERNAL)), "weights.bin"),
    ],
)
def test_model_that_cannot_run_anywhere_is_bad_input(program, tmp_path, data, cause):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(BadInput, match=cause):
        verify_request(Request(program, models=(tmp_path / "model.onnx",)), print)


def test_model_that_needs_what_was_left_out_fails_with_no_gpu(program, site, tmp_path):
    trimming = ("--exclude", "cudnn_adv", "--waive", "trimming-unguarded")
    vendor(program, "--from", site, *trimming, "--no-verify")
    model = tmp_path / "model.onnx"
    model.write_bytes(model_of("Conv"))
    assert verify(program, "--model", model)["level"] == "closure"
    model.write_bytes(model_of("Conv", "GRU"))
    verdict = verify(program, "--model", model, status=1)
    assert verdict["level"] == "none"
    assert "GRU" in verdict.errors["model-needs-left-out"]

"""`verify --inputs` and `--shape`, up to the probe."""

import zipfile

import pytest

from ortbundle.cli import verify
from support import elf
from support.released import old_app
from support.released.commands import command, verdict
from support.runnable import FLOAT, node, runnable, tensor

ARRAY = b"\x93NUMPY\1\0v\0{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.onnx").write_bytes(runnable([tensor("x", FLOAT, "n")], node("Relu", "x")))
    (tmp_path / "x.npy").write_bytes(ARRAY)
    archives = {
        "x": {"x.npy": ARRAY},
        "unnamed": {"arr_0.npy": ARRAY},
        "pickle": {"x.npy": ARRAY.replace(b"<f4", b"|O")},
        "other": {"x.txt": b"text"},
        "empty": {},
    }
    for name, members in archives.items():
        with zipfile.ZipFile(f"{name}.npz", "w") as archive:
            for member in members.items():
                archive.writestr(*member)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "x.npz").read_bytes()[:-9])
    with zipfile.ZipFile("lzma.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("x.npy", ARRAY)
    with open("lzma.npz", "r+b") as file:
        file.seek(44)
        file.write(b"\xff" * 8)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--inputs absent.npz", "absent.npz is not a file"),
        ("--inputs x.npy", "cannot be read as an .npz file"),
        ("--inputs cut.npz", "cannot be read as an .npz file"),
        ("--inputs lzma.npz", "cannot be read as an .npz file"),
        ("--inputs empty.npz", "has no arrays"),
        ("--inputs pickle.npz", "x.npy in pickle.npz is no array of numbers or text"),
        ("--inputs other.npz", "x.txt in other.npz is no array"),
        ("--inputs unnamed.npz", "has no input arr_0; it has x"),
        ("--inputs x.npz --inputs x.npz", "has two --inputs"),
        ("--inputs x.npz --shape x=1", "both --inputs and --shape give x"),
        ("--shape y=1", "has no input y; it has x, and free dimensions n"),
        ("--shape n=1x2", "has no input n"),
        ("--shape 1x3", "--shape takes"),
        ("--shape x=-1", "--shape takes"),
        ("--shape x=1x", "--shape takes"),
        ("--shape x=99999x99999", "more than 268,435,456 elements"),
    ],
)
def test_bad_input_is_named_before_the_bundle_is_opened(options, cause):
    assert cause in command("verify", "app", "--model", "m.onnx", *options.split(), status=2).stderr


def test_input_needs_a_model():
    assert "name it with --model" in command("verify", "app", "--shape", "x=1", status=2).stderr


def test_input_is_for_the_model_before_it_or_else_for_the_first(tmp_path):
    words = "app --shape n=2 --model m.onnx --model m.onnx --model m.onnx --inputs x.npz"
    given = verify._make_request(verify._make_parser().parse_args(words.split())).given
    assert given == ({"shapes": {"n": [2]}}, {}, {"arrays": str(tmp_path / "x.npz")})


@elf.needs_glibc
def test_old_bundle_is_not_said_to_have_used_the_input(tmp_path):
    on_gpu = {"machine": None, "provider": {"tried": True, "loaded": True, "on_gpu": True}}
    computed = {"compute": [{"operators": ["Conv", "MatMul"], "agrees": True} for _ in range(2)]}
    app = old_app.frozen(tmp_path, old_app.ANSWER | on_gpu | computed)
    assert verdict(app, "--model=m.onnx") == ("compute", set())
    result = command("verify", app, "--model=m.onnx", "--inputs=x.npz", status=1)
    assert "error[model-not-run]: m.onnx did not get your input" in result.stdout
    assert "not-confirmed-on-gpu" in result.stdout

from pathlib import Path

import pytest

from ortbundle.config.settings import Settings, read_project_settings
from ortbundle.diagnostics.findings import BadInput


def read(folder, content):
    (folder / "pyproject.toml").write_bytes(content)
    return read_project_settings(folder / "packaging")


def test_nearest_project_is_read_as_windows_saves_it(tmp_path):
    content = b'\xef\xbb\xbf[tool.ortbundle]\r\ncuda = false\r\nkeep = "a*"\r\n'
    assert read(tmp_path, content) == Settings(cuda=False, keep=("a*",))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[tool.ortbundle]\nkep = []", "unknown setting 'kep'; did you mean 'keep'"),
        (b'[tool.ortbundle]\ncuda = "no"', "cuda must be true or false"),
        (b"[tool.ortbundle]\nkeep = [1]", "keep must be a list of strings"),
        (b"[tool.ortbundle]\ncuda = no", "not valid TOML.*: cuda = no$"),
        (b'[tool.ortbundle]\nmodel = "m"', "did you mean 'models'"),
        (b'[tool.ortbundle]\non-cpu-fallback = "eror"', "did you mean 'error'"),
        (b"[tool.ortbundle]\nmin-driver = 535\nmin_driver = 580", "min-driver is set twice"),
        (b'[tool.ortbundle]\nmodels = "models\\net.onnx"', "control character.*path with /"),
        (b'[tool.ortbundle]\r\nfrom = "C:\\cuda"\r\n', "not valid TOML.*from = .*path with /"),
        (b"[tool.ort-bundle]", r"\[tool.ort-bundle\] is not read; did you mean"),
        (b"[tools.ortbundle]", r"\[tools.ortbundle\] is not read"),
        (b"[OrtBundle]", r"\[OrtBundle\] is not read"),
        pytest.param(b"tool.ortbundle.gpu = " + b"9" * 5000, "not valid TOML", id="long number"),
        (b"tool.ortbundle = 1", "must be a table"),
        ("[tool.ortbundle]".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_mistake_is_named_with_its_file(tmp_path, content, cause):
    with pytest.raises(BadInput, match=cause) as error:
        read(tmp_path, content)
    assert "pyproject.toml" in str(error.value)


def test_broken_project_that_does_not_mention_us_is_not_our_business(tmp_path):
    assert read(tmp_path, b"[[[") == Settings()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('On_CPU_Fallback = " Error"', Settings(on_cpu_fallback="error")),
        ("min_driver = 535", Settings(min_driver="535")),
        ("gpu = 86", Settings(gpu=("86",))),
        ('gpu = [8.6, "sm_75, sm_89"]', Settings(gpu=("8.6", "sm_75", "sm_89"))),
        ('exclude = "cufft, cudnn_adv,"', Settings(exclude=("cufft", "cudnn_adv"))),
        ('waive = "Exclude_Unsafe"', Settings(waive=("exclude-unsafe",))),
        ('loads = "a.so = b.so"', Settings(loads=("a.so=b.so",))),
        ('loads = {libmine.so.1 = "b.so"}', Settings(loads=("libmine.so.1=b.so",))),
    ],
)
def test_value_is_taken_as_people_type_it(tmp_path, line, expected):
    assert read(tmp_path, f"[tool.ortbundle]\n{line}".encode()) == expected


def test_paths_start_from_the_file_or_from_home_with_either_slash(tmp_path):
    content = rb"""[tool.ortbundle]
    models = ['models\net.onnx', "./a, b.onnx ", '~\m.onnx']
    from = "../cuda/"
    """
    chosen = read(tmp_path, content)
    models = (tmp_path / "models/net.onnx", tmp_path / "a, b.onnx", Path.home() / "m.onnx")
    assert chosen == Settings(
        models=tuple(map(str, models)), from_=(str(tmp_path.parent / "cuda"),)
    )
    assert chosen.to_json()["models"] == ("net.onnx", "a, b.onnx", "m.onnx")


def test_spec_may_give_path_objects(tmp_path):
    chosen = Settings().updated({"models": Path("m.onnx"), "from": [tmp_path]}, "spec", tmp_path)
    assert (chosen.models, chosen.from_) == ((str(tmp_path / "m.onnx"),), (str(tmp_path),))


def test_project_that_a_path_only_passes_through_is_not_read(tmp_path):
    (tmp_path / "other").mkdir()
    read(tmp_path / "other", b"[tool.ortbundle]\ncuda = false")
    assert read_project_settings(tmp_path / "other/../app") == Settings()

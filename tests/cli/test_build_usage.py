import pytest

from support.process import ortbundle


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.spec"], "absent.spec does not exist"),
        (["empty.spec", "--no-cuda", "--root", "libcublas.so.12"], "--root is for a build with"),
        (["."], ". has no pyproject.toml"),
        (["\x1b[2J.spec"], "\\x1b[2J.spec does not exist"),
        (["broken.spec"], "broken.spec:2: "),
        (["wide.spec"], "save it as UTF-8"),
        (["typo.spec"], "typo.spec:2: unknown setting 'kep'; did you mean 'keep'"),
        (["empty.spec", "--waive", "one_file"], "did you mean 'onefile'"),
        (["key.spec"], "'ort_bundle' is not read; did you mean 'ortbundle'"),
        (["empty.spec", "--models", "a.onnx"], "did you mean --model?"),
        (["empty.spec", "--onefile"], "go after '--'"),
        (["empty.spec", "--windowed"], "go after '--'"),
        (["empty.spec", "--", "--no-such-option"], "--no-such-option"),
        (["empty.spec", "--", "--name", "x"], "--name cannot be used with a spec"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(tmp_path, arguments, cause):
    (tmp_path / "empty.spec").touch()
    (tmp_path / "broken.spec").write_text("a = 1\nb = (]\n")
    (tmp_path / "wide.spec").write_text("a = 1\n", encoding="utf-16")
    (tmp_path / "typo.spec").write_text('Analysis([],\nhooksconfig={"ortbundle": {"kep": 1}})')
    (tmp_path / "key.spec").write_text('Analysis([], hooksconfig={"ort_bundle": {}})')
    result = ortbundle("build", *arguments, cwd=tmp_path, status=2)
    assert cause in result.stderr
    # PyInstaller warns on import in a virtual environment that was made from conda's Python.
    assert len([line for line in result.stderr.splitlines() if "Anaconda" not in line]) == 1
    assert not (tmp_path / "dist").exists()

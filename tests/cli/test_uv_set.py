import shutil

from ortbundle.cli import main


def test_two_runs_at_once_do_not_share_a_temporary_file(tmp_path, monkeypatch):
    def uv_set(name):
        return main(["uv-set", "--project", str(tmp_path), "--exclude-dependencies", name])

    def let_another_run_finish(*paths):
        monkeypatch.undo()
        assert uv_set("second") == 0
        shutil.copymode(*paths)

    file = tmp_path / "pyproject.toml"
    file.write_text("[project]\nname = 'app'\n")
    # This is the step between writing the temporary file and moving it in.
    monkeypatch.setattr(shutil, "copymode", let_another_run_finish)
    assert uv_set("first") == 0
    assert 'exclude-dependencies = ["first"]' in file.read_text()
    assert list(tmp_path.iterdir()) == [file]

import os
import shutil
import sys
from pathlib import Path

import pytest

from ortbundle.build.write.foreign import refuse_foreign
from ortbundle.build.write.staging import replacing, staging
from ortbundle.diagnostics.findings import Fault
from support.projects import write
from support.released import stored


@pytest.fixture
def output(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "old").touch()
    return tmp_path / "app"


def test_interrupted_write_leaves_the_old_output_and_nothing_else(output):
    with pytest.raises(KeyboardInterrupt), replacing(output) as new:
        new.mkdir()
        raise KeyboardInterrupt
    assert os.listdir(output.parent) == ["app"]
    assert os.listdir(output) == ["old"]


def test_interrupt_while_the_staging_folder_is_deleted_leaves_nothing(output, monkeypatch):
    def interrupt_once(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), staging(output.with_name("new")) as new:
        new.mkdir()
        monkeypatch.setattr(shutil, "rmtree", interrupt_once)
    assert os.listdir(output.parent) == ["app"]


def test_output_set_aside_by_a_killed_run_is_put_back(output):
    output.rename(output.with_name(".app.ortbundle-old"))
    with pytest.raises(ValueError), replacing(output):
        raise ValueError
    assert os.listdir(output) == ["old"]


def test_file_can_replace_a_folder(output):
    with replacing(output) as new:
        new.write_text("one file")
    assert os.listdir(output.parent) == ["app"]
    assert output.read_text() == "one file"


def refused(output, new, sources=None):
    with pytest.raises(Fault) as caught:
        refuse_foreign(output, new, sources)
    return caught.value.findings[0].details


@pytest.mark.parametrize("contents", ["_internal/", ""])
def test_of_plain_pyinstallers_output_only_what_exists_elsewhere_may_go(tmp_path, contents):
    built = {f"{contents}base_library.zip": "old", f"{contents}shipped.onnx": "model"}
    users = {f"{contents}trained.onnx": "trained", "config.json": "edited"}
    old = write(tmp_path / "old", built | users | {"unused.so": "library"})
    new = write(tmp_path / "new", built | {f"{contents}base_library.zip": "", "config.json": ""})
    sources = {"unused.so": write(tmp_path / "site", {"unused.so": "library"}) / "unused.so"}
    assert refused(old, new, sources) == tuple(sorted(users))


def test_file_that_was_added_among_the_generated_ones_is_not_deleted(tmp_path):
    added = ("_internal/ortbundle-licences/my-model.txt", "_internal/ortbundle-packs/notes.txt")
    old = write(stored.restore("pyinstaller", tmp_path / "old"), dict.fromkeys(added, "by hand"))
    assert refused(old, tmp_path / "new", {}) == added


def test_program_that_was_not_frozen_is_not_ours(tmp_path):
    with pytest.raises(Fault):
        refuse_foreign(Path(shutil.copy(sys.executable, tmp_path)), tmp_path / "new")

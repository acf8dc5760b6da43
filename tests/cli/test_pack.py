import os
import re
import sys
from pathlib import Path

import pytest

from ortbundle.cli import main
from support import stand_ins
from support.archives import small_bundle, unpack
from support.bundles import RIGHT_RESULT, probe, project, replaced
from support.process import ortbundle
from support.verdicts import verify


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return small_bundle(tmp_path / "dist" / "app", "windows")


@pytest.mark.parametrize(
    ("options", "first"),
    [
        ([], "dist/app.zip"),
        (["-o", "new/release-1.0"], "new/release-1.0/app.zip"),
        (["-o", "new/app-1.0.zip"], "new/app-1.0.zip"),
        (["--max-size", "0.175MB"], "dist/app.part1of2.zip"),
        (["--max-size", "245k"], "dist/app.part1of2.zip"),
        (["--max-size", "245 KiB"], "dist/app.zip"),
    ],
)
def test_files_go_to_standard_output_and_progress_does_not(app, capsys, options, first):
    assert main(["pack", "dist/app/_internal/..", *options]) == 0
    output = capsys.readouterr()
    written = [Path(line) for line in output.out.splitlines()]
    assert written[0].samefile(first)
    assert written[-1].read_text().count("\n") == len(written) - 1
    assert "100%" in output.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "does not exist"),
        (["dist/app/app"], "is not a folder"),
        (["dist"], "holds apps and is not one"),
        (["dist/app", "-o", "dist/app/new/app.zip"], "is inside"),
        (["dist/app", "-o", "app.tar.zst"], "for Windows is packed as NAME.zip"),
        (["dist/app", "-o", "two\nlines.zip"], "cannot be listed"),
        (["dist/app", "-o", "notes"], "notes is not a folder"),
        (["dist/app", "-o", "notes/inner/app.zip"], "cannot be written"),
        (["dist/app", "--level", "0"], "1 to 9"),
        (["dist/app", "--level", "10"], "1 to 9"),
        (["dist/app", "--max-size", "2"], "100kB or more"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(app, tmp_path, capsys, arguments, cause):
    (tmp_path / "notes").touch()
    before = set(tmp_path.rglob("*"))
    assert main(["pack", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("size", ["big", "1e9", "2 iB", "nan"])
def test_size_that_is_none_is_refused(app, capsys, size):
    with pytest.raises(SystemExit, match="2"):
        main(["pack", "dist/app", "--max-size", size])
    assert "is not a size" in capsys.readouterr().err


def test_damaged_bundle_is_not_packed(app, capsys):
    (app / "_internal/nvidia/lib1.so").unlink()
    assert main(["pack", "dist/app"]) == 1
    assert "nvidia/lib1.so" in capsys.readouterr().err
    (app / "_internal/ortbundle.json").write_text("{")
    assert main(["pack", "dist/app"]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("contents", [".", "_internal"])
def test_second_app_in_the_folder_must_be_whole_too(app, capsys, contents):
    other = small_bundle(app / "tool", "windows", contents)
    assert main(["pack", "dist/app"]) == 0
    (other / contents / "nvidia/lib1.so").unlink()
    assert main(["pack", "dist/app"]) == 1
    assert "nvidia/lib1.so" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a FIFO")
def test_fifo_is_refused_and_not_waited_on(app):
    os.mkfifo(app / "pipe")
    assert "pipe is not a file" in ortbundle("pack", app, status=2, timeout=60).stderr


@pytest.mark.wheels
def test_frozen_app_names_its_missing_part_and_with_it_verifies_as_before(miniature, scratch):
    # A library as large as the rest of the app, so that the limit puts it in a part of its own.
    cudart = next(miniature.site.glob("nvidia/*/lib/libcudart.so.12"))
    with cudart.open("ab") as file:
        file.write(os.urandom(60 << 20))
    stand_ins.record(miniature.site, "nvidia-cuda_runtime-cu12", "12.9", [cudart])
    miniature.run("ortbundle", "build", "--no-verify", "app.spec", cwd=project(scratch))
    result = ortbundle("pack", scratch / "dist/app", "--max-size", "64MiB", "--level", "1")
    first, second, _ = map(Path, result.stdout.splitlines())

    app = unpack([first], scratch / "download") / "app"
    report = probe(app / "app", "session")
    assert report["result"] == RIGHT_RESULT
    assert re.search(rf"lacks {second.name}\.\n.*\n  \(part-missing\)", report.output)

    assert second.name in verify(app, status=1).errors["part-missing"]

    unpack([second], scratch / "download")
    # As if that part had held only files of the app's own.
    with replaced(app / "_internal/ortbundle-parts/2.json"):
        assert f"lacks {second.name}" in probe(app / "app", "on_cpu").output
    assert "part-missing" not in probe(app / "app", "session").output
    # The miniature's provider is no real one, so a sound copy stops there.
    verdict = verify(app, status=1)
    assert (verdict["level"], set(verdict.errors)) == ("closure", {"load-failed"})


def test_folder_without_its_systems_suffix_is_answered_with_the_folders_that_exist(app, capsys):
    app.rename("dist/app-windows")
    assert main(["pack", "dist/app"]) == 2
    assert f"did you mean {Path('dist/app-windows')}?" in capsys.readouterr().err

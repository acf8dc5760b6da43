"""What the released commit wrote still opens. `record.py` made the files in `format_1`."""

import json
import os
import shutil
import sys

import pytest

from support import elf
from support.archives import unpack
from support.process import run
from support.released import inputs, old_app, stored
from support.released.commands import command, verdict

pytestmark = elf.needs_glibc
#: Where each folder has its manifest, the level that it reaches, and what `verify` says of it.
FOLDERS = {
    "pyinstaller": ("_internal", "load", {"not-confirmed-on-gpu"}),
    "python": (".", "load", {"not-confirmed-on-gpu"}),
    "linux-program": (".", "closure", set()),
    "windows-program": (".", "closure", set()),
    "waived-library": (".", "none", set()),
}
SYSTEMS = list(inputs.PROGRAMS)


@pytest.fixture(autouse=True)
def _away_from_our_own_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restore(name, work):
    if name == "pyinstaller":
        return old_app.frozen(work, old_app.ANSWER)
    if name == "python":
        return old_app.python_folder(work, old_app.ANSWER)
    return stored.restore(name, work / "app", only=lambda e: "ortbundle-parts" not in e["path"])


def manifest(contents):
    return json.loads((contents / "ortbundle.json").read_text())


def files(top):
    paths = (path for path in top.rglob("*") if not path.is_dir())
    return {
        path.relative_to(top).as_posix(): os.readlink(path)
        if path.is_symlink()
        else path.read_bytes()
        for path in paths
    }


def part_of(new, old):
    """Return `new` without the fields that `old` lacks, as a later release may add some."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: part_of(new[key], old[key]) for key in old if key in new}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(part_of, new, old))
    return new


@pytest.mark.parametrize("name", FOLDERS)
def test_folder_verifies_and_a_changed_library_is_noticed(name, tmp_path):
    top, (contents, level, codes) = restore(name, tmp_path), FOLDERS[name]
    assert verdict(top) == (level, codes)
    library = next((top / contents).rglob("*_ops64_9.dll" if "windows" in name else "*_ops.so.9"))
    library.write_bytes(library.read_bytes().replace(b"cudnn_ops", b"cudnn_ips"))
    level, codes = verdict(top)
    assert level == "none" and "file-damaged" in codes


@pytest.mark.parametrize("name", FOLDERS)
def test_folder_packs_whole_and_not_without_a_library(name, tmp_path):
    top = restore(name, tmp_path)
    archive, _ = command("pack", top, "-o", tmp_path / "release").stdout.splitlines()
    assert files(unpack([tmp_path / archive], tmp_path / "unpacked") / "app") == files(top)
    contents = top / FOLDERS[name][0]
    (contents / manifest(contents)["files"][0]["path"]).unlink()
    assert "[file-missing]" in command("pack", top, status=1).stderr


def test_library_that_was_left_to_the_end_user_is_still_theirs_to_supply(tmp_path):
    top = restore("waived-library", tmp_path)
    theirs = inputs.site(tmp_path / "theirs", only="nvidia-cuda_runtime")
    assert verdict(top, "--path", theirs / "nvidia/cuda_runtime/lib") == ("closure", set())


def test_listing_names_a_file_of_the_app_that_is_gone(tmp_path):
    top = restore("pyinstaller", tmp_path)
    (top / "_internal/model.onnx").unlink()
    assert "app-file-missing" in verdict(top)[1]


def test_build_replaces_the_bundle_by_its_listing_and_reads_the_same_hooksconfig(tmp_path):
    top, project = restore("pyinstaller", tmp_path), inputs.project(tmp_path)
    old, env = manifest(top / "_internal"), {**os.environ, "PYTHONPATH": str(project / "wheels")}
    build = (sys.executable, "-m", "ortbundle", "build", "app.spec", "--no-verify")
    (top / "_internal/notes.txt").write_text("the user's own")
    (top / "_internal/model.onnx").write_text("the user's own")
    refusal = run(*build, env=env, status=1).stderr
    assert "error[output-not-ours]" in refusal and "notes.txt" in refusal
    assert "model.onnx" in refusal and "libpython" not in refusal
    (top / "_internal/notes.txt").unlink()
    (top / "_internal/model.onnx").unlink()
    run(*build, env=env)
    assert part_of(manifest(top / "_internal"), old) == old

    # The released `verify` can still question the new app.
    request = {"stand_in": None, "names": [], "imports": [], "models": ["model.onnx"]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    run(top / "app", "--ortbundle-probe", tmp_path, env={})
    answer = json.loads((tmp_path / "answer.json").read_text())
    assert {"machine", "libraries", "names", "imports", "outside", "errors"} <= answer.keys()
    assert answer["step"] is None


@pytest.mark.parametrize("system", SYSTEMS)
def test_vendor_takes_its_earlier_files_for_its_own(system, tmp_path):
    top = restore(f"{system}-program", tmp_path)
    old, wheels = manifest(top), inputs.site(tmp_path / "wheels", system)
    command("vendor", top, "--from", wheels)
    assert part_of(manifest(top), old) == old
    assert verdict(top) == ("closure", set())


@pytest.mark.parametrize("system", SYSTEMS)
def test_vendor_removes_all_that_the_ledger_lists(system, tmp_path):
    top = restore(f"{system}-program", tmp_path)
    command("vendor", top, "--remove")
    assert files(top) == inputs.PROGRAMS[system]
    assert not (top / "nvidia").exists()


def test_vendor_removes_its_start_up_code_from_a_python_folder(tmp_path):
    top = restore("python", tmp_path)
    command("vendor", top, "--remove")
    assert files(top).keys() == files(inputs.python_folder(tmp_path / "fresh")).keys()


@pytest.mark.parametrize("place", ["pyproject.toml", "flags"])
def test_vendor_renews_a_python_folder_from_the_same_settings(place, tmp_path):
    top, project = restore("python", tmp_path), inputs.project(tmp_path)
    old, runtime = manifest(top), top / inputs.SITE / "ortbundle-runtime.zip"
    old_runtime = runtime.read_bytes()
    if place == "pyproject.toml":
        shutil.copy(stored.FOLDER / "settings.toml", project / place)
    command("vendor", top, "--no-verify", *(inputs.FLAGS if place == "flags" else ()))
    assert old["settings"] == inputs.SETTINGS
    assert part_of(manifest(top), old) == old
    assert runtime.read_bytes() != old_runtime


def test_python_folder_knows_the_packages_that_it_was_made_for(tmp_path):
    top = restore("python", tmp_path)
    (top / inputs.SITE / "nvidia_cudnn_cu12-9.30.0.dist-info").mkdir()
    assert "packages-changed" in verdict(top)[1]


@pytest.mark.parametrize(("system", "suffix"), [("linux", "tar.zst"), ("windows", "zip")])
def test_receipts_name_the_archive_that_was_not_unpacked(system, suffix, tmp_path):
    name = f"{system}-program"
    assert verdict(stored.restore(name, tmp_path / "whole")) == ("closure", set())
    top = stored.restore(name, tmp_path / "app", only=lambda entry: entry["part"] != 2)
    assert "part-missing" in verdict(top)[1]
    assert f"app.part2of3.{suffix}" in command("pack", top, status=1).stderr


@pytest.mark.parametrize(("system", "suffix"), [("linux", "tar.zst"), ("windows", "zip")])
def test_pack_replaces_the_archives_that_its_checksum_file_lists(system, suffix, tmp_path):
    top = stored.restore(f"{system}-program", tmp_path / "app")
    release = stored.restore(f"{system}-archives", tmp_path / "release")
    assert len(files(release)) == 4
    command("pack", top, "-o", release)
    # The recorded archives are stand-ins. Their version cannot be read, so they are kept.
    assert {p.name for p in release.iterdir()} == {
        f"app.{suffix}",
        f"app.{suffix}.sha256",
        "earlier",
    }
    assert len(files(release / "earlier")) == 4
    again = unpack([release / f"app.{suffix}"], tmp_path / "again") / "app"
    assert verdict(again) == ("closure", set())

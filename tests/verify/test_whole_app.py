"""Every file of a really frozen app is answered for: by `verify`, `pack` and the app's doctor."""

import json
import os
import shutil

import pytest

from ortbundle.cli import main
from ortbundle.diagnostics.findings import Fault
from ortbundle.release import make_release
from support.archives import unpack
from support.bundles import ANALYSIS, FOLDER, one_bit_changed, project, replaced, run_bare

pytestmark = pytest.mark.wheels

SPEC = f"""{ANALYSIS.replace("datas=", 'excludes=["numpy"], datas=')}{FOLDER}
import os
os.chdir(os.path.join(DISTPATH, "app"))
open("read me.txt", "w").write("copied in")
open("_internal/model.onnx", "ab").write(b"changed")
os.symlink("read me.txt", "README")
os.chdir(SPECPATH)
"""


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    folder = project(module_scratch / "project", SPEC)
    miniature.run("ortbundle", "build", "app.spec", "--no-verify", cwd=folder)
    return folder / "dist/app"


@pytest.fixture
def app(built, scratch):
    return shutil.copytree(built, scratch / "app", symlinks=True, copy_function=os.link)


@pytest.fixture
def verify(capsys):
    def errors(app, *options):
        """The provider is no real one and NumPy is left out, so a sound app has two errors."""
        waivers = ("--waive", "load-failed", "--waive", "import-failed")
        main(["verify", str(app), "--json", *waivers, *options])
        findings = json.loads(capsys.readouterr().out)["findings"]
        found = (finding for finding in findings if finding["severity"] == "error")
        return "\n".join(" ".join((f["code"], f["message"], *f["details"])) for f in found)

    return errors


def doctor(app, status):
    return run_bare(app / "app", "--ortbundle-doctor", status=status).stdout


def test_what_the_spec_does_after_its_collect_counts_as_built(app, verify):
    assert verify(app) == ""
    assert "FAULT" not in doctor(app, 0)


@pytest.mark.slow
def test_verify_names_any_single_file_that_is_removed_or_changed(app, verify):
    paths = sorted(path for path in app.rglob("*") if path.is_symlink() or path.is_file())
    ours = {f"ortbundle{end}.json" for end in ("", ".cdx", "-files", "-hashes")}
    assert {"app", "base_library.zip", "README", *ours} < {path.name for path in paths}
    for path in paths:
        for write in (None, one_bit_changed):
            with replaced(path, write):
                assert path.name in verify(app), (path, write)


def test_program_is_named(app, verify):
    """Its name is a word of every message, so the test above cannot tell."""
    with replaced(app / "app", one_bit_changed):
        assert verify(app).endswith(" app: its SHA-256 differs")
    with replaced(app / "app"):
        assert verify(app).endswith("may need them app")


@pytest.mark.parametrize("name", ["ortbundle.json", "ortbundle-hashes.json"])
def test_change_that_leaves_a_record_readable_is_blamed_on_it_alone(app, verify, name):
    def with_a_space(original, path):
        path.write_bytes(original.read_bytes() + b" ")

    with replaced(app / "_internal" / name, with_a_space):
        assert verify(app).count("_internal/") == verify(app).count(f"_internal/{name}") == 1


@pytest.mark.parametrize("name", ["_internal/model.onnx", "read me.txt"])
@pytest.mark.parametrize("write", [None, one_bit_changed])
def test_doctor_names_a_file_of_the_app(app, name, write):
    with replaced(app / name, write):
        verdict = doctor(app, 1).splitlines()[0]
    assert verdict.startswith("verdict: This app is damaged.")
    assert name.removeprefix("_internal/") in verdict


@pytest.mark.parametrize("name", ["ortbundle.json", "libpython*", "ortbundle-hashes.json"])
def test_pack_refuses_a_folder_that_lacks_a_file(app, name):
    (path := next(app.glob(f"_internal/{name}"))).unlink()
    with pytest.raises(Fault, match=path.name):
        make_release(app)


def test_deliberate_change_is_accepted_by_a_waiver_that_spares_the_libraries(app, verify):
    waiver = ("--waive", "app-file-changed")
    with replaced(app / "_internal/model.onnx", one_bit_changed):
        assert main(["pack", str(app)]) == 1
        assert verify(app, *waiver) == ""
        with replaced(next(app.rglob("libcudart.so.12")).resolve(), one_bit_changed):
            assert "file-damaged" in verify(app, *waiver)
        assert main(["pack", str(app), "--level", "1", *waiver]) == 0


def test_link_that_became_a_copy_and_a_new_file_are_no_damage(app, verify):
    (app / "README").unlink()
    shutil.copy(app / "read me.txt", app / "README")
    (app / "app.log").touch()
    assert verify(app) == ""


def test_missing_first_archive_is_named_as_the_cause(app, verify, scratch):
    archives = make_release(app, scratch / "release", max_size=15_000_000, level=1).archives
    assert verify(unpack(archives, scratch / "all") / "app") == ""
    errors = verify(unpack(archives[1:], scratch / "rest") / "app")
    (error,) = errors.splitlines()
    assert error.startswith("part-missing") and error.endswith(f"missing: {archives[0].name}")


@pytest.mark.parametrize("name", ["ortbundle.json", "libpython*", "base_library.zip"])
def test_app_without_hashes_is_still_refused_for_what_it_cannot_do_without(app, verify, name):
    """Plain PyInstaller with the hook leaves neither of the two records."""
    for record in ("ortbundle-hashes.json", "ortbundle-files.json"):
        (app / "_internal" / record).unlink()
    (app / "_internal/model.onnx").unlink()
    assert verify(app) == ""
    next(app.glob(f"_internal/{name}")).unlink()
    assert name.rstrip("*") in verify(app)
    with pytest.raises(Fault, match=name.rstrip("*")):
        make_release(app)

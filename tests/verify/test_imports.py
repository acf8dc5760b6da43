"""The import check, on really frozen programs."""

import json

import pytest

from ortbundle.bundle.model import Bundle
from ortbundle.cli import main
from ortbundle.verify.imports import check_imports
from support.bundles import manifest_of, regular_files, replaced

pytestmark = pytest.mark.wheels

PACKAGES = {
    "needs_data": "import os; open(os.path.dirname(__file__) + '/config.yaml')",
    "reads_source": "open(__file__)",
    "writes": """
import os, pkgutil, sys
open(sys._MEIPASS + "/cache.txt", "w")
assert os.environ["ORTBUNDLE_GPU"] == "off" and not sys.argv[1:]
# This takes PyInstaller's runtime hook for pkgutil.
assert "writes" in [module.name for module in pkgutil.iter_modules()]
""",
    "optional": "raise ImportError('for another platform')",
    "needs_driver": "raise ImportError('libcuda.so.1: cannot open shared object file')",
    "crashes": "import os; os.abort()",
    "hangs": "import time; time.sleep(600)",
}
SCRIPTS = {
    "good": """
import sys, typing, writes
try:
    import optional
except ImportError:
    pass
if typing.TYPE_CHECKING or sys.platform == "darwin":
    import onnxruntime, optional
def never_called():
    import not_installed
raise SystemExit("the app has run")
""",
    "bad": "import helper\nfrom reads_source import *\nimport needs_driver, not_installed, crashes",
    "helper": "import needs_data\nraise SystemExit('the app has run')",
}
SPEC = """
a = Analysis(["good.py", "bad.py"], hiddenimports=["hangs"])
pyz = PYZ(a.pure)
def without(name):
    return [script for script in a.scripts if script[0] != name]
good = EXE(pyz, without("bad"), exclude_binaries=True, name="good")
bad = EXE(pyz, without("good"), exclude_binaries=True, name="bad")
COLLECT(good, bad, a.binaries, a.datas, name="both")
EXE(pyz, without("good"), a.binaries, a.datas, name="single", cdict={})
"""


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    for name, text in PACKAGES.items():
        (miniature.site / name).mkdir()
        (miniature.site / name / "__init__.py").write_text(text)
    (folder := module_scratch / "project").mkdir()
    for name, text in SCRIPTS.items():
        (folder / f"{name}.py").write_text(text)
    (folder / "app.spec").write_text(SPEC)
    result = miniature.run("ortbundle", "build", "app.spec", "--no-cuda", cwd=folder, status=1)
    return folder / "dist", result


@pytest.fixture
def verify(capsys):
    def run(path, *options, status):
        assert main(["verify", str(path), "--json", *options]) == status
        findings = json.loads(capsys.readouterr().out)["findings"]
        return [finding["message"] for finding in findings if finding["code"] == "import-failed"]

    return run


@pytest.mark.parametrize("program", ["bad", "single"])
def test_build_fails_for_each_import_that_fails_and_gives_its_fix(built, program):
    said, failed = built[1].stderr, f"error[import-failed]: {program} cannot import"
    assert f"{failed} needs_data: it lacks the file needs_data/config.yaml" in said
    assert 'add collect_data_files("needs_data")' in said
    assert f"{failed} not_installed: it lacks the module not_installed" in said
    assert f"{failed} crashes: it died of signal 6" in said
    assert "the app has run" not in said


def test_driver_that_the_build_machine_lacks_is_no_error(built):
    assert "warning[import-failed]: bad cannot import needs_driver" in built[1].stderr


def test_optional_imports_pass_and_nothing_is_written_into_the_bundle(built, verify):
    assert "checking the imports of good" in built[1].stderr
    assert "good cannot" not in built[1].stderr
    before = regular_files(built[0])
    assert verify(built[0] / "both/good", status=0) == []
    assert regular_files(built[0]) == before
    assert not list(built[0].rglob("cache.txt"))


def with_imports(contents, **imports):
    manifest = {key: value for key, value in manifest_of(contents).items() if key != "imports"}
    text = json.dumps(manifest | imports)
    return replaced(contents / "ortbundle.json", lambda _, path: path.write_text(text))


def check(folder, timeout):
    return [f.message for f in check_imports(Bundle.open(folder, "verify"), (), timeout, print)]


def test_verify_checks_the_imports_again(built, verify):
    assert "bad cannot import crashes: it died of signal 6" in verify(built[0] / "both", status=1)


def test_import_that_hangs_is_stopped_and_named(built):
    rows = [{"script": "good", "required": ["hangs"]}]
    with with_imports(built[0] / "both/_internal", imports=rows):
        messages = check(built[0] / "both/good", timeout=5)
    assert messages == ["good cannot import hangs: it was stopped after 5 s"]


def test_bundle_that_records_no_imports_is_not_started(built):
    with with_imports(built[0] / "both/_internal"):
        assert check(built[0] / "both", timeout=0) == []


@pytest.mark.slow
def test_printed_fix_cures_a_projects_package_that_reads_its_own_source(built, miniature, scratch):
    (scratch / "viewer.py").write_text("import onnxruntime, reads_source\ndef main(): 1 / 0")
    project = '[project]\nname = "viewer"\nversion = "1"\nscripts = {viewer = "viewer:main"}\n'
    (scratch / "pyproject.toml").write_text(project)
    command = ("ortbundle", "build", ".", "--no-cuda")
    said = miniature.run(*command, cwd=scratch, status=1).stderr
    assert "cannot import main from viewer: it lacks the file reads_source/__init__.py" in said
    fix = said.partition("fix: build again with: ")[2].splitlines()[0]
    miniature.run(*command, *fix.split(), cwd=scratch)

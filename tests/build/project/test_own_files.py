"""Which files of a project, a script and their editable dependencies ship. Back ends are real."""

import importlib
import json
import os
import re
import sys
from importlib import metadata
from pathlib import Path

import pytest

from ortbundle.diagnostics.findings import Fault
from support import prerequisites
from support.process import run
from support.projects import collected, data_of, source_of, spec_calls, write

HEAD = '[project]\nname = "tool"\nversion = "1.0"\nscripts.tool = "tool.cli:main"\n'
SYSTEM = '[build-system]\nrequires = ["{}"]\nbuild-backend = "{}"\n'
SETUPTOOLS = SYSTEM.format("setuptools", "setuptools.build_meta")
ALL_DATA = '[tool.setuptools.package-data]\n"*" = ["**/*", ".env"]\n'
HATCHLING = SYSTEM.format("hatchling", "hatchling.build")
BACKENDS = {
    "setuptools": SETUPTOOLS + ALL_DATA,
    "hatchling": HATCHLING + '[tool.hatch.build]\nartifacts = ["_version.py", "*.so"]\n',
    "uv_build": SYSTEM.format("uv_build", "uv_build"),
    "none": "",
}
PACKAGE = {"tool/__init__.py": "", "tool/cli.py": "def main(): pass\n"}


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "project", {}))
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages", {}))


def git(*arguments):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    run(prerequisites.tool("git"), *identity, *arguments)


def files_here():
    paths = Path().rglob("*")
    return {path: path.read_bytes() for path in paths if path.is_file()}


def left_out(source):
    """Return the entries for `add-data` that the build prints."""
    assert {finding.code for finding in source.findings} <= {"files-left-out"}
    lines = (line for finding in source.findings for line in finding.details)
    return {re.search('"(.*)"', line)[1] for line in lines}


def install_editable(name, folder, monkeypatch, version="0.1"):
    """Leave what an installer leaves: a path to the sources, and where they came from."""
    origin = {"url": folder.absolute().as_uri(), "dir_info": {"editable": True}}
    files = {"direct_url.json": json.dumps(origin), "METADATA": f"Version: {version}\n"}
    write(Path(sys.path[0], f"{name}-{version}.dist-info"), files)
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder.absolute() / "src")])
    importlib.invalidate_caches()


@pytest.mark.parametrize("backend", BACKENDS)
def test_what_git_ignores_ships_only_if_it_is_imported_or_compiled(backend):
    secret = ["credentials.json", "signing.pfx", "draft.py", ".env", "models/big.onnx"]
    files = {f"tool/{name}": f"# {name}" for name in [*secret, "_version.py", "_fast.so", "a.txt"]}
    files |= {"tool/__init__.py": "from ._version import version", "scratch.py": "KEY = 1"}
    write(Path("src"), PACKAGE | files)
    rules = "credentials.json\n*.so\n_version.py\n/src/scratch.py\nmodels/\n"
    write(Path(), {"pyproject.toml": HEAD + BACKENDS[backend], ".gitignore": rules})
    write(Path("src/tool"), {".gitignore": "*.pfx\n"})
    git("init")
    write(Path(".git/info"), {"exclude": "draft.py\n"})
    source = source_of()
    assert collected(source) == (
        {"tool", "tool.cli", "tool._version"},
        {"tool/a.txt", "tool/_fast.so"},
    )
    named = {f"src/tool/{name}:tool" for name in secret[:-1]} | {"src/tool/models:tool/models"}
    assert left_out(source) - {"src/scratch.py:."} == named


@pytest.mark.parametrize("state", ["no repository", "no git", "ignored by an outer repository"])
def test_gitignore_counts_where_git_cannot_be_asked(state, monkeypatch):
    data = ["key.json", "kept.json", "cache/kept.json", "deep/key.pem", "deep/a.json"]
    write(Path(), PACKAGE | {f"tool/{name}": "" for name in data})
    write(Path(), {"run.py": "import tool.cli", "tool/deep/.gitignore": "*.pem\n!a.json"})
    Path(".gitignore").write_bytes("*.json\r\n!kept.json\r\ncache/\r\n!\r\n".encode("utf-8-sig"))
    if state == "no git":
        git("init")
        monkeypatch.setenv("PATH", "")
    elif state != "no repository":
        git("init", write(Path(".."), {".gitignore": "*\n"}))
    assert collected(source_of(path="run.py"))[1] == {"tool/kept.json", "tool/deep/a.json"}


def test_a_tracked_file_ships_whatever_the_rules_say_and_a_submodule_has_its_own():
    inner = {"tool/inner/.gitignore": "key", "tool/inner/key": "", "tool/inner/b.onnx": ""}
    write(Path(), PACKAGE | inner | {"tool/a.onnx": "", ".gitignore": "*.onnx"})
    write(Path(), {"run.py": "import tool.cli"})
    git("init")
    git("add", "--force", "tool/a.onnx")
    git("init", "tool/inner")
    assert collected(source_of(path="run.py"))[1] == {"tool/a.onnx", "tool/inner/b.onnx"}


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_a_link_does_not_bring_in_what_git_ignores():
    files = {"shared/a.txt": "", "shared/key.pem": "", "../outside/b.txt": "", "c.pem": ""}
    write(Path(), PACKAGE | files | {"run.py": "import tool", ".gitignore": "*.pem\nlocal"})
    for name, target in {"assets": "shared", "local": "../outside", "c.txt": "c.pem"}.items():
        Path("tool", name).symlink_to(f"../{target}")
    git("init")
    # A link to a file is the author's way of naming that file.
    shipped = {"tool/cli.py", "tool/assets/a.txt", "tool/c.txt"}
    assert collected(source_of(path="run.py"))[1] == shipped


def test_a_package_that_the_wheel_lacks_stays_out_though_a_string_names_it():
    text = HEAD.replace("tool.cli", "client") + '[tool.setuptools]\npackages = ["client"]\n'
    files = {"client/__init__.py": "def main(): open('server.log')", "client/labels.txt": ""}
    write(Path(), files | {"server/__init__.py": "", "server/key.pem": "", "pyproject.toml": text})
    source = source_of()
    assert collected(source) == ({"client"}, set())
    (line,) = source.findings[0].details
    assert line == 'add-data = ["client/labels.txt:client"]  # not in the wheel'

    write(Path(), {"pyproject.toml": f"{text}[tool.ortbundle]\n{line}\n"})
    source = source_of()
    assert collected(source)[1] == {"client/labels.txt"}
    assert source.findings == []


def test_a_python_file_that_nothing_imports_is_there_to_be_read_or_imported_by_name():
    usable = ["templates/starter.py", "plugins/__init__.py", "plugins/test_pattern.py"]
    files = dict.fromkeys(usable, "") | {"templates/jinja.py": "def {{ name }}(): pass"}
    files |= {"test_cli.py": "import pytest", "training.py": ""}
    write(Path("tool"), files)
    write(Path(), PACKAGE | {"pyproject.toml": HEAD + SETUPTOOLS})
    modules, data = collected(source_of("--exclude-module=tool.training"))
    assert data == {f"tool/{name}" for name in files if name != "training.py"}
    by_name = {"tool.templates.starter", "tool.plugins", "tool.plugins.test_pattern"}
    assert modules == {"tool", "tool.cli", *by_name}


def test_version_and_programs_are_those_of_the_wheel_and_not_of_an_install(monkeypatch):
    text = '[project]\nname = "tool"\ndynamic = ["version", "scripts", "entry-points"]\n'
    text += '[tool.setuptools.dynamic]\nversion.attr = "tool.VERSION"\n'
    text += 'entry-points.file = "entries.ini"\n'
    entries = "[console_scripts]\nstart = tool.cli:main\n[tool.plugins]\nfirst = tool.cli\n"
    write(Path("src"), PACKAGE | {"tool/__init__.py": "VERSION = '2.0'"})
    write(Path(), {"pyproject.toml": text, "entries.ini": entries})
    install_editable("tool", Path(), monkeypatch)
    source = source_of()
    calls = spec_calls(source)
    app = write(Path("app"), {p: Path(file).read_text() for p, file in data_of(calls).items()})
    (found,) = metadata.distributions(name="tool", path=[str(app)])
    assert (found.version, source.settings().app) == ("2.0", "tool 2.0")
    assert found.entry_points.select(group="tool.plugins").names == {"first"}
    assert [program["name"] for program in calls["EXE"]] == ["start"]


def test_a_version_from_git_is_that_of_the_checkout():
    text = HEAD.replace('version = "1.0"', 'dynamic = ["version"]')
    text += HATCHLING.replace('"hatchling"', '"hatchling", "hatch-vcs"')
    text += '[tool.hatch]\nversion.source = "vcs"\nbuild.hooks.vcs.version-file = "tool/_v.py"\n'
    files = {"pyproject.toml": text, ".gitignore": "_v.py", "tool/__init__.py": "from . import _v"}
    write(Path(), PACKAGE | files)
    for command in ("init", "add .", "commit -m first", "tag v3.1"):
        git(*command.split())
    source = source_of()
    assert "tool._v" in collected(source)[0]
    assert source.settings().app == "tool 3.1"


def test_setuptools_leftovers_are_neither_used_nor_touched(tmp_path):
    text = HEAD + SETUPTOOLS + "[tool.setuptools.packages.find]\n"
    stale = {"build/lib/tool/deleted.py": "", "dist/tool/_internal/old.py": "", "tool/key.pem": ""}
    stale["tool.egg-info/SOURCES.txt"] = "tool/key.pem\n"
    write(Path(), PACKAGE | stale | {"pyproject.toml": text})
    before = files_here()
    source = source_of(f"--workpath={tmp_path / 'work'}")
    calls = spec_calls(source)
    assert calls["Analysis"][0]["hiddenimports"] == ["tool", "tool.cli"]
    assert "tool/key.pem" not in data_of(calls)
    assert files_here() == before


def test_a_file_deleted_between_two_builds_does_not_come_back():
    write(Path(), PACKAGE | {"tool/a.txt": "", "pyproject.toml": HEAD + BACKENDS["setuptools"]})
    assert collected()[1] == {"tool/a.txt"}
    Path("tool/a.txt").unlink()
    assert collected()[1] == set()


def test_a_package_whose_folder_has_another_name_is_traced_to_it():
    text = HEAD + '[tool.setuptools]\npackages = ["tool"]\npackage-dir.tool = "code/app"\n'
    files = {"__init__.py": "", "cli.py": "def main(): pass", "a.txt": "a", "key.pem": "key"}
    write(Path("code/app"), files)
    write(Path(), {"pyproject.toml": text + ALL_DATA, ".gitignore": "*.pem", "b/__init__.py": ""})
    source = source_of()
    calls = spec_calls(source)
    assert {place for place in data_of(calls) if place.startswith("tool/")} == {"tool/a.txt"}
    assert left_out(source) == {"code/app/key.pem:tool"}
    module = Path(calls["Analysis"][0]["pathex"][0], "tool/cli.py")
    assert source.find_origin(module) == Path("code/app/cli.py").absolute()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"setup.py": "raise SystemExit('no compiler for Müller')"}, "no compiler for M"),
        ({"pyproject.toml": HEAD + SYSTEM.format("setuptools", "absent")}, "'absent'"),
        ({"pyproject.toml": HEAD + SYSTEM.format("setuptools<1,>2", "a")}, "setuptools"),
        ({"pyproject.toml": HEAD + SYSTEM.format("not a requirement", "a")}, "not a requirement"),
        ({"pyproject.toml": HEAD + "[build-system]\n"}, "`requires` is a required"),
        ({"pyproject.toml": "\ufeff" + HEAD + SETUPTOOLS}, "without a byte order mark"),
    ],
)
def test_a_back_end_that_fails_is_quoted_and_a_dry_run_does_not_start_it(files, cause):
    write(Path(), PACKAGE | {"pyproject.toml": HEAD + SETUPTOOLS} | files)
    before = files_here()
    source = source_of()
    assert source.settings().app == "tool 1.0"
    assert files_here() == before
    with pytest.raises(Fault) as fault:
        collected(source)
    (finding,) = fault.value.findings
    assert finding.code == "build-failed"
    assert cause in str(finding)


@pytest.mark.parametrize("start", [".", "run.py"])
def test_an_editable_dependency_ships_as_its_wheel_if_the_app_imports_it(start, monkeypatch):
    for name, code in {"vision": "import shared", "shared": "", "server": ""}.items():
        text = f'[project]\nname = "{name}"\nversion = "2.0"\n' + BACKENDS["setuptools"]
        member = write(Path("members", name), {"pyproject.toml": text})
        write(member / "src" / name, {"__init__.py": code, "labels.txt": "", "key.pem": ""})
        install_editable(name, member, monkeypatch)
    write(Path("src"), PACKAGE | {"tool/__init__.py": "import vision"})
    write(Path(), {"pyproject.toml": HEAD, "run.py": "import vision", ".gitignore": "*.pem"})
    source = source_of(path=start)
    data = set(data_of(spec_calls(source)))
    assert {place for place in data if "-info/" not in place} == {
        "vision/labels.txt",
        "shared/labels.txt",
    }
    assert "vision-2.0.dist-info/METADATA" in data
    installed = os.path.join("vision-0.1.dist-info", "METADATA")
    assert source.is_superseded((installed, os.path.join(sys.path[0], installed), "DATA"))
    assert "members/vision/src/vision/key.pem:vision" in left_out(source)
    assert collected(source_of(path=start, skip_package_data=["vision"]))[1] == set()


def test_an_editable_dependency_of_an_ordinary_install_ships_too(monkeypatch):
    member = write(Path("../fork"), {"pyproject.toml": 'project = {name = "fork", version = "1"}'})
    write(member / "src/fork", {"__init__.py": "", "labels.txt": ""})
    install_editable("fork", member, monkeypatch)
    info = {"METADATA": "Requires-Dist: fork\n", "RECORD": "user.py,,\n"}
    write(Path(sys.path[0], "user-1.dist-info"), info)
    write(Path(sys.path[0]), {"fork-0.1.dist-info/top_level.txt": "fork"})
    write(Path(), {"run.py": "import user"})
    assert "fork/labels.txt" in collected(source_of(path="run.py"))[1]


def test_a_script_has_the_packages_that_it_imports_and_the_other_folders_are_named():
    code = "import importlib\ndef load(name): importlib.import_module('plugins.' + name)"
    files = ["modules/ui.json", "modules/processors/swap.py", "modules/.env", "modules/key.pem"]
    files += ["plugins/first.py", "locales/de.json", "server/__init__.py", "venv/pyvenv.cfg"]
    files += ["modules/__init__.py", "dist/run/run", ".github/ci.yml", "train.py"]
    write(Path(), dict.fromkeys(files, "") | {"modules/core.py": code, ".gitignore": "*.pem"})
    write(Path(), {"run.py": "from modules import core\nopen('server.log')"})
    source = source_of(path="run.py")
    assert collected(source) == (
        {"modules", "modules.core", "modules.processors.swap", "plugins.first"},
        {"modules/ui.json", "modules/processors/swap.py", "plugins/first.py"},
    )
    assert source.findings[0].details == (
        '--add-data "locales:locales"  # not imported',
        '--add-data "server:server"  # not imported',
        '--add-data "modules/key.pem:modules"  # git ignores it',
        '--add-data "modules/.env:modules"  # hidden',
    )
    source = source_of(path="run.py", add_data=["locales:locales"])
    assert "locales/locales" in collected(source)[1]
    assert "locales:locales" not in left_out(source)

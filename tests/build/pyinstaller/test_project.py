"""What `ortbundle build PROJECT` reads and generates. PyInstaller writes the spec and no more."""

import importlib.util
import json
import os
import struct
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pefile
import pytest
from PIL import Image
from PyInstaller import compat

from ortbundle._app.common import host
from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.environment import Environment
from support import pe
from support.process import run
from support.projects import collected, data_of, generate, source_of, write

HEAD = '[project]\nname = "My.Tool"\nversion = "1.0"\n'
SCRIPTS = '[project.scripts]\ntool = "tool.cli:main"\n'
PACKAGE = {"tool/__init__.py": "", "tool/cli.py": "def main(): pass\n"}


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "project", {"pyproject.toml": HEAD + SCRIPTS}))
    monkeypatch.syspath_prepend(write(tmp_path / "site-packages", {}))


def install(files, version="1.0"):
    info = f"my_tool-{version}.dist-info"
    described = {
        f"{info}/RECORD": "".join(f"{name},,\n" for name in files),
        f"{info}/METADATA": f"Name: My.Tool\nVersion: {version}\nAuthor: installed\n",
    }
    site = write(Path(sys.path[0]), files | described)
    importlib.invalidate_caches()
    return site


def generated(name):
    return Path("build/.ortbundle-specs/My.Tool", name).absolute()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.poetry]\n", "has no [project] table"),
        ("[project\n", "is not valid TOML"),
        (HEAD, "add a table [project.scripts] with the function that starts the app, as in: My"),
        (HEAD + 'dynamic = ["scripts"]', "take 'scripts' out of 'dynamic'"),
        (HEAD + 'gui_scripts.a = "tool.cli:main"\n' + SCRIPTS, "mean [project.gui-scripts]?"),
        (HEAD + 'script.a = "tool.cli:main"', "did you mean [project.scripts]?"),
        (HEAD.replace('name = "My.Tool"', "") + SCRIPTS, "has no name"),
        (HEAD + SCRIPTS + '[tool.ortbundle]\nadd-data = "."', "holds the build's own output"),
        (HEAD + 'scripts = "tool"', "must be a table"),
        (HEAD + "scripts.tool = 1", "must be a string"),
        (HEAD + 'scripts.tool = "tool.cli"', "write it as 'package.module:function'"),
        (HEAD + 'scripts.tool = "tool.cli:main;exit()"', "write it as"),
        (HEAD + 'scripts.tool = "tool.class:main"', "write it as"),
        (HEAD + 'scripts."../tool" = "tool.cli:main"', "'../tool' as a program's name"),
        (HEAD + "scripts.'C:tool' = 'tool.cli:main'", "as a program's name"),
        (HEAD + 'scripts._internal = "tool.cli:main"', "as a program's name"),
        (HEAD + 'gui-scripts.TOOL = "tool.cli:main"\n' + SCRIPTS, "two programs called 'tool'"),
        (HEAD.replace("My.Tool", "..") + SCRIPTS, "'..' as the project's name"),
        (HEAD.replace("My.Tool", "a\\nb") + SCRIPTS, "as the project's name"),
        (HEAD.replace("1.0", "../1") + SCRIPTS, "'../1' for a version"),
        (HEAD.replace('version = "1.0"', "") + SCRIPTS, "has no version"),
        (HEAD.replace('version = "1.0"', 'dynamic = ["version"]') + SCRIPTS, "no [build-system]"),
        (HEAD + SCRIPTS + '[tool.ortbundle]\nicon = "a.ico"', "a.ico, which is not a file"),
        (HEAD + SCRIPTS + '[tool.ortbundle]\nadd-data = "gone"', "gone, which does not exist"),
        (HEAD + SCRIPTS + '[tool.ortbundle]\nadd-data = "tool:../x"', "leads outside the app"),
        (HEAD + SCRIPTS + '[tool.ortbundle]\nadd-data = "tool:/x"', "leads outside the app"),
    ],
)
def test_a_project_that_cannot_be_built_is_refused_with_the_cause(text, cause):
    write(Path(), PACKAGE | {"pyproject.toml": text})
    with pytest.raises(BadInput) as refusal:
        source_of()
    assert cause in str(refusal.value)
    assert not Path("build").exists()


@pytest.mark.parametrize("backend", ["", '[build-system]\nrequires = ["setuptools"]\n'])
@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("tool.gone:main", "tool.gone, which is neither in the project"),
        ("tool.cli:mian", f"{Path('project/tool/cli.py')} has no 'mian'"),
    ],
)
def test_a_program_that_is_not_there_is_refused_before_the_analysis(backend, entry, cause):
    write(Path(), PACKAGE | {"pyproject.toml": f'{HEAD}scripts.tool = "{entry}"\n{backend}'})
    with pytest.raises(BadInput) as refusal:
        generate()
    assert cause in str(refusal.value)


def test_a_folder_inside_a_project_points_to_it():
    with pytest.raises(BadInput, match=r"tool has no pyproject.toml; did you mean .*project\?"):
        source_of(path=write(Path(), PACKAGE) / "tool")


def test_the_file_itself_as_windows_saves_it_is_the_same_project():
    plain = source_of(path=write(Path(), PACKAGE)).project
    text = (HEAD + SCRIPTS).replace(":main", " : main [gpu]").replace("\n", "\r\n")
    Path("pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    assert source_of(path="pyproject.toml").project.programs == plain.programs


def test_each_script_is_a_program_of_one_folder_and_a_gui_script_has_no_console():
    gui = '[project.gui-scripts]\n"Müller 测试" = "tool.cli:main"\n'
    write(Path(), PACKAGE | {"pyproject.toml": HEAD + gui + SCRIPTS})
    calls = generate()
    programs = [(exe["name"], exe["console"]) for exe in calls["EXE"]]
    assert programs == [("tool", True), ("Müller 测试", False)]
    assert [folder["name"] for folder in calls["COLLECT"]] == ["My.Tool"]


def test_pyinstallers_options_apply():
    write(Path(), PACKAGE)
    calls = generate("--name=other", "--windowed", "--hidden-import=csv", "--uac-admin")
    (exe,) = calls["EXE"]
    assert (exe["name"], exe["console"], exe["uac_admin"]) == ("tool", False, True)
    assert calls["COLLECT"][0]["name"] == "other"
    assert calls["Analysis"][0]["hiddenimports"] == ["csv", "tool", "tool.cli"]
    assert generate("--onefile")["EXE"][0]["name"] == "tool"
    assert generate("--onefile", "--name=other")["EXE"][0]["name"] == "other"
    with pytest.raises(BadInput, match="cannot be added to a project"):
        Source(Path(), ["more.py"], {}, Environment.of([]))


def test_script_exits_as_its_function_says():
    code = "class sys:\n    def run(): return 7\n"
    text = HEAD + SCRIPTS.replace(":main", ":sys.run")
    write(Path(), PACKAGE | {"tool/cli.py": code, "pyproject.toml": text})
    generate()
    run(sys.executable, generated("tool-script.py"), env=os.environ | {"PYTHONPATH": "."}, status=7)


@pytest.mark.parametrize("home", ["src", "."])
def test_without_a_back_end_all_of_a_package_is_taken_but_caches_and_environments(home):
    wanted = ["models/a.onnx", "web/dist/app.js", "new-project/main.py", "plugins/0001_first.py"]
    unwanted = [".env", ".git/HEAD", "__pycache__/cli.pyc", "venv/pyvenv.cfg", "cache/CACHEDIR.TAG"]
    write(Path(home), PACKAGE | {f"tool/{name}": "" for name in wanted + unwanted})
    write(Path(), {"dist/tool/old.txt": "", "build/tool/cli.py": "", "notes.txt": ""})
    modules, data = collected()
    assert data == {f"tool/{name}" for name in wanted}
    assert modules == {"tool", "tool.cli", "tool.new-project.main", "tool.plugins.0001_first"}
    assert generate()["Analysis"][0]["pathex"] == [Path(home).absolute().as_posix()]


def test_without_a_back_end_a_project_has_the_packages_that_it_imports():
    code = "import pefile\nfrom core.io import x\nimport helper\n"
    code += "def main(): import_module(f'plugins.{x}'), open('training.log')\n"
    beside = ["core/io.py", "core/a.json", "helper.py", "plugins/__init__.py", "plugins/b.py"]
    beside += ["training/__init__.py", "tasks.py", "pefile/samples.py", "pefile/sample.bin"]
    write(Path(), PACKAGE | dict.fromkeys(beside, "") | {"tool/cli.py": code})
    modules = {"tool", "tool.cli", "core.io", "helper", "plugins", "plugins.b"}
    assert collected() == (modules, {"core/a.json", "plugins/b.py"})


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_but_not_back_up():
    write(Path(), PACKAGE | {"shared/a.txt": ""})
    for name, target in {"assets": "../shared", "up": "..", "self": ".", "dead": "gone"}.items():
        Path("tool", name).symlink_to(target)
    assert collected()[1] == {"tool/assets/a.txt"}


def test_the_sources_win_over_an_installed_copy():
    write(Path("src"), PACKAGE | {"tool/a.txt": ""})
    install(PACKAGE | {"tool/a.txt": "", "tool/old.txt": ""})
    assert Path("src/tool/a.txt").samefile(data_of(generate())["tool/a.txt"])


def test_a_program_may_start_in_a_dependency():
    write(Path(), {"pyproject.toml": HEAD + 'scripts.tool = "pefile:main"'})
    assert collected() == (set(), set())


@pytest.mark.parametrize(
    ("stated", "installed", "version", "author"),
    [
        ('version = "1.0"', None, "1.0", None),
        ('version = "1.0"', "1.0", "1.0", "installed"),
        ('version = "2.0"', "1.0", "2.0", None),
    ],
)
def test_metadata_has_the_version_of_today(stated, installed, version, author):
    plugin = '[project.entry-points."tool.plugins"]\nfirst = "tool.cli:main"\n'
    text = HEAD.replace('version = "1.0"', stated) + 'description = "a\\nVersion: 9"\n'
    write(Path(), PACKAGE | {"pyproject.toml": text + SCRIPTS + plugin})
    if installed:
        install({}, installed)
    data = data_of(generate())
    info = write(
        Path("app"), {place: Path(file).read_text("utf-8") for place, file in data.items()}
    )
    (found,) = metadata.distributions(name="my-tool", path=[str(info)])
    assert found.metadata.get_all("Version") == [version]
    assert found.metadata.get("Author") == author
    assert found.entry_points.select(group="tool.plugins").names == {"first"}
    assert source_of().settings().app == f"My.Tool {version}"


@pytest.mark.parametrize(
    ("entry", "source", "place"),
    [
        ("assets/a.txt", "assets/a.txt", "assets"),
        ("assets\\", "assets", "assets"),
        ("assets/*.txt", "assets/*.txt", "assets"),
        ("assets/a.txt:.", "assets/a.txt", "."),
        (" assets ; my\\files/ ", "assets", "my/files"),
        ("../site-packages", "../site-packages", "site-packages"),
    ],
)
def test_added_data_keeps_its_place_unless_it_is_given_one(entry, source, place):
    write(Path(), PACKAGE | {"assets/a.txt": "", "app.py": ""})
    for path in (".", "app.py"):
        file, to = generate(path=path, add_data=[entry])["Analysis"][0]["datas"][0]
        assert (Path(file), to) == (Path(os.path.abspath(source)), place)
    recorded = json.dumps(source_of(add_data=[entry]).settings().to_json())
    assert Path.cwd().parent.name not in recorded


def test_a_spec_names_its_own_icon_and_data():
    write(Path(), {"app.spec": "", "pyproject.toml": '[tool.ortbundle]\nicon = "gone.ico"'})
    with pytest.raises(BadInput, match="--add-data cannot be used with a spec"):
        source_of(path="app.spec", add_data=["app.spec"])
    with pytest.raises(BadInput, match=r"EXE\(icon="):
        source_of(path="app.spec").settings({"ortbundle": {"icon": "a.ico"}})


def test_generated_files_are_left_alone_while_they_are_right():
    write(Path(), PACKAGE)
    generate()
    for file in generated("").iterdir():
        os.utime(file, (1, 1))
    generate()
    assert {file.stat().st_mtime for file in generated("").iterdir()} == {1}


@pytest.fixture
def versioninfo(monkeypatch):
    """PyInstaller's module for Windows. It packs a C `long`, which has four bytes only there."""
    monkeypatch.setattr(compat, "win32api", None, raising=False)
    spec = importlib.util.find_spec("PyInstaller.utils.win32.versioninfo")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.struct = SimpleNamespace(pack=lambda form, *values: struct.pack(f"<{form}", *values))
    return module


@pytest.mark.parametrize(
    ("version", "numbers", "flags"),
    [
        ("1.2rc1+local", (1, 2, 0, 0), 2),
        ("1!2.3.4.5.6.post1", (2, 3, 4, 5), 0),
        ("20261226.1", (65535, 1, 0, 0), 0),
    ],
)
def test_a_windows_program_gets_its_icon_and_version(
    monkeypatch, versioninfo, version, numbers, flags
):
    text = HEAD.replace("1.0", version) + """description = "\U0001f680 Größe\\n'), exit(\\\\"\n"""
    text += 'authors = [{name = "测试"}, {email = "a@b"}]\ngui-scripts."größe" = "tool.cli:main"\n'
    write(Path(), PACKAGE | {"pyproject.toml": text})
    Image.new("RGB", (64, 64), "red").save("App.png")
    monkeypatch.setattr(host, "OS", "windows")
    (exe,) = generate(icon="App.png")["EXE"]
    with Image.open(*exe["icon"]) as icon:
        assert (icon.format, icon.getpixel((63, 63))) == ("ICO", (255, 0, 0, 255))

    resource = versioninfo.load_version_info_from_text_file(exe["version"]).toRaw()
    image = pefile.PE(data=pe.dll(Path("a.exe").absolute(), version=resource).read_bytes())
    (fixed,) = image.VS_FIXEDFILEINFO
    for high, low in (
        (fixed.FileVersionMS, fixed.FileVersionLS),
        (fixed.ProductVersionMS, fixed.ProductVersionLS),
    ):
        assert (*divmod(high, 1 << 16), *divmod(low, 1 << 16)) == numbers
    assert fixed.FileFlags == flags
    strings, translations = image.FileInfo[0]
    assert {k.decode(): v.decode() for k, v in strings.StringTable[0].entries.items()} == {
        "CompanyName": "测试",
        "FileDescription": "Größe '), exit(\\",
        "FileVersion": version,
        "InternalName": "größe",
        "OriginalFilename": "größe.exe",
        "ProductName": "My.Tool",
        "ProductVersion": version,
    }
    assert translations.Var[0].entry == {b"Translation": "0x0409 0x04b0"}


def test_address_in_an_installed_requirement_does_not_ship():
    write(Path(), PACKAGE)
    text = "Name: My.Tool\nVersion: 1.0\nRequires-Dist: private"
    info = install({}) / "my_tool-1.0.dist-info"
    write(info, {"METADATA": f"{text} @ git+https://TOKEN@127.0.0.1/private@v1\n"})
    generate()
    assert generated("METADATA").read_text() == f"{text}\n"

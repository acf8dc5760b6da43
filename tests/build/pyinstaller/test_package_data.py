"""What a build takes from the RECORD of a distribution that PyInstaller has no hook for."""

import json
import os
import re
import sysconfig

import pytest

from ortbundle.env.contents import Contents
from ortbundle.env.source import Wheel
from support import stand_ins
from support.bundles import FOLDER, out_of_reach, regular_files
from support.process import run

EXTENSION = sysconfig.get_config_var("EXT_SUFFIX")
#: A module that imports others where no analysis can see it, as Cython's do.
COMPILED = """
    void *PyImport_ImportModule(const char *), *PyImport_AddModule(const char *);
    int PyRun_SimpleStringFlags(const char *, void *);
    void *PyModule_Create2(void *, int);
    static struct { long head[5]; const char *name, *doc; long size, rest[5]; } module = {
        {1}, "fast", 0, -1};
    void *PyInit_fast(void) {
        if (!PyImport_ImportModule("graphlib") || !PyImport_ImportModule("for_c")) return 0;
        return PyModule_Create2(&module, 1013);
    }"""
LAZY = "import importlib\ndef load(name): return importlib.import_module(f'{__name__}.{name}')"
OPENS = """import ctypes, glob
ANSWERS = [ctypes.CDLL(path).answer() for path in glob.glob(__path__[0] + "/*.so")]"""
RUNS = "import runpy\nWIDTH = runpy.run_path(__path__[0] + '/configs/small.py')['WIDTH']"
#: As Gradio does for each of its components.
READS = """import inspect, pathlib
def source_of(kind):
    path = pathlib.Path(inspect.getfile(kind))
    path.with_suffix(".pyi").touch()
    return path.read_text()"""
#: Plain libraries may be named like compiled modules.
LIBRARIES = {
    "native": {f"native/fast{EXTENSION}": COMPILED},
    "opens": dict.fromkeys(("opens/libops.so", f"opens/_c{EXTENSION}"), "int answer() {return 3;}"),
}
#: Each made-up distribution's requirements and files.
SITE = {
    "lazy": (
        ["Needed_One>=1", "heavy; extra == 'all'"],
        {
            "lazy/__init__.py": LAZY,
            "lazy/engine.py": "import colorsys, needed_one\nVALUE = needed_one.load('part').VALUE",
            "lazy/optional.py": "import heavy, tkinter",
            "lazy/unwanted.py": "",
            "lazy/models/net [1].onnx": "w" * 300_000,
            "lazy/tests/test_it.py": "import heavy",
        },
    ),
    "needed-one": ([], {"needed_one/__init__.py": LAZY, "needed_one/part.py": "VALUE = 7"}),
    "heavy": ([], {"heavy/__init__.py": "", "heavy/weights.bin": "w"}),
    "native": (["for-c"], {"native/__init__.py": "from . import fast"}),
    "for-c": ([], {"for_c.py": ""}),
    "plain": (
        [],
        {
            "plain/__init__.py": "import inspect\ndef own(): return inspect.getsource(own)",
            "plain/unused.py": "",
            "plain/top/__init__.py": "import sys\nPATH = sys._MEIPASS + '/' + 'objects/a.txt'",
            "plain/top/objects/a.txt": "at the top",
            "plain/stub/__init__.py": "# lazy.attach" + "_stub(__name__, __file__)",
            "plain/stub/__init__.pyi": "",
        },
    ),
    "opens": ([], {"opens/__init__.py": OPENS, "opens/unused.py": ""}),
    "reads": (
        [],
        {
            "reads/__init__.py": READS,
            "reads/widget.py": "class Widget: pass",
            "reads/widget.pyi": "",
        },
    ),
    "runs": ([], {"runs/__init__.py": RUNS, "runs/configs/small.py": "WIDTH = 5"}),
    "hooked": ([], {"hooked/__init__.py": LAZY, "hooked/data.txt": "", "hooked/more.py": ""}),
    "Skip.Me": ([], {"skip_me/__init__.py": "", "skip_me/data.txt": ""}),
}
APP = """
import importlib.metadata, importlib.resources, json
import hooked, lazy, native, opens, plain.stub, plain.top, reads.widget, runs, skip_me

print(json.dumps({
    "by name": lazy.load("engine").VALUE,
    "by path": [*opens.ANSWERS, runs.WIDTH],
    "data": len((importlib.resources.files("lazy") / "models/net [1].onnx").read_text()),
    "versions": [importlib.metadata.version(name) for name in ("hooked", "needed-one")],
    "source": plain.own(),
    "top": open(plain.top.PATH).read(),
    "source of another module": reads.source_of(reads.widget.Widget),
}))
"""


def install(site, name, requires, files, also=()):
    info = f"{re.sub('[-.]', '_', name)}-1.0.dist-info"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1.0"]
    metadata = "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires)])
    files = {**files, f"{info}/METADATA": metadata, f"{info}/direct_url.json": str(site)}
    rows = [*files, *also, f"{info}/RECORD", f"../../..{site}/bin/tool", f"{site}/absolute"]
    files[f"{info}/RECORD"] = "".join(f"{path},,\r\n" for path in rows)
    for path, text in files.items():
        (site / path).parent.mkdir(parents=True, exist_ok=True)
        (site / path).write_text(text)
    return Contents(Wheel(site / info))


@pytest.mark.parametrize(
    ("path", "ships"),
    [
        ("p/config.yaml", True),
        ("p/templates/card.md", True),
        ("p/libhelper.so.1", True),
        ("p/docs/used.json", True),
        ("p/cudnn_notes.txt", True),
        ("p/sub/docs/page.html", False),
        ("p/tests/input.png", False),
        ("p/README.md", False),
        ("p/include/p.h", False),
        ("p/lib/libp.a", False),
        ("p/core.pyi", False),
        ("p/__pycache__/core.cpython-311.pyc", False),
        ("p.libs/libz-1234.so", False),
        ("p.pth", False),
        ("p/weights/net.pth", True),
        ("p/cudnn64_9.dll", False),
        ("p/libcuda.so.1", False),
        ("p/libonnxruntime.so.1", False),
        ("p/msvcp140.dll", False),
    ],
)
def test_only_what_serves_at_run_time_ships(tmp_path, path, ships):
    contents = install(tmp_path, "p", [], {}, [path])
    assert contents.list_runtime_files({"p", "p.docs"}) == [path] * ships


def test_headers_stay_with_cuda_sources_that_are_compiled_at_run_time(tmp_path):
    files = ["p/include/p.h", "p/include/kernel.cuh"]
    assert install(tmp_path, "p", [], {}, files).list_runtime_files({"p"}) == files


@pytest.fixture(scope="module")
def site(module_scratch):
    site = module_scratch / "site"
    for name, (requires, files) in SITE.items():
        install(site, name, requires, files, LIBRARIES.get(name, ()))
        for path, code in LIBRARIES.get(name, {}).items():
            stand_ins.library(site / path, code)
    return site


@pytest.fixture(scope="module")
def build(miniature, site, module_scratch):
    (module_scratch / "app.py").write_text(APP)
    (module_scratch / "hook-hooked.py").touch()
    ours = ("--no-cuda", "--skip-package-data", "skip_me,lazzy")
    command = (
        "ortbundle",
        "build",
        "app.py",
        *ours,
        "--",
        "--additional-hooks-dir",
        module_scratch,
    )
    # PyInstaller writes base_library.zip in the order of a set.
    env = {"PYTHONPATH": str(site), "PYTHONHASHSEED": "1"}
    return lambda: miniature.run(*command, cwd=module_scratch, env=env)


@pytest.fixture(scope="module")
def built(build, module_scratch):
    return build(), module_scratch / "dist/app/_internal"


@pytest.mark.wheels
def test_app_finds_its_packages_data_metadata_sources_and_hidden_modules(built, site):
    _, contents = built
    assert (contents / "reads/widget.pyi").is_file()
    with out_of_reach(site):
        said = json.loads(run(contents.parent / "app", cwd="/", env={}).stdout)
    assert said == {
        "by name": 7,
        "by path": [3, 3, 5],
        "data": 300_000,
        "versions": ["1.0", "1.0"],
        "source": "def own(): return inspect.getsource(own)\n",
        "top": "at the top",
        "source of another module": "class Widget: pass",
    }
    assert (contents / "plain/stub/__init__.pyi").is_file()


@pytest.mark.wheels
def test_what_is_hooked_optional_or_skipped_stays_out(built):
    _, contents = built
    unwanted = ("hooked/*", "heavy*", "[sS]kip_*", "lazy/tests", "*/unused*", "_tk*")
    assert [path for pattern in unwanted for path in contents.glob(pattern)] == []


@pytest.mark.wheels
def test_metadata_tells_nothing_of_the_build_machine(built, site):
    info = built[1] / "lazy-1.0.dist-info"
    assert sorted(os.listdir(info)) == ["METADATA", "RECORD"]
    record = (info / "RECORD").read_text()
    assert "lazy/engine.py" in record
    assert str(site) not in record and "direct_url" not in record


@pytest.mark.wheels
def test_build_shows_sizes_and_how_to_opt_out(built):
    said = built[0].stdout
    assert re.search(r"(?m)^lazy +0\.3 MB +data, modules; not followed: heavy$", said)
    assert "--skip-package-data NAME" in said and "--no-package-data" in said
    assert "skip-package-data names lazzy, which is not installed" in built[0].stderr


@pytest.mark.wheels
def test_rebuild_gives_the_same_bundle_and_table(built, build):
    def state():
        return {path: path.read_bytes() for path in regular_files(contents.parent)}

    said, contents = built
    before = state()
    assert build().stdout.splitlines()[:-1] == said.stdout.splitlines()[:-1]
    assert state() == before


@pytest.mark.wheels
@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("ortbundle build --no-verify", ""),
        pytest.param("pyinstaller", "package-data = true", marks=pytest.mark.slow),
    ],
)
def test_spec_gets_package_data_only_on_request(miniature, site, scratch, command, setting):
    (scratch / "app.py").write_text("import onnxruntime, lazy; print(lazy.load('engine').VALUE)")
    (scratch / "app.spec").write_text(
        'a = Analysis(["app.py"], excludes=["lazy.unwanted"])' + FOLDER
    )
    (scratch / "pyproject.toml").write_text(f"[tool.ortbundle]\n{setting}")
    miniature.run(*command.split(), "app.spec", cwd=scratch, env={"PYTHONPATH": str(site)})
    assert bool(list(scratch.glob("dist/app/_internal/lazy*"))) == bool(setting)
    assert run(scratch / "dist/app/app", status=None).stdout == "7\n" * bool(setting)
    assert not (scratch / "dist/app/_internal/lazy/unwanted.py").exists()

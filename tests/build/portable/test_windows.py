"""A portable app for Windows, with conda-forge's real Python. Its binaries are read, never run."""

import json
import os
import re
import sys
import zipfile

import pytest

from ortbundle.native.binary import read
from support import pe, portable, uv_projects
from support.folders import linked_copy, rewrite
from support.process import ortbundle, run

pytestmark = pytest.mark.wheels
SITE = "Lib/site-packages"
ADDS = "import os\nos.add_dll_directory(os.path.join(os.path.dirname(__file__), {}))\n"
#: For each package: its `__init__.py`, and the folder of the DLL that its extension module links.
FOUND = {
    "beside": ("", "beside/sub"),
    "delvewheel": (ADDS.format("os.pardir, 'delvewheel.libs'"), "delvewheel.libs"),
    "nested": (ADDS.format("r'Qt\\bin'"), "nested/Qt/bin"),
    "by_path": (
        "ctypes.WinDLL(f'{__path__[0]}/.libs/by_path.dll')",
        "by_path/.libs",
    ),
    "by_helper": (
        "LIB = 'lib'\ndef add(p):\n    os.add_dll_directory(p)\nadd(join(here, LIB))",
        "by_helper/lib",
    ),
    "imported": ("from . import first", "imported"),
}
NOT_FOUND = {
    "moved": (ADDS.format("os.pardir, 'moved.libs'"), "moved/elsewhere"),
    "never_added": ("", "never_added.libs"),
    "above": ("", "above"),
    "at_the_top": (ADDS.format("'libs'"), "."),
    "only_mentioned": (f"# {ADDS.format('1')[10:]}'''{ADDS.format('2')}'''", "only_mentioned"),
    "loads_another": ("ctypes.WinDLL('kernel32.dll')", "loads_another"),
    "only_exported": (ADDS.format("'libs'") + "__all__ = ['utils']", "only_exported/utils"),
    "only_on_path": ("import os\nos.environ['PATH'] += ';bin'", "only_on_path/bin"),
}


def make_packages(site):
    for name, (code, folder) in (FOUND | NOT_FOUND).items():
        pe.dll(site / name / "sub/module.pyd", {f"{name}.dll": ["f"], "python311.dll": ["Py_Main"]})
        pe.dll(site / folder / f"{name}.dll")
        (site / name / "__init__.py").write_text(code)
    pe.dll(site / "imported/first.pyd", {"imported.dll": ["f"]})
    pe.dll(site / "stale/module.pyd", {"stale.dll": ["g"]})
    pe.dll(site / "stale/stale.dll")
    # conda's Python has loaded a zlib.dll before any package can.
    pe.dll(site / "namesake/module.pyd", {"zlib.dll": ["f"]})
    pe.dll(site / "namesake/zlib.dll")
    pe.dll(site / "delvewheel/tool.exe", {"delvewheel.dll": ["f"]})
    pe.dll(site / "tools/convert.exe", {"helper.dll": ["f"]})
    pe.dll(site / "tools/helper.dll", {"MSVCP140.dll": ["_Mtx_lock"]})
    for name in ("msvcp140.dll", "vcamp140.dll"):
        pe.dll(site / "old_qt" / name, version=(14, 26, 1, 0))


@pytest.fixture(scope="module")
def built(module_scratch):
    make_packages(site := module_scratch / "site")
    paths = (path for path in site.rglob("*") if path.is_file())
    files = {path.relative_to(site).as_posix(): path.read_bytes() for path in paths}
    (project := module_scratch / "project").mkdir()
    uv_projects.wheel(module_scratch, "cases", files=files)
    wheel = next(module_scratch.glob("*.whl")).as_uri()
    (project / "requirements.txt").write_text(f"{portable.CPU_RUNTIME}\ncases @ {wheel}\n")
    (project / "app.py").write_text("import onnxruntime")
    options = ("--target=windows", "--python=3.11", "--no-cuda", "--no-verify")
    result = portable.build(project, "app.py", *options)
    return project / "dist/app-windows", result.stdout + result.stderr


@pytest.fixture(scope="module")
def app(built):
    return built[0]


def test_visual_cpp_runtime_takes_one_line_of_the_output(built):
    assert len(re.findall(r"(?m)^Visual C\+\+ runtime 14[.\d]+: [.\d]+ MB$", built[1])) == 1
    assert "concrt140.dll" not in built[1]


def verify(app):
    verdict = json.loads(ortbundle("verify", app, "--json", status=1).stdout)
    assert verdict["level"] == "none"
    return verdict["findings"]


@pytest.fixture(scope="module")
def findings(app):
    return verify(app)


def select(findings, code, severity="error"):
    return [f for f in findings if (f["code"], f["severity"]) == (code, severity)]


def list_unreachable(findings, severity="error"):
    (finding,) = select(findings, "not-on-search-path", severity)
    return {line.partition(" is linked by ")[0] for line in finding["details"]}


def test_a_dll_counts_only_where_windows_looks_for_it(findings):
    places = (f"{SITE}/{folder}/{name}.dll" for name, (_, folder) in NOT_FOUND.items())
    assert list_unreachable(findings) == {place.replace("/./", "/") for place in places}


def test_a_program_of_a_package_has_none_of_pythons_folders(findings):
    assert list_unreachable(findings, "note") == {f"{SITE}/delvewheel.libs/delvewheel.dll"}


def test_the_dll_that_would_load_must_have_the_symbols(findings):
    (shadowed,) = select(findings, "symbol-missing")
    assert "zlib.dll" in shadowed["message"] and "python311" not in str(shadowed["details"])
    # A wheel's own fault is there without a build too, and the app may never meet it.
    (stale,) = select(findings, "symbol-missing", "warning")
    assert "stale.dll" in stale["message"]


def test_pythons_own_dlls_must_be_found_without_any_package(app, scratch):
    root = linked_copy(app, scratch / "app") / "_internal"
    moves = {
        "sqlite3.dll": "Library/bin/sqlite3.dll",
        "liblzma.dll": f"{SITE}/delvewheel.libs/liblzma.dll",
        "libbz2.dll": "python/DLLs/renamed.dll",
    }
    # The hashes are made to agree, or they would report the moves first.
    text = (root / "ortbundle-hashes.json").read_text()
    for name, place in moves.items():
        os.renames(root / "python/DLLs" / name, root / place)
        text = text.replace(f"python/DLLs/{name}", place)
    rewrite(root / "ortbundle-hashes.json", text.encode())
    findings = verify(root.parent)
    assert list_unreachable(findings) > {moves["sqlite3.dll"], moves["liblzma.dll"]}
    assert "libbz2.dll" in select(findings, "library-missing")[0]["message"].lower()


def test_every_copy_of_the_cxx_runtime_is_one_release_as_new_as_any_binary(built):
    app, output = built
    binaries = [read(path) for kind in ("dll", "pyd") for path in app.rglob(f"*.{kind}")]
    # NumPy's copy has a name of its own, and serves only NumPy.
    copies = [b for b in binaries if re.fullmatch(r"(msvcp|vcruntime)140\w*\.dll", b.path.name)]
    assert {b.path.parent.name for b in copies} == {"python", "old_qt", "tools"}
    (release,) = {binary.file_version[:2] for binary in copies}
    assert release >= max(binary.linker_version for binary in binaries) >= (14, 40)
    # Qt's old C++ AMP has no newer copy, and needs none.
    assert "msvc-runtime-replaced" in output and "msvc-runtime-mixed" not in output


def test_a_packages_program_gets_the_runtime_beside_it(app):
    runtime = {"msvcp140.dll", "vcruntime140.dll", "vcruntime140_1.dll"}
    names = {path.name for path in (app / "_internal" / SITE / "tools").iterdir()}
    assert names == {"convert.exe", "helper.dll", *runtime}


def test_the_launchers_notice_ships_and_is_in_the_sbom(app):
    components = json.loads((app / "_internal/ortbundle.cdx.json").read_bytes())["components"]
    (launcher,) = (row for row in components if row["name"] == "distlib-launcher")
    assert launcher["licenses"] == [{"expression": "BSD-2-Clause"}]
    text = (app / "_internal" / launcher["externalReferences"][0]["url"]).read_text()
    assert "Vinay Sajip" in text and "Redistributions in binary form" in text


@pytest.mark.skipif(sys.version_info < (3, 11), reason="earlier Pythons ignore them on Linux")
@pytest.mark.parametrize("name", ["PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"])
def test_the_launchers_code_starts_again_if_a_variable_has_misled_python(app, scratch, name):
    """That part runs on this machine's Python, which reads the variables in the same way."""
    code = zipfile.ZipFile(app / "app.exe").read("__main__.py").decode()
    report = "print(_sys.executable, _sys.argv[1]); _sys.exit(3)"
    (scratch / "main.py").write_text(code.partition("if __name__")[0] + report)
    env = os.environ | {name: str(scratch / "other/python")}
    result = run(sys.executable, "-E", scratch / "main.py", "a b", env=env, status=3)
    assert result.stdout == f"{sys.executable} a b\n"


@pytest.mark.slow
@pytest.mark.parametrize("packages", ["PySide6", "numpy opencv-python scipy scikit-learn"])
def test_real_packages_hold_closure_with_no_warning(scratch, packages):
    (scratch / "requirements.txt").write_text("\n".join([portable.CPU_RUNTIME, *packages.split()]))
    (scratch / "app.py").write_text("import onnxruntime")
    result = portable.build(scratch, "app.py", "--target=windows", "--no-cuda")
    assert "level reached: closure" in result.stdout
    assert "warning[" not in result.stdout + result.stderr

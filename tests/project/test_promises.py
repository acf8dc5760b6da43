"""Promises about the project as a whole."""

import ast
import re
import sys
import zipfile

from support.environments import PROJECT, uv

SOURCE = PROJECT / "src" / "ortbundle"


def test_code_that_ships_in_apps_imports_only_the_standard_library():
    folders = [SOURCE / "runtime", *SOURCE.glob("_app/**/")]
    # The installer of GPU packs and its downloader are imported only when they are used.
    files = [
        path for f in folders if f.name not in ("installer", "download") for path in f.glob("*.py")
    ]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_bytes()))]
    imported = {a.name for n in nodes if isinstance(n, ast.Import) for a in n.names}
    imported |= {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    # The package itself has only the version.
    foreign = {name for name in imported if not re.match(r"ortbundle(\._app|$)", name)}
    assert "json" in foreign
    assert {name.partition(".")[0] for name in foreign} <= sys.stdlib_module_names


def test_wheel_built_from_the_sdist_has_all_that_is_not_code(tmp_path):
    uv("build", "--out-dir", tmp_path, PROJECT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    data = (path for path in SOURCE.rglob("*") if path.suffix in (".onnx", ".typed"))
    expected = {path.relative_to(SOURCE.parent).as_posix() for path in data}
    expected |= {"ortbundle/_hooks/rthooks.dat", "ortbundle/_hooks/rthooks/pyi_rth_ortbundle.py"}
    assert expected > {"ortbundle/py.typed"}
    assert names > expected
    assert any(name.endswith("/LICENSE") for name in names)

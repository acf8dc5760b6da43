"""A portable app for Windows cannot be started here, so what it surely imports is read."""

import json
import sys

import pytest

from ortbundle.bundle.model import Bundle
from ortbundle.verify.certain_imports import CertainImports
from support import pe, portable, uv_projects
from support.folders import rewrite
from support.process import ortbundle

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform == "win32", reason="there the import check starts the app"),
]
OPTIONS = ("--target=windows", "--python=3.11", "--no-cuda")
SOURCES = {
    "camera/__init__.py": "from . import api\nimport absent_but_not_the_authors",
    "camera/api.py": "from ._native import open",
    "itself/__init__.py": "from . import _native",
    "unused/__init__.py": "def load():\n    from . import _native",
    "fallback/__init__.py": "try:\n    from . import _native\nexcept OSError:\n    _native = None",
    "moved/__init__.py": "__path__.insert(0, other)\nfrom ._native import open",
    "stale/__init__.py": "",
    "alias.py": "import sys\nfor name in ['made_up']:\n    sys.modules[name] = sys",
    "vendoring/__init__.py": "import sys\nsys.path.append(__path__[0])",
    "vendoring/vendored.py": "",
    "cases.pth": "more\\lib\n",
}
#: Each links a DLL that is nowhere.
EXTENSIONS = [f"{name}/_native.pyd" for name in ("camera", "itself", "unused", "fallback", "moved")]
EXTENSIONS += ["more/lib/by_pth.cp311-win_amd64.pyd", "more/lib/by_pth.cp310-win_amd64.pyd"]


@pytest.fixture(scope="module")
def requirements(module_scratch):
    site = module_scratch / "site"
    for path in EXTENSIONS:
        pe.dll(site / path, {f"{path.partition('/')[0]}_sdk.dll": ["f"]})
    pe.dll(site / "stale/_native.pyd", {"stale.dll": ["g"]})
    pe.dll(site / "stale/stale.dll")
    paths = (path for path in site.rglob("*") if path.is_file())
    files = {path.relative_to(site).as_posix(): path.read_bytes() for path in paths}
    uv_projects.wheel(module_scratch, "cases", files=files | SOURCES)
    wheel = next(module_scratch.glob("*.whl")).as_uri()
    return [portable.CPU_RUNTIME, f"cases @ {wheel}", "six; sys_platform == 'linux'"]


@pytest.fixture(scope="module")
def app(module_scratch, requirements):
    (project := module_scratch / "script").mkdir()
    (project / "requirements.txt").write_text("\n".join(requirements))
    (project / "main.py").write_text("import onnxruntime, helper")
    (project / "helper.py").write_text("")
    result = portable.build(project, "main.py", *OPTIONS, "--", "--name=app")
    assert "warning[system-library-needed]" in result.stdout + result.stderr
    return project / "dist/app-windows"


def read(app, script, helper=""):
    rewrite(app / "_internal/app/main.py", script.encode())
    rewrite(app / "_internal/app/helper.py", helper.encode())
    imports = CertainImports(Bundle.open(app, "verify"))
    missing = [line.split()[0] for finding in imports.check() for line in finding.details]
    return missing, {path.removeprefix("Lib/site-packages/") for path in imports.extensions}


@pytest.mark.parametrize("name", ["yaml", "six", "fcntl", "pwd", "readline", "curses", "Helper"])
def test_a_module_that_windows_would_not_find_is_reported(app, name):
    assert read(app, f"'''Call exit().'''\nimport {name}")[0] == [name]
    assert read(app, "import helper", f"from {name}.part import x")[0] == [name]


@pytest.mark.parametrize(
    "script",
    [
        "import sys, os.path, winreg, msvcrt, _winapi, select, ortbundle.runtime",
        "if x:\n    import fcntl",
        "try:\n    import fcntl\nexcept ImportError:\n    pass",
        "def main():\n    import fcntl",
        "if windows:\n    sys.exit(run())\nimport fcntl",
        "sys.path.append(sdk)\nimport customers_own",
        "from sys import path\npath.append(sdk)\nimport customers_own",
        "import alias, alias.moves.urllib, made_up",
        "import vendoring, vendored",
        "import camera, by_pth",
        "import google.protobuf, numpy.not_held",
    ],
)
def test_an_import_that_may_work_or_may_not_run_is_not_reported(app, script):
    assert read(app, script)[0] == []


def test_a_module_that_the_author_stubs_is_neither_missing_nor_loaded(app):
    stubs = "for name in ('fcntl', 'camera'):\n    sys.modules[name] = Stub()"
    assert read(app, "if windows:\n    import helper\nimport fcntl, camera", stubs) == ([], set())


@pytest.mark.parametrize(
    ("script", "loaded"),
    [
        ("import camera", {"camera/_native.pyd"}),
        ("import itself", {"itself/_native.pyd"}),
        ("from unused import load", set()),
        ("from stale import _native", {"stale/_native.pyd"}),
        ("import by_pth", {"more/lib/by_pth.cp311-win_amd64.pyd"}),
        ("from fallback import _native", set()),
        ("import moved._native", set()),
    ],
)
def test_only_the_extension_modules_that_surely_load_count(app, script, loaded):
    assert read(app, script)[1] == loaded


def test_a_project_that_would_die_at_its_start_does_not_build(scratch, requirements):
    (scratch / "pyproject.toml").write_text(
        f"[project]\nname = 'app'\nversion = '1'\ndependencies = {json.dumps(requirements)}\n"
        "scripts = {app = 'app.cli:main', other = 'stale.absent:main'}\n"
    )
    (scratch / "app").mkdir()
    (scratch / "app/__init__.py").write_text("import camera, stale._native")
    (scratch / "app/cli.py").write_text("import six\nfrom .typo import main")
    portable.build(scratch, ".", *OPTIONS, "--no-verify")
    verdict = json.loads(
        ortbundle("verify", scratch / "dist/app-windows", "--json", status=1).stdout
    )
    errors = {f["code"]: f["details"] for f in verdict["findings"] if f["severity"] == "error"}
    assert errors.keys() == {"import-failed", "system-library-needed", "symbol-missing"}
    assert errors["system-library-needed"] == ["camera_sdk.dll is linked by camera/_native.pyd"]
    assert errors["import-failed"] == [
        "app.typo is imported by Lib/site-packages/app/cli.py, line 2",
        "six is imported by Lib/site-packages/app/cli.py, line 1",
        "stale.absent is imported by other.exe",
    ]

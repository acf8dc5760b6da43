"""Which imports the import check takes from an app's own code."""

import pytest

from ortbundle._app.common.manifest import ScriptImports
from ortbundle.build.collect.pyinstaller.script_imports import find_imports, merge_by_script_name


def imports_of(folder, script, modules=(), is_project=False):
    code = [("app", folder / "app.py", "PYSOURCE")]
    (folder / "app.py").write_text(script)
    for path, text in dict(modules).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
        name = path.rpartition("site-packages/")[2].removesuffix(".py").removesuffix("/__init__")
        code.append((name.replace("/", "."), folder / path, "PYMODULE"))
    (found,) = find_imports(code, [] if is_project else [folder])
    return " ".join(found.required), " ".join(found.deferred)


@pytest.mark.parametrize(
    ("script", "required", "deferred"),
    [
        ("import a.b as c, d\nfrom e import f, g\nfrom h import *", "a.b d e:f e:g h", ""),
        ("if __name__ == '__main__':\n import a", "a", ""),
        ("try:\n import a\nfinally:\n pass", "a", ""),
        ("def main():\n import a\nif __name__ == '__main__':\n sys.exit(main())", "a", ""),
        ("def main():\n import a\n main()\nmain()", "a", ""),
        ("def later():\n import a\nclass A:\n def f(self):\n  import b", "", "a b"),
        ("import a\nsys.path.insert(0, 'vendor')\nimport b", "a", "b"),
        ("try:\n import a\nexcept ImportError:\n import b\nelse:\n import a.c", "", ""),
        ("with suppress(ImportError):\n import a", "", ""),
        ("if TYPE_CHECKING:\n import a", "", ""),
        ("if sys.platform == 'win32':\n import a\nelse:\n import b", "", ""),
        ("def f():\n if os.name != 'nt':\n  return\n import a\nf()", "", ""),
        ("from . import a\nimport b", "b", ""),
        ("def (", "", ""),
    ],
)
def test_only_an_import_that_surely_runs_is_required(tmp_path, script, required, deferred):
    assert imports_of(tmp_path, script) == (required, deferred)


def test_own_modules_are_followed_and_not_imported(tmp_path):
    modules = {
        "kit/__init__.py": "import a",
        "kit/ui.py": "from . import core\nif __name__ == '__main__':\n import never",
        "kit/core.py": "import kit.ui, b",
        "kit/windows.py": "import winreg",
        "space/late.py": "import c",
        ".venv/lib/site-packages/b.py": "import inner",
    }
    script = "from kit.ui import show\ndef later():\n from space import late"
    assert imports_of(tmp_path, script, modules) == ("a b", "c")


def test_projects_entry_point_is_imported_whole(tmp_path):
    script = "if __name__ == '__main__':\n from kit import main as entry"
    assert imports_of(tmp_path, script, {"kit.py": "import a"}, is_project=True) == ("kit:main", "")


def test_scripts_of_one_name_keep_what_both_import():
    rows = [ScriptImports("main", ("a", "b")), ScriptImports("main", ("b", "c"))]
    assert merge_by_script_name(rows) == (ScriptImports("main", ("b",)),)

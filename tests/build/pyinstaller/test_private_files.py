"""What tells of the author's machine or accounts does not ship, whoever collected it."""

import pytest

from support.bundles import FOLDER, regular_files
from support.process import run
from support.projects import write

pytestmark = pytest.mark.wheels
SECRET = "private_token=abc"
FILES = {
    "app.py": "from importlib.metadata import version; print(version('dependency'))",
    "site/dependency-1.2.dist-info/METADATA": (
        f"Name: dependency\nVersion: 1.2\nRequires-Dist: other @ https://127.0.0.1/o.whl?{SECRET}\n"
    ),
    "site/dependency-1.2.dist-info/RECORD": "",
    "site/dependency-1.2.dist-info/direct_url.json": SECRET,
    "site/dependency-1.2.dist-info/uv_cache.json": SECRET,
    "assets/logo.txt": "logo",
    "assets/.env": SECRET,
    "assets/.git/config": SECRET,
    "assets/saved/.gitkeep": "",
    "more/.netrc": SECRET,
    "more/.wanted": "named",
    ".theme/colours.txt": "named",
    ".theme/.token": SECRET,
}
SPEC = """
a = Analysis(["app.py"], datas=[("assets", "assets"), (".theme", ".theme")])
a.datas += Tree("more", prefix="tree") + [("more/.wanted", "more/.wanted", "DATA")]
"""
SOURCES = {
    "script": ("app.py", *(f"--add-data={p}" for p in ("assets", ".theme", "more/.wanted"))),
    "spec": ("app.spec",),
}


@pytest.mark.parametrize("kind", ["script", pytest.param("spec", marks=pytest.mark.slow)])
def test_only_hidden_files_that_are_named_ship_and_no_install_address_does(
    miniature, tmp_path, kind
):
    write(tmp_path, FILES | {"app.spec": SPEC + FOLDER})
    env = {"PYTHONPATH": str(tmp_path / "site")}
    log = miniature.run("ortbundle", "build", *SOURCES[kind], cwd=tmp_path, env=env).stderr
    app = tmp_path / "dist/app"
    assert [path for path in regular_files(app) if SECRET.encode() in path.read_bytes()] == []
    assert run(app / "app").stdout == "1.2\n"
    for name in ("assets/logo.txt", "assets/saved/.gitkeep", "more/.wanted", ".theme/colours.txt"):
        assert (app / "_internal" / name).read_text() == FILES[name]
    assert "note[files-left-out]" in log
    assert "  assets/.env\n  assets/.git\n" in log

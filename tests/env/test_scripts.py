"""A script's dependencies: inline metadata, a requirements file, or the running environment."""

import hashlib
import json
import sys

import pytest

from ortbundle.diagnostics.findings import BadInput
from support.resolving import WINDOWS, list_versions, read_notes, read_shipped
from support.server import Answer, Server


def inline(text):
    return "".join(f"# {line}\n" for line in ("/// script", *text.split("\n"), "///"))


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_inline_metadata_comes_before_a_requirements_file(app, save):
    app.publish("one")
    app.write("requirements.txt", "absent")
    app.script(save(inline("dependencies = ['one', 'ortbundle']")))
    assert app.installed() == {"one": "1"}


def test_a_scripts_own_sources_and_rules_apply(app):
    for name, version in (("own", "1"), ("own", "2"), ("deep", "1"), ("deep", "2")):
        app.publish(name, version)
    (app.index / "own-1-py3-none-any.whl").rename(app.root / "own-1-py3-none-any.whl")
    library = app.project(["deep"], folder="library", name="library")
    app.script(
        inline(
            "dependencies = ['own', 'library']\n[tool.uv]\nconstraint-dependencies = ['deep<2']\n"
            "[tool.uv.sources]\nown = { path = 'own-1-py3-none-any.whl' }\n"
            "library = { path = 'library' }"
        )
    )
    resolved = app.resolve()
    assert list_versions(resolved) == {"own": "1", "deep": "1"}
    assert resolved.local_projects == (library.parent,)
    assert not any(bytes(app.root) in content for content in read_shipped(resolved).values())


def test_a_scripts_lock_is_kept_to(app):
    app.publish("one")
    app.script(inline("requires-python = '>=3.10'\ndependencies = ['one']"))
    app.uv("lock", "--script", "app.py")
    app.publish("one", "2")
    assert app.installed(WINDOWS) == {"one": "1"}
    app.script(inline("requires-python = '>=3.10'\ndependencies = ['one>1']"))
    assert "fix: uv lock --script app.py" in app.refusal()


@pytest.mark.parametrize(
    ("text", "cause"),
    [(inline("dependencies = ["), "not valid TOML"), ("# /// script\nimport x\n", "not closed")],
)
def test_broken_inline_metadata_is_named(app, text, cause):
    app.script(text)
    with pytest.raises(BadInput, match=cause):
        app.resolve()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_is_read_however_it_was_saved(app, encoding):
    for name, version in (("one", "1"), ("one", "2"), ("two", "1")):
        app.publish(name, version)
    app.script()
    app.write("requirements.txt", "one==1  # pinned\r\n-r more/base.txt \r\n".encode(encoding))
    app.write("more/base.txt", "ortbundle==0.1.0\r\ntwo\r\n".encode(encoding))
    resolved = app.resolve()
    assert list_versions(resolved) == {"one": "1", "two": "1"}
    assert "ortbundle will not ship" in read_notes(resolved)


def test_the_hashes_of_a_requirements_file_hold(app):
    app.publish("one")
    app.script()
    digest = hashlib.sha256(next(app.index.iterdir()).read_bytes()).hexdigest()
    app.write("requirements.txt", f"one==1 \\\n  --hash=sha256:{digest}\n")
    assert app.installed() == {"one": "1"}
    app.publish("one", files={"one.py": "changed"})
    assert "one 1 for the target has none of the listed hashes" in app.refusal()


def test_a_private_index_is_used_and_its_secrets_stay_out_of_sight(app, monkeypatch):
    app.publish("private")
    (wheel,) = app.index.iterdir()
    link = f'<a href="/{wheel.name}" data-core-metadata="true">{wheel.name}</a>'.encode()

    def answer(request):
        if "authorization" not in map(str.lower, request.headers):
            return Answer(401)
        if request.path == "TOKEN/private/":
            return Answer(200, link, [("Content-Type", "text/html")])
        if request.path.endswith(".metadata"):
            return Answer(200, b"Metadata-Version: 2.1\nName: private\nVersion: 1\n")
        return Answer(400) if request.path == "TOKEN/broken/" else None

    for name in ("UV_OFFLINE", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name)
    app.script()
    with Server(app.index) as server:
        server.fault = answer
        index = server.url.replace("//", "//me:SECRET@") + "/TOKEN"
        options = f"--index-url {server.url}/empty\n--extra-index-url {index}\n"
        app.write("requirements.txt", f"{options}private\nortbundle\n")
        resolved = app.resolve()
        app.write("requirements.txt", f"{options}broken\n")
        refusal = app.refusal()
    shipped = b"".join(read_shipped(resolved).values())
    assert list_versions(resolved) == {"private": "1"} and b"127.0.0.1" not in shipped
    assert "400" in refusal and "SECRET" not in refusal and "TOKEN" not in refusal
    assert not any("ortbundle" in request.path for request in server.requests)


@pytest.fixture
def site(app, tmp_path, monkeypatch):
    """A folder that stands for all the packages of the running environment."""
    standard = [entry for entry in sys.path if entry.startswith(sys.base_prefix)]
    standard = [entry for entry in standard if "-packages" not in entry]
    uv_folder = tmp_path / "site"
    uv_folder.mkdir()
    monkeypatch.setattr(sys, "path", [str(uv_folder), *standard])
    return uv_folder


def test_a_script_that_declares_nothing_gets_what_it_imports_at_the_installed_versions(app, site):
    app.publish("pillow", requires=["deep", "colours; os_name == 'nt'"], files={"PIL/a.py": ""})
    app.publish("space-used", files={"space/used.py": ""})
    app.publish("space-other", files={"space/other.py": ""})
    names = ["deep", "unused", "ortbundle", "nvidia-cublas-cu12"]
    for name in (*names, "colours"):
        app.publish(name)
    app.uv("pip", "install", "--target", site, "pillow", "space-used", "space-other", *names)
    app.publish("deep", "2")
    app.script("import os, helper, ortbundle.runtime\n__import__('plugins.' + name)\nimport maybe")
    app.write("helper.py", "from PIL import a")
    app.write("plugins/first.py", "from space import used\nfrom . import second")

    expected = {"pillow": "1", "deep": "1", "space-used": "1"}
    resolved = app.resolve()
    assert list_versions(resolved) == expected | {"nvidia-cublas-cu12": "1"}
    assert "it also imports maybe, which is not installed" in read_notes(resolved)
    assert app.installed(WINDOWS) == expected | {"colours": "1"}


def test_an_editable_install_that_a_script_imports_is_a_local_project(app, site):
    app.publish("deep")
    folder = app.project(["deep"], folder="checkout", name="mine").parent
    app.write("checkout/mine_module.py", "")
    (info := site / "mine-1.dist-info").mkdir()
    origin = {"url": folder.as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    sys.path.append(str(folder))
    app.script("import mine_module")
    resolved = app.resolve()
    assert resolved.local_projects == (folder,) and list_versions(resolved) == {"deep": "1"}


def test_an_environment_without_the_scripts_packages_says_what_to_do(app, site):
    app.script("import onnxruntime")
    refusal = app.refusal()
    assert "not installed: onnxruntime" in refusal
    assert "requirements.txt beside app.py" in refusal and "uvx" in refusal

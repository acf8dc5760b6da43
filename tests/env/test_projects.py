"""A project's dependencies, with and without a lock file."""

import os
import sys

import pytest

from ortbundle.diagnostics.findings import BadInput
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.target import Target
from support.resolving import (
    BUILD_SYSTEM,
    LINUX,
    ON_LINUX,
    ON_WINDOWS,
    WINDOWS,
    list_versions,
    read_notes,
    read_shipped,
)

KINDS = ["none", "uv.lock", "pylock.toml"]


def lock(app, kind):
    if kind != "none":
        app.uv("lock")
    if kind == "pylock.toml":
        app.uv("export", "--no-emit-project", "-o", "pylock.toml")
        (app.root / "uv.lock").unlink()


def read_tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("kind", KINDS)
def test_the_target_gets_its_own_wheels_at_the_locked_versions_and_no_groups(app, kind):
    for tag in (ON_LINUX, ON_WINDOWS):
        app.publish("fast", requires=["colours; os_name == 'nt'"], tag=tag)
    for name in ("colours", "plain", "tester", "optional"):
        app.publish(name)
    more = (
        "[project.optional-dependencies]\nx = ['optional']\n[dependency-groups]\ndev = ['tester']"
    )
    app.project(["fast", "plain; python_version == '3.12'"], more)
    lock(app, kind)
    app.publish("plain", "2")
    before = read_tree(app.root)

    assert app.installed() == {"fast": "1", "plain": "2" if kind == "none" else "1"}
    windows = app.resolve(WINDOWS)
    assert list_versions(windows).keys() == {"fast", "plain", "colours"}
    assert b"win_amd64" in read_shipped(windows)["site", "fast.py"]
    assert windows.environment.target == WINDOWS and read_tree(app.root) == before


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("now", [["one>=2"], ["one", "two"]])
def test_a_lock_that_is_out_of_date_is_refused(app, kind, now):
    app.publish("one")
    app.publish("two")
    app.project(["one"])
    lock(app, kind)
    app.publish("one", "2")
    app.project(now)
    before = read_tree(app.root)
    refusal = app.refusal()
    assert f"error[lock-unusable]: {kind} is out of date" in refusal
    assert ("fix: uv lock" in refusal) == (kind == "uv.lock") and read_tree(app.root) == before


@pytest.mark.parametrize("kind", KINDS)
def test_files_that_were_saved_on_windows_give_the_same_result(app, kind):
    app.publish("one")
    app.project(["one"])
    lock(app, kind)
    files = app.resolve().list_files()
    for path in app.root.iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert app.resolve().list_files() == files


def test_a_lock_for_other_systems_or_pythons_is_refused(app):
    app.project([], "[tool.uv]\nenvironments = [\"sys_platform == 'linux'\"]")
    app.uv("lock")
    assert app.installed() == {}
    assert "uv.lock has nothing for Python 3.12 on Windows" in app.refusal(WINDOWS)
    assert "it is for Python >=3.10" in app.refusal(Target("linux", "x86_64", (3, 9)))


def test_a_lock_for_a_python_that_this_machine_lacks_is_used_and_checked(app):
    app.publish("one")
    app.publish("two")
    app.project(["one"])
    app.uv("lock")
    app.publish("one", "2")
    for path in (app.source, app.root / "uv.lock"):
        path.write_text(path.read_text().replace(">=3.10", ">=3.30"))
    future = Target("windows", "x86_64", (3, 30))
    assert app.installed(future) == {"one": "1"}
    app.source.write_text(app.source.read_text().replace('"one"', '"one", "two"'))
    assert "uv.lock is out of date" in app.refusal(future)


def test_the_files_that_setuptools_would_read_need_no_build(app):
    app.publish("one")
    app.write("needs/base.txt", "one  # a comment\nortbundle\n")
    app.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\ndynamic = ['dependencies']\n"
        "[tool.setuptools.dynamic]\ndependencies = { file = 'needs/base.txt' }",
    )
    assert app.installed() == {"one": "1"}


def test_a_file_that_differs_from_its_locked_hash_is_refused(app, monkeypatch):
    # uv would rightly take a wheel with the locked hash from its cache.
    monkeypatch.setenv("UV_NO_CACHE", "1")
    app.publish("one")
    app.project(["one"])
    app.uv("pip", "compile", "pyproject.toml", "-o", "pylock.toml", "--python-version=3.12")
    app.publish("one", files={"one.py": "changed"})
    assert "ash mismatch" in app.refusal()


@pytest.mark.parametrize("text", ["packages = 3", "[[packages]]\nversion = '1'", "[[packages"])
def test_a_damaged_lock_is_named(app, text):
    app.project([])
    app.write("pylock.toml", text)
    with pytest.raises(BadInput, match=r"pylock\.toml is (damaged|not valid TOML)"):
        app.resolve()


@pytest.mark.parametrize("locked", [False, True])
def test_a_member_follows_its_workspace_and_local_projects_are_only_named(app, locked):
    for name, version in (("deep", "1"), ("deep", "2"), ("forced", "1"), ("forced", "2")):
        app.publish(name, version)
    app.publish("unused")
    rules = "constraint-dependencies = ['deep<2']\noverride-dependencies = ['forced==1']"
    app.project(["unused"], f"[tool.uv]\n{rules}\n[tool.uv.workspace]\nmembers = ['*']", name="top")
    library = app.project(["deep", "forced==2"], BUILD_SYSTEM, "library", "library")
    sources = "[tool.uv.sources]\nlibrary = { workspace = true }"
    app.source = app.project(["library"], sources, "member")
    if locked:
        app.uv("lock")
        (app.index / "deep-2-py3-none-any.whl").unlink()
        app.publish("deep", "1.5")
    resolved = app.resolve()
    assert list_versions(resolved) == {"deep": "1", "forced": "1"}
    assert resolved.local_projects == (library.parent,)


def test_the_lock_of_an_unrelated_project_above_does_not_count(app):
    app.publish("one")
    app.project([], name="top")
    app.uv("lock")
    app.source = app.project(["one"], folder="inner")
    assert app.installed() == {"one": "1"}


def write_dynamic_project(app, name, folder="."):
    """Its back end reads its one dependency from `needs.txt`."""
    project = f"[project]\nname = '{name}'\nversion = '1'\ndynamic = ['dependencies']\n"
    app.write(f"{folder}/pyproject.toml", f"{project}requires-python = '>=3.10'\n{BUILD_SYSTEM}")
    app.write(
        f"{folder}/backend.py",
        "import pathlib\n"
        "def prepare_metadata_for_build_wheel(folder, config_settings=None):\n"
        f"    (info := pathlib.Path(folder, '{name}-1.dist-info')).mkdir()\n"
        f"    head = 'Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\nRequires-Dist: '\n"
        "    (info / 'METADATA').write_text(head + open('needs.txt').read())\n"
        "    return info.name\n"
        "prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel\n",
    )


def test_dynamic_dependencies_of_a_local_dependency_are_read_anew_each_time(app):
    app.publish("one")
    app.publish("two")
    write_dynamic_project(app, "library", "library")
    app.project(["library"], "[tool.uv.sources]\nlibrary = { path = 'library' }")
    for name in ("one", "two"):
        app.write("library/needs.txt", name)
        assert app.installed() == {name: "1"}
    app.uv("lock")
    assert app.installed() == {"two": "1"}
    app.write("library/needs.txt", "one")
    assert "uv.lock is out of date" in app.refusal()


@pytest.mark.parametrize("locked", [False, True])
def test_local_wheel_that_is_replaced_is_noticed_though_its_size_and_time_stay(app, locked):
    app.publish("one", files={"one.py": "old"})
    (wheel,) = app.index.iterdir()
    app.project(["one"], f"[tool.uv.sources]\none = {{ path = '{wheel}' }}" if locked else "")
    if locked:
        app.uv("lock")
    app.resolve()
    before = wheel.stat()
    app.publish("one", files={"one.py": "new"})
    os.utime(wheel, ns=(before.st_atime_ns, before.st_mtime_ns))
    if locked:
        assert "Hash mismatch" in app.refusal()
    else:
        assert read_shipped(app.resolve())["site", "one.py"] == b"new"


def test_dynamic_dependencies_are_read_anew_each_time(app):
    app.publish("one")
    app.publish("two")
    write_dynamic_project(app, "app")
    for name in ("one", "two"):
        app.write("needs.txt", name)
        before = read_tree(app.root)
        assert app.installed() == {name: "1"} and read_tree(app.root) == before
    app.uv("lock")
    app.publish("two", "2")
    assert app.installed() == {"two": "1"}
    app.write("needs.txt", "one")
    assert "uv.lock is out of date" in app.refusal()


@pytest.mark.parametrize("kind", KINDS)
def test_ortbundle_is_dropped_with_what_only_it_needs(app, kind):
    for name in ("shared", "private", "pyinstaller"):
        app.publish(name)
    app.publish("ortbundle", requires=["shared", "private"])
    app.publish("user", requires=["shared"])
    app.project(["ortbundle", "pyinstaller", "user"])
    lock(app, kind)
    if kind == "none":
        (app.index / "ortbundle-1-py3-none-any.whl").unlink()
    resolved = app.resolve()
    assert list_versions(resolved).keys() == {"user", "shared"}
    assert "ortbundle and pyinstaller will not ship" in read_notes(resolved)


@pytest.mark.parametrize("kind", KINDS)
def test_ortbundles_extra_for_cuda_keeps_its_meaning(app, kind):
    parts = ("cublas", "cuda-nvrtc", "cuda-runtime", "cudnn", "cufft", "curand", "nvjitlink")
    names = [f"nvidia-{part}-cu12" for part in parts]
    for name in (*names, "numpy", "private"):
        app.publish(name, "9.0")
    app.publish("onnxruntime-gpu", "1.26.0", ["numpy"])
    extra = [f"{name}; extra == 'cu12'" for name in (*names, "onnxruntime-gpu")]
    app.publish("ortbundle", requires=["private", *extra])
    app.project(["ortbundle[cu12]"])
    lock(app, kind)
    app.publish("onnxruntime-gpu", "1.32.0")
    installed = app.installed()
    assert installed.keys() == {*names, "numpy", "onnxruntime-gpu"}
    assert installed["onnxruntime-gpu"] == "1.26.0"


@pytest.mark.parametrize(("cuda", "kept"), [(True, "gpu"), (False, "directml")])
def test_only_one_onnxruntime_ships(app, cuda, kept):
    for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"):
        app.publish(name, files={"onnxruntime/__init__.py": name})
    app.publish("ocr", requires=["onnxruntime", "onnxruntime-directml"])
    app.project(["ocr", "onnxruntime-gpu"])
    resolved = app.resolve(cuda=cuda)
    assert list_versions(resolved).keys() == {"ocr", f"onnxruntime-{kept}"}
    assert (resolved.environment.package / "__init__.py").read_text() == f"onnxruntime-{kept}"
    assert f"onnxruntime-{kept} 1 ships without" in read_notes(resolved)


def publish_for_glibc(app, version, minor):
    app.publish("qt", version, tag=f"cp39-abi3-manylinux_2_{minor}_x86_64")


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_glibc_rises_to_the_lowest_that_serves_and_a_named_one_does_not(app, kind):
    for minor in (34, 39):
        publish_for_glibc(app, "2", minor)
    publish_for_glibc(app, "1", 28)
    app.project(["qt==2"])
    lock(app, kind)
    resolved = app.resolve()
    assert resolved.environment.target.glibc == (2, 34)
    assert b"manylinux_2_34" in read_shipped(resolved)["site", "qt.py"]
    assert "needs glibc 2.34 or newer, because there is no wheel of qt 2" in read_notes(resolved)
    refusal = app.refusal(named=True)
    assert "no wheel of qt 2 for glibc 2.28" in refusal and "--glibc 2.34" in refusal


def test_a_release_that_is_free_to_choose_is_chosen_for_the_oldest_glibc(app):
    for version, minor in (("1", 28), ("2", 31), ("3", 35), ("4", 39)):
        publish_for_glibc(app, version, minor)
    for requirement, version, minor in (("qt", "1", 28), ("qt>=2", "2", 31)):
        app.project([requirement])
        resolved = app.resolve()
        assert list_versions(resolved) == {"qt": version}
        assert resolved.environment.target.glibc == (2, minor)


def test_a_glibc_that_uv_does_not_know_is_met_exactly(app):
    publish_for_glibc(app, "1", 27)
    app.project(["qt"])
    assert app.installed(Target("linux", "x86_64", (3, 12), (2, 27)), named=True) == {"qt": "1"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_pure_sdist_is_built(app, kind):
    app.publish_source("pure")
    app.project(["pure"])
    lock(app, kind)
    assert ("site", "pure.py") in read_shipped(app.resolve(WINDOWS))


@pytest.mark.parametrize("kind", KINDS)
def test_a_package_with_wheels_only_for_other_systems_is_not_built(app, kind):
    app.publish_source("fast")
    app.publish("fast", tag=ON_LINUX)
    app.project(["fast"])
    lock(app, kind)
    refusal = app.refusal(WINDOWS)
    assert "error[dependency-unavailable]" in refusal and "fast" in refusal
    assert not app.has_installed


@pytest.mark.parametrize("locked", [False, True])
def test_a_package_with_wheels_only_for_older_pythons_is_not_built(app, locked):
    app.publish_source("fast")
    app.publish("fast", tag="cp38-cp38-win_amd64")
    app.project(["fast==1"])
    if locked:
        app.uv("lock")
    assert "fast" in app.refusal(WINDOWS) and not app.has_installed


def test_an_older_wheel_is_preferred_to_compiling_the_newest_release(app):
    app.publish("fast", "1", tag=ON_WINDOWS)
    app.publish("fast", "2", tag=ON_LINUX)
    app.publish_source("fast", "2")
    app.project(["fast"])
    assert app.installed(WINDOWS) == {"fast": "1"}


@pytest.mark.parametrize("built", [{"tag": "py3-none-linux_x86_64"}, {"files": {"c/lib.so": ""}}])
def test_what_this_machine_compiles_does_not_ship(app, built):
    app.publish_source("native", **built)
    app.project(["native"])
    assert "there is no wheel of native 1 for Python 3.12 on Linux" in app.refusal(LINUX)


def test_a_remedy_is_a_change_to_the_project(app):
    app.project([])
    app.uv("lock")
    remedy = Remedy(["onnxruntime"], ["onnxruntime-gpu<1.27"])
    assert app.resolve().environment.installer.commands(remedy) == (
        'in the dependencies of pyproject.toml, drop onnxruntime and require "onnxruntime-gpu<1.27"'
        "\nuv lock"
    )


def test_without_uv_the_extra_is_named(app, monkeypatch):
    app.project([])
    monkeypatch.setitem(sys.modules, "uv", None)
    with pytest.raises(BadInput, match=r"ortbundle\[portable\]"):
        app.resolve()

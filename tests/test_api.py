"""The public function, and what it makes of where a file lies."""

import json
import re
from pathlib import Path

import pytest

from ortbundle import api
from ortbundle._app.common import manifest
from ortbundle.api import BadInput, dependencies
from support import elf, pe
from support.elf import library
from support.prerequisites import tool
from support.process import run
from support.reports import codes, named, record, statuses

pytestmark = elf.needs_glibc

PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"
SHARED = "libonnxruntime_providers_shared.so"
# No machine that runs these tests has a toolkit of this major to interfere.
CUBLAS, CUFFT, JIT = "libcublas.so.19", "libcufft.so.18", "libnvJitLink.so.19"


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "target"
    record(site, "nvidia-cublas", "19.1", library(site / "nvidia/cu19/lib" / CUBLAS))
    return site


def test_a_library_that_only_a_wheel_has_is_no_error(site):
    root = library(site / "package/root.so", [CUBLAS])
    report = dependencies(root)
    cublas = named(report, CUBLAS)
    assert (cublas.status, cublas.wheel) == ("wheel", "nvidia-cublas")
    assert cublas.path == cublas.wheel_path == site / "nvidia/cu19/lib" / CUBLAS
    assert report.ok and codes(report) == [("only-in-wheels", "warning")]
    assert statuses(dependencies(root, loader_only=True)) == {CUBLAS: "missing"}


def test_a_file_outside_any_site_gets_the_running_environments_wheels(site, tmp_path, monkeypatch):
    root = library(tmp_path / "root.so", [CUBLAS])
    assert statuses(dependencies(root)) == {CUBLAS: "missing"}
    monkeypatch.syspath_prepend(site)
    assert statuses(dependencies(root)) == {CUBLAS: "wheel"}
    other = library(tmp_path / "site-packages/root.so", [CUBLAS])
    assert statuses(dependencies(other)) == {CUBLAS: "missing"}


def test_the_wheels_copy_is_given_also_where_the_loader_finds_another(site, tmp_path):
    other = library(tmp_path / "toolkit" / CUBLAS)
    report = dependencies(library(site / "root.so", [CUBLAS]), search_path=str(other.parent))
    cublas = named(report, CUBLAS)
    assert (cublas.status, cublas.path) == ("found", other)
    assert cublas.wheel_path == site / "nvidia/cu19/lib" / CUBLAS
    assert codes(report) == [("wheel-shadowed", "warning")]


def test_a_toolkits_copy_does_not_hide_that_the_wheel_is_absent(site, tmp_path):
    toolkit = library(tmp_path / "toolkit/libcudart.so.19").parent
    report = dependencies(library(site / "root.so", ["libcudart.so.19"]), search_path=[toolkit])
    assert codes(report) == [("not-from-a-wheel", "note")]
    assert report.findings[0].fix == 'pip install "nvidia-cuda-runtime==19.*"'


def test_another_cudnn_wins_by_its_full_version_name(site, tmp_path):
    folder = site / "nvidia/cudnn/lib"
    files = [library(folder / n, rpath="$ORIGIN") for n in ("libcudnn.so.9", "libcudnn_ops.so.9")]
    record(site, "nvidia-cudnn-cu19", "9.29.0.40", *files)
    other = library(tmp_path / "toolkit/libcudnn_ops.so.9.29.0")
    assert named(dependencies(files[0]), files[1].name).path == files[1]
    assert named(dependencies(files[0], search_path=[other.parent]), files[1].name).path == other


def test_edges_by_name_are_marked_and_left_out_for_the_loaders_answer(site):
    root = library(site / CUFFT)
    report = dependencies(root)
    assert [(lib.name, lib.needed_by[0].how, lib.required) for lib in report.libraries] == [
        (JIT, "by-name", True),
        ("libnvrtc.so.19", "by-name", False),
    ]
    assert codes(report) == [("library-missing", "note"), ("library-missing", "error")]
    assert dependencies(root, loader_only=True).libraries == ()


@pytest.mark.parametrize(
    ("need", "code"),
    [("libcublas.so.18", "wrong-cuda-major"), ("libcudnn.so.7", "wrong-cudnn-major")],
)
def test_a_wheel_of_another_major_is_named(site, need, code):
    record(site, "nvidia-cudnn-cu19", "9.1", library(site / "nvidia/cudnn/lib/libcudnn.so.9"))
    finding = dependencies(library(site / "root.so", [need, CUBLAS])).findings[-1]
    assert finding.code == code and "is installed, and has" in str(finding)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_wheels_lost_or_damaged_file_is_cured_by_reinstalling(site, damage):
    damage(site / "nvidia/cu19/lib" / CUBLAS)
    (finding,) = dependencies(library(site / "root.so", [CUBLAS])).findings
    assert finding.fix == 'pip install --force-reinstall --no-deps "nvidia-cublas==19.1"'


def test_an_absent_driver_is_no_error(tmp_path):
    report = dependencies(library(tmp_path / "root.so", ["libnvidia-none.so.1"]))
    assert statuses(report) == {"libnvidia-none.so.1": "driver"}
    assert report.ok and codes(report) == [("driver-not-found", "note")]


def test_a_bundle_has_its_own_search_path_and_no_wheels(tmp_path):
    contents = tmp_path / "app/_internal"
    record(contents, "nvidia-cublas", "19.1", library(contents / "nvidia/cu19/lib" / CUBLAS))
    (contents / "base_library.zip").touch()
    library(contents / "libtop.so")
    library(contents / "onnxruntime/capi" / SHARED)
    report = dependencies(library(contents / PROVIDER, ["libtop.so", CUBLAS, "libcudnn.so.7"]))
    assert [statuses(report)[n] for n in ("libtop.so", SHARED, CUBLAS)] == [
        "found",
        "found",
        "missing",
    ]
    program = elf.program(tmp_path / "app/app", ["libtop.so"])
    assert named(dependencies(program), "libtop.so").needed_by[0].reason == "the bundle"


def test_our_bundles_load_order_counts_as_loaded(tmp_path):
    contents = tmp_path / "app/_internal"
    order = ("nvidia/a/nvrtc64_190_0.dll", "nvidia/b/nvrtc-builtins64_191.dll")
    for path in order:
        pe.dll(contents / path)
    pe.dll(tmp_path / "app/beside-the-exe.dll")
    root = pe.dll(contents / "p/m.pyd", {"nvrtc64_190_0.dll": ["f"], "beside-the-exe.dll": ["f"]})
    text = manifest.Manifest(
        manifest.BuiltFor("windows", "x86_64"), {}, (), order, (), (), ()
    ).dumps()
    (contents / manifest.NAME).write_text(text)
    assert list(statuses(dependencies(root)).values()) == ["found"] * 3

    (contents / manifest.NAME).write_text(text[:40])
    assert codes(dependencies(root)) == [
        ("manifest-unreadable", "warning"),
        ("library-missing", "error"),
    ]


def test_a_folder_stands_for_its_binaries_of_either_platform(tmp_path):
    library(tmp_path / "liba.so", ["libb.so", "libgone.so"], runpath="$ORIGIN")
    library(tmp_path / "libb.so")
    pe.dll(tmp_path / "sub/w.dll", {"gone.dll": ["f"]})
    (tmp_path / "libempty.so").touch()
    report = dependencies(tmp_path)
    assert [(i.path.name, len(i.needed_by)) for i in report.inputs] == [
        ("liba.so", 0),
        ("libb.so", 1),
        ("w.dll", 0),
    ]
    assert statuses(report) == {"libgone.so": "missing", "gone.dll": "missing"}
    assert codes(report)[0] == ("file-unreadable", "warning")


def test_an_input_that_the_loader_would_not_find_is_missing(tmp_path):
    report = dependencies(library(tmp_path / "a.so", ["b.so"]), library(tmp_path / "b.so"))
    assert statuses(report) == {"b.so": "missing"}
    assert str(tmp_path) in report.findings[0].fix


def test_an_input_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    interpreter = tmp_path / "interpreter"
    interpreter.write_text(f"#!/bin/sh\ntouch {marker}\n")
    interpreter.chmod(0o755)
    flags = ("-pie", "-e", "0", "--dynamic-linker", interpreter)
    source = f'__attribute__((constructor)) void f(void) {{ creat("{marker}", 0600); }}'
    (tmp_path / "a.c").write_text(f"#include <fcntl.h>\n{source}")
    run(tool("gcc"), "-shared", "-fPIC", "-o", tmp_path / "liba.so", tmp_path / "a.c")
    root = library(tmp_path / "tool", ["liba.so"], flags=flags, runpath="$ORIGIN")
    assert named(dependencies(root, scan=True), "liba.so").status == "found"
    assert not marker.exists()


@pytest.mark.parametrize("paths", [(), ("",), ("a\0b",)])
def test_what_is_no_path_is_bad_input(paths):
    with pytest.raises(BadInput):
        dependencies(*paths)


def test_the_manual_has_every_public_name_field_and_code(site):
    project = Path(__file__).parents[1]
    manual = (project / "docs/deps.md").read_text(encoding="utf-8")
    report = dependencies(library(site / "root.so", [CUBLAS])).to_json()
    fields = re.findall(r'"(\w+)":', json.dumps(report))
    source = (project / "src/ortbundle/plan/checks/dependencies.py").read_text(encoding="utf-8")
    found_codes = set(re.findall(r'"((?:[a-z]+-)+[a-z]+)"', source)) - {"by-name", "lacks-symbol"}
    assert len(found_codes) > 10
    assert [word for word in {*api.__all__, *fields} if f"`{word}`" not in manual] == []
    findings = (project / "docs/findings.md").read_text(encoding="utf-8")
    assert [code for code in found_codes if f"| `{code}` |" not in findings] == []

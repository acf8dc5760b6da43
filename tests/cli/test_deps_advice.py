"""The fix that `deps` gives for a miss must be one that would cure it."""

import os

import pytest

from ortbundle.api import dependencies
from support import elf, pe
from support.elf import library
from support.reports import codes, record

pytestmark = elf.needs_glibc

CUBLAS = "libcublas.so.19"


def assert_points_to(copy, root, **options):
    (finding,) = (f for f in dependencies(root, **options).findings if f.severity == "error")
    assert str(copy.parent) in finding.fix and "pip install" not in finding.fix
    assert dependencies(root, search_path=[copy.parent], **options).ok


def test_a_copy_beside_the_importer_is_pointed_out(tmp_path):
    assert_points_to(library(tmp_path / "libx.so"), library(tmp_path / "a.so", ["libx.so"]))


def test_a_copy_elsewhere_in_the_bundle_is_pointed_out(tmp_path):
    copy = library(tmp_path / "_internal/nvidia/cu19/lib" / CUBLAS)
    (tmp_path / "_internal/base_library.zip").touch()
    assert_points_to(copy, library(tmp_path / "_internal/p/a.so", [CUBLAS]))


def test_a_copy_that_a_package_brings_is_pointed_out(tmp_path):
    copy = pe.dll(tmp_path / "numpy.libs/OpenBLAS-1.dll")
    record(tmp_path, "numpy", "2", copy)
    assert_points_to(copy, pe.dll(tmp_path / "numpy/m.pyd", {"openblas-1.dll": ["f"]}))


def test_the_loaders_answer_does_not_ask_for_a_wheel_that_is_installed(tmp_path):
    copy = library(tmp_path / "nvidia/cu19/lib" / CUBLAS)
    record(tmp_path, "nvidia-cublas", "19.1", copy)
    assert_points_to(copy, library(tmp_path / "p/a.so", [CUBLAS]), loader_only=True)


@pytest.mark.parametrize("loader_only", [False, True])
def test_a_copy_for_another_machine_or_cuda_major_is_not_pointed_out(tmp_path, loader_only):
    name = "libcudnn.so.7"
    library(tmp_path / "p" / name, bits=32)
    record(tmp_path, "nvidia-cudnn-cu18", "7.1", library(tmp_path / "nvidia/cudnn/lib" / name))
    report = dependencies(library(tmp_path / "p/a.so", [CUBLAS, name]), loader_only=loader_only)
    assert report.findings[-1].fix.startswith('pip install "nvidia-cudnn-cu19==7.*"')


def test_one_environments_wheels_say_nothing_of_anothers_miss(tmp_path):
    first, second = tmp_path / "1/site-packages", tmp_path / "2/site-packages"
    record(first, "nvidia-cublas", "18.1", library(first / "nvidia/cu18/lib/libcublas.so.18"))
    report = dependencies(library(first / "a.so"), library(second / "b.so", [CUBLAS]))
    assert codes(report) == [("library-missing", "error")]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("MSVCP140D.dll", "release build"),
        ("VCRUNTIME140_1D.dll", "release build"),
        ("ucrtbased.dll", "release build"),
        ("msvcr120d.dll", "release build"),
        ("msvcp140_codecvt_ids.dll", "vc_redist.x64.exe"),
        ("mfc140u.dll", "vc_redist.x64.exe"),
        ("vcamp140.dll", "vc_redist.x64.exe"),
        ("MSVCR120.dll", "Visual C++ 2013 Redistributable for x64"),
        ("msvcp90.dll", "Visual C++ 2008 Redistributable for x64"),
        ("libwinpthread-1.dll", "MinGW"),
        ("python312.dll", "Python"),
    ],
)
def test_a_compilers_or_interpreters_dll_is_traced_to_its_source(tmp_path, name, advice):
    (finding,) = dependencies(pe.dll(tmp_path / "a.dll", {name: ["f"]})).findings
    assert advice in finding.fix


def test_a_file_for_musl_is_called_so(tmp_path):
    (finding,) = dependencies(library(tmp_path / "a.so", ["libc.musl-x86_64.so.1"])).findings
    assert "build for glibc" in finding.fix


def test_a_broken_link_is_the_thing_to_mend(tmp_path):
    (tmp_path / "libx.so").symlink_to("libx.so.1")
    (finding,) = dependencies(library(tmp_path / "a.so", ["libx.so"], runpath="$ORIGIN")).findings
    assert finding.fix.startswith(f"repair the link in {tmp_path}")


def test_a_file_that_may_not_be_read_needs_no_installation(tmp_path, monkeypatch):
    locked = library(tmp_path / "libx.so")
    root = library(tmp_path / "a.so", ["libx.so"], runpath="$ORIGIN")
    # No mode bars root, as whom the tests may run.
    monkeypatch.setattr(os, "access", lambda path, _: path != str(locked))
    assert dependencies(root).findings[0].fix == f"let this user read the file in {tmp_path}"


def test_a_recorded_path_that_no_file_can_have_is_passed_over(tmp_path):
    record(tmp_path, "odd", "1", tmp_path / "a\0b/libx.so")
    report = dependencies(library(tmp_path / "a.so", ["libx.so"]))
    assert codes(report) == [("library-missing", "error")]

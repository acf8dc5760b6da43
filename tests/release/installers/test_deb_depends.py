"""What a .deb asks of the customer's system, from real libraries that link others."""

import pytest

from ortbundle._app.common.manifest import LeftOut, Provider
from ortbundle.release import make_installer
from support import elf
from support.dpkg import Root, control_of, small_app
from support.prerequisites import tool

pytestmark = elf.needs_glibc
MODULE = "_internal/pkg/ext.abi3.so"
QT = "_internal/PySide6/Qt"


@pytest.fixture
def app(tmp_path):
    tool("dpkg-deb")
    return small_app(tmp_path / "app")


def relations(app, field="Depends"):
    return control_of(make_installer(app).archives[0]).get(field, "").split(", ")


def test_floors_are_those_of_the_most_demanding_binary_for_the_apps_processor(app):
    def link(path, glibc, cxx):
        versions = {"libc.so.6": [f"GLIBC_{glibc}"], "libstdc++.so.6": cxx}
        return elf.library(app / path, list(versions), requires=versions)

    link(MODULE, "2.9", ["GLIBCXX_3.4.26"])
    link("_internal/libb.so", "2.28", ["GLIBCXX_3.4.21", "CXXABI_1.3.13"])
    elf.for_aarch64(link("_internal/libarm.so", "2.39", ["GLIBCXX_3.4.33"]))
    assert relations(app) == ["libc6 (>= 2.28)", "libstdc++6 (>= 11)"]


def test_dpkg_refuses_a_system_whose_glibc_is_too_old(app, tmp_path):
    elf.library(app / MODULE, ["libc.so.6"], requires={"libc.so.6": ["GLIBC_2.99"]})
    refusal = Root(tmp_path / "root").dpkg("-i", *make_installer(app).archives, status=1).stderr
    assert "depends on libc6 (>= 2.99)" in refusal


def test_qts_platform_is_required_and_its_other_plug_ins_are_suggested(app):
    elf.library(app / QT / "plugins/platforms/libqxcb.so", ["libQt6XcbQpa.so.6"])
    needs = ["libxcb-cursor.so.0", "libglib-2.0.so.0", "libgcc_s.so.1"]
    elf.library(app / QT / "lib/libQt6XcbQpa.so.6", needs)
    needs = ["libpq.so.5", "libmimerapi.so", "libgcc_s.so.1"]
    elf.library(app / QT / "plugins/sqldrivers/libqsql.so", needs)
    assert relations(app) == [
        "libc6",
        "libgcc-s1 | libgcc1",
        "libglib2.0-0t64 | libglib2.0-0",
        "libxcb-cursor0",
    ]
    assert relations(app, "Suggests") == ["libpq5"]
    assert [f for f in make_installer(app).findings if f.severity != "note"] == []


@pytest.mark.parametrize(
    ("layout", "copy", "runpath", "is_needed"),
    [
        ("pyinstaller", "", None, False),
        ("python", "lib/", "$ORIGIN/../lib", False),
        ("python", "lib/", "$ORIGIN", True),
    ],
)
def test_library_that_ships_counts_where_the_loader_finds_it(
    tmp_path, layout, copy, runpath, is_needed
):
    tool("dpkg-deb")
    app = small_app(tmp_path / "app", layout=layout)
    elf.library(app / MODULE, ["libfontconfig.so.1"], runpath=runpath)
    elf.library(app / f"_internal/{copy}libfontconfig.so.1")
    assert ("libfontconfig1" in relations(app)) == is_needed


def test_nothing_of_a_gpu_is_required_and_an_unknown_library_is_reported(tmp_path):
    tool("dpkg-deb")
    left_out = (LeftOut("libnvinfer.so.10", "", supplied=True),)
    providers = (Provider("WebGPU", ""),)
    app = small_app(tmp_path / "app", left_out=left_out, providers=providers)
    for_gpu = ["libcuda.so.1", "libnvidia-ml.so.1", "libcublas.so.12", "libnvinfer.so.10"]
    elf.library(app / MODULE, [*for_gpu, "libcamera-sdk.so.3"])
    release = make_installer(app)
    control = control_of(release.archives[0])
    assert (control["Depends"], control["Recommends"]) == ("libc6", "libvulkan1")
    (warning,) = (finding for finding in release.findings if finding.severity == "warning")
    assert warning.details == ("libcamera-sdk.so.3 is linked by pkg/ext.abi3.so",)


def test_library_that_a_package_only_looks_for_is_recommended(tmp_path):
    tool("dpkg-deb")
    wanted = (("portaudio",), ("libzbar.so.0",), ("magic1", "magic"), ("sndfile",), ("camera",))
    app = small_app(tmp_path / "app", wanted_libraries=wanted)
    elf.library(app / MODULE, ["libsndfile.so.1"])
    release = make_installer(app)
    control = control_of(release.archives[0])
    assert control["Depends"] == "libc6, libsndfile1"
    assert (
        control["Recommends"] == "libmagic1t64 | libmagic1, libportaudio2, libzbar0t64 | libzbar0"
    )
    (warning,) = (finding for finding in release.findings if finding.severity == "warning")
    assert warning.details == ("camera is looked for with find_library",)

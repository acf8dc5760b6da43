"""What the app's other binaries and settings mean for a plan. All libraries are tiny."""

import json
import platform
from dataclasses import replace

import pytest

from ortbundle.cli import main
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.env.environment import Environment
from ortbundle.plan.checks.ignored_settings import refuse_ignored_flags
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected
from ortbundle.plan.planner import make_plan
from support import elf, folders, pe, stand_ins
from support.plans import by_name, plan_of, wheel

pytestmark = elf.needs_glibc
CAPI = "onnxruntime/capi"
CXX_RUNTIME = {"libstdc++.so.6", "libgcc_s.so.1"}


def needing(path, *versions):
    """Link a library that needs these symbol versions of glibc and libstdc++."""
    libraries = {"libc.so.6": "GLIBC_", "libstdc++.so.6": "GLIBCXX_"}
    requires = {name: [v for v in versions if v.startswith(p)] for name, p in libraries.items()}
    return elf.library(path, list(requires), requires=requires)


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site"
    files = [
        needing(site / CAPI / "onnxruntime_pybind11_state.so", "GLIBC_2.17"),
        elf.library(site / CAPI / "libonnxruntime.so.1.26.0", soname="libonnxruntime.so.1"),
    ]
    (site / "onnxruntime/__init__.py").touch()
    stand_ins.record(site, "onnxruntime", "1.26.0", files)
    return site


def plan_app(site, *files, named=(), **settings):
    """Plan a build for the CPU in which PyInstaller has collected `files` of the site."""
    places = {path.relative_to(site).as_posix(): path for path in files}
    items = [Collected(place, path, "binary", place in named) for place, path in places.items()]
    chosen = Settings(cuda=False).updated(settings, "the test")
    return make_plan(Environment.of([site]), chosen, PyInstallerLayout(items))


@pytest.mark.parametrize(
    ("versions", "options", "ships"),
    [
        (("GLIBC_2.34", "GLIBCXX_3.4.29"), {}, False),
        (("GLIBC_2.28", "GLIBCXX_3.4.29"), {}, True),
        (("GLIBC_2.36", "GLIBCXX_3.4.32"), {}, True),
        (("GLIBC_2.34",), {"keep": "libstdc++*"}, True),
        (("GLIBC_2.34",), {"named": ["libstdc++.so.6"]}, True),
    ],
)
def test_libstdcxx_ships_only_if_customers_may_lack_it_or_on_request(
    site, versions, options, ships
):
    runtime = [needing(site / name, "GLIBC_2.36") for name in CXX_RUNTIME]
    plan = plan_app(site, needing(site / "qt/libgui.so", *versions), *runtime, **options)
    assert CXX_RUNTIME & {item.path for item in plan.kept} == (CXX_RUNTIME if ships else set())


def test_plan_for_the_cpu_has_the_glibc_floor_of_all_that_ships(site):
    plan = plan_app(site, needing(site / "libexpat.so.1", "GLIBC_2.36"))
    assert plan.requirements.describe() == ["needs glibc 2.36 or newer (for libexpat.so.1)"]


def test_doctor_counts_what_a_build_copies_from_this_machine(site, monkeypatch, capsys):
    monkeypatch.chdir(site)
    monkeypatch.syspath_prepend(site)
    assert main(["doctor", "--no-cuda", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["demands"]["glibc"] == platform.libc_ver()[1]


def test_c_library_ships_without_cuda_for_genai(site):
    genai = wheel(site, "onnxruntime-genai", "0.9", "onnxruntime_genai/libonnxruntime-genai.so")
    plan = plan_app(site, *genai, site / CAPI / "libonnxruntime.so.1.26.0")
    assert [file.path for file in plan.files] == [f"{CAPI}/libonnxruntime.so.1.26.0"]
    assert plan.left_out == () and plan.load_at_start == ()


@pytest.mark.parametrize(("opened", "ships"), [("libonnxruntime.so", True), ("libx.so", False)])
def test_c_library_ships_for_any_dependent_package_that_names_it(site, opened, ships):
    files = wheel(site, "speech", "1", "speech/libspeech.so", source=f'char *n = "{opened}";')
    with next(site.glob("speech-*/")).joinpath("METADATA").open("a") as metadata:
        metadata.write("Requires-Dist: onnxruntime>=1.20\n")
    assert ("libonnxruntime.so.1.26.0" in by_name(plan_app(site, *files))) == ships


def test_cuda_settings_of_a_build_without_cuda_are_reported(site):
    assert plan_app(site).findings == ()
    (finding,) = plan_app(site, roots="libcublas.so.12", exclude="cufft").findings
    assert finding.code == "setting-ignored" and finding.message.endswith("roots, exclude")


def test_loads_whose_importer_is_not_in_the_app_is_reported(tmp_path):
    site = folders.small_site(tmp_path / "site")
    (site / "onnxruntime/__init__.py").touch()
    elf.library(site / CAPI / "onnxruntime_pybind11_state.so")
    mine = elf.library(site / "app/libmine.so")
    loads = ["libmine.so=libcudart.so.12", "libmien.so=libcudart.so.12"]
    found = plan_of(site, collected=[mine], loads=loads).findings
    (finding,) = (finding for finding in found if finding.code == "setting-ignored")
    assert finding.message.endswith("no library libmien.so")


@pytest.mark.parametrize(
    ("flags", "flag"),
    [
        ({"cuda": False, "roots": ["libcublas.so.12"]}, "--root"),
        ({"cuda": False, "loads": ["a.so=b.so"]}, "--loads"),
        ({"cuda": False, "models": ["a.onnx"]}, "--model"),
        ({"cuda": False, "exclude": ["cufft"]}, "--exclude"),
        ({"cuda": False, "stand_ins": True}, "--stand-ins"),
        ({"smoke_env": ["A=1"]}, "--smoke-env"),
        ({"package_data": False, "skip_package_data": ["a"]}, "--skip-package-data"),
    ],
)
def test_flag_with_no_effect_is_refused_but_a_projects_setting_is_not(flags, flag):
    settings = Settings().updated(flags, "the test")
    refuse_ignored_flags({}, settings)
    with pytest.raises(BadInput, match=f"^{flag} is for a build with"):
        refuse_ignored_flags(flags, settings)


def test_vendor_refuses_a_root_without_cuda(site):
    result = folders.vendor(site, "--no-cuda", "--root", "libcublas.so.12", status=2)
    assert "--root is for a build with CUDA" in result.stderr


def cxx_user(path, toolset):
    with pe.edited(pe.dll(path, {"msvcp140.dll": ["f"]})) as image:
        image.OPTIONAL_HEADER.MajorLinkerVersion = 14
        image.OPTIONAL_HEADER.MinorLinkerVersion = toolset
    return path


def test_visual_cxx_runtime_must_be_new_enough_for_every_binary_of_the_app(tmp_path):
    site, system = tmp_path / "site", tmp_path / "System32"
    stand_ins.record(
        site,
        "onnxruntime",
        "1.20.0",
        [cxx_user(site / CAPI / "onnxruntime_pybind11_state.pyd", 29)],
    )
    (site / "onnxruntime/__init__.py").touch()
    chosen = pe.dll(system / "msvcp140.dll", version=(14, 36, 1, 0))
    environment = replace(Environment.of([site]), dll_folders=(system,))

    def plan_with(place, path):
        layout = PyInstallerLayout([Collected(place, path, "binary")])
        return make_plan(environment, Settings(cuda=False), layout)

    qts = "PyQt6/Qt6/bin/msvcp140.dll"
    plan = plan_with(qts, pe.dll(site / qts, version=(14, 26, 1, 0)))
    assert {file.path: file.source for file in plan.files} == {"msvcp140.dll": chosen, qts: chosen}
    with pytest.raises(Fault, match=r"new\.pyd needs the Visual C\+\+ runtime 14\.44"):
        plan_with("new.pyd", cxx_user(site / "new.pyd", 44))

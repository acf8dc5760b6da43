"""The choice of a Visual C++ runtime, among Microsoft's real files. No Windows program runs."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ortbundle.build.collect.pyinstaller.hook_layout import describe_other_runtimes
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.native.binary import read
from ortbundle.plan import msvc
from ortbundle.plan.checks.msvc import choose_runtime
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected
from ortbundle.plan.planner import make_plan
from support.environments import install_site
from support.windows import lane
from support.windows.machine import link_tree
from support.windows.small_wheels import install_file

pytestmark = pytest.mark.wheels


@pytest.fixture(scope="module")
def site(module_scratch):
    return install_site(module_scratch / "site", [lane.ONNXRUNTIME], "windows")


@pytest.fixture(scope="module")
def module(site):
    return read(Environment.of([site]).python_module)


@pytest.fixture(scope="module")
def old():
    return lane.msvc_runtime(lane.OLD_RUNTIME)


@pytest.fixture(scope="module")
def new():
    return lane.msvc_runtime(lane.NEW_RUNTIME)


@pytest.fixture
def copy(new, tmp_path):
    """A runtime that is fit, to be spoiled."""
    return shutil.copytree(new, tmp_path / "copy")


def patch(file, offset, data):
    content = bytearray(file.read_bytes())
    content[offset : offset + len(data)] = data
    file.write_bytes(content)
    return file


def for_arm(file):
    header = int.from_bytes(file.read_bytes()[0x3C:0x40], "little")
    return patch(file, header + 4, b"\x64\xaa")


def as_release(file, minor):
    signature = file.read_bytes().index(b"\xbd\x04\xef\xfe")
    return patch(file, signature + 8, bytes([minor, 0]))


def refusal(module, *folders):
    with pytest.raises(Fault) as caught:
        choose_runtime([module], folders)
    (finding,) = caught.value.findings
    assert finding.code == "msvc-runtime-missing"
    return str(finding)


def plan_for(site, *folders):
    return make_plan(replace(Environment.of([site]), dll_folders=folders), Settings(cuda=False))


def test_newest_runtime_wins_wherever_it_comes(module, old, new, copy):
    for file in copy.glob("*.dll"):
        as_release(file, 50)
    assert choose_runtime([module], [old, new, copy]).folder == copy
    assert choose_runtime([module], [copy, new, old]).folder == copy


def test_runtime_older_than_the_toolset_is_refused_with_where_to_get_one(module, old):
    message = refusal(module, old)
    assert "onnxruntime_pybind11_state.pyd needs the Visual C++ runtime 14.44 or newer" in message
    assert f"{old}: msvcp140.dll is 14.29.30139" in message
    assert "https://aka.ms/vc14/vc_redist.x64.exe" in message


def test_old_runtime_serves_a_release_from_an_old_toolset(module, old):
    assert choose_runtime([replace(module, linker_version=(14, 29))], [old]).folder == old


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "msvcp140_1.dll is not there"),
        (lambda file: file.write_bytes(file.read_bytes()[:500]), "msvcp140_1.dll is damaged"),
        (for_arm, "msvcp140_1.dll is for aarch64, not x86_64"),
        (lambda file: patch(file, 0x40, b"Wine builtin DLL\0"), "msvcp140_1.dll is Wine's"),
        (lambda file: as_release(file, 50), "and other parts are 14.50"),
    ],
)
def test_one_bad_part_rules_a_folder_out(module, copy, new, spoil, cause):
    spoil(copy / "msvcp140_1.dll")
    assert cause in refusal(module, copy)
    assert choose_runtime([module], [copy, new]).folder == new


def test_parts_are_not_gathered_from_several_folders(module, copy, tmp_path):
    (copy / "msvcp140_1.dll").rename(tmp_path / "msvcp140_1.dll")
    assert "is not there" in refusal(module, copy, tmp_path)


def test_entries_of_path_that_are_no_folders_are_passed_over(module, new, tmp_path):
    folders = [tmp_path / "gone", new / "msvcp140.dll", Path("a\0b"), new]
    assert choose_runtime([module], folders).folder == new


def test_only_parts_that_may_be_passed_on_are_taken_in_any_letter_case(site, copy):
    (copy / "msvcp140.dll").rename(copy / "MSVCP140.DLL")
    for name in ("msvcp140d.dll", "msvcp140_clr0400.dll"):
        shutil.copy(copy / "MSVCP140.DLL", copy / name)
    paths = [file.path for file in plan_for(site, copy).files]
    assert "msvcp140.dll" in paths
    assert {"msvcp140d.dll", "msvcp140_clr0400.dll", "vcamp140.dll"}.isdisjoint(paths)


def test_runtime_loads_dependencies_first(site, new):
    order = plan_for(site, new).load_at_start
    assert "msvcp140_2.dll" in order
    for index, name in enumerate(order):
        assert {need.name.lower() for need in read(new / name).needs}.isdisjoint(order[index:])


def test_wheel_that_brings_a_whole_runtime_can_supply_it(site, old, new, scratch):
    site = link_tree(site, scratch / "site")
    for file in new.glob("*.dll"):
        install_file(site, "pyside6", "6.10", f"PySide6/{file.name}", file)
    assert {file.source.parent for file in plan_for(site, old).files} == {site / "PySide6"}


def test_pythons_own_toolset_counts_too(site, new, tmp_path):
    python = Path(shutil.copy(lane.conda_python() / "python311.dll", tmp_path))
    header = int.from_bytes(python.read_bytes()[0x3C:0x40], "little")
    patch(python, header + 26, bytes([14, 60]))
    with pytest.raises(Fault, match=r"python311\.dll needs the Visual C\+\+ runtime 14\.60"):
        plan_for(site, new, tmp_path)


def test_each_collected_copy_is_replaced_where_it_lies(site, old, new):
    places = ["MSVCP140.dll", "concrt140.dll", "PyQt5/Qt5/bin/MSVCP140_2.dll"]
    collected = [Collected(p, old / Path(p).name.lower(), "binary", named=True) for p in places]
    plan = PyInstallerLayout(collected).place(plan_for(site, new))
    assert plan.kept == ()
    paths = [file.path.lower() for file in plan.files]
    assert [paths.count(place.lower()) for place in places] == [1, 1, 1]
    assert {file.source.parent for file in plan.files} == {new}
    (finding,) = plan.findings
    assert (finding.code, len(finding.details)) == ("msvc-runtime-replaced", 3)


def test_helper_program_for_another_machine_keeps_its_own(site, new, copy):
    item = Collected("tools/arm/msvcp140.dll", for_arm(copy / "msvcp140.dll"), "data")
    plan = PyInstallerLayout([item]).place(plan_for(site, new))
    assert (plan.kept, plan.findings) == ((item,), ())


def test_part_that_the_chosen_folder_lacks_stays_with_a_warning(site, old, copy):
    (copy / "concrt140.dll").unlink()
    plan = plan_for(site, copy)
    added, (finding,) = msvc.plan_replacements(plan, {"concrt140.dll": old / "concrt140.dll"})
    assert "concrt140.dll" not in [file.path for file in (*plan.files, *added)]
    assert (finding.code, finding.severity) == ("msvc-runtime-mixed", "warning")


def test_replacing_a_newer_copy_is_warned_of(site, new, copy):
    newer = {"sklearn/.libs/msvcp140.dll": as_release(copy / "msvcp140.dll", 50)}
    _, (finding,) = msvc.plan_replacements(plan_for(site, new), newer)
    assert finding.code == "msvc-runtime-mixed"
    assert "14.50" in finding.details[0]


def test_hook_names_an_old_copy_that_the_spec_collects(site, old, new):
    entries = [(f"{f.name}/msvcp140.dll", str(f / "msvcp140.dll"), "BINARY") for f in (old, new)]
    (problem,) = describe_other_runtimes(plan_for(site, new), entries)
    assert "msvcp140.dll 14.29" in problem

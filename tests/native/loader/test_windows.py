import shutil

import pytest

from ortbundle.api import dependencies
from ortbundle.native.loader import windows
from support import pe
from support.pe import dll
from support.reports import codes, named, statuses

F = ["f"]


@pytest.fixture
def t(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "this_host", lambda: None)
    return tmp_path


@pytest.fixture
def machine(t, monkeypatch):
    """Lay out a Windows machine's folders, and walk as if on it."""
    host = windows.Host(t / "Windows", t / "working", (str(t / "path"),))
    monkeypatch.setattr(windows, "this_host", lambda: host)


def winners(root, t, folders):
    """Put a.dll in every folder, and return those in the order in which their copies win."""
    sample = dll(t / "sample/a.dll")
    for folder in folders:
        (t / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(sample, t / folder)
    order = []
    while path := named(dependencies(root, search_path=[t / "given"]), "a.dll").path:
        order.append(path.parent.relative_to(t).as_posix())
        path.unlink()
    return order


HOST_FOLDERS = ["given", "Windows/System32", "Windows/System", "Windows", "working", "path"]


def test_a_program_searches_its_folder_the_system_the_working_directory_and_path(t, machine):
    root = dll(t / "app/tool.exe", {"a.dll": F})
    assert winners(root, t, ["app", *HOST_FOLDERS]) == ["app", *HOST_FOLDERS]


def test_a_python_extension_searches_neither_the_working_directory_nor_path(t, machine):
    package = "python/Lib/site-packages/package"
    root = dll(t / package / "module.pyd", {"a.dll": F})
    order = winners(root, t, [package, "python", *HOST_FOLDERS])
    assert order == [package, "python", "given", "Windows/System32"]


def test_a_delay_load_does_not_search_the_dlls_own_folder(t, machine):
    package = "python/Lib/site-packages/package"
    root = dll(t / package / "module.pyd", delayed={"a.dll": F})
    assert winners(root, t, [package, "python", *HOST_FOLDERS]) == ["python", *HOST_FOLDERS]


def test_a_virtual_environments_application_is_its_base_python(t):
    found = dll(t / "base/a.dll")
    root = dll(t / "venv/Lib/site-packages/module.pyd", {"a.dll": F})
    (t / "venv/pyvenv.cfg").write_text(f"home = {t / 'base'}\n", encoding="utf-8")
    assert named(dependencies(root), "a.dll").path == found


def test_a_dependencys_own_folder_is_not_searched(t):
    dll(t / "app/sub/a.dll", {"b.dll": F})
    dll(t / "app/sub/b.dll")
    report = dependencies(dll(t / "app/tool.exe", {"SUB\\a.dll": F}))
    assert statuses(report) == {"SUB\\a.dll": "found", "b.dll": "missing"}
    assert "error 126" in report.findings[0].message


def test_letter_case_and_an_absent_extension_make_no_difference(t):
    found = dll(t / "MixedCase.DLL")
    dll(t / "b.dll", {"MIXEDCASE.dll": F})
    report = dependencies(dll(t / "root.dll", {"mixedcase.dll": F, "B": F}))
    assert statuses(report) == {"mixedcase.dll": "found", "B": "found"}
    library = named(report, "mixedcase.dll")
    assert (library.path, len(library.needed_by)) == (found, 2)


def test_windows_own_dlls_are_known_on_any_host(t):
    names = ["KERNEL32.dll", "api-ms-win-crt-heap-l1-1-0.dll", "WINSPOOL.DRV", "d3d12.dll"]
    report = dependencies(dll(t / "root.dll", dict.fromkeys(names, F)))
    assert statuses(report) == dict.fromkeys(names, "system")


def test_a_local_copy_wins_over_a_system_dll_unless_that_is_known_or_an_api_set(t):
    names = ["user32.dll", "api-ms-win-core-file-l1-1-0.dll", "dbghelp.dll"]
    for name in names:
        dll(t / name)
    report = dependencies(dll(t / "tool.exe", dict.fromkeys(names, F)))
    assert list(statuses(report).values()) == ["system", "system", "found"]


def test_on_windows_system32_decides_and_is_not_walked_into(t, machine):
    for name in ("rare.dll", "msvcp140.dll", "nvcuda.dll"):
        dll(t / "Windows/System32" / name, {} if "msvc" in name else {"inner.dll": F})
    names = ["rare.dll", "msvcp140.dll", "nvcuda.dll", "mfplat.dll"]
    report = dependencies(dll(t / "app/tool.exe", dict.fromkeys(names, F)))
    assert list(statuses(report).values()) == ["system", "found", "driver", "missing"]


def test_a_32_bit_program_gets_syswow64(t, machine):
    dll(t / "Windows/System32/a.dll")
    right = dll(t / "Windows/SysWOW64/a.dll", bits=32)
    assert named(dependencies(dll(t / "tool.exe", {"a.dll": F}, bits=32)), "a.dll").path == right


def test_a_network_path_is_never_looked_at(t, machine):
    report = dependencies(dll(t / "root.dll", {f"/{dll(t / 'a.dll')}": F}))
    assert [library.status for library in report.libraries] == ["missing"]


def test_the_interpreter_provides_its_dll_to_an_extension_only(t):
    imports = {"python311.dll": F}
    assert statuses(dependencies(dll(t / "module.pyd", imports))) == {"python311.dll": "system"}
    assert statuses(dependencies(dll(t / "tool.exe", imports))) == {"python311.dll": "missing"}


def built_with_msvc(path, minor):
    with pe.edited(path) as image:
        image.OPTIONAL_HEADER.MajorLinkerVersion = 14
        image.OPTIONAL_HEADER.MinorLinkerVersion = minor
    return path


def test_the_msvc_runtime_is_not_part_of_windows(t):
    report = dependencies(built_with_msvc(dll(t / "root.dll", {"MSVCP140.dll": F}), 44))
    assert codes(report) == [("msvc-runtime-missing", "error")]
    assert "Redistributable 14.44 or newer" in report.findings[0].fix


@pytest.mark.parametrize(
    ("minor", "expected"), [(26, [("msvc-runtime-too-old", "warning")]), (40, [])]
)
def test_the_msvc_runtime_is_as_new_as_the_importers_tools(t, minor, expected):
    dll(t / "msvcp140.dll", version=(14, minor, 100, 0))
    report = dependencies(built_with_msvc(dll(t / "root.dll", {"MSVCP140.dll": F}), 40))
    assert (named(report, "MSVCP140.dll").version, codes(report)) == (f"14.{minor}.100.0", expected)


def test_a_dll_for_another_machine_is_error_193_unless_a_later_folder_has_one(t):
    dll(t / "a.dll", bits=32)
    right = dll(t / "given/a.dll")
    root = dll(t / "tool.exe", {"a.dll": F})
    report = dependencies(root)
    assert codes(report) == [("wrong-machine", "error")]
    assert "error 193" in report.findings[0].message
    assert named(dependencies(root, search_path=[right.parent]), "a.dll").path == right


@pytest.mark.parametrize(
    ("wanted", "lacking"), [(["f", 1, 5], None), (["F"], "F"), (["g"], "g"), ([3], "ordinal 3")]
)
def test_an_absent_name_or_ordinal_is_error_127(t, wanted, lacking):
    dll(t / "a.dll", exports=["f @1", "g @5 NONAME"])
    report = dependencies(dll(t / "root.dll", {"a.dll": wanted}))
    problem = lacking and f"it lacks {lacking}, which root.dll needs"
    assert named(report, "a.dll").problem == problem
    assert ["error 127" in finding.message for finding in report.findings] == [True] * bool(lacking)


def test_symbols_are_checked_past_the_8192nd(t):
    names = [f"f{number:05}" for number in range(9000)]
    dll(t / "a.dll", exports=names)
    report = dependencies(dll(t / "root.dll", {"a.dll": [*names, "last"], "later.dll": F}))
    assert named(report, "a.dll").problem == "it lacks last, which root.dll needs"
    assert named(report, "later.dll").status == "missing"


def test_a_delay_loaded_dll_and_all_below_it_are_optional(t):
    dll(t / "a.dll", {"b.dll": F})
    report = dependencies(dll(t / "root.dll", delayed={"a.dll": F}))
    assert named(report, "a.dll").needed_by[0].how == "delay-loaded"
    assert (named(report, "b.dll").required, report.ok) == (False, True)
    assert codes(report) == [("library-missing", "warning")]


def test_a_symbol_that_only_a_delay_load_lacks_does_not_stop_the_load(t):
    dll(t / "a.dll")
    report = dependencies(dll(t / "root.dll", {"a.dll": F}, delayed={"a.dll": ["g"]}))
    assert (statuses(report), codes(report)) == (
        {"a.dll": "found"},
        [("symbol-missing", "warning")],
    )


@pytest.mark.parametrize(("symbol", "required"), [("passed", True), ("f", False)])
def test_a_forward_is_required_only_if_it_is_imported(t, symbol, required):
    dll(t / "a.dll", exports=["f", "passed = target.real"])
    report = dependencies(dll(t / "root.dll", {"a.dll": [symbol]}))
    target = named(report, "target.dll")
    assert [(edge.library, edge.how) for edge in target.needed_by] == [("a.dll", "forwarded")]
    assert (target.status, target.required, report.ok) == ("missing", required, not required)


def test_forwards_are_followed_to_their_end(t):
    dll(t / "a.dll", exports=["f = b.g", "round = b.round"])
    dll(t / "b.dll", exports=["g = c.h", "round = a.round"])
    dll(t / "c.dll")
    report = dependencies(dll(t / "root.dll", {"a.dll": ["f", "round"]}))
    assert named(report, "c.dll").problem == "it lacks h, which b.dll needs"
    assert not report.ok

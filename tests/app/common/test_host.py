"""`host` and `win32` are the only door to Windows, and declare what mingw-w64's headers do."""

import ast
import ctypes
import inspect
import re
from pathlib import Path

import pytest

from ortbundle._app.common import host, win32
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run
from support.simulated_windows.bindings import WINTYPES
from support.simulated_windows.win32 import Functions

#: Limits of our own. Every other number is looked up in the headers, by its name.
OWN = ("_MAX_MODULES", "_LONGEST_PATH", "_LONGEST_FOLDER")
CONSTANTS = {
    n: v for n, v in (vars(host) | vars(win32)).items() if isinstance(v, int) and n not in OWN
}
del CONSTANTS["TYPE_CHECKING"]
#: Pointers for which `wintypes` has no name, by their type or their position in a function.
SPELLED = {
    ("CreateFileW", "LPVOID"): "LPSECURITY_ATTRIBUTES",
    ("K32EnumProcessModules", "LPHANDLE"): "HMODULE *",
    ("DispatchMessageW", "LPVOID"): "const MSG *",
    ("PeekMessageW", "LPVOID"): "LPMSG",
    ("WinHttpGetIEProxyConfigForCurrentUser", "LPVOID"): "WINHTTP_CURRENT_USER_IE_PROXY_CONFIG *",
    ("WinHttpGetProxyForUrl", 3): "WINHTTP_AUTOPROXY_OPTIONS *",
    ("WinHttpGetProxyForUrl", 4): "WINHTTP_PROXY_INFO *",
}
_SYSTEM_CHECKS = {"sys.platform", "os.name", "os.uname", "platform.system", "platform.uname"}
_SYSTEM_DLL = re.compile(r"(load_\w+|DLL)\('(kernel32|user32|advapi32|ntdll|psapi|shell32)")
_WINDOWS_ONLY = {"WinDLL", "windll", "OleDLL", "oledll", "_winapi", "msvcrt", "winreg", "wintypes"}


def checks_of_type(name, kind):
    yield f'_Static_assert(sizeof({name}) == {ctypes.sizeof(kind)}, "width of {name}");'
    if not isinstance(kind._type_, str):
        size = ctypes.sizeof(kind._type_)
        yield f'_Static_assert(sizeof(*({name})0) == {size}, "width behind {name}");'
    elif kind._type_ not in "PzZ":
        yield f'_Static_assert((({name})-1 < 0) == {int(kind(-1).value < 0)}, "sign of {name}");'


def checks_of_structure(name, fields):
    ours = type(name, (ctypes.Structure,), {"_fields_": fields})
    yield f'_Static_assert(sizeof({name}) == {ctypes.sizeof(ours)}, "size of {name}");'
    for field, _ in fields:
        place = getattr(ours, field)
        yield f'_Static_assert(offsetof({name}, {field}) == {place.offset}, "place of {field}");'
        yield f'_Static_assert(sizeof((({name} *)0)->{field}) == {place.size}, "size of {field}");'


def complaints(folder, constants, functions, types=WINTYPES, structures=win32.STRUCTURES):
    """Compile, and link against the one DLL that the functions name. Nothing is run."""
    lines = ["#define WIN32_LEAN_AND_MEAN", "#include <windows.h>", "#include <psapi.h>"]
    lines += ["#include <winioctl.h>", "#include <commctrl.h>", "#include <cfgmgr32.h>"]
    lines += ["#include <winhttp.h>", "#include <stddef.h>"]
    for name, fields in structures.items():
        lines += checks_of_structure(name, [(field, types[k]) for field, k in fields.items()])
    for name, value in constants.items():
        lines.append(f'_Static_assert((LONG_PTR){name} == {value}LL, "value of {name}");')
    for name, declaration in functions.items():
        _, *kinds = declaration.split()
        result, *arguments = (
            SPELLED.get((name, position)) or SPELLED.get((name, kind), kind)
            for position, kind in enumerate(kinds)
        )
        pointer = f"{result} (WINAPI *pointer)({', '.join(arguments) or 'void'})"
        lines.append(f"void *use_{name}(void) {{ {pointer} = {name}; return pointer; }}")
        lines += [line for k in kinds if k != "VOID" for line in checks_of_type(k, types[k])]
    (dll,) = {declaration.split()[0] for declaration in functions.values()}
    (folder / "door.c").write_text("\n".join([*lines, ""]))
    options = ("-Wall", "-Werror", "-shared", "-nostdlib", "-Wl,--entry=0", "-o", "door.dll")
    gcc = tool("x86_64-w64-mingw32-gcc")
    result = run(gcc, *options, "door.c", f"-l{dll}", cwd=folder, status=None)
    return result.stderr if result.returncode else None


@pytest.mark.parametrize("dll", sorted({row.split()[0] for row in win32.FUNCTIONS.values()}))
def test_functions_types_and_constants_are_those_of_the_headers(tmp_path, dll):
    functions = {name: row for name, row in win32.FUNCTIONS.items() if row.split()[0] == dll}
    assert complaints(tmp_path, CONSTANTS, functions) is None


def test_each_kind_of_mistake_is_caught(tmp_path):
    constants = {"LOAD_LIBRARY_SEARCH_SYSTEM32": 0x400, "ERROR_OF_OUR_INVENTION": 1}
    functions = {
        "CloseHandle": "kernel32 BOOL DWORD",
        "GetCurrentProcess": "kernel32 BOOL",
        "GetShortPathNameW": "kernel32 DWORD LPCSTR LPWSTR DWORD",
        "GetModuleFileNameW": "kernel32 DWORD HMODULE LPWSTR",
    }
    said = complaints(tmp_path, constants, functions, WINTYPES | {"BOOL": ctypes.c_uint64})
    assert all(word in said for word in (*constants, "width of BOOL", "sign of BOOL"))
    assert said.count("incompatible pointer type") == len(functions)
    swapped = {"WINHTTP_PROXY_INFO": {"lpszProxy": "LPWSTR", "dwAccessType": "DWORD"}}
    said = complaints(tmp_path, {}, {"CloseHandle": "kernel32 BOOL HANDLE"}, structures=swapped)
    assert "place of lpszProxy" in said and "size of WINHTTP_PROXY_INFO" in said
    misplaced = {"MessageBoxW": "kernel32 INT HWND LPCWSTR LPCWSTR UINT"}
    assert "undefined reference" in complaints(tmp_path, {}, misplaced)


def test_door_has_nothing_that_those_checks_would_miss():
    tree = ast.parse(inspect.getsource(host) + inspect.getsource(win32))
    names = [name.rpartition(".")[2] for name in dotted_names(tree)]
    assert names.count("WinDLL") == names.count("Structure") == 1
    assert not {"windll", "Union"} & set(names)
    assert set(win32.FUNCTIONS) <= set(vars(Functions))
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    constants = (c for node in functions for c in ast.walk(node) if isinstance(c, ast.Constant))
    # These count columns and bases. Any number of Windows' own is to have a name.
    assert {c.value for c in constants if type(c.value) is int} <= {0, 2, 5}


def dotted_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield f"{getattr(node.value, 'id', '')}.{node.attr}"
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def ways_round_the_door(source):
    tree = ast.parse(source)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    loads = [text for text in map(ast.unparse, calls) if _SYSTEM_DLL.search(text)]
    return loads + [
        name
        for name in dotted_names(tree)
        if name in _SYSTEM_CHECKS
        or not _WINDOWS_ONLY.isdisjoint(name.split("."))
        # A copy would not follow the simulation.
        or name == "ortbundle._app.common.host.OS"
    ]


def test_no_other_module_asks_which_system_this_is_or_calls_windows():
    sources = {*PROJECT.glob("src/**/*.py"), *PROJECT.glob("hooks/**/*.py")}
    sources -= {Path(door.__file__).resolve() for door in (host, win32)}
    found = {path: ways_round_the_door(path.read_bytes()) for path in sources}
    assert len(found) > 50 and {path: names for path, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "sys.platform == 'win32'",
        "from os import name",
        "platform.system()",
        "ctypes.windll.kernel32",
        "from ctypes import WinDLL",
        "import msvcrt",
        "host.load_driver('kernel32.dll')",
        "from ortbundle._app.common.host import OS",
    ],
)
def test_way_round_the_door_is_seen(source):
    assert ways_round_the_door(source)

"""What the compiled setup and its uninstaller do, instruction by instruction, in a simulation."""

import functools
import ntpath

import pytest

from ortbundle._app.common.manifest import Program
from ortbundle.release import make_installer
from support.nsis import Computer, Process
from support.nsis import computer as windows
from support.nsis.computer import HKCU, HKLM, REG_BINARY, REG_EXPAND_SZ, REG_SZ
from support.prerequisites import tool
from support.setups import FILES, PRODUCT, read_tree, windows_app

OWN, COMMON = rf"{windows.LOCAL_DATA}\Programs\viewer", rf"{windows.PROGRAM_FILES}\viewer"
OTHER, SETUP = r"C:\My Apps\v", r"C:\setup.exe"
KEY = r"Software\Microsoft\Windows\CurrentVersion\Uninstall\viewer_ortbundle"
UNINSTALLER, LIST = "uninstall-viewer.exe", "uninstall-viewer.dat"
TEXT = "\"'`${ID} $%HOME% $$ $INSTDIR $(^Name) $\\n$\\'; R&D 测🚀"
FILE = "$INSTDIR ${ID} $%HOME% 'a'; #`测🚀"
APPS = {
    "old": {"files": FILES | {"_internal/old/gone.py": b"old"}, "has_pack": True},
    "new": {"product": PRODUCT._replace(version="2.0", display_name="New"), "has_pack": True},
    "odd": {
        "product": PRODUCT._replace(display_name=TEXT, author=TEXT, description=f"{TEXT}\\"),
        "programs": (Program(FILE, windowed=True), Program("second", windowed=True)),
        "files": {f"_internal/{FILE}$/n{FILE}": b"odd", "_internal/a$/'b": b""},
    },
}


@pytest.fixture(scope="module")
def compile_setup(tmp_path_factory):
    tool("makensis")

    @functools.cache
    def compile_setup(name):
        top = windows_app(tmp_path_factory.mktemp(name) / "app", **APPS[name])
        # The simulation reads only LZMA.
        return make_installer(top, level=9).archives[0].read_bytes(), read_tree(top)

    return compile_setup


@pytest.fixture
def pc(compile_setup):
    class PC(Computer):
        def install(self, arguments="/S", app="old", status=0, **user):
            self.write(SETUP, compile_setup(app)[0])
            return self.start(SETUP, arguments, status, **user)

        def uninstall(self, arguments="/S", folder=OWN, status=0, **user):
            return self.start(rf"{folder}\{UNINSTALLER}", arguments, status, **user)

        def start(self, path, arguments, status, **user):
            process = Process(self, path, arguments, **user)
            assert process.status == status, process.messages
            return process

        def has(self, app, folder=OWN, others=None):
            found = self.list(folder)
            assert found.pop(UNINSTALLER) and found.pop(LIST)
            return found == compile_setup(app)[1] | (others or {})

        def entry(self, root=HKCU):
            return {name: value for name, (_, value) in self.registry.get((root, KEY), {}).items()}

        def variables(self, root=HKCU):
            return self.registry[root, windows.ENVIRONMENTS[root]]

    return PC()


def test_a_user_without_rights_gets_the_app_a_shortcut_and_an_entry_in_apps(pc):
    assert pc.install().messages == []
    assert pc.has("old")
    assert pc.list(windows.OWN_MENU) == {"My Viewer.lnk": (rf"{OWN}\viewer.exe", OWN, "Looks")}
    entry = pc.entry()
    assert 200 < entry.pop("EstimatedSize") < 220
    assert entry == {
        "DisplayName": "My Viewer",
        "DisplayVersion": "1.0",
        "DisplayIcon": rf"{OWN}\viewer.exe,0",
        "Publisher": "A Ltd",
        "Comments": "Looks",
        "InstallLocation": OWN,
        "UninstallString": rf'"{OWN}\{UNINSTALLER}"',
        "QuietUninstallString": rf'"{OWN}\{UNINSTALLER}" /S',
        "NoModify": 1,
        "NoRepair": 1,
        "AddedToPath": 0,
    }
    assert (pc.commands, pc.variables()) == ([], {})

    pc.uninstall()
    assert not pc.exists(OWN)
    assert (pc.list(windows.OWN_MENU), pc.entry(), pc.commands) == ({}, {}, [])


def test_all_users_needs_an_administrator_and_is_remembered(pc):
    pc.install("/S /AllUsers", status=740)
    assert not pc.exists(COMMON)
    pc.is_admin = True
    pc.install("/S /allusers /AddToPath")
    pc.install(app="new")
    assert pc.has("new", COMMON)
    assert (list(pc.list(windows.COMMON_MENU)), pc.entry(HKCU)) == (["New.lnk"], {})
    assert (pc.variables(HKLM), pc.variables()) == ({"Path": (REG_EXPAND_SZ, f"{COMMON};")}, {})

    pc.install("/S /CurrentUser")
    pc.is_admin = False
    pc.uninstall(folder=COMMON, status=740)
    pc.uninstall("/RemoveGpuPack", COMMON, status=2)
    assert pc.commands == [(rf'runas "{COMMON}\{UNINSTALLER}" /Elevated /RemoveGpuPack', {})]
    pc.uninstall("/Elevated", COMMON, status=740)
    pc.is_admin = True
    pc.uninstall(folder=COMMON)
    assert (pc.exists(COMMON), pc.entry(HKLM), pc.list(windows.COMMON_MENU)) == (False, {}, {})
    assert pc.has("old") and pc.entry() and pc.variables(HKLM)["Path"][1] == ""


def test_an_update_and_the_uninstaller_delete_only_what_was_installed(pc):
    pc.install(f"/S /D={OTHER}\\")
    others = {"_internal/old": None, "_internal/old/notes.txt": b"mine"}
    others |= {"ortbundle-gpu": None, "ortbundle-gpu/cudnn64_9.dll": b"pack"}
    for name, content in others.items():
        pc.write(ntpath.normpath(f"{OTHER}/{name}"), content)
    pc.install(app="new")
    assert pc.has("new", OTHER, others)
    assert (list(pc.list(windows.OWN_MENU)), pc.entry()["DisplayVersion"]) == (["New.lnk"], "2.0")
    pc.uninstall(folder=OTHER)
    assert (pc.list(OTHER), pc.commands) == ({"_internal": None} | others, [])
    # What the user has left there does not keep the app from coming back.
    pc.install(f"/S /D={OTHER}")


def test_any_spelling_of_a_folder_is_the_same_installation(pc):
    pc.install(r"/S /D=C:\My Apps\\x\..\v")
    pc.install(r"/S /D=c:\my apps\.\V", "new")
    assert pc.has("new", OTHER) and pc.entry()["InstallLocation"] == OTHER
    pc.uninstall(folder=OTHER)
    assert (pc.entry(), pc.list(windows.OWN_MENU)) == ({}, {})


def test_an_update_into_another_folder_takes_the_pack_and_the_path_along(pc):
    pc.install("/S /AddToPath")
    pc.write(rf"{OWN}\ortbundle-gpu", None)
    pc.install(f"/S /D={OTHER}", "new")
    assert pc.has("new", OTHER, {"ortbundle-gpu": None}) and not pc.exists(OWN)
    assert pc.variables()["Path"][1] == f"{OTHER};"
    pc.install("/S /NoPath")
    assert pc.variables()["Path"][1] == ""


@pytest.mark.parametrize("program", ["viewer.exe", r"_internal\python\python.exe"])
def test_nothing_is_changed_while_the_app_runs(pc, program):
    pc.install()
    pc.running.add(rf"{OWN}\{program}")
    assert pc.install(app="new", status=32).slept == pc.uninstall(status=32).slept == 10
    pc.install("", "new", status=32, answer=lambda _: "cancel")
    assert pc.has("old") and pc.entry()["DisplayVersion"] == "1.0"

    setup = pc.install("", "new", answer=lambda _: pc.running.clear() or "retry")
    assert setup.messages == [
        f"Close New, and then choose Retry. This file is in use:\n\n{OWN}\\{program}"
    ]
    assert pc.has("new")


def test_a_run_that_meets_a_held_file_fails_and_can_be_repeated(pc):
    pc.install()
    pc.held.add(rf"{OWN}\_internal\empty")
    pc.uninstall(status=32)
    pc.install(app="new", status=32)
    pc.held = {rf"{OWN}\viewer.exe"}
    pc.install(app="new", status=2)
    pc.held.clear()
    pc.uninstall()
    assert not pc.exists(OWN)


def test_a_file_that_is_not_the_apps_is_never_overwritten_or_deleted(pc):
    pc.make_folders(rf"{OTHER}\_internal")
    pc.write(rf"{OTHER}\_internal\empty", b"another app's")
    before = pc.list(OTHER)
    pc.install()
    assert r"_internal\empty" in pc.install(f"/S /D={OTHER}", "new", status=80).messages[0]
    assert pc.list(OTHER) == before and pc.has("old")

    pc.write(rf"{OTHER}\{UNINSTALLER}", pc.read(rf"{OWN}\{UNINSTALLER}"))
    pc.uninstall(folder=OTHER, status=87)
    assert pc.read(rf"{OTHER}\_internal\empty") == b"another app's"


def test_a_moved_folder_is_removed_without_the_entry_of_another_installation(pc):
    pc.install("/S /AddToPath")
    pc.make_folders(ntpath.dirname(OTHER))
    pc.move(OWN, OTHER)
    pc.install(app="old")
    pc.uninstall(folder=OTHER)
    assert not pc.exists(OTHER)
    assert pc.has("old") and pc.entry() and pc.list(windows.OWN_MENU) and pc.variables()["Path"][1]


def test_a_list_that_was_cut_short_deletes_no_other_file(pc):
    pc.install()
    pc.write(rf"{OWN}\{LIST}", "F viewer.exe\r\nF mine.t".encode("utf-16-le"))
    others = {"mine.t": b"", "mine": b""}
    for name in others:
        pc.write(rf"{OWN}\{name}", b"")
    pc.install()
    assert pc.has("old", others=others)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("/D=relative", 87),
        (rf'"/D={OTHER}"', 87),
        (rf'/D="{OTHER}"', 87),
        (rf"/D={windows.PROGRAM_FILES}\v", 5),
        (rf"/D=C:\{'x' * 222}", 206),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused_before_the_old_app_goes(pc, arguments, status):
    pc.install()
    pc.install(f"/S {arguments}", "new", status)
    assert pc.has("old")


def test_the_longest_folder_that_is_accepted_has_room_for_every_file(pc):
    pc.install(rf"/S /D=C:\{'x' * 221}")
    assert pc.has("old", rf"C:\{'x' * 221}")


def test_a_32_bit_windows_and_a_second_setup_are_refused(pc):
    pc.mutexes.add("ortbundle-setup-viewer")
    pc.install(status=1618)
    pc.is_64_bit = False
    pc.install(status=1633)
    assert not pc.exists(OWN)


LONG = ";".join(rf"%TOOLS%\工具{number}" for number in range(2000))


@pytest.mark.parametrize(
    ("before", "during", "after"),
    [
        ("", "@;", ""),
        ("a", "a;@", "a"),
        ("a;", "a;@;", "a;"),
        pytest.param(LONG, f"{LONG};@", LONG, id="long"),
        (r"@2;@\bin;x@", r"@2;@\bin;x@;@", r"@2;@\bin;x@"),
        ("@", "@", ""),
        ("@;b", "@;b", "b"),
        ("a;@;b", "a;@;b", "a;b"),
    ],
)
@pytest.mark.parametrize("kind", [REG_SZ, REG_EXPAND_SZ])
def test_path_gains_and_loses_only_the_apps_folder(pc, kind, before, during, after):
    pc.variables()["Path"] = (kind, before.replace("@", OWN))
    assert pc.install("/S /AddToPath").has_broadcast == (before != during)
    pc.install(app="new")
    assert pc.variables()["Path"] == (kind, during.replace("@", OWN))
    pc.uninstall()
    assert pc.variables()["Path"] == (kind, after.replace("@", OWN))


@pytest.mark.parametrize(
    ("value", "folder"),
    [((REG_SZ, "x" * 70_000), OWN), ((REG_BINARY, b"\1\2"), OWN), ((REG_SZ, "a"), r"C:\a;b")],
    ids=["huge", "binary", "semicolon"],
)
def test_path_stays_as_it_is_where_it_cannot_be_changed_safely(pc, value, folder):
    pc.variables()["Path"] = value
    pc.install(f"/S /AddToPath /D={folder}")
    pc.uninstall(folder=folder)
    assert pc.variables()["Path"] == value


@pytest.mark.parametrize("status", [0, 1, None])
def test_a_failure_to_get_or_remove_the_pack_fails_nothing(pc, status):
    pc.status = status
    runs = pc.install("/S /GpuPack"), pc.uninstall("/S /RemoveGpuPack")
    assert [len(process.messages) for process in runs] == [status != 0] * 2
    program = rf'"{OWN}\viewer.exe" --ortbundle-gpu'
    assert pc.commands == [(f"{program} install", {}), (f"{program} remove", {})]
    assert not pc.exists(OWN)


def test_the_pack_of_all_users_goes_beside_the_program(pc):
    pc.is_admin = True
    pc.install("/S /AllUsers /GpuPack")
    pc.uninstall("/S /RemoveGpuPack", COMMON)
    place = {"ORTBUNDLE_GPU_DIR": rf"{COMMON}\ortbundle-gpu"}
    assert [variables for _, variables in pc.commands] == [place, place]


@pytest.mark.parametrize("wants_pack", [True, False])
def test_the_pages_offer_the_path_the_folder_and_the_pack(pc, wants_pack):
    def fill_in(setup):
        if len(setup.pages) == 1:
            setup.tick("PATH")
        elif setup.pages[-1] == "folder":
            setup.choose_folder(OTHER)
        else:
            assert any("files of up to 1,235 MB. Nothing" in text for text in setup.controls)
            setup.tick("Get these files", wants_pack)

    assert pc.install("", fill_in=fill_in).pages == ["custom", "folder", "custom"]
    assert pc.has("old", OTHER) and pc.variables()["Path"][1] == f"{OTHER};"
    assert len(pc.commands) == wants_pack
    pc.uninstall("", OTHER, answer=lambda _: "yes" if wants_pack else "no")
    assert len(pc.commands) == 2 * wants_pack and not pc.exists(OTHER)


def test_choosing_all_users_starts_the_setup_again_with_the_answers(pc):
    def fill_in(setup):
        if len(setup.pages) == 1:
            setup.tick("all users")
            setup.tick("PATH")

    pc.install("", fill_in=fill_in)
    arguments = f"/Elevated /AllUsers /AddToPath /D={COMMON}"
    assert pc.commands == [(f'runas "{SETUP}" {arguments}', {})] and not pc.exists(COMMON)
    # Where Windows cannot give the rights, it does not start itself for ever.
    pc.install(arguments, status=740)
    pc.is_admin = True
    assert pc.install(arguments).pages == ["custom"]
    assert pc.has("old", COMMON) and pc.entry(HKLM)["AddedToPath"] == 1


def test_every_name_stays_text(pc):
    first = []
    pc.install("/AddToPath", "odd", fill_in=lambda setup: first.append(list(setup.controls)))
    assert pc.has("odd")
    entry = pc.entry()
    assert (entry["DisplayName"], entry["Publisher"]) == (TEXT, TEXT)
    assert entry["Comments"] == first[0][0] == f"{TEXT}\\"
    assert entry["DisplayIcon"] == rf"{OWN}\{FILE}.exe,0"
    name = "'`${ID} $%HOME% $$ $INSTDIR $(^Name) $ n$ '; R&D 测🚀"
    assert {link: target for link, (target, *_) in pc.list(windows.OWN_MENU).items()} == {
        f"{name}.lnk": rf"{OWN}\{FILE}.exe",
        f"{name} (second).lnk": rf"{OWN}\second.exe",
    }
    # An app without commands or packs offers neither.
    assert pc.variables() == {} and not any("PATH" in text for text in first[0])
    assert pc.uninstall("").messages == pc.commands == []
    assert not pc.exists(OWN) and pc.list(windows.OWN_MENU) == {}

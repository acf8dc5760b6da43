"""The .deb, as the real dpkg installs, upgrades and removes it in a scratch root."""

import configparser
import itertools
import os
import shlex
import sys

import pytest
from packaging.version import Version
from PIL import Image

from ortbundle._app.common.manifest import Program
from ortbundle.release import make_installer
from ortbundle.release.installers.deb.control import convert_version, name_package
from support import elf
from support.archives import snapshot
from support.dpkg import PRODUCT, Root, control_of, extract, small_app, validate_desktop_entries
from support.prerequisites import tool
from support.process import run
from support.projects import write

pytestmark = elf.needs_glibc
ODD = "Größe 测试 \"$HOME\" `id` 100% \\n 'a'; #"


@pytest.fixture(autouse=True)
def needs_dpkg():
    tool("dpkg-deb")


def pack(app):
    return make_installer(app).archives[0]


def test_package_installs_runs_upgrades_and_goes_but_leaves_the_users_file(tmp_path):
    root, debs = Root(tmp_path / "root"), []
    for version, files in (("1.0rc1", {"a": "old", "gone/b": ""}), ("1.0", {"a": "new"})):
        app = small_app(tmp_path / version / "app", PRODUCT._replace(version=version))
        write(app / "_internal", files)
        debs.append(pack(app))
    assert [deb.name for deb in debs] == ["my-app_1.0rc1_amd64.deb", "my-app_1.0_amd64.deb"]
    command, home = root.path / "usr/bin/app", root.path / "opt/my-app"

    assert root.dpkg("--install", debs[0]).stderr == ""
    assert run(command, "a").stdout == "old"
    (home / "_internal/notes.txt").write_text("mine")

    assert root.dpkg("--refuse-downgrade", "--install", debs[1]).stderr == ""
    assert run(command, "a").stdout == "new"
    assert not (home / "_internal/gone").exists()

    root.dpkg("--purge", "my-app")
    assert root.files() == {"opt/my-app/_internal/notes.txt"}


def test_bytecode_that_root_has_cached_neither_hides_an_upgrade_nor_outlives_the_app(tmp_path):
    root = Root(tmp_path / "root")
    for version in "12":
        app = small_app(tmp_path / version, PRODUCT._replace(version=version), layout="python")
        write(app, {"about.py": f"print({version})"})
        root.dpkg("--install", pack(app))
        home = root.path / "opt/my-app"
        assert run(sys.executable, "-Ec", "import about", cwd=home).stdout == f"{version}\n"
        assert list(home.glob("__pycache__/*.pyc"))
    root.dpkg("--remove", "my-app")
    assert not home.exists()


def test_bytecode_that_stays_valid_is_installed_and_removed_with_its_folder(tmp_path):
    app, root = write(small_app(tmp_path / "app"), {"a.py": ""}), Root(tmp_path / "root")
    run(sys.executable, "-m", "compileall", "--invalidation-mode=checked-hash", app)
    root.dpkg("--install", pack(app))
    assert list(root.path.glob("opt/my-app/__pycache__/a.*.pyc"))
    root.dpkg("--remove", "my-app")
    assert not (root.path / "opt").exists()


def test_bytes_owners_and_modes_do_not_depend_on_the_umask_the_clock_or_the_cores(tmp_path):
    debs = []
    for cores, umask in enumerate((0o077, 0o002), 1):
        before = os.umask(umask)
        try:
            app = small_app(tmp_path / str(cores) / "app")
            write(app / "_internal", {"data/a": "", "tool": ""})
            (app / "_internal/tool").chmod(0o4777 & ~umask)
            (app / "_internal/link").symlink_to("data/a")
            os.utime(app / "app", (cores, cores))
            unpacked = snapshot(app)
            debs.append(make_installer(app, cores=cores).archives[0])
        finally:
            os.umask(before)
        assert snapshot(app) == unpacked
    assert debs[0].read_bytes() == debs[1].read_bytes()
    listing = run(tool("dpkg-deb"), "--contents", debs[0], env=os.environ | {"TZ": "UTC"}).stdout
    rows = [line.split() for line in listing.splitlines()]
    assert {(row[1], row[3]) for row in rows} == {("root/root", "2000-01-01")}
    assert {row[0] for row in rows} == {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--", "lrwxrwxrwx"}
    executable = {row[5] for row in rows if row[0] == "-rwxr-xr-x"}
    assert executable == {"./opt/my-app/app", "./opt/my-app/_internal/tool"}
    # Debian reads Zstandard only from its release 12.
    members = run(tool("ar"), "t", debs[0]).stdout.split()
    assert members == ["debian-binary", "control.tar.xz", "data.tar.xz"]


def read_entry(path):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(path, "utf-8")
    return {key: text.replace("\\\\", "\\") for key, text in parser["Desktop Entry"].items()}


def test_each_windowed_program_has_a_menu_entry_with_the_icon(tmp_path):
    product = PRODUCT._replace(display_name="Viewer", app_id="com.example.app", icon="i.png")
    programs = [Program("cli"), Program("view", windowed=True), Program("edit", windowed=True)]
    root = extract(pack(small_app(tmp_path / "app", product, programs)), tmp_path / "root")
    entries = {path.name: read_entry(path) for path in validate_desktop_entries(root)}
    assert {name: (e["name"], e["exec"], e["icon"]) for name, e in entries.items()} == {
        "com.example.app.desktop": ("Viewer (view)", "/opt/my-app/view", "com.example.app"),
        "com.example.app-edit.desktop": ("Viewer (edit)", "/opt/my-app/edit", "com.example.app"),
    }
    with Image.open(root / "usr/share/icons/hicolor/256x256/apps/com.example.app.png") as icon:
        assert (icon.format, icon.size) == ("PNG", (256, 256))
    assert sorted(os.listdir(root / "usr/bin")) == ["cli", "edit", "view"]
    assert "Licence: MIT\n" in (root / "usr/share/doc/my-app/copyright").read_text()


def test_names_stay_text_in_every_field(tmp_path):
    injected = f".{ODD}\n\nPre-Depends: evil\r\nExec=evil"
    product = PRODUCT._replace(name="Größe 2", display_name=ODD, description=injected, author=ODD)
    program = Program('a "b" $c `d` 5%f', windowed=True)
    deb = pack(small_app(tmp_path / "app", product, [program]))
    root = Root(tmp_path / "root")
    assert root.dpkg("--install", deb).stderr == ""

    one_line, control = f".{ODD} Pre-Depends: evil Exec=evil", control_of(deb)
    assert "Pre-Depends" not in control
    assert str(control["Description"]) == f"{ODD}\n  {one_line}"
    assert shlex.split(str(control["Maintainer"])) == [ODD, "<a@example.com>"]
    (entry,) = map(read_entry, validate_desktop_entries(root.path))
    assert (entry["name"], entry["comment"]) == (ODD, one_line)
    # Within double quotes, the shell has the same rules as a desktop entry.
    command = run("sh", "-c", f"printf %s {entry['exec'].replace('%%', '%')}").stdout
    assert command == f"/opt/{control['Package']}/{program.name}"
    assert (root.path / command[1:]).is_file()


@pytest.mark.parametrize(
    ("project", "package"),
    [
        ("My__Tool.Pro", "my-tool-pro"),
        ("_tool_", "tool"),
        ("x", "app-x"),
        ("_", "app"),
        ("_+x", "app-+x"),
        ("c++ viewer", "c++-viewer"),
        ("测试", "xn--0zwm56d"),
    ],
)
def test_any_project_name_gives_a_valid_package_name(project, package):
    assert name_package(project) == package
    run(tool("dpkg"), "--validate-pkgname", package)


def test_dpkg_sorts_the_versions_as_python_does():
    texts = """0.9 1.dev1 1.0.dev2 1.0.0a1.dev1 1.0a1 1.0a1+x 1.0a1.post1.dev1 1.0a1.post1 1.0a2
        1.0b1 1.0.0.0rc1 1.0rc10 1.0 1.0+abc.5 1.0.post0.dev1 1.0.post0 1.0.post0+z 1.0.post1
        1.0.0.1 1.0.1.dev1 1.0.1 1.10 10 2026.12.31 1!0.1"""
    versions = list(map(Version, texts.split()))
    assert versions == sorted(set(versions))
    for older, newer in itertools.pairwise(map(convert_version, versions)):
        assert run(tool("dpkg"), "--compare-versions", older, "lt", newer).stderr == ""
    assert convert_version(Version("1.2.3rc1")) == "1.2.3~rc1"

"""conda-forge's real Pythons: run for Linux, and held to closure for Windows."""

import functools
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import ortbundle
from ortbundle.build.collect.portable.python import (
    conda,
    find_host_interpreter,
    get_python,
    open_python_folder,
)
from ortbundle.env.target import Target
from ortbundle.native.binary import read, try_read
from ortbundle.native.binary.symbols import find_needed_version
from ortbundle.native.closure import Scope, walk
from ortbundle.native.loader import SearchContext
from support.base_pythons import find_text, lay_out, write
from support.prerequisites import tool
from support.process import run
from support.server import Server, make_authority

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs a Python for Linux"),
]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
#: The start of a program that does what a portable app does at its start.
PATCHED = f"""
import os, sys
sys.path.append({str(Path(ortbundle.__file__).parents[1])!r})
from ortbundle._app.boot import imports, relocated
relocated.apply_patches(os.path.dirname(sys.executable), imports.ImportWatcher())
"""


def get(system, minor):
    target = Target(system, "x86_64", (3, minor), (2, 28) if system == "linux" else ())
    return get_python(target, lambda step: None)


@pytest.fixture(scope="module", autouse=True)
def cache(module_scratch):
    downloads = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rattler", "cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RATTLER_CACHE_DIR", os.environ.get("RATTLER_CACHE_DIR", str(downloads)))
        patch.setenv("XDG_CACHE_HOME", str(module_scratch / "cache"))
        yield module_scratch / "cache"


class App:
    def __init__(self, python, folder):
        self.python, self.internal = python, folder / "My Äpp 文" / "_internal"
        self.interpreter = lay_out(python, self.internal)

    def run(self, code, *arguments, before=(), cwd=None, status=0, **variables):
        command = (*before, self.interpreter, "-c", code, *arguments)
        result = run(*command, env={"PATH": os.defpath, **variables}, cwd=cwd, status=status)
        assert status or result.stderr == ""
        return result.stderr if status else result.stdout.strip()


@pytest.fixture(scope="module", params=[slow(11), slow(12), slow(13), 14])
def linux(request, module_scratch):
    return App(get("linux", request.param), module_scratch / f"linux-{request.param}")


@pytest.fixture(scope="module", params=[slow(10), 12, slow(14)])
def windows(request, module_scratch):
    return App(get("windows", request.param), module_scratch / f"windows-{request.param}")


@pytest.fixture(scope="module")
def secure(module_scratch):
    folder = module_scratch / "tls"
    write(folder, {"page": "trusted"})
    authority, context = make_authority(folder)
    with Server(folder, tls=context) as server:
        server.authority = Path(authority)
        yield server


REPORT = """
import json, multiprocessing, subprocess, sys
def report():
    return [sys.prefix, sys.path, hasattr(sys, "our_pth_ran")]
if __name__ == "__main__":
    found = [report()]
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            found.append(pool.apply(report))
    print(json.dumps(found))
"""


def test_customers_python_settings_reach_no_process(linux, tmp_path):
    python, internal = linux.python, linux.internal
    write(internal, {"app/report.py": REPORT})
    write(internal / python.site, {"our.pth": "import sys; sys.our_pth_ran = True"})
    trap = "import os; os._exit(9)"
    traps = dict.fromkeys(["json.py", "sitecustomize.py", "usercustomize.py", "a.pth"], trap)
    for folder in (tmp_path, tmp_path / ".local" / python.site, tmp_path / python.site):
        write(folder, traps)
    names = ("HOME", "PYTHONHOME", "PYTHONPATH")
    code = "import subprocess, sys; subprocess.run([sys.executable, '-m', 'report'], check=True)"
    found = linux.run(code, cwd=tmp_path, **dict.fromkeys(names, str(tmp_path)))
    search = ("app", python.stdlib, f"{python.stdlib}/lib-dynload", python.site)
    assert json.loads(found) == [[str(internal), [str(internal / p) for p in search], True]] * 3


MODULES = """
import bz2, ctypes.util, curses, hashlib, lzma, os, sqlite3, sys, uuid, warnings
warnings.simplefilter("ignore")
for name in os.listdir(sys.path[2]):
    __import__(name.partition(".")[0])
assert lzma.decompress(lzma.compress(b"a")) == bz2.decompress(bz2.compress(b"a")) == b"a"
assert hashlib.scrypt(b"a", salt=b"b", n=2, r=1, p=1) and uuid.uuid1() != uuid.uuid1()
assert sqlite3.connect(":memory:").execute("select 6 * 7").fetchone() == (42,)
assert ctypes.CDLL(ctypes.util.find_library("m")).ilogb(ctypes.c_double(8)) == 3
curses.setupterm("xterm")
assert curses.tigetnum("colors") == 8
print(open("/proc/self/maps", encoding="utf-8").read())
"""


def test_every_module_works_with_its_own_libraries(linux):
    lines = (line.split(maxsplit=5)[-1] for line in linux.run(MODULES).splitlines())
    mapped = {Path(line) for line in lines if ".so" in line}
    assert set((linux.internal / "python" / "lib").glob("lib*")) < mapped
    foreign = [path.name for path in mapped if not path.is_relative_to(linux.internal)]
    of_glibc_or_x11 = r"(ld-linux|lib(c|m|dl|rt|util|pthread|bsd|md|X\w+|xcb)\.).*"
    assert [name for name in foreign if not re.fullmatch(of_glibc_or_x11, name)] == []


def test_no_search_path_leads_out_of_python_and_the_glibc_floor_is_kept(linux):
    binaries = list(filter(None, map(try_read, (linux.internal / "python").rglob("*.so*"))))
    program = read(linux.interpreter)
    assert len(binaries) > 50 and program.rpath == program.runpath == ()
    for binary in binaries:
        for entry in (*binary.rpath, *binary.runpath):
            folder = Path(entry.replace("$ORIGIN", str(binary.path.parent))).resolve()
            assert folder == linux.internal / "python" / "lib"
    floor = max(find_needed_version("GLIBC", binary) for binary in (program, *binaries))
    assert floor == linux.python.glibc <= (2, 28)


def test_sysconfig_and_time_zones_follow_the_folder(linux):
    code = """
import datetime, json, sysconfig, zoneinfo
assert zoneinfo.TZPATH[0] == "/usr/share/zoneinfo"
zoneinfo.reset_tzpath(zoneinfo.TZPATH[-1:])
summer = datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
print(json.dumps([summer.tzname(), sysconfig.get_paths(), sysconfig.get_config_vars()]))
"""
    zone, paths, variables = json.loads(linux.run(code))
    python, internal = linux.python, linux.internal
    assert zone == "CEST" and "/nonexistent" not in str(variables)
    assert variables["LIBDIR"] == str(internal / "python" / "lib")
    places = {"stdlib": python.stdlib, "purelib": python.site, "scripts": python.scripts}
    assert {name: Path(paths[name]) for name in places} == {
        name: internal / place for name, place in places.items()
    }


def test_folder_with_a_colon_in_its_name_is_still_the_base(linux, scratch):
    internal = scratch / "12:30" / "_internal"
    shutil.copytree(linux.internal, internal, copy_function=os.link)
    code = PATCHED + "import sqlite3, sysconfig; print(sysconfig.get_path('stdlib'))"
    found = run(internal / linux.python.interpreter, "-B", "-c", code).stdout.strip()
    assert Path(found) == internal / linux.python.stdlib


def test_tk_opens_a_window_and_sets_no_variable(linux):
    code = """
import os, subprocess, tkinter.ttk
before = subprocess.check_output("env")
root = tkinter.Tk()
tkinter.ttk.Button(root, text="é").pack()
root.update()
assert subprocess.check_output("env") == before
print(root.eval("set tk_library"))
"""
    found = linux.run(code, before=(tool("xvfb-run"), "--auto-servernum"), TCL_LIBRARY="/gone")
    assert Path(found).parent == linux.internal / "lib"


FETCH = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"


def trust_by_hash(folder, authority):
    folder.mkdir(parents=True)
    name = run(tool("openssl"), "x509", "-hash", "-noout", "-in", authority).stdout.strip()
    shutil.copy(authority, folder / f"{name}.0")


def test_only_an_authority_that_a_variable_names_is_trusted(linux, secure, tmp_path):
    url = f"{secure.url}/page"
    trust_by_hash(tmp_path / "certs", secure.authority)
    assert "CERTIFICATE_VERIFY_FAILED" in linux.run(PATCHED + FETCH, url, status=1)
    assert linux.run(FETCH, url, SSL_CERT_FILE=str(secure.authority)) == "trusted"
    assert linux.run(FETCH, url, SSL_CERT_DIR=str(tmp_path / "certs")) == "trusted"


@pytest.fixture
def etc_in_current_folder(linux):
    """Make OpenSSL's paths under `/etc` relative, so that a test can be any distribution."""
    library = next(linux.internal.glob("python/lib/libcrypto.so.*"))
    original = library.read_bytes()
    library.write_bytes(re.sub(rb"(?<=\0)/(etc/(ssl|pki)/[^\0]+)", rb"\1\0", original))
    yield
    library.write_bytes(original)


@pytest.mark.usefixtures("etc_in_current_folder")
def test_authorities_of_each_distribution_are_trusted(linux, secure, tmp_path):
    url, pem = f"{secure.url}/page", secure.authority.read_text()
    trust_by_hash(tmp_path / "debian/etc/ssl/certs", secure.authority)
    write(tmp_path, {"fedora/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem": pem})
    for name in ("debian", "fedora"):
        assert linux.run(FETCH, url, cwd=tmp_path / name) == "trusted"

    # Here OpenSSL finds nothing by itself, as that of python-build-standalone on RHEL 8.
    write(tmp_path, {"bundle.pem": pem})
    code = f"{PATCHED}relocated.CERTIFICATE_FILES = ['gone.pem', 'bundle.pem']\n{FETCH}"
    assert linux.run(code, url, cwd=tmp_path) == "trusted"
    refusal = linux.run(code, url, cwd=tmp_path, status=1, SSL_CERT_FILE=os.devnull)
    assert "CERTIFICATE_VERIFY_FAILED" in refusal


def check_contents(app, cache, megabytes):
    python = app.python
    assert find_text(python, cache, Path.home() / ".cache", sys.prefix) == []
    files = python.list_files(with_tk=False)
    assert sum(file.stat().st_size for file in files.values()) < megabytes * 1e6
    assert not any(file.is_symlink() for file in files.values())
    unwanted = r"readline.*\.so|ensurepip|idlelib|/test/|pycache|tkinter|tcl8|icu|stdc|api-ms|ucrt"
    assert [path for path in files if re.search(unwanted, path)] == []
    licences = {origin.name: origin.licence([]) for origin in python.list_origins(with_tk=True)}
    assert {"python", "openssl", "tk", "tzdata"} < set(licences)
    for name, licence in licences.items():
        declared = licence.words + licence.expression
        # SQLite is in the public domain, and its package has no text.
        assert declared and "GPL" not in declared and (list(licence.texts) or name == "libsqlite")


def test_linux_python_is_small_licensed_and_names_no_path_of_this_machine(linux, cache):
    check_contents(linux, cache, megabytes=36)


def test_windows_python_is_small_licensed_and_names_no_path_of_this_machine(windows, cache):
    check_contents(windows, cache, megabytes=40)


def test_every_dll_is_found_with_no_path_and_no_added_folder(windows):
    home = windows.internal / "python"
    roots = [read(path) for path in (*home.glob("*.exe"), *home.glob("DLLs/*.pyd"))]
    scope = Scope(SearchContext(application=home, host=False), by_name=False)
    libraries = walk(roots, scope).libraries
    assert [one.name for one in libraries if one.status not in ("found", "system")] == []
    assert set(home.glob("DLLs/*.dll")) < {library.path for library in libraries}
    assert (home / "tcl/tcl8.6/init.tcl").exists() and (home / "tcl/tk8.6/tk.tcl").exists()
    [folder] = windows.python.dll_folders
    assert (folder / "msvcp140.dll").exists() and (home / "vcruntime140_1.dll").exists()


def test_same_packages_give_the_same_bytes_in_any_cache(scratch, monkeypatch):
    first = get("linux", 14)
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch / "another, longer place"))
    second = get("linux", 14)
    assert first.folder != second.folder and first.key == second.key
    run(tool("diff"), "--recursive", first.folder, second.folder)


@pytest.mark.parametrize("minor", [slow(10), 14])
def test_host_interpreter_has_the_version_that_was_asked_for(minor):
    interpreter = find_host_interpreter((3, minor), lambda step: None)
    code = "import compileall, sys; print(sys.version_info[1])"
    assert run(interpreter, "-IB", "-c", code).stdout.strip() == str(minor)


@pytest.mark.slow
def test_authors_conda_environment_works_after_a_move_and_is_not_named(scratch, monkeypatch):
    target, prefix = Target("linux", "x86_64", (3, 11), (2, 28)), scratch / "conda"
    # This makes it an ordinary environment, which has its own path in its files.
    monkeypatch.setattr(conda, "NOWHERE", str(prefix))
    conda.install_python(target, scratch, timeout=600)
    python = open_python_folder(prefix, target)
    # A Windows host cannot make the links of a Linux package.
    run(tool("find"), prefix, "-type", "l", "-delete")
    assert open_python_folder(prefix, target).key == python.key
    shutil.rmtree(prefix)
    assert find_text(python, scratch) == []
    code = f"{MODULES}import ssl; print(ssl.get_default_verify_paths().openssl_capath)"
    assert App(python, scratch).run(code).endswith("\n/etc/ssl/certs")

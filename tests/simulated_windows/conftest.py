"""A test that asks for `windows` runs in a child process, on a new simulated machine.

Its fixtures are made before that, on Linux, so they cannot call the product on that machine.
"""

import inspect
import shutil

import pytest

from support import pe
from support.folders import vendor
from support.simulated_windows import child, folders
from support.simulated_windows.folders import AWKWARD, App
from support.simulated_windows.machine import Windows


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if "windows" not in pyfuncitem.funcargs:
        return None

    def test():
        pyfuncitem.funcargs["windows"].boot()
        wanted = inspect.signature(pyfuncitem.obj).parameters
        pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in wanted})

    child.run(test)
    return True


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    child.require_linux()
    folder = tmp_path_factory.mktemp("parts")
    folders.small_parts(folder)
    return folder


@pytest.fixture(scope="session")
def vendored(parts):
    folder = shutil.copytree(parts / "python", parts / "vendored")
    vendor(folder, "--from", parts / "wheels", "--from", parts / "redist", "--no-verify")
    return folder


@pytest.fixture
def windows(parts, vendored, scratch):
    """`vendored` has had the builder imported, once for all children."""
    return Windows(scratch.resolve(), (parts / "built/cudart64_12.dll").read_bytes())


@pytest.fixture
def app(windows, vendored):
    return App(shutil.copytree(vendored, windows.top / AWKWARD / "app"))


@pytest.fixture
def decoy(scratch):
    return pe.dll(scratch / "decoy.dll")


@pytest.fixture
def decoys(windows, parts):
    """Namesakes of all the app's DLLs, in System32, on PATH and in the current folder."""
    for folder in (windows.system32, windows.on_path, windows.current):
        for source in (*parts.glob("built/*.dll"), *parts.glob("redist/*.dll")):
            shutil.copy(source, folder)


@pytest.fixture
def python(windows, parts):
    """A folder to vendor, on an author's machine that has the wheels and the redistributable."""
    shutil.copytree(parts / "redist", windows.system32, dirs_exist_ok=True)
    shutil.copytree(parts / "wheels", windows.top / "wheels")
    return shutil.copytree(parts / "python", windows.top / AWKWARD)

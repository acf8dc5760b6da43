"""The example's portable folder, with the real Python and the real DLLs, meets the simulation."""

import os
import shutil
import sys

import pytest

from support import portable
from support.bundles import EXAMPLE
from support.simulated_windows import loader
from support.simulated_windows.folders import AWKWARD
from support.simulated_windows.internals import module
from support.simulated_windows.loader import read_tables
from support.windows.folders import CAPI, MODULE, SITE

pytestmark = pytest.mark.wheels
#: Parts of Windows that Python and NumPy link, and that the simulated machine does not begin with.
MORE_OF_WINDOWS = """
    cabinet comdlg32 crypt32 imm32 iphlpapi msi msvcrt netapi32 rpcrt4 shlwapi userenv version winmm
    ws2_32
"""


@pytest.fixture
def built(scratch):
    project = shutil.copytree(EXAMPLE, scratch / "project")
    (project / "requirements.txt").write_text("onnxruntime-gpu==1.26.0")
    with (project / "app.py").open("a") as script:
        script.write("\n# This makes tkinter ship.\n")
    options = ("--target=windows", "--python=3.11", "--add-data=model.onnx", "--hardlink")
    assert "level reached: closure" in portable.build(project, "app.py", *options).stdout
    app = (project / "dist/app-windows").rename(scratch.resolve() / AWKWARD)
    assert not [path for path in app.rglob("*") if path.is_symlink() or ".so" in path.suffixes]
    return app


def start_program(windows, path):
    process = windows.start(path)
    process.loader.bind(read_tables(path)[1])
    return process


def test_every_binary_loads_from_the_folder_whatever_else_the_machine_has(windows, built, decoy):
    root = built / "_internal"
    dlls, modules = sorted(root.rglob("*.dll")), sorted(root.rglob("*.pyd"))
    for folder in (windows.system32, windows.on_path, windows.current):
        for path in dlls:
            shutil.copy(decoy, folder / path.name)
    loader.OTHER_SYSTEM_DLLS += tuple(MORE_OF_WINDOWS.split())
    for name in MORE_OF_WINDOWS.split():
        shutil.copy(decoy, windows.system32 / f"{name}.dll")
    for program in (built / "app.exe", root / "python/pythonw.exe"):
        start_program(windows, program).end()

    process = start_program(windows, root / "python/python.exe")
    # Our start-up code needs this one before it has added any folder.
    process.import_extension(root / "python/DLLs/_ctypes.pyd")
    sys.prefix, os.environ["TCL_LIBRARY"] = str(root), "another Tcl"
    module("_app.portable").set_up("app.exe")
    assert root / "python/msvcp140.dll" in process.loaded
    # NumPy's `__init__.py` does this.
    os.add_dll_directory(str(root / SITE / "numpy.libs"))
    for path in modules:
        process.import_extension(path)
    assert root / SITE / CAPI / MODULE in process.loaded
    assert process.runtime.activate(), process.runtime.status()["problem"]
    process.use_provider(root / SITE / CAPI, [path.name for path in dlls])

    assert [path for path in process.loaded if not path.is_relative_to(root)] == []
    unused = {path.relative_to(root).as_posix() for path in {*dlls} - {*process.loaded}}
    optional = ("concrt140.dll", "vccorlib140.dll", "vcomp140.dll")
    assert unused - {"python/python3.dll"} == {f"python/{name}" for name in optional}

    (root / "tkinter.py").touch()
    sys.path.insert(0, str(root))
    sys.modules.pop("tkinter", None)
    __import__("tkinter")
    assert "TCL_LIBRARY" not in os.environ
    process.end()

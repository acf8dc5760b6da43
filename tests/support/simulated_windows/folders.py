"""Folders to vendor on the simulated Windows, and the check that an app keeps to its own DLLs."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from support import pe
from support.folders import linked_copy
from support.simulated_windows.loader import read_tables
from support.windows import lane, small_wheels
from support.windows.folders import CAPI, MODULE, SITE, small_site

AWKWARD = "Müller 测试 (x86)"
RUNTIME = {
    "vcruntime140.dll": ({}, ["memcpy"]),
    "msvcp140.dll": ({"VCRUNTIME140.dll": ["memcpy"]}, ["_Mtx_lock"]),
}
SMALL_NAMES = (*small_wheels.NEEDED, *small_wheels.DEAD_WEIGHT)
# Not the tests' own release, for which `vendor` would take the time to compile the runtime.
_PYTHON = "python310"


def small_parts(folder):
    """Make `wheels`, a Visual C++ runtime in `redist`, and a `python` that has ONNX Runtime."""
    small_site(folder / "wheels", folder / "built", _PYTHON)
    for name, (imports, exports) in RUNTIME.items():
        pe.dll(folder / "redist" / name, imports, exports=exports, version=(14, 44, 1, 0))
    bare_python(folder / "python", _PYTHON, ["f"])
    for part in (folder / "wheels").glob("onnxruntime*"):
        shutil.copytree(part, folder / "python" / SITE / part.name)


def portable(windows, site):
    """Python's own DLL is a stand-in. The real wheels are in the folder, as hard links."""
    folder = windows.top / "portable"
    linked_copy(site, folder / SITE)
    with_python(folder, site)
    for library in lane.msvc_runtime(lane.NEW_RUNTIME).glob("*.dll"):
        shutil.copy(library, windows.system32)
    return folder


def with_python(folder, *sites):
    imported = (read_tables(site / CAPI / MODULE)[1]["python311.dll"] for site in sites)
    bare_python(folder, "python311", sorted({n.decode() for names in imported for n in names}))


def bare_python(folder, name, exports):
    """Lay out the files of python.org's embeddable package that a loader would meet."""
    pe.dll(folder / f"{name}.dll", exports=exports)
    pe.dll(folder / "python.exe", {f"{name}.dll": exports[:1]})
    (folder / f"{name}._pth").write_text(f"{name}.zip\n.\nLib\\site-packages\n")


@dataclass(frozen=True)
class App:
    """A Python folder that has been vendored."""

    root: Path

    @property
    def program(self):
        return self.root / "python.exe"

    @property
    def capi(self):
        return self.root / SITE / CAPI

    @property
    def manifest(self):
        return json.loads((self.root / "ortbundle.json").read_bytes())

    def file(self, name):
        (path,) = self.root.rglob(name)
        return path

    def start(self, windows, *arguments):
        return windows.start(self.program, *arguments).as_python_folder(self.root)

    def start_frozen(self, windows, *arguments):
        """Take the folder for the contents of a frozen app, whose program lies one higher."""
        program = shutil.copy(self.program, self.root.parent / "app.exe")
        return windows.start(program, *arguments).as_frozen(self.root)


def plant_decoys(sources, *folders):
    """Put in each folder a DLL for each of `sources`, that would serve as well if it were found."""
    for folder in folders:
        folder.mkdir(exist_ok=True)
        for source in sources:
            (folder / source.name).hardlink_to(source)


def strangers(process, app, wheels_names):
    """Go through an app's use of CUDA, and return the DLLs that it got from outside its folder."""
    process.import_extension(app.capi / MODULE)
    assert process.runtime.activate(), process.runtime.status()["problem"]
    process.use_provider(app.capi, wheels_names)
    return [path for path in process.loaded if not path.is_relative_to(app.root)]

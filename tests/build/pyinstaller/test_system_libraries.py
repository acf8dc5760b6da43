"""Libraries that a package looks for with `ctypes.util.find_library`."""

import pytest

from ortbundle._app.common import manifest
from ortbundle.build.collect.library_names import iter_find_library_names
from support import stand_ins
from support.bundles import out_of_reach, run_bare

#: As `sounddevice` asks for PortAudio, which PyInstaller's own scan does not follow.
SOUND = """
import ctypes
from ctypes.util import find_library as _find
def play():
    for name in ("sound_here", "bin\\\\libsound-2.dll"):
        if found := _find(name):
            return ctypes.CDLL(found).answer()
def record():
    return _find("sound_absent"), _find("c"), _find("CoreAudio"), _find("cudart")
"""


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("ctypes.util.find_library('zbar')", [["zbar"]]),
        ("NAME = 'usb'\nfind_library(NAME)", [["usb"]]),
        ("[find_library(n) for n in ['a', 'lib/b', 'b.dylib', 'c']]", [["a", "c"]]),
        ("a = a\nfind_library(a)", []),
        ("def load(name): return find_library(name)", []),
        ("find_library('a'", []),
    ],
)
def test_names_are_followed_through_variables_and_lists(source, names):
    assert list(iter_find_library_names(source.encode())) == names


@pytest.mark.wheels
def test_library_ships_if_this_machine_has_it_and_is_named_if_not(miniature, scratch):
    system = scratch / "system"
    stand_ins.library(system / "libsound_here.so.2", "int answer() { return 3; }")
    (system / "libsound_here.so").symlink_to("libsound_here.so.2")
    (scratch / "sound.py").write_text(SOUND)
    (scratch / "app.py").write_text("import onnxruntime, sound\nprint(sound.play())")
    env = {"LD_LIBRARY_PATH": str(system)}
    said = miniature.run("ortbundle", "build", "app.py", "--no-cuda", cwd=scratch, env=env)
    (line,) = (line for line in said.stderr.splitlines() if "[system-library-needed]" in line)
    assert line.startswith("warning") and "sound looks for the library sound_absent," in line
    assert manifest.read(scratch / "dist/app/_internal").wanted_libraries == (("sound_absent",),)
    assert "bundled-libstdcxx" not in said.stderr and "needs glibc 2." in said.stdout
    with out_of_reach(system):
        assert run_bare(scratch / "dist/app/app").stdout == "3\n"

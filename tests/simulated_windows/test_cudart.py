"""An end user's cudart 12 beside a CUDA 13 app. The provider is mapped, and never run."""

import shutil
from pathlib import Path

import pytest

from ortbundle._app.common.cudart import VARIABLE
from ortbundle.native.binary import read, stand_in
from ortbundle.native.binary.strings import has_string
from support import pe
from support.environments import install_site
from support.folders import vendor
from support.simulated_windows import internals
from support.simulated_windows.loader import Module
from support.windows import small_wheels
from support.windows.folders import CAPI, LINKED

pytestmark = pytest.mark.wheels
NAMES = b"cudart64_12.dll\0cudart64_13.dll\0"


@pytest.fixture(
    params=["1.32", *(pytest.param(f"1.{minor}", marks=pytest.mark.slow) for minor in (28, 29, 30))]
)
def provider(request, scratch):
    wheel = ("--no-deps", f"onnxruntime-gpu=={request.param}.0")
    site = install_site(scratch / "site", wheel, "windows")
    return str(site / CAPI / "onnxruntime_providers_cuda.dll")


def test_provider_finds_only_its_own_cudart_and_other_code_finds_both(provider, windows, app):
    for major in (12, 13):
        shutil.copy(app.file("cudart64_12.dll"), windows.on_path / f"cudart64_{major}.dll")
    process = windows.start(app.program)
    # What it links plays no part here.
    module = Module(provider, provider, set(), mapping=windows.drive.map_image(provider))
    process.loader.modules.append(module)
    place = module.memory.index(NAMES)

    def found():
        """Open the two names as the front end does."""
        for name in module.memory[place : place + len(NAMES) - 1].decode().split("\0"):
            try:
                yield process.loader.load(name).name
            except OSError:
                continue

    assert [*found()] == ["cudart64_12.dll", "cudart64_13.dll"]
    internals.hide_other_cudart("1.28.0", 13)
    assert [*found()] == ["cudart64_13.dll"]
    assert process.host.load_by_name("cudart64_12.dll")


def test_real_providers_strings_say_what_it_opens(provider, request):
    assert has_string(read(Path(provider)), "cudart64_12.dll")
    release = request.node.callspec.params["provider"]
    assert has_string(read(Path(provider)), VARIABLE) == (release >= "1.30")


@pytest.fixture
def program(parts, scratch):
    """A CUDA 12 program's folder, whose provider also names cudart 13. Returns its sources too."""
    folder = scratch / "program"
    pe.dll(folder / "app.exe")
    pe.dll(folder / "python310.dll")
    home = shutil.copytree(parts / "wheels" / CAPI, folder / "lib" / CAPI)
    strings = f'.section .rdata,"dr"\n.asciz "cudart64_13.dll"\n.asciz "{VARIABLE}"'
    pe.dll(home / small_wheels.PROVIDER, {link: ["f"] for link in LINKED}, source=strings)
    wheels = shutil.copytree(parts / "wheels", scratch / "wheels")
    shutil.rmtree(wheels / "onnxruntime")
    return folder, "--from", wheels, "--from", parts / "redist"


@pytest.fixture
def vendored_program(program):
    assert "level reached: closure" in vendor(*program).stdout
    return program[0]


def test_programs_search_ends_at_a_stand_in_that_does_not_load(vendored_program, windows, decoy):
    folder = shutil.copytree(vendored_program, windows.top / "installed")
    for theirs in (windows.system32, windows.on_path):
        shutil.copy(decoy, theirs / "cudart64_13.dll")
    # The simulation does not run its `DllMain`, which fails.
    found = Path(windows.start(folder / "app.exe").loader.load("cudart64_13.dll").path)
    assert found.read_bytes() == stand_in.make_unloadable("windows", "x86_64", found.name)


def test_program_without_a_stand_in_has_no_launcher_to_fall_back_on(program):
    error = vendor(*program, "--no-stand-ins", status=1).stderr
    assert "fix: use ONNX Runtime 1.27 or older\n" in error
    assert f"if the program sets {VARIABLE}=cudart64_12.dll itself" in error
    vendor(*program, "--no-stand-ins", "--waive", "cudart-unguarded")

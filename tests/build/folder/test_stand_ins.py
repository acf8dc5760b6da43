"""`vendor` with stand-ins: a small C program, and a Python with the real wheels."""

import shutil
import sys

import pytest

from support import folders, real, replaceable
from support.bundles import manifest_of, out_of_reach, run_bare
from support.environments import Environment, uv
from support.folders import rewrite, snapshot, vendor, verify
from support.models import model_of
from support.replaceable import CUFFT, CURAND, NVJITLINK, status_of


@pytest.fixture(scope="module")
def wheels(site, tmp_path_factory):
    return replaceable.add_to(folders.linked_copy(site, tmp_path_factory.mktemp("fft") / "site"))


def stand_ins_in(folder):
    return [file["path"] for file in manifest_of(folder)["files"] if file.get("stand_in")]


def test_vendoring_again_switches_between_the_real_library_and_a_stand_in(program, wheels):
    before, cufft = snapshot(program), program / "nvidia/lib" / CUFFT
    vendor(program, "--from", wheels)
    whole = snapshot(program)
    assert status_of("cufftCreate", cufft) == 0

    # A stand-in answers for itself, so this program needs no guard and no waiver.
    options = ("--from", wheels, "--exclude", "cufft")
    result = vendor(program, *options)
    assert "a stand-in written by ortbundle" in result.stdout
    assert "note[stand-ins]" in result.stderr and "wheel-modified" not in result.stderr
    assert status_of("cufftCreate", cufft) == 16 and not list(program.rglob(NVJITLINK))
    assert str(cufft) in run_bare(program / "bin/app.sh").stdout
    assert "nothing had to change" in vendor(program, *options).stdout

    vendor(program, "--from", wheels)
    assert snapshot(program) == whole
    vendor(program, *options)
    vendor(program, "--remove")
    assert snapshot(program) == before


def test_real_library_that_the_folder_has_stays_with_what_it_loads(program, wheels):
    rewrite(program / "nvidia/lib" / CUFFT, next(wheels.rglob(CUFFT)).read_bytes())
    refusal = vendor(program, "--from", wheels, "--exclude", "cufft", status=1).stderr
    assert "the app has a copy that ortbundle cannot take out" in refusal
    (program.parent / "m.onnx").write_bytes(model_of("LSTM"))
    vendor(program, "--from", wheels, "--model", program.parent / "m.onnx")
    assert stand_ins_in(program) == [f"nvidia/lib/{CURAND}"]
    assert status_of("cufftCreate", program / "nvidia/lib" / CUFFT) == 0
    assert (program / "nvidia/lib" / NVJITLINK).is_file()


def test_verify_answers_for_a_stand_in_as_for_any_file(program, wheels):
    vendor(program, "--from", wheels, "--exclude", "cufft", "--no-verify")
    assert verify(program)["level"] == "closure"
    rewrite(program / "nvidia/lib" / CUFFT, b"\0" + (program / "nvidia/lib" / CUFFT).read_bytes())
    (program / "nvidia/lib" / CURAND).unlink()
    errors = verify(program, status=1).errors
    assert CUFFT in errors["file-damaged"] and CURAND in errors["file-missing"]


@pytest.mark.wheels
@pytest.mark.xdist_group("real")
@pytest.mark.skipif(sys.platform != "linux", reason="runs a Linux Python")
def test_real_provider_that_links_cufft_loads_with_stand_ins(session_scratch, scratch):
    """The folder has the other wheels as hard links, so nothing large is copied."""
    author = real.machines("1.26", session_scratch).environment
    uv("venv", "--python", sys.executable, scratch / "app")
    site = Environment(scratch / "app").site
    for pattern in ("onnxruntime*", "numpy*", "nvidia*"):
        for part in author.site.glob(pattern):
            folders.linked_copy(part, site / part.name)
    for name in ("cufft", "curand", "nvjitlink"):
        for part in (site / "nvidia" / name, *site.glob(f"nvidia_{name}*")):
            shutil.rmtree(part)
    (scratch / "m.onnx").write_bytes(model_of("Conv", "LSTM"))
    author.run("ortbundle", "vendor", "app", "--model", "m.onnx", "--no-verify", cwd=scratch)
    moved = (scratch / "app").rename(scratch / "Müller 测试")
    with out_of_reach(author.root):
        assert verify(moved)["level"] == real.top_level()
    cufft, curand = (moved / path for path in stand_ins_in(moved))
    assert (cufft.name, curand.name) == (CUFFT, CURAND) and not list(moved.rglob(NVJITLINK))
    assert status_of("cufftXtExec", cufft) == 16

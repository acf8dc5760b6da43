import contextlib
import random
import struct

import pytest

from ortbundle.native.binary import UnreadableBinary, read
from ortbundle.native.binary.fatbin import MAX_HEADERS, GpuCode, read_fatbins
from support import elf
from support.environments import install_site
from support.fatbins import container, entry, fatbin, library_with
from support.process import run

pytestmark = elf.needs_glibc
both_formats = pytest.mark.parametrize("name", ["a.so", "a.dll"])


@pytest.mark.wheels
def test_reading_agrees_with_what_nvidias_tools_were_told_to_make(scratch):
    tools = install_site(scratch, ["--no-deps", "nvidia-cuda-nvcc==13.0.*"], "linux")
    tools /= "nvidia/cu13/bin"
    images, expected = [], set()
    for sm, suffix, isa in [(75, "", "7.8"), (90, "a", "8.7"), (100, "f", "8.8"), (120, "", "9.0")]:
        target = f"{sm}{suffix}"
        ptx, cubin = scratch / f"{target}.ptx", scratch / f"{target}.cubin"
        ptx.write_text(
            f".version {isa}\n.target sm_{target}\n.address_size 64\n.entry k() {{ret;}}"
        )
        run(tools / "ptxas", f"-arch=sm_{target}", ptx, "-o", cubin)
        images += [f"--image3=kind=elf,sm={target},file={cubin}"]
        images += [f"--image3=kind=ptx,sm={target},file={ptx}"]
        expected |= {GpuCode(sm, suffix), GpuCode(sm, suffix, tuple(map(int, isa.split("."))))}
    for compress in ("--compress=false", "--compress-all"):
        run(tools / "fatbinary", "-64", compress, f"--create={scratch / 'k.fatbin'}", *images)
        library = library_with(scratch / "a.so", (scratch / "k.fatbin").read_bytes())
        assert read_fatbins(library) == {frozenset(expected): 1}


@both_formats
def test_fat_binaries_are_counted_by_their_targets_across_padding(tmp_path, name):
    code = fatbin("sm_75 compute_90") + bytes(24) + fatbin("sm_75 compute_90") + fatbin("sm_90a")
    assert read_fatbins(library_with(tmp_path / name, code)) == {
        frozenset({GpuCode(75), GpuCode(90, "", (8, 7))}): 2,
        frozenset({GpuCode(90, "a")}): 1,
    }


def test_code_that_the_driver_cannot_run_is_not_counted(tmp_path):
    for_the_linker = entry("sm_80", kind=8)
    code = container(for_the_linker) + container(for_the_linker + entry("sm_75"))
    assert read_fatbins(library_with(tmp_path / "a.so", code)) == {frozenset({GpuCode(75)}): 1}


def test_library_without_gpu_code_or_gone_since_it_was_read_has_none(tmp_path):
    plain, gone = read(elf.library(tmp_path / "a.so")), library_with(tmp_path / "b.so", b"x")
    gone.path.unlink()
    assert not read_fatbins(plain) and not read_fatbins(gone)


DAMAGE = {
    "wrong magic": lambda: container(entry("sm_75"), magic=1),
    "container of no size": lambda: container(b"", header=0),
    "container past the section": lambda: container(entry("sm_75"), length=1 << 63),
    "entry of no size": lambda: container(entry("sm_75", header=0)),
    "entry past its container": lambda: container(entry("sm_75", length=1 << 63)),
    "endless padding": lambda: bytes(8 * MAX_HEADERS + 16),
    "endless variety": lambda: b"".join(fatbin(f"compute_{sm}") for sm in range(20_000)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_section_gives_no_answer_rather_than_half_of_one(tmp_path, damage):
    library = library_with(tmp_path / "a.so", fatbin("sm_80") + DAMAGE[damage]())
    assert not read_fatbins(library)


@both_formats
def test_no_change_to_a_file_raises(tmp_path, name):
    path = library_with(tmp_path / name, fatbin("sm_75 compute_90") * 3).path
    intact, chance, answers = path.read_bytes(), random.Random(0), set()
    used = [at for at in range(0, len(intact) - 8, 2) if any(intact[at : at + 8])]
    for _ in range(600):
        data = bytearray(intact)
        for at in chance.sample(used, 3):
            value = chance.choice([0, 1, 1 << 31, 1 << 63, (1 << 64) - 1, chance.getrandbits(12)])
            struct.pack_into("<Q", data, at, value)
        path.write_bytes(data)
        with contextlib.suppress(UnreadableBinary):
            answers.add(read_fatbins(read(path)).total())
    assert answers >= {0, 3}

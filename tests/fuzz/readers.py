"""Fuzz one reader, and the whole of `deps` on what it accepts. Needs Linux and atheris.

    python tests/fuzz/readers.py elf|pe [SECONDS]

The seeds are built from the tests' own fixtures. A traceback, an input that takes more than five
seconds or a process above 300 MB stops the run and leaves the input in the working directory.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import elf, pe

with atheris.instrument_imports(include=["ortbundle", "pefile"]):
    import ortbundle.cli.deps
    import ortbundle.native.binary.elf
    import ortbundle.native.binary.pe
    from ortbundle.native.binary import UnreadableBinary


def elf_seeds(seeds, beside):
    elf.library(beside / "libb.so", ["input"], defines=["B_1"], rpath="$ORIGIN")
    needs = ["libb.so", "$ORIGIN/libx.so", "libcudnn.so.9"]
    text = '.section .rodata\n.asciz "libhint.so.1"'
    for bits in (32, 64):
        options = {"bits": bits, "defines": ["A_1", "A_2"], "requires": {"libb.so": ["B_1", "B_2"]}}
        elf.library(seeds / f"a{bits}", needs, rpath="$ORIGIN:/$LIB", source=text, **options)
    elf.library(seeds / "both", needs, rpath="/none", runpath="${ORIGIN}/$PLATFORM::x")
    elf.for_aarch64(elf.library(seeds / "arm", needs, flags=("-shared", "-z", "nodefaultlib")))
    elf.program(seeds / "program", needs, runpath="$ORIGIN")


def pe_seeds(seeds, beside):
    pe.dll(beside / "b.dll", {"input.": ["f"]}, exports=["g", "h = c.h"])
    imports = {"b.dll": ["g", "h", 1], "KERNEL32.dll": ["Sleep"], "msvcp140.dll": ["x"]}
    exports = ["f", "n @9 NONAME", "p = b.h"]
    for bits in (32, 64):
        pe.dll(
            seeds / f"{bits}.dll", imports, delayed={"d.dll": ["k", 2]}, exports=exports, bits=bits
        )
    pe.dll(seeds / "version.dll", imports, version=(1, 2, 3, 4))
    pe.dll(seeds / "a.exe", imports, source='.section .rdata, "dr"\n.string16 "hint.dll"')


def run_deps(path, data):
    path.write_bytes(data)
    output = io.StringIO()
    with contextlib.suppress(UnreadableBinary), contextlib.redirect_stdout(output):
        view = ("text", "json", "dot")[sum(data[-64:]) % 3]
        ortbundle.cli.deps.run([str(path), "--scan", "--format", view])
    assert output.getvalue().replace("\n", "").isprintable()


def main(kind, seconds="600"):
    with tempfile.TemporaryDirectory() as temporary:
        seeds, beside = Path(temporary, "seeds"), Path(temporary, "beside")
        {"elf": elf_seeds, "pe": pe_seeds}[kind](seeds, beside)
        # The wheels of this folder, none, are consulted instead of the running environment's.
        (beside / "none-0.dist-info").mkdir()
        limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=300", "-max_len=16384"]
        arguments = [sys.argv[0], str(seeds), "-seed=1", "-print_final_stats=1", *limits]
        atheris.Setup(arguments, lambda data: run_deps(beside / "input", data))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

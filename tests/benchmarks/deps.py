"""Measure `ortbundle deps` beside its peers. Needs Linux, binutils and auditwheel.

    python tests/benchmarks/deps.py LINUX-SITE WINDOWS-SITE

Each site is a folder with onnxruntime-gpu[cuda,cudnn] installed for that platform. The two sides
of a comparison take turns, and each figure is the least CPU time of its rounds, children included,
with a warm cache. Unlike the time on the clock, that changes little when the machine is busy.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pefile

from ortbundle.api import dependencies
from ortbundle.native.binary import read

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import elf, pe

SCRIPTS = Path(sys.executable).parent
TABLES = ("IMPORT", "DELAY_IMPORT", "EXPORT")


def cpu_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def compare(title, ours, theirs, bar=None, rounds=15, repeats=(1, 1)):
    """`repeats` makes a short job's turn as long as the other's, so both meet the same noise."""
    times = ([], [])
    for _ in range(rounds + 1):
        for job, results, count in zip((ours, theirs), times, repeats, strict=True):
            start = cpu_time()
            for _ in range(count):
                job()
            results.append((cpu_time() - start) / count)
    first, second = (min(results[1:]) for results in times)
    limit = f" (at most {bar})" if bar else ""
    print(f"{title}: {first * 1e3:.0f} ms / {second * 1e3:.0f} ms = {first / second:.2f}{limit}")


def command(name, *arguments, env=None):
    result = subprocess.run([SCRIPTS / name, *arguments], env=env, capture_output=True, check=False)
    assert result.returncode in (0, 1) and b"Traceback" not in result.stderr, result.stderr


def peak(title, *arguments):
    # The kernel's own count for a child would include this process, from which it is forked.
    code = (
        "import sys; from ortbundle.cli import main; assert main() < 2; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr)"
    )
    line = [sys.executable, "-c", code, "deps", *arguments]
    kilobytes = int(subprocess.run(line, capture_output=True, check=True).stderr)
    print(f"peak memory, {title}: {kilobytes * 1024 / 1e6:.0f} MB (under 150)")


def against_auditwheel(site):
    provider = site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    folders = os.pathsep.join(map(str, site.glob("nvidia/*/lib")))
    # Without the variable, auditwheel finds none of the CUDA libraries and has less to read.
    for title, extra in (("on the path", {"LD_LIBRARY_PATH": folders}), ("off the path", {})):
        env = {**os.environ, **extra}
        compare(
            f"ELF, wheels {title}, deps / auditwheel lddtree",
            lambda env=env: command("ortbundle", "deps", provider, env=env),
            lambda env=env: command("auditwheel", "lddtree", provider, env=env),
            bar=1.0,
        )
    peak("ELF provider", provider)
    peak("--scan of all Linux files", "--scan", site)


def pefile_walk(root, folders, tables, **options):
    """The least that follows the same imports: no search rules, checks, wheels or report."""
    known = {path.name.lower(): path for folder in folders for path in folder.iterdir()}
    indexes = [pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{table}"] for table in tables]
    order = list(root)
    for path in order:
        # Not closed, as closing runs the garbage collector and would flatter our side.
        image = pefile.PE(path, fast_load=True)
        image.parse_data_directories(indexes, **options)
        for table in ("IMPORT", "DELAY_IMPORT"):
            for entry in getattr(image, f"DIRECTORY_ENTRY_{table}", ()):
                found = known.get(entry.dll.decode().lower())
                order += [found] if found and found not in order else []


def against_pefile(site):
    provider = site / "onnxruntime/capi/onnxruntime_providers_cuda.dll"
    files = [provider, *(lib.path for lib in dependencies(provider).libraries if lib.path)]
    folders = {path.parent for path in files}
    compare(
        f"PE, {len(files)} files, dependencies() / pefile on the same tables",
        lambda: dependencies(provider),
        lambda: pefile_walk(files, folders, TABLES),
        bar=1.25,
    )
    compare(
        "PE, dependencies() / pefile on the DLL names alone",
        lambda: dependencies(provider),
        lambda: pefile_walk(files, folders, TABLES[:2], import_dllnames_only=True),
    )
    peak("PE provider", provider)
    peak("--scan of all Windows files", "--scan", site)


def chain(folder, template, pattern, length):
    """Write copies of one real library, each naming the next. Return the first."""
    folder.mkdir()
    data, own, following = template.read_bytes(), pattern.format("AAAAA"), pattern.format("BBBBB")
    for number in range(length):
        name, after = (pattern.format(f"{n:05}") for n in (number, (number + 1) % length))
        copy = data.replace(own.encode(), name.encode()).replace(following.encode(), after.encode())
        (folder / name).write_bytes(copy)
    return folder / pattern.format("00000")


def chains(top):
    templates = {
        "lib{}.so": elf.library(top / "libAAAAA.so", ["libBBBBB.so"], rpath="$ORIGIN"),
        "w{}.dll": pe.dll(top / "wAAAAA.dll", {"wBBBBB.dll": ["f"]}),
    }
    for pattern, template in templates.items():
        kind = template.suffix
        long, short = (chain(top / f"{n}{kind}", template, pattern, n) for n in (5000, 500))
        assert len(dependencies(long).libraries) == 4999
        for title, job, repeats in (
            ("dependencies()", dependencies, 10),
            ("the command", lambda path: command("ortbundle", "deps", path), 1),
            ("on the folder", lambda path: command("ortbundle", "deps", path.parent), 1),
        ):
            compare(
                f"chain of {kind}, {title}, 5,000 / 500",
                lambda job=job, path=long: job(path),
                lambda job=job, path=short: job(path),
                bar=12,
                rounds=5,
                repeats=(1, repeats),
            )
        peak(f"chain of 5,000 {kind}", long)


def at_the_limits(top):
    """Small files with the largest tables that are accepted, and every dependency missing."""
    folders = ":".join(f"/usr{'/.' * (n % 50)}{'/' * (n // 50)}/lib" for n in range(1024))
    needs = [f"lib{n:04}{'x' * 4000}.so" for n in range(1024)]
    peak("ELF at the limits", "--json", elf.library(top / "limits.so", needs, runpath=folders))
    imports = {f"d{n}.dll": [f"i{n}_{m}_{'x' * 40}" for m in range(128)] for n in range(1000)}
    # The export table is written out, as the linker needs minutes for so many forwards.
    count = range(65000)
    table = [".section .edata", ".long 0, 0, 0, 0, 1, 65000, 65000", ".rva to, names, slots"]
    table += ["to:", *(f".rva t{n}" for n in count), "names:", *(f".rva e{n}" for n in count)]
    table += ["slots:", *(f".short {n}" for n in count)]
    table += [f'e{n}: .asciz "e{n:060}"\nt{n}: .asciz "target.t{n:060}"' for n in count]
    pe.dll(top / "target.dll")
    path = pe.dll(top / "limits.exe", imports, source="\n".join(table))
    assert len(read(path).forwards) == 2 * 65000
    peak("PE at the limits", "--json", path)


if __name__ == "__main__":
    linux_site, windows_site = (Path(argument).absolute() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as temporary:
        # Both commands get compiled bytecode, as after an ordinary installation.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = os.path.join(temporary, "bytecode")
        against_auditwheel(linux_site)
        against_pefile(windows_site)
        chains(Path(temporary))
        at_the_limits(Path(temporary))

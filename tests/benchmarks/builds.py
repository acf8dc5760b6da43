"""Sizes, times and memory of `build`, `verify` and `pack`, beside their peers.

Needs Linux, tar, zstd, 15 GB and an idle machine. Prints the table of docs/figures.md.
An argument gives the number of rounds.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.bundles import EXAMPLE, manifest_of, regular_files
from support.environments import CACHE, PROJECT, RELEASES, Environment
from support.projects import write

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
ZSTD_LEVEL = "3"
PLAIN = {"ORTBUNDLE_DISABLE": "1"}
COLLECT_ALL = ("app.py", "--collect-all", "nvidia", "--add-data", "model.onnx:.")
PYPROJECT = '[project]\nname = "hello"\nversion = "1.0"\nscripts.hello = "hello.app:main"\n'
#: What a user of plain PyInstaller writes to start the same project.
WRAPPER = """import multiprocessing

multiprocessing.freeze_support()
from hello.app import main

main()
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def measure(*command, cwd, env=None):
    os.sync()
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        variables = {**os.environ, **(env or {})}
        child = subprocess.Popen(command, cwd=cwd, env=variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        assert status == 0, log.read().decode()
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def size(folder):
    return sum(path.stat().st_size for path in regular_files(folder)) / 1e6


def row(name, ours, peer, unit, bar):
    figures = f"{ours:,.1f} {unit} | {peer:,.1f} {unit} | {ours / peer:.3f}"
    print(f"| {name} | {figures} | {bar} |", flush=True)


class Bench:
    def __init__(self, work):
        self.work = work
        self.environment = Environment.create(work / "env", *RELEASES["1.32"])
        self.scripts = self.environment.scripts
        self.ortbundle = self.scripts / "ortbundle"

    def fresh(self, name):
        shutil.rmtree(self.work / name, ignore_errors=True)
        return shutil.copytree(EXAMPLE, self.work / name)

    def ours(self, app, *options):
        return measure(self.ortbundle, "build", "app.spec", "--no-verify", *options, cwd=app)

    def plain(self, app, *arguments):
        return measure(self.scripts / "pyinstaller", "-y", *arguments, cwd=app, env=PLAIN)

    def conv_on_cuda_12(self):
        scripts = Environment.create(self.work / "env12", *RELEASES["1.26"]).scripts
        app = self.fresh("app")
        measure(scripts / "pyinstaller", *COLLECT_ALL, cwd=app, env=PLAIN)
        collect_all = size(app / "dist")
        build = (scripts / "ortbundle", "build", "app.spec", "--no-verify", "--model", "model.onnx")
        measure(*build, cwd=self.fresh("app"))
        moved = (app / "dist/hello").rename(app / "moved")
        measure(scripts / "ortbundle", "verify", moved, "--require", "load", cwd=app)
        row("Conv model on CUDA 12, at *load*; collect-all", size(moved), collect_all, "MB", 0.74)

    def sizes(self):
        self.ours(app := self.fresh("app"), "--no-cuda")
        without = size(app / "dist")
        self.plain(app := self.fresh("app"), *COLLECT_ALL)
        collect_all = size(app / "dist")
        self.ours(app := self.fresh("app"))
        closure = sum(f["size"] for f in manifest_of(app / "dist/hello/_internal")["files"]) / 1e6
        name = "default bundle; the app without CUDA plus the closure"
        row(name, size(app / "dist"), without + closure, "MB", 1.01)
        shutil.copy(PROJECT / "src/ortbundle/verify/matmul.onnx", self.fresh("app") / "model.onnx")
        self.ours(app, "--model", "model.onnx")
        measure(self.ortbundle, "verify", "dist/hello", "--require", "load", cwd=app)
        row(
            "MatMul-only model, at *load*; collect-all", size(app / "dist"), collect_all, "MB", 0.55
        )

    def project(self):
        app, rounds = self.work / "app", []
        ours = (self.ortbundle, "build", ".", "--no-verify")
        peer = ("start.py", "--paths", "src", "--add-data", "src/hello/model.onnx:hello")
        code = "def main():\n" + textwrap.indent((EXAMPLE / "app.py").read_text(), "    ")
        files = {"src/hello/__init__.py": "", "src/hello/app.py": code}
        for _ in range(ROUNDS):
            for name in ("app", "peer"):
                shutil.rmtree(self.work / name, ignore_errors=True)
                write(self.work / name, files | {"pyproject.toml": PYPROJECT, "start.py": WRAPPER})
                shutil.copy(EXAMPLE / "model.onnx", self.work / name / "src/hello")
            rounds.append((measure(*ours, cwd=app), self.plain(self.work / "peer", *peer)))
        measure(app / "dist/hello/hello", cwd=app)
        times = [statistics.median(pair[i].seconds for pair in rounds) for i in (0, 1)]
        row("cold build of a project; plain PyInstaller on its script", *times, "s", "1.10")

    def builds(self):
        rounds, rewritten = [], []
        for _ in range(ROUNDS):
            app, peer = self.fresh("app"), self.fresh("peer")
            cold = self.ours(app), self.plain(peer, "app.spec")
            contents = app / "dist/hello/_internal"
            files = manifest_of(contents)["files"]
            before = {f["path"]: (contents / f["path"]).stat() for f in files}
            for script in (app / "app.py", peer / "app.py"):
                script.write_text(script.read_text() + "print('edited')\n")
            rounds.append((*cold, self.ours(app), self.plain(peer, "app.spec")))
            after = {path: (contents / path).stat().st_mtime_ns for path in before}
            rewritten += [sum(s.st_size for p, s in before.items() if s.st_mtime_ns != after[p])]
        times = [statistics.median(costs[i].seconds for costs in rounds) for i in range(4)]
        row("cold build; plain PyInstaller", *times[:2], "s", "1.10")
        row("rebuild after an edit; plain PyInstaller's", *times[2:], "s", "1.00")
        total = sum(file["size"] for file in files)
        row(
            "bytes that a rebuild rewrites; all of CUDA's",
            max(rewritten) / 1e6,
            total / 1e6,
            "MB",
            0.05,
        )
        peak = max(costs[i].peak_mb for costs in rounds for i in (0, 2))
        print(f"| peak memory of `build` | {peak:.0f} MB | | | 500 MB |")
        seconds = measure(self.ortbundle, "verify", "dist/hello", cwd=app).seconds
        print(f"| `verify`, to *load* | {seconds:.1f} s | | | |")
        return app / "dist"

    def packs(self, dist):
        pack = (self.ortbundle, "pack", "hello", "--level", ZSTD_LEVEL, "-o", "ours.tar.zst")
        pipe = f"tar cf - hello | zstd -T0 -{ZSTD_LEVEL} -q -f -o peer.tar.zst"
        rounds = []
        for _ in range(ROUNDS):
            # `pack` would first check an earlier archive, which the peer just overwrites.
            for earlier in dist.glob("*.tar.zst*"):
                earlier.unlink()
            rounds.append((measure(*pack, cwd=dist), measure("sh", "-c", pipe, cwd=dist)))
        times = [statistics.median(pair[i].seconds for pair in rounds) for i in (0, 1)]
        row("`pack`; tar piped to `zstd -T0`", *times, "s", 1.5)
        archives = sorted(dist.glob("ours*.tar.zst"))
        packed = sum(path.stat().st_size for path in archives)
        row(
            "their archives", packed / 1e6, (dist / "peer.tar.zst").stat().st_size / 1e6, "MB", 1.02
        )
        print(
            f"| peak memory of `pack` | {max(p[0].peak_mb for p in rounds):.0f} MB | | | 500 MB |"
        )
        shutil.rmtree(dist / "hello")
        for archive in archives:
            measure("tar", "xf", archive, cwd=dist)
        measure(self.ortbundle, "verify", "hello", "--require", "load", cwd=dist)


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    print("| measure; peer | ours | peer | ratio | bar |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as work:
        bench = Bench(Path(work))
        bench.sizes()
        bench.conv_on_cuda_12()
        bench.project()
        bench.packs(bench.builds())


if __name__ == "__main__":
    main()

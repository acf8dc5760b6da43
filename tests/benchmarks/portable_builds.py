"""A portable build of the example beside a frozen one: build times, archive, start and glibc.

Needs Linux, 15 GB and an idle machine. Prints the table of docs/figures.md. An argument gives the
number of rounds. The download caches are filled first, and each first build has no work folder.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import startup
from builds import ROUNDS, Bench, measure, row

from support.bundles import run_bare
from support.environments import CACHE, PROJECT, RELEASES

PORTABLE = ("app.py", "--portable", "--add-data", "model.onnx")
ON_THE_CPU = """from pathlib import Path
import onnxruntime
model = Path(__file__).with_name("model.onnx")
onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
"""


class PortableBench(Bench):
    def __init__(self, work):
        super().__init__(work)
        self.environment.install("--editable", f"{PROJECT}[portable]")

    def fresh(self, name):
        app = super().fresh(name)
        (app / "requirements.txt").write_text("\n".join(RELEASES["1.32"]))
        return app

    def portable(self, app, *options):
        return measure(self.ortbundle, "build", *PORTABLE, "--no-verify", *options, cwd=app)

    def build_times(self):
        self.portable(self.fresh("app"), "--dry-run")
        rounds = []
        for _ in range(ROUNDS):
            app, peer = self.fresh("app"), self.fresh("peer")
            first = self.portable(app), self.plain(peer, "app.spec")
            for script in (app / "app.py", peer / "app.py"):
                script.write_text(script.read_text() + "print('edited')\n")
            rounds.append((*first, self.portable(app), self.plain(peer, "app.spec")))
        times = [statistics.median(costs[i].seconds for costs in rounds) for i in range(4)]
        row("rebuild after a one-line edit; plain PyInstaller's", *times[2:], "s", 0.25)
        row("first build; plain PyInstaller", *times[:2], "s", "1.0")
        report = self.environment.run("ortbundle", "verify", "--json", "dist/app", cwd=app).stdout
        print(f"| glibc floor | {json.loads(report)['demands']['glibc']} | | | 2.28 |")

    def start_times(self):
        app, frozen = self.work / "app", self.fresh("peer")
        for folder in (app, frozen):
            (folder / "app.py").write_text(ON_THE_CPU)
        self.portable(app)
        self.ours(frozen)

        def start(program):
            started = time.perf_counter()
            run_bare(program)
            return (time.perf_counter() - started,)

        pairs = list(startup.in_turn(app / "dist/app/app", frozen / "dist/hello/hello", start, 60))
        times = (1000 * seconds for seconds in startup.medians(pairs))
        row("start up to a CPU session; the frozen app", *times, "ms", "1.0")

    def archives(self):
        options = ("--gpu-pack", "--hardlink")
        self.portable(app := self.fresh("app"), *options)
        self.ours(frozen := self.fresh("peer"), *options)
        sizes = []
        for folder in (app / "dist/app", frozen / "dist/hello"):
            measure(self.ortbundle, "pack", folder, "-o", "app.tar.zst", cwd=folder.parent)
            sizes.append((folder.parent / "app.tar.zst").stat().st_size / 1e6)
        row("archive with `--gpu-pack`; the frozen app's", *sizes, "MB", 1.25)


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    print("| measure; peer | ours | peer | ratio | bar |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as work:
        bench = PortableBench(Path(work))
        bench.build_times()
        bench.start_times()
        bench.archives()


if __name__ == "__main__":
    main()

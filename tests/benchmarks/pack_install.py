"""Install the real CUDA 12 pack from loopback. Print its time, its memory and the bytes it fetches.

It needs Linux, curl, unzip and 10 GB of disk. The wheels stay in the tests' cache. The server is in
this process, and each install is in another. An argument gives the number of timed pairs.
"""

import hashlib
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ortbundle._app.common.manifest import to_json
from ortbundle._app.common.pack import Archive, Member
from ortbundle.api import dependencies
from support import gpu_packs
from support.environments import CACHE, RELEASES, install_site
from support.process import run
from support.server import Cut, Server, each_transfer_once

WHEELS = CACHE / "wheels-1.26"
PAIRS, KILLS = int(sys.argv[1]) if sys.argv[1:] else 3, 20
#: `ru_maxrss` would start from the size of the process that forked it.
INSTALL = """
import json, re, sys
from ortbundle._app.common import pack as model
from ortbundle._app.packs import installer
installer.install(model.parse(json.load(open(sys.argv[1]))), sys.argv[2])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def wheels():
    if not list(WHEELS.glob("onnxruntime_gpu-*.whl")):
        run(sys.executable, "-m", "pip", "download", "-d", WHEELS, *RELEASES["1.26"], timeout=3000)
    return sorted([*WHEELS.glob("onnxruntime_gpu-*.whl"), *WHEELS.glob("nvidia_*.whl")])


def closure(work):
    site = install_site(work / "site-packages", wheels(), "linux").resolve()
    report = dependencies(site / "onnxruntime/capi/libonnxruntime_providers_cuda.so")
    paths = filter(None, (library.wheel_path for library in report.libraries))
    names = {path.relative_to(site).as_posix() for path in paths}
    shutil.rmtree(site)
    return names


def described(wheel, libraries, url):
    members = []
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            name = entry.filename
            if name in libraries or (name.startswith("onnxruntime/") and not entry.is_dir()):
                digest = hashlib.sha256()
                with archive.open(entry) as file:
                    while block := file.read(1 << 20):
                        digest.update(block)
                members.append(
                    Member(name, entry.file_size, digest.hexdigest(), entry.compress_size)
                )
    return Archive(wheel.name, (f"{url}/{wheel.name}",), tuple(members))


def start(pack, place):
    (path := place.with_suffix(".json")).write_text(json.dumps(to_json(pack)))
    return subprocess.Popen([sys.executable, "-c", INSTALL, path, place], stdout=subprocess.PIPE)


def install(pack, place):
    """Return the peak of its memory in MB."""
    said, _ = (child := start(pack, place)).communicate()
    assert child.returncode == 0
    return int(said) * 1024 / 1e6


def curl_then_unzip(pack, place):
    """It too unpacks only the wanted members, but it hashes and syncs nothing."""
    for archive in pack.archives:
        run("curl", "-fsS", "--create-dirs", "-o", place / archive.name, *archive.urls)
        run("unzip", "-q", archive.name, *(member.path for member in archive.members), cwd=place)


def fresh(place):
    shutil.rmtree(place, ignore_errors=True)
    os.sync()


def clocks():
    times = os.times()
    return time.perf_counter(), times.children_user + times.children_system


def speed(pack, place):
    costs, peaks = {install: [], curl_then_unzip: []}, []
    for pair in range(PAIRS):
        for way in list(costs)[:: 1 if pair % 2 else -1]:
            fresh(place)
            started = clocks()
            peaks.append(way(pack, place) or 0)
            costs[way].append([now - then for now, then in zip(clocks(), started, strict=True)])
    for clock, name in enumerate(("time (bar 1.0)", "CPU time")):
        seconds = [[cost[clock] for cost in each] for each in costs.values()]
        ours, theirs = (", ".join(f"{each:.1f}" for each in times) for times in seconds)
        ratio = statistics.median(a / b for a, b in zip(*seconds, strict=True))
        print(f"install / curl then unzip, {name}: {ratio:.2f}; {ours} s against {theirs} s")
    print(f"peak memory: {max(peaks):.0f} MB (bar 200)")


def killed(pack, place, server):
    chance, size = random.Random(15), sum(member.packed for member in pack.members)
    for point in sorted(chance.uniform(0, 0.95) * size for _ in range(KILLS)):
        with start(pack, place) as child:
            while server.total < point and child.poll() is None:
                time.sleep(0.001)
            child.kill()
        assert child.returncode == -9 and not (place / pack.id).exists()


def traffic(pack, place, server):
    size = sum((WHEELS / archive.name).stat().st_size for archive in pack.archives)

    def measure(what, pack, bar):
        install(pack, place)
        gpu_packs.assert_whole(pack, place)
        sent = f"{server.total:,} bytes of {len(server.sent)} archives"
        print(f"{what}: {server.total / size:.3f} (bar {bar}); {sent}")
        server.forget()

    print(f"bytes fetched / the archives' {size:,}")
    fresh(place)
    server.forget()
    server.fault = each_transfer_once(Cut())
    measure("  each transfer cut once", pack, 1.1)
    server.fault = lambda request: None
    measure("  an update of the app", pack._replace(id="update"), 0)

    # A pack with no file of this cuDNN stands for one with the cuDNN before it.
    (cudnn,) = (archive for archive in pack.archives if "cudnn" in archive.name)
    install(gpu_packs.pack(*(each for each in pack.archives if each != cudnn)), place)
    for name in (pack.id, "update"):
        shutil.rmtree(place / name)
    share = (WHEELS / cudnn.name).stat().st_size / size
    measure("  a change of cuDNN alone", pack, f"{share:.3f}")

    fresh(place)
    killed(pack, place, server)
    measure(f"  {KILLS} kills", pack, 1.1)


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory(dir=CACHE) as work, Server(WHEELS) as server:
        libraries = closure(Path(work))
        archives = (described(wheel, libraries, server.url) for wheel in wheels())
        pack = gpu_packs.pack(*(archive for archive in archives if archive.members))
        sizes = [member.size for member in pack.members]
        print(f"{len(sizes)} files of {len(pack.archives)} wheels, {sum(sizes) / 1e6:,.0f} MB")
        print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}")
        speed(pack, Path(work, "place"))
        traffic(pack, Path(work, "place"), server)


if __name__ == "__main__":
    main()

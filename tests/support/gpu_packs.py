"""Small GPU packs, described as a build would."""

import hashlib
import json
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from ortbundle._app.common.manifest import GpuSupport, to_json
from ortbundle._app.common.pack import Archive, Member, Pack, PackError
from support.server import Server

AMPERE = (GpuSupport(86, "native", "525.60.13", 12000),)


def archive(path, files, *bases, unwanted=None):
    """Write a zip of `files`, by their paths. It is to be served flat under each of `bases`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in sorted((files | (unwanted or {})).items()):
            zip_file.writestr(name, content)
        members = tuple(
            Member(
                name, len(c), hashlib.sha256(c).hexdigest(), zip_file.getinfo(name).compress_size
            )
            for name, c in sorted(files.items())
        )
    return Archive(path.name, tuple(f"{base}/{path.name}" for base in bases), members)


def pack(*archives, gpus=AMPERE, links=(), cuda=12):
    content = repr((sorted(m[:3] for a in archives for m in a.members), links))
    identity = hashlib.sha256(content.encode()).hexdigest()[:16]
    return Pack(f"cuda{cuda}-{identity}", f"CUDA {cuda}", tuple(gpus), archives, tuple(links))


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


CUDNN = {
    "nvidia/cudnn/libcudnn.so.9": noise(300_000),
    "nvidia/cudnn/ops.so.9": noise(500_000, 1),
}
CUBLAS = {"nvidia/cublas/libcublas.so.12": noise(400_000, 2)}
_INSTALL = """
import json, os, sys
from ortbundle._app.common import pack as model
from ortbundle._app.packs import installer
pack = model.parse(json.loads(open(sys.argv[1]).read()))
os.fsync = lambda descriptor: None
{before}
try:
    installer.install(pack, sys.argv[2], progress={progress})
except model.PackError as error:
    sys.exit(f"{{error.problem.code}}: {{error}}")
{after}
"""


def installing(pack, place, before="", progress=None, after="", **options):
    """Start an install in another process, with that code around it."""
    place.parent.mkdir(exist_ok=True)
    if not (described := place.parent / f"{pack.id}.json").exists():
        described.write_text(json.dumps(to_json(pack)))
    code = _INSTALL.format(before=before, progress=progress, after=after)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, described, place], **pipes, **options)


def assert_whole(pack, place):
    for member in pack.members:
        content = Path(place, pack.id, member.path).read_bytes()
        assert hashlib.sha256(content).hexdigest() == member.sha256, member.path


class Site:
    """A server with two wheels, and a customer's place for their pack."""

    def __init__(self, server, place):
        self.server, self.place = server, place
        self.cudnn, self.cublas = self.serve("cudnn.whl", CUDNN), self.serve("cublas.whl", CUBLAS)
        self.pack = pack(self.cudnn, self.cublas)
        self.folder = place / self.pack.id

    def serve(self, name, files, **options):
        return archive(self.server.folder / name, files, self.server.url, **options)

    def size(self, of=None):
        names = (archive.name for archive in (of or self.pack).archives)
        return sum((self.server.folder / name).stat().st_size for name in names)

    def install(self, other=None, **options):
        from ortbundle._app.packs import installer

        chosen = other or self.pack
        assert installer.install(chosen, str(self.place), **options) == str(self.place / chosen.id)
        assert_whole(chosen, self.place)
        return self.place / chosen.id

    def problem(self, other=None, **options):
        with pytest.raises(PackError) as caught:
            self.install(other, **options)
        assert not (self.place / (other or self.pack).id).exists()
        return caught.value.problem


def site(tmp_path, monkeypatch):
    """To be made a fixture. The installer does not pause between its tries."""
    monkeypatch.setattr("ortbundle._app.common.download.remote.PAUSES", (0, 0, 0, 0))
    monkeypatch.setattr("ortbundle._app.common.download.remote.OUTAGE_SECONDS", 0)
    # It would wait for the gigabytes that other tests are writing.
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setenv("no_proxy", "*")
    with Server(tmp_path / "served") as server:
        yield Site(server, tmp_path / "place")

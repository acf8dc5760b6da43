"""Small folders that look like bundles, and the system's own tools to unpack their archives."""

import os
import random
import stat

from ortbundle._app.common import manifest
from support.prerequisites import tool
from support.process import run


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def small_bundle(top, system="linux", contents="_internal", sizes=(90_000, 80_000, 70_000)):
    """Its vendored files do not compress, so `sizes` say how it splits."""
    home = top / contents
    (home / "nvidia").mkdir(parents=True)
    (home / "empty folder").mkdir()
    (home / "empty file").touch()
    (home / f"模型 {'n' * 100}.onnx").write_text("weights " * 500, encoding="utf-8")
    (top / "app").write_text("program")
    files = []
    for number, size in enumerate(sizes):
        files.append(manifest.File(f"nvidia/lib{number}.so", size, "", "", "", ""))
        (home / files[-1].path).write_bytes(noise(size, number))
    if system == "linux":
        (top / "app").chmod(0o750)
        (home / "lib0.so.1").symlink_to("nvidia/lib0.so")
        (home / "linked folder").symlink_to("nvidia")
    target = manifest.BuiltFor(system, "x86_64", 12, 9)
    (home / manifest.NAME).write_text(manifest.Manifest(target, {}, (*files,), *[()] * 4).dumps())
    return top


def unpack(archives, into):
    into.mkdir(exist_ok=True)
    for archive in archives:
        if archive.suffix == ".zip":
            utf8 = {**os.environ, "LC_ALL": "C.UTF-8"}
            result = run(tool("unzip"), "-qo", archive, "-d", into, env=utf8)
        else:
            result = run(tool("tar"), "-I", tool("zstd"), "-xpf", archive, "-C", into)
        assert result.stdout + result.stderr == ""
    return into


def snapshot(top, *, modes=True):
    """Return all that is below `top`, but for the receipts of a pack in parts."""

    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return modes and stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes()

    paths = (path for path in top.rglob("*") if "ortbundle-parts" not in path.parts)
    return {path.relative_to(top).as_posix(): state(path) for path in paths}

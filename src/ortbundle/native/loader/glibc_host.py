"""What this machine's glibc was built with, and what its cache holds.

Distributions differ in `$LIB` and the default folders, and processors in `$PLATFORM` and the
hardware subfolders. The machine's own loader is asked about itself. It is never given a file that
is under examination, nor is such a file's interpreter run.
"""

import os
import re
import struct
import subprocess
import sys
from functools import cache
from os.path import dirname
from typing import NamedTuple

from ortbundle._app.common import host

CACHE = "/etc/ld.so.cache"
_LOADERS = {
    "x86_64": "/lib64/ld-linux-x86-64.so.2",
    "aarch64": "/lib/ld-linux-aarch64.so.1",
    "x86": "/lib/ld-linux.so.2",
}
_CACHE_FLAGS = {"x86_64": (0x303,), "aarch64": (0xA03,), "x86": (1, 3)}
_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER = struct.Struct("=20sI24x")
_CACHE_ENTRY = struct.Struct("=iIIIQ")
_MAX_CACHE = 16 << 20
# A path that can never be a folder, so the loader's search always fails there.
_NOWHERE = "/dev/null"


class GlibcConfig(NamedTuple):
    lib: str
    platform: str
    #: Tried in every folder, in this order, before the folder itself.
    subfolders: tuple[str, ...] = ()
    #: Empty where this machine has no glibc for the target.
    defaults: tuple[str, ...] = ()
    loader: str = ""


def get_generic_config(machine: str) -> GlibcConfig:
    """Return the configuration of an unpatched glibc on a baseline processor."""
    return GlibcConfig("lib", "i686") if machine == "x86" else GlibcConfig("lib64", machine)


@cache
def query_host_config(machine: str) -> GlibcConfig:
    loader = _LOADERS.get(machine, "")
    if host.OS != "linux" or not os.path.isfile(loader):
        return get_generic_config(machine)
    programs = ("/bin/sh", sys.executable, "/lib32/libm.so.6", "/lib/libm.so.6")
    answers = (_query_loader(loader, program) for program in programs)
    return next(filter(None, answers), get_generic_config(machine))


def _query_loader(loader: str, program: str) -> GlibcConfig | None:
    """Read the configuration off the loader's trace of its search for `program`'s libraries."""
    path = f"{_NOWHERE}/S:{_NOWHERE}/L/$LIB:{_NOWHERE}/P/$PLATFORM"
    command = [loader, "--inhibit-cache", "--library-path", path, "--list", program]
    kept = {k: v for k, v in os.environ.items() if k in ("GLIBC_TUNABLES", "LD_HWCAP_MASK")}
    try:
        trace = subprocess.run(
            command, env={**kept, "LD_DEBUG": "libs"}, capture_output=True, timeout=10, check=False
        ).stderr
    except (OSError, subprocess.TimeoutExpired):
        return None
    searches = re.findall(r"search path=(\S+)\s+\((.*)\)", os.fsdecode(trace))
    ours: list[str] = next(
        (found.split(":") for found, _ in searches if found.startswith(_NOWHERE)), []
    )
    system: list[str] = next((f.split(":") for f, rule in searches if "system" in rule), [])
    # Each folder of a path comes after all of its subfolders.
    each = len(ours) // 3
    if not each or not system:
        return None
    subfolders = (folder.removeprefix(f"{_NOWHERE}/S/") for folder in ours[: each - 1])
    return GlibcConfig(
        lib=ours[2 * each - 1].removeprefix(f"{_NOWHERE}/L/"),
        platform=ours[-1].removeprefix(f"{_NOWHERE}/P/"),
        subfolders=tuple(dict.fromkeys(subfolders)),
        defaults=tuple(system[each - 1 :: each]),
        loader=loader,
    )


def read_cache(machine: str, subfolders: tuple[str, ...]) -> dict[str, str]:
    """Return the one path that the cache gives for each name. A damaged cache gives none."""
    best: dict[str, tuple[int, str]] = {}
    try:
        for name, path, has_hwcaps in _read_cache_entries(machine):
            ranks = (i for i, sub in enumerate(subfolders) if dirname(path).endswith(f"/{sub}"))
            rank = next(ranks, None) if has_hwcaps else len(subfolders)
            if rank is not None and (name not in best or rank < best[name][0]):
                best[name] = rank, path
    except (OSError, ValueError, struct.error):
        return {}
    return {name: path for name, (_, path) in best.items()}


def _read_cache_entries(machine: str) -> list[tuple[str, str, bool]]:
    with open(CACHE, "rb") as file:
        data = file.read(_MAX_CACHE)
    # Before glibc 2.32 a table in an older format comes first.
    data = data[data.index(_CACHE_MAGIC) :]
    _, count = _CACHE_HEADER.unpack_from(data)
    table = data[_CACHE_HEADER.size :][: count * _CACHE_ENTRY.size]

    def text(offset: int) -> str:
        return os.fsdecode(data[offset : data.index(0, offset)])

    return [
        (text(name), text(path), hardware != 0)
        for flags, name, path, _, hardware in _CACHE_ENTRY.iter_unpack(table)
        if flags in _CACHE_FLAGS.get(machine, ())
    ]

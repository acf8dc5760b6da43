"""The places where an app's packs lie, each in a folder that is named by its id."""

import contextlib
import json
import os
from collections.abc import Iterable

from ortbundle.gpu_pack.model import Member, Pack, parse
from ortbundle.runtime import host, stored
from ortbundle.runtime.manifest import MAX_BYTES
from ortbundle.runtime.stored import names_in

#: The name of a place, beside the program and among the user's data.
PLACE = "ortbundle-gpu"
#: Names another place for the user's.
VARIABLE = "ORTBUNDLE_GPU_DIR"
#: In an installed pack: the `Pack` itself, so that a later one knows which files it can take over.
RECORD = "ortbundle-pack.json"
#: Ends the name of an unfinished install. It has the pack so far, and pieces of its archives.
PARTIAL = ".ortbundle-part"
STAGED, PIECES = "pack", "zip"


def users_place(data_folder: str) -> str:
    """Return where packs are installed. NVIDIA's licence is for one app, so no two share it."""
    if chosen := os.environ.get(VARIABLE):
        return os.path.abspath(chosen)
    base = os.environ.get("LOCALAPPDATA" if host.OS == "windows" else "XDG_DATA_HOME", "")
    if not os.path.isabs(base):
        # A user with no home would otherwise get its libraries from the current folder.
        base = os.path.join(os.sep, os.path.expanduser("~"), ".local", "share")
    return os.path.join(base, "ortbundle", data_folder, PLACE)


def places(program_folder: str, data_folder: str) -> list[str]:
    """Return where packs are looked for. One beside the program wins."""
    return [os.path.join(program_folder, PLACE), users_place(data_folder)]


def path_in(folder: str, relative: str) -> str:
    # Every start asks this for hundreds of files, and `os.path.join` is slow.
    return f"{folder}{os.sep}{relative.replace('/', os.sep)}"


def lacking(pack: Pack, folder: str) -> list[Member]:
    """Return the members that are gone from a pack's folder, or have another size."""
    return [
        member for member in pack.members if not _has_size(path_in(folder, member.path), member)
    ]


def find(pack: Pack, among: Iterable[str]) -> str | None:
    """Return the first folder that has the whole pack."""
    folders = (os.path.join(place, pack.id) for place in among)
    return next((f for f in folders if os.path.isdir(f) and not lacking(pack, f)), None)


def hold(folder: str) -> bool:
    """Keep a pack from being removed until this process ends. False says that it is too late."""
    with contextlib.suppress(OSError):
        if host.OS == "windows":
            # Windows renames no folder in which a file is open.
            with host.open_to_read(os.path.join(folder, RECORD)) as file:
                os.dup(file.fileno())
        elif not host.flock(os.open(folder, os.O_RDONLY), shared=True):
            return False
    return os.path.isdir(folder)


def recorded(folder: str) -> Pack | None:
    """Return the pack that was installed into a folder."""
    try:
        return parse(json.loads(stored.read_bytes(os.path.join(folder, RECORD), MAX_BYTES)))
    except (OSError, *stored.DAMAGED):
        return None


def copies(among: Iterable[str]) -> dict[str, str]:
    """Return the files of all installed packs, by the SHA-256 that each had at its install."""
    found: dict[str, str] = {}
    for folder in (os.path.join(place, name) for place in among for name in names_in(place)):
        for member in pack.members if (pack := recorded(folder)) else ():
            if _has_size(path := path_in(folder, member.path), member):
                found.setdefault(member.sha256, path)
    return found


def partial(pack: Pack, place: str) -> str:
    return os.path.join(place, f".{pack.id}{PARTIAL}")


def size_of_pieces(work: str) -> int:
    folder, size = os.path.join(work, PIECES), 0
    for name in names_in(folder):
        # Another process may be installing.
        with contextlib.suppress(OSError):
            size += os.path.getsize(os.path.join(folder, name))
    return size


def to_fetch(pack: Pack, among: Iterable[str]) -> int:
    """Return about how many bytes an install would download now."""
    among = list(among)
    there, begun = copies(among), [partial(pack, place) for place in among]
    wanted = {m for a in pack.archives if a.urls for m in a.members if m.sha256 not in there}
    for work in begun:
        wanted.intersection_update(lacking(pack, os.path.join(work, STAGED)))
    return max(0, sum(m.packed or m.size for m in wanted) - sum(map(size_of_pieces, begun)))


def _has_size(path: str, member: Member) -> bool:
    try:
        return os.path.getsize(path) == member.size
    except OSError:
        return False

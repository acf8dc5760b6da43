"""Find an app's installed GPU packs.

A *place* is a folder that holds packs, each in a subfolder that is named after the pack's id.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterable
from typing import IO, Any, TypeVar

from ortbundle._app.common import host, stored
from ortbundle._app.common.manifest import MAX_BYTES, Manifest
from ortbundle._app.common.pack import Member, Pack, parse
from ortbundle._app.common.stored import list_folder

#: The name of a place, beside the program and among the user's data.
PLACE = "ortbundle-gpu"
#: This variable replaces the place in the user's data.
VARIABLE = "ORTBUNDLE_GPU_DIR"
#: An installed pack's `Pack` as JSON, from which a later pack learns which files it can reuse.
RECORD = "ortbundle-pack.json"
#: The suffix of an unfinished install's folder. `STAGED` in there has the finished files, and
#: `PIECES` the downloaded parts of archives.
PARTIAL = ".ortbundle-part"
STAGED, PIECES = "pack", "zip"
#: The suffix of a pack's folder while it is being deleted.
REMOVED = ".ortbundle-old"
#: Seconds between tries at a file that is held. A virus scanner is slow over a library of 500 MB.
PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.5, 3, 4, 5)
_T = TypeVar("_T")


def get_app_id(manifest: Manifest) -> str:
    """Return the setting `app-id`, if it can name a folder."""
    app_id = manifest.settings.get("app-id")
    return app_id if isinstance(app_id, str) and stored.stays_inside(app_id) else ""


def list_places(program_folder: str, manifest: Manifest) -> list[str]:
    """Return where packs are looked for. One beside the program wins, and new ones go in the last.

    An app with an `app-id` also looks where it kept its packs before it had one.
    """
    if chosen := os.environ.get(VARIABLE):
        return [join_path(program_folder, PLACE), host.lift_path_limit(os.path.abspath(chosen))]
    base = os.environ.get("LOCALAPPDATA" if host.OS == "windows" else "XDG_DATA_HOME", "")
    if not os.path.isabs(base):
        # A user with no home would otherwise get its libraries from the current folder.
        base = os.path.join(os.sep, os.path.expanduser("~"), ".local", "share")
    # NVIDIA's licence is for one app, so each has a folder of its own.
    names = [manifest.data_folder, *filter(None, [get_app_id(manifest)])]
    own = [host.lift_path_limit(os.path.join(base, "ortbundle", name, PLACE)) for name in names]
    return [join_path(program_folder, PLACE), *own]


def join_path(folder: str, relative: str) -> str:
    # Every start asks this for hundreds of files, and `os.path.join` is slow.
    return host.lift_path_limit(f"{folder}{os.sep}{relative.replace('/', os.sep)}")


def list_ids(place: str) -> set[str]:
    """Return the ids of the packs in a place, those that are half made or half deleted too."""
    ids = set()
    for name in list_folder(place):
        stem, suffix = os.path.splitext(name)
        if suffix in (PARTIAL, REMOVED):
            ids.add(stem.removeprefix("."))
        elif os.path.isfile(join_path(place, f"{name}/{RECORD}")):
            ids.add(name)
    return ids


def list_missing_members(pack: Pack, folder: str) -> list[Member]:
    """Return the members that are gone from a pack's folder, or have another size."""
    return [
        member for member in pack.members if not _has_size(join_path(folder, member.path), member)
    ]


def find_installed(pack: Pack, among: Iterable[str]) -> str | None:
    """Return the first folder that has the whole pack."""
    folders = (join_path(place, pack.id) for place in among)
    return next(
        (f for f in folders if os.path.isdir(f) and not list_missing_members(pack, f)), None
    )


def lock_while_running(folder: str) -> bool:
    """Keep a pack from being removed until this process ends. Return False if it is gone."""
    with contextlib.suppress(OSError):
        if host.OS == "windows":
            # Windows renames no folder in which a file is open.
            with host.open_to_read(join_path(folder, RECORD)) as file:
                os.dup(file.fileno())
        elif not host.flock(os.open(folder, os.O_RDONLY), shared=True):
            return False
    return os.path.isdir(folder)


def read_record(folder: str) -> Pack | None:
    """Return the pack that was installed into a folder."""
    try:
        return parse(json.loads(stored.read_bytes(join_path(folder, RECORD), MAX_BYTES)))
    except (OSError, *stored.DAMAGED):
        return None


def index_files_by_hash(among: Iterable[str]) -> dict[str, str]:
    """Return the files of all installed packs, by the SHA-256 that each had at its install."""
    found: dict[str, str] = {}
    for folder in (join_path(place, name) for place in among for name in list_folder(place)):
        for member in pack.members if (pack := read_record(folder)) else ():
            if _has_size(path := join_path(folder, member.path), member):
                found.setdefault(member.sha256, path)
    return found


def get_work_folder(pack: Pack, place: str) -> str:
    return join_path(place, f".{pack.id}{PARTIAL}")


def measure_pieces(work: str) -> int:
    folder, size = join_path(work, PIECES), 0
    for name in list_folder(folder):
        # Another process may be installing.
        with contextlib.suppress(OSError):
            size += os.path.getsize(join_path(folder, name))
    return size


def estimate_download(pack: Pack, among: Iterable[str]) -> int:
    """Return about how many bytes an install would download now."""
    among = list(among)
    there, begun = index_files_by_hash(among), [get_work_folder(pack, place) for place in among]
    wanted = {m for a in pack.archives if a.urls for m in a.members if m.sha256 not in there}
    for work in begun:
        wanted.intersection_update(list_missing_members(pack, join_path(work, STAGED)))
    return max(0, sum(m.packed or m.size for m in wanted) - sum(map(measure_pieces, begun)))


def _has_size(path: str, member: Member) -> bool:
    try:
        return os.path.getsize(path) == member.size
    except OSError:
        return False


def retry_while_held(action: Callable[..., _T], *arguments: Any) -> _T:
    return host.retry(lambda: action(*arguments), PAUSES)


def open_file(path: str, mode: str) -> IO[bytes]:
    return host.retry(lambda: open(path, mode), PAUSES)

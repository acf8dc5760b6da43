"""A GPU pack as the app's manifest has it: libraries, and the packages whose GPU build differs.

An installed pack is a contents folder like any other, with an `ortbundle.json` among its members.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ortbundle._app.common import stored
from ortbundle._app.common.manifest import NAME, GpuSupport, Link, Manifest, make_damaged_error

if TYPE_CHECKING:
    from ortbundle._app.common.problem import Problem

#: This folder in the app's contents folder has the archives that ship inside the app.
OWN_ARCHIVES = "ortbundle-packs"
#: As an app's first argument, it manages the packs.
FLAG = "--ortbundle-gpu"


class Member(NamedTuple):
    #: The same in the archive and in the pack.
    path: str
    size: int
    #: The hash of the whole file, including a DLL's signature.
    sha256: str
    #: Its approximate size in the archive, for the progress and the download size.
    packed: int = 0


class Archive(NamedTuple):
    """A zip file, such as a wheel. It may hold more than `members`, and none of it is trusted."""

    name: str
    #: The addresses to try in turn. An archive in `OWN_ARCHIVES` has none.
    urls: tuple[str, ...]
    members: tuple[Member, ...]


class Pack(NamedTuple):
    #: Its folder's name, with a hash of its members and links: `cuda12-0123456789abcdef`.
    id: str
    #: Such as `onnxruntime-gpu 1.26.0, CUDA 12, cuDNN 9.29`.
    title: str
    gpus: tuple[GpuSupport, ...]
    archives: tuple[Archive, ...]
    links: tuple[Link, ...]
    #: Whether it serves the GPUs of every vendor. It then has no `gpus`.
    any_gpu: bool = False
    #: The Python packages of its plug-ins.
    modules: tuple[str, ...] = ()

    @property
    def members(self) -> Iterator[Member]:
        return (member for archive in self.archives for member in archive.members)

    @property
    def packages(self) -> list[str]:
        """The packages that are imported from the pack in place of the app's, plug-ins aside."""
        paths = (member.path.partition("/") for member in self.members)
        return [top for top, _, rest in paths if rest == "__init__.py" and top not in self.modules]


class Offer(NamedTuple):
    """What an app is told about the pack for this machine."""

    title: str
    installed: bool
    #: About how much an install has yet to fetch.
    download_bytes: int
    disk_bytes: int
    #: The names of the hosts that it comes from.
    sources: tuple[str, ...]
    #: It is installed, but this process has imported ONNX Runtime without it.
    restart_needed: bool


class Progress(NamedTuple):
    """How far an install has come, in the bytes of the archives."""

    done: int
    total: int
    bytes_per_second: float
    #: None until there is a speed.
    seconds_left: float | None


class PackError(Exception):
    """A pack could not be installed. `problem` says why, and nothing is left half made."""

    def __init__(self, problem: "Problem") -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem.message} {self.problem.fix}"


def list_packs(manifest: Manifest) -> list[Pack]:
    try:
        return [parse(entry) for entry in manifest.packs]
    except stored.DAMAGED as error:
        raise make_damaged_error(NAME, error) from error


def parse(data: dict[str, Any]) -> Pack:
    """Raise one of `stored.DAMAGED` if the data does not describe a pack."""
    pack = stored.parse_record(Pack, data)
    for name in (pack.id, *(archive.name for archive in pack.archives)):
        if not stored.stays_inside(name) or "/" in name:
            raise ValueError(f"{name!r} is not a file's name")
    linked = (path for link in pack.links for path in link)
    stored.require_inside(*(member.path for member in pack.members), *linked)
    return pack

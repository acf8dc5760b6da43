"""A GPU pack as the app's manifest has it: a whole `onnxruntime` package with its closure.

An installed pack is a contents folder like any other, with an `ortbundle.json` among its members.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ortbundle.runtime import stored
from ortbundle.runtime.manifest import NAME, GpuSupport, Link, Manifest, damaged

if TYPE_CHECKING:
    from ortbundle.runtime.diagnosis import Problem

#: In the app's contents folder. It has the archives that ship inside the app.
OWN_ARCHIVES = "ortbundle-packs"
#: As an app's first argument, it manages the packs.
FLAG = "--ortbundle-gpu"


class Member(NamedTuple):
    #: The same in the archive and in the pack.
    path: str
    size: int
    #: Of all of its bytes, a DLL's signature too.
    sha256: str
    #: About how many bytes it takes in the archive. Only to tell the user.
    packed: int = 0


class Archive(NamedTuple):
    """A zip file, such as a wheel. It may hold more than `members`, and none of it is trusted."""

    name: str
    #: Tried in turn. Empty for one of `OWN_ARCHIVES`.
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


def packs_of(manifest: Manifest) -> list[Pack]:
    try:
        return [parse(entry) for entry in manifest.packs]
    except stored.DAMAGED as error:
        raise damaged(NAME, error) from error


def parse(data: dict[str, Any]) -> Pack:
    """Raise one of `stored.DAMAGED` for what is no pack."""
    pack = stored.record(Pack, data)
    for name in (pack.id, *(archive.name for archive in pack.archives)):
        if not stored.stays_inside(name) or "/" in name:
            raise ValueError(f"{name!r} is not a file's name")
    linked = (path for link in pack.links for path in link)
    stored.refuse_outside(*(member.path for member in pack.members), *linked)
    return pack

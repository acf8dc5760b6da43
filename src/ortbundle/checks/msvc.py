"""Does the build machine have a Visual C++ runtime that is fit to ship?

No wheel of ours has one, so this is the only thing that a bundle takes from the build machine.
All of its files come from one folder and one release.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbundle.binary import Binary, UnreadableBinary, read
from ortbundle.catalog import msvc
from ortbundle.findings import Fault, diagnose
from ortbundle.runtime.stored import names_in
from ortbundle.runtime.text import dotted

Version = tuple[int, ...]

_MAX_REJECTED_SHOWN = 8


@dataclass(frozen=True)
class MsvcRuntime:
    version: Version
    folder: Path
    #: By name in lower case, dependencies first.
    files: Mapping[str, Binary]


def spell(version: Version | None) -> str:
    return dotted(version) if version else "of unknown version"


def release(binary: Binary) -> Version | None:
    return binary.file_version[:3] if binary.file_version else None


def choose(users: Sequence[Binary], folders: Iterable[Path]) -> MsvcRuntime | None:
    """Return the newest runtime in `folders` that serves all of `users`, or raise `Fault`.

    None means that they link no part of it.
    """
    users = [user for user in users if _members_linked(user)]
    if not users:
        return None
    names = {name for user in users for name in _members_linked(user)}
    # Microsoft's rule: the runtime is at least as new as the newest toolset that built a part.
    strictest = max(users, key=_toolset)
    fit, rejected = [], []
    for folder in dict.fromkeys(folders):
        found = _examine(folder, names, strictest)
        if isinstance(found, MsvcRuntime):
            fit.append(found)
        elif found:
            rejected.append(f"{folder}: {found}")
    if fit:
        return max(fit, key=lambda runtime: (runtime.version, len(runtime.files)))
    raise Fault(
        diagnose(
            "msvc-runtime-missing",
            f"{strictest.path.name} needs the Visual C++ runtime {spell(_toolset(strictest))} "
            "or newer, and this machine has none to put in the bundle",
            f"install {msvc.installer_url(strictest.machine)} on this machine",
            tuple(rejected[:_MAX_REJECTED_SHOWN]),
            "put a folder that holds its DLLs on PATH, such as Visual Studio's "
            rf"VC\Redist\MSVC\VERSION\{msvc.architecture(strictest.machine)}\Microsoft.VC14x.CRT",
        )
    )


def _members_linked(binary: Binary) -> set[str]:
    return {need.name.lower() for need in binary.needs} & set(msvc.MEMBERS)


def _toolset(binary: Binary) -> Version:
    linker = binary.linker_version
    return linker if linker and linker[0] == 14 else (14, 0)


def _examine(folder: Path, names: set[str], user: Binary) -> MsvcRuntime | str:
    """Return the folder's runtime, or why it will not do: nothing, if it has no part of one."""
    listing = {name.lower(): folder / name for name in names_in(folder)}
    members = {name: _member(listing[name], user) for name in msvc.MEMBERS if name in listing}
    if not members:
        return ""

    wanted = sorted(names)
    releases: dict[str, Version] = {}
    for name in wanted:
        member = members.get(name, "is not there")
        if isinstance(member, str):
            return f"{name} {member}"
        releases[name] = release(member) or ()
        wanted += sorted(_members_linked(member) - set(wanted))
    oldest, newest = min(releases, key=releases.__getitem__), max(releases.values())
    if releases[oldest] < _toolset(user):
        return f"{oldest} is {spell(releases[oldest])}"
    if releases[oldest] != newest:
        return f"{oldest} is {spell(releases[oldest])}, and other parts are {spell(newest)}"
    files = {n: m for n, m in members.items() if isinstance(m, Binary) and release(m) == newest}
    return MsvcRuntime(newest, folder, files)


def _member(path: Path, user: Binary) -> Binary | str:
    """Return the file, or the end of a sentence that says what is wrong with it."""
    try:
        binary = read(path)
        with path.open("rb") as file:
            header = file.read(0x80)
    except (UnreadableBinary, OSError):
        return "is damaged or cannot be read"
    if header[0x40:].startswith(msvc.WINE_MARKS):
        return "is Wine's, not Microsoft's"
    if (binary.os, binary.machine) != (user.os, user.machine):
        return f"is for {binary.machine}, not {user.machine}"
    return binary if binary.file_version else "has no version number"

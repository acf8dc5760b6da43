"""Find a Visual C++ runtime on the build machine that can ship, and check a bundle's copies.

No wheel has the runtime, so a bundle takes it from the build machine. All of its files come from
one folder and one release.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import format_version
from ortbundle.catalog import msvc
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.native.binary import Binary, UnreadableBinary, read

Version = tuple[int, ...]

_MAX_REJECTED_SHOWN = 8
_CXX_LIBRARY = "msvcp140.dll"
#: Code from this toolset on crashes when it locks a mutex with an earlier C++ library.
_NEW_MUTEX = (14, 40)


@dataclass(frozen=True)
class MsvcRuntime:
    version: Version
    folder: Path
    #: By name in lower case, dependencies first.
    files: Mapping[str, Binary]


def describe_version(version: Version | None) -> str:
    return format_version(version) if version else "of unknown version"


def get_release(binary: Binary) -> Version | None:
    return binary.file_version[:3] if binary.file_version else None


def choose_runtime(
    users: Sequence[Binary], folders: Iterable[Path], others: Iterable[Binary] = ()
) -> MsvcRuntime | None:
    """Return the newest runtime in `folders` that serves all of `users`, or raise `Fault`.

    None means that they link no part of it. It must also be new enough for those of `others` that
    use the C++ library, but need not have every part that they link.
    """
    users = [user for user in users if _list_linked_runtime_dlls(user)]
    if not users:
        return None
    names = {name for user in users for name in _list_linked_runtime_dlls(user)}
    # Microsoft's rule: the runtime is at least as new as the newest toolset that built a part.
    strictest = max((*users, *_filter_cxx_users(others)), key=_get_toolset)
    usable, rejected = [], []
    for folder in dict.fromkeys(folders):
        found = _read_runtime(folder, names, strictest)
        if isinstance(found, MsvcRuntime):
            usable.append(found)
        elif found:
            rejected.append(f"{folder}: {found}")
    if usable:
        return max(usable, key=lambda runtime: (runtime.version, len(runtime.files)))
    needed = describe_version(_get_toolset(strictest))
    raise Fault(
        diagnose(
            "msvc-runtime-missing",
            f"{strictest.path.name} needs the Visual C++ runtime {needed} or newer, "
            "and this machine has none to put in the bundle",
            f"install {msvc.installer_url(strictest.machine)} on this machine",
            tuple(rejected[:_MAX_REJECTED_SHOWN]),
            "put a folder that holds its DLLs on PATH, such as Visual Studio's "
            rf"VC\Redist\MSVC\VERSION\{msvc.architecture(strictest.machine)}\Microsoft.VC14x.CRT",
        )
    )


def check_copies(binaries: Mapping[str, Binary]) -> Iterator[Finding]:
    """Find the copies of the C++ library that crash a frozen app, whose `binaries` are by path.

    The first copy to load serves the whole process, and a package such as Qt loads its own early.
    """
    user = max(_filter_cxx_users(binaries.values()), key=_get_toolset, default=None)
    if user is None or _get_toolset(user) < _NEW_MUTEX:
        return
    copies = {path: b for path, b in binaries.items() if b.path.name.lower() == _CXX_LIBRARY}
    old = {path: v for path, b in copies.items() if (v := get_release(b)) and v < _NEW_MUTEX}
    if old:
        needed = describe_version(_get_toolset(user))
        yield diagnose(
            "msvc-runtime-too-old",
            f"{user.path.name} needs the Visual C++ runtime {needed} or newer, "
            "and crashes if an older copy in the bundle loads first",
            "build with 'ortbundle build', which replaces every copy with one release",
            [f"{path} is {describe_version(version)}" for path, version in old.items()],
            severity="error",
        )


def _filter_cxx_users(binaries: Iterable[Binary]) -> Iterator[Binary]:
    for binary in binaries:
        if (
            _CXX_LIBRARY in _list_linked_runtime_dlls(binary)
            and binary.path.name.lower() not in msvc.MEMBERS
        ):
            yield binary


def _list_linked_runtime_dlls(binary: Binary) -> set[str]:
    return {need.name.lower() for need in binary.needs} & set(msvc.MEMBERS)


def _get_toolset(binary: Binary) -> Version:
    linker = binary.linker_version
    return linker if linker and linker[0] == 14 else (14, 0)


def _read_runtime(folder: Path, names: set[str], user: Binary) -> MsvcRuntime | str:
    """Return the folder's runtime, or why it is unusable, or "" if it has no part of one."""
    listing = {name.lower(): folder / name for name in list_folder(folder)}
    members = {
        name: _read_runtime_dll(listing[name], user) for name in msvc.MEMBERS if name in listing
    }
    if not members:
        return ""

    wanted = sorted(names)
    releases: dict[str, Version] = {}
    for name in wanted:
        member = members.get(name, "is not there")
        if isinstance(member, str):
            return f"{name} {member}"
        releases[name] = get_release(member) or ()
        wanted += sorted(_list_linked_runtime_dlls(member) - set(wanted))
    oldest, newest = min(releases, key=releases.__getitem__), max(releases.values())
    if releases[oldest] < _get_toolset(user):
        return f"{oldest} is {describe_version(releases[oldest])}"
    if releases[oldest] != newest:
        return (
            f"{oldest} is {describe_version(releases[oldest])}, "
            f"and other parts are {describe_version(newest)}"
        )
    files = {n: m for n, m in members.items() if isinstance(m, Binary) and get_release(m) == newest}
    return MsvcRuntime(newest, folder, files)


def _read_runtime_dll(path: Path, user: Binary) -> Binary | str:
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

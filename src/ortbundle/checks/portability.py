"""What in a bundle will not fit some of the machines that it is sent to."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortbundle.binary import Binary
from ortbundle.binary.symbols import needed_version, newest_version
from ortbundle.catalog import nvidia, ort, providers
from ortbundle.findings import Finding, diagnose
from ortbundle.runtime.sessions import FIRST_WITHOUT_CRASH
from ortbundle.runtime.text import dotted, first_few

_LIBSTDCXX = "libstdc++.so.6"
# Each of these opens the machine's own drivers, and Mesa's are C++ built with that machine's GCC.
_OPENS_DRIVERS = re.compile(r"lib(E?GL|GLX|GLESv2|OpenGL|OpenCL|gbm|va|vdpau|vulkan)\.so\.\d+")


def check_portability(contents: Path, binaries: Sequence[Binary]) -> list[Finding]:
    """`binaries` are the native files of the bundle whose contents folder is `contents`."""
    linux = [binary for binary in binaries if binary.os == "linux"]
    return [*_executable_stacks(contents, linux), *_libstdcxx(contents, linux)]


def _executable_stacks(contents: Path, binaries: Sequence[Binary]) -> Iterator[Finding]:
    # A program gets its stack from the kernel, which still grants this.
    libraries = [b for b in binaries if not b.executable and b.executable_stack]
    if not libraries:
        return
    may_patch = not any(nvidia.is_toolkit_library(library.path.name) for library in libraries)
    what = f"{len(libraries)} libraries ask" if libraries[1:] else f"{libraries[0].path.name} asks"
    yield diagnose(
        "executable-stack",
        f"{what} for an executable stack, which glibc 2.41 and newer refuse to a loaded library",
        fix="install a newer release of the package that it comes from, or link it again with "
        "-z noexecstack",
        details=first_few([_shown(contents, library) for library in libraries]),
        alternative="patchelf --clear-execstack FILE, before the build, if it runs no code on its "
        "stack"
        if may_patch
        else "",
    )


def _libstdcxx(contents: Path, binaries: Sequence[Binary]) -> Iterator[Finding]:
    # Only the top level is on the search path, but what is there may be a link.
    top = os.path.realpath(contents / _LIBSTDCXX)
    named = (b for b in binaries if b.path.name.startswith(_LIBSTDCXX))
    bundled = next((b for b in named if os.path.realpath(b.path) == top), None)
    if bundled is None:
        return
    others = [binary for binary in binaries if binary is not bundled]
    level = _glibcxx(newest_version("GLIBCXX", bundled.exports))
    needed = max((needed_version("GLIBCXX", binary) for binary in others), default=())
    reasons = [
        f"{_shown(contents, binary)} links {need.name}, which opens the user's graphics drivers"
        for binary in others
        for need in binary.needs
        if _OPENS_DRIVERS.fullmatch(need.name)
    ]
    rows = ((binary, providers.of_file(binary.path.name, "plug-in")) for binary in others)
    reasons += [
        f"{_shown(contents, binary)} opens the user's graphics drivers, through {row.opens_drivers}"
        for binary, row in rows
        if row and row.opens_drivers
    ]
    without = [f"without it, the user's own must have {_glibcxx(needed)}"] if needed else []
    yield diagnose(
        "bundled-libstdcxx",
        f"the bundle's {_LIBSTDCXX} ({level}) hides the user's, so a graphics driver that needs "
        "a newer one would not load",
        fix="to leave it out, add after Analysis in the spec: "
        f'a.binaries = [b for b in a.binaries if b[0] != "{_LIBSTDCXX}"]',
        alternative="with no spec, build with --waive app-file-missing, and then delete the file",
        details=(*first_few(reasons), *without),
        severity="warning" if reasons else None,
    )


def _glibcxx(version: tuple[int, ...]) -> str:
    return f"GLIBCXX_{dotted(version)}" if version else "no GLIBCXX version"


def _shown(contents: Path, binary: Binary) -> str:
    inside = binary.path.is_relative_to(contents)
    return binary.path.relative_to(contents).as_posix() if inside else binary.path.name


def unguarded_crash(binaries: Iterable[Binary], version: str = "") -> Iterator[Finding]:
    """For a folder in which no code of ours asks the driver first. `version` is the wheel's."""
    release = ort.release_of(version) or _release_among(binaries)
    if release and release < FIRST_WITHOUT_CRASH:
        yield diagnose(
            "crashes-without-driver",
            f"with these libraries and no NVIDIA driver, ONNX Runtime {dotted(release)} "
            "crashes or raises when it is asked for CUDA",
            "use 1.23 or newer, or have the program look for the driver first",
        )


def _release_among(binaries: Iterable[Binary]) -> tuple[int, ...]:
    """On Linux only the C library tells, in its symbol version. The module has `VERS_1.0`."""
    for binary in binaries:
        if ort.is_own_file(binary.path.name) and binary.file_version:
            return binary.file_version[:2]
        for name in binary.exports if ort.is_c_library(binary.path.name) else ():
            if re.fullmatch(r"VERS_[\d.]+", str(name)):
                return ort.release_of(str(name).removeprefix("VERS_"))
    return ()

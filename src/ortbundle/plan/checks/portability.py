"""Check for what would stop a bundle from running on some customers' machines."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortbundle._app.common.providers import FIRST_WITHOUT_CRASH
from ortbundle._app.common.text import first_few, format_version
from ortbundle.catalog import nvidia, ort, providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.native.binary.symbols import find_needed_version, find_newest_version

_LIBSTDCXX = "libstdc++.so.6"
# Each of these opens the machine's own drivers, and Mesa's are C++ built with that machine's GCC.
_OPENS_DRIVERS = re.compile(r"lib(E?GL|GLX|GLESv2|OpenGL|OpenCL|gbm|va|vdpau|vulkan)\.so\.\d+")


def check_portability(contents: Path, binaries: Sequence[Binary]) -> list[Finding]:
    """`binaries` are the native files of the bundle whose contents folder is `contents`."""
    linux = [binary for binary in binaries if binary.os == "linux"]
    return [*_check_executable_stacks(contents, linux), *_check_libstdcxx(contents, linux)]


def _check_executable_stacks(contents: Path, binaries: Sequence[Binary]) -> Iterator[Finding]:
    # A program gets its stack from the kernel, which still grants this.
    libraries = [b for b in binaries if not b.executable and b.executable_stack]
    if not libraries:
        return
    patch = "patchelf --clear-execstack FILE, before the build, if it runs no code on its stack"
    may_patch = not any(nvidia.is_toolkit_library(library.path.name) for library in libraries)
    what = f"{len(libraries)} libraries ask" if libraries[1:] else f"{libraries[0].path.name} asks"
    yield diagnose(
        "executable-stack",
        f"{what} for an executable stack, which glibc 2.41 and newer refuse to a loaded library",
        fix="install a newer release of the package that it comes from, or link it again with "
        "-z noexecstack",
        details=first_few([_format_path(contents, library) for library in libraries]),
        alternative=patch if may_patch else "",
    )


def _check_libstdcxx(contents: Path, binaries: Sequence[Binary]) -> Iterator[Finding]:
    # Only the top level is on the search path, but what is there may be a link.
    top = os.path.realpath(contents / _LIBSTDCXX)
    named = (b for b in binaries if b.path.name.startswith(_LIBSTDCXX))
    bundled = next((b for b in named if os.path.realpath(b.path) == top), None)
    if bundled is None:
        return
    others = [binary for binary in binaries if binary is not bundled]
    level = _format_glibcxx(find_newest_version("GLIBCXX", bundled.exports))
    needed = max((find_needed_version("GLIBCXX", binary) for binary in others), default=())
    through_links, through_plug_ins = [], []
    for binary in others:
        path = _format_path(contents, binary)
        through_links += [
            f"{path} links {need.name}, which opens the user's graphics drivers"
            for need in binary.needs
            if _OPENS_DRIVERS.fullmatch(need.name)
        ]
        plug_in = providers.find_by_file(binary.path.name, "plug-in")
        if plug_in and plug_in.opens_drivers:
            through_plug_ins.append(
                f"{path} opens the user's graphics drivers, through {plug_in.opens_drivers}"
            )
    reasons = through_links + through_plug_ins
    without = [f"without it, the user's own must have {_format_glibcxx(needed)}"] if needed else []
    yield diagnose(
        "bundled-libstdcxx",
        f"the bundle's {_LIBSTDCXX} ({level}) hides the user's, so a graphics driver that needs "
        "a newer one would not load",
        fix="'ortbundle build' leaves it out, unless it is asked for or the app needs a newer one "
        "than its customers have; wheels from PyPI need no newer one",
        details=(*first_few(reasons), *without),
        severity="warning" if reasons else None,
    )


def _format_glibcxx(version: tuple[int, ...]) -> str:
    return f"GLIBCXX_{format_version(version)}" if version else "no GLIBCXX version"


def _format_path(contents: Path, binary: Binary) -> str:
    inside = binary.path.is_relative_to(contents)
    return binary.path.relative_to(contents).as_posix() if inside else binary.path.name


def check_crash_without_driver(binaries: Iterable[Binary], version: str = "") -> Iterator[Finding]:
    """Report an ONNX Runtime that crashes without a driver, where our runtime is not there to help.

    `version` is the wheel's, if it is known.
    """
    release = ort.parse_release(version) or _detect_ort_release(binaries)
    if release and release < FIRST_WITHOUT_CRASH:
        yield diagnose(
            "crashes-without-driver",
            f"with these libraries and no NVIDIA driver, ONNX Runtime {format_version(release)} "
            "crashes or raises when it is asked for CUDA",
            "use 1.23 or newer, or have the program look for the driver first",
        )


def _detect_ort_release(binaries: Iterable[Binary]) -> tuple[int, ...]:
    """Read the release from a DLL's file version, or on Linux from a symbol version.

    Only the C library has the release there. The Python module always has `VERS_1.0`.
    """
    for binary in binaries:
        if ort.is_own_file(binary.path.name) and binary.file_version:
            return binary.file_version[:2]
        for name in binary.exports if ort.is_c_library(binary.path.name) else ():
            if re.fullmatch(r"VERS_[\d.]+", str(name)):
                return ort.parse_release(str(name).removeprefix("VERS_"))
    return ()

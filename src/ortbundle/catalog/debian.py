"""How a package for Debian and Ubuntu names its processor and the libraries that it needs."""

from ortbundle.catalog import app_libraries

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "x86": "i386"}
GLIBC, LIBSTDCXX = "libc6", "libstdc++6"

#: The release of GCC that first had each symbol version. Older ones are in every supported system.
_GCC_RELEASES = {
    "GLIBCXX": {
        (3, 4, 21): "5",
        (3, 4, 22): "6",
        (3, 4, 23): "7",
        (3, 4, 24): "7.2",
        (3, 4, 25): "8",
        (3, 4, 26): "9",
        (3, 4, 27): "9.2",
        (3, 4, 28): "9.3",
        (3, 4, 29): "11",
        (3, 4, 30): "12",
        (3, 4, 31): "13",
        (3, 4, 32): "13.2",
        (3, 4, 33): "14",
        (3, 4, 34): "15",
    },
    "CXXABI": {
        (1, 3, 9): "5",
        (1, 3, 10): "6",
        (1, 3, 11): "7",
        (1, 3, 12): "9",
        (1, 3, 13): "11",
        (1, 3, 14): "13",
        (1, 3, 15): "14",
    },
}
CXX_FAMILIES = tuple(_GCC_RELEASES)

#: Debian 13 and Ubuntu 24.04 added `t64` to these names. The new name has to come first, because
#: Ubuntu has a second provider of the old `libasound2`, which is not ALSA.
_RENAMED_FOR_64_BIT_TIME = frozenset(
    """libasound2 libatk-bridge2.0-0 libatk1.0-0 libatspi2.0-0 libcups2 libglib2.0-0 libgtk-3-0
    libmagic1 libpng16-16 libzbar0""".split()  # noqa: SIM905
)
#: Other packages that have the same library. The first two are its packages in Debian 10.
_ALTERNATIVES = {
    "libcrypt1": "libc6 (<< 2.29)",
    "libgcc-s1": "libgcc1",
    "ocl-icd-libopencl1": "libopencl1",
}
#: The libraries that Python packages commonly ask `find_library` for, with their major versions.
_MAJORS = {
    **dict.fromkeys(("pulse", "usb-1.0", "zbar"), 0),
    **dict.fromkeys(("fontconfig", "gomp", "magic", "sndfile", "udev", "Xinerama", "Xss"), 1),
    **dict.fromkeys(("asound", "cups", "portaudio", "Xrandr"), 2),
    "Xfixes": 3,
    "pq": 5,
    "freetype": 6,
    "Xtst": 6,
}


def find_dependency(library: str) -> str | None:
    """Return the entry of `Depends` that brings a library on any release, where it is known."""
    package = app_libraries.debian_package(library)
    if package in _RENAMED_FOR_64_BIT_TIME:
        return f"{package}t64 | {package}"
    if package in _ALTERNATIVES:
        return f"{package} | {_ALTERNATIVES[package]}"
    return package


def find_wanted_dependency(name: str) -> str | None:
    """As `find_dependency`, for a name as `find_library` is given it, such as `portaudio`."""
    stem = name.removeprefix("lib").removesuffix(".so")
    return find_dependency(f"lib{stem}.so.{_MAJORS[stem]}" if stem in _MAJORS else name)


def find_gcc_release(family: str, symbol_version: tuple[int, ...]) -> str:
    """Return the oldest libstdc++ that may have a symbol version, or nothing if all have it."""
    rows = _GCC_RELEASES[family]
    known = [version for version in rows if version <= symbol_version]
    return rows[max(known)] if known else ""

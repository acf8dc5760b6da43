"""Decide whether a Linux bundle can do without the build machine's C++ runtime.

A bundled libstdc++ hides the customer's, and their graphics drivers may need a newer one. Every
distribution has the library, in a release that goes with its glibc.
"""

from collections.abc import Sequence

from ortbundle.native.binary import Binary
from ortbundle.native.binary.symbols import find_needed_version

#: The customer's libstdc++ links libgcc_s, so both are left out together.
NAMES = ("libstdc++.so.6", "libgcc_s.so.1")
#: The symbol versions that every distribution with this glibc has, after the manylinux policies.
_GUARANTEED = {
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7), "GCC": (4, 8, 0)},
    (2, 24): {"GLIBCXX": (3, 4, 22), "CXXABI": (1, 3, 10), "GCC": (4, 8, 0)},
    (2, 27): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)},
    (2, 31): {"GLIBCXX": (3, 4, 28), "CXXABI": (1, 3, 12), "GCC": (7, 0, 0)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13), "GCC": (7, 0, 0)},
    (2, 35): {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)},
    (2, 39): {"GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15), "GCC": (14, 0, 0)},
}


def is_on_every_target(binaries: Sequence[Binary]) -> bool:
    """Say whether any machine with the glibc that `binaries` need has their C++ runtime too."""
    glibc = max((find_needed_version("GLIBC", binary) for binary in binaries), default=())
    row = max((release for release in _GUARANTEED if release <= glibc), default=min(_GUARANTEED))
    return _has_runtime_for(row, binaries)


def find_oldest_glibc(binaries: Sequence[Binary]) -> tuple[int, ...]:
    """Return the first glibc that comes with the C++ runtime that `binaries` need, if they do.

    A runtime that is newer than all in the table is given the newest glibc there.
    """
    if not any(need.name in NAMES for binary in binaries for need in binary.needs):
        return ()
    fitting = (release for release in _GUARANTEED if _has_runtime_for(release, binaries))
    return min(fitting, default=max(_GUARANTEED))


def _has_runtime_for(glibc: tuple[int, int], binaries: Sequence[Binary]) -> bool:
    return all(
        find_needed_version(family, binary) <= newest
        for family, newest in _GUARANTEED[glibc].items()
        for binary in binaries
    )

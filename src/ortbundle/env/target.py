"""The customer's system. All that is planned or advised is for it, and not for this machine."""

import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from packaging import tags

from ortbundle._app.common import host
from ortbundle.native.binary import Binary

_PYTHON_IN_A_NAME = re.compile(r"(?:\.cpython-|^(?:lib)?python)(3)\.?(\d+)")
#: That of the manylinux wheels which ONNX Runtime and NVIDIA publish.
_DEFAULT_GLIBC_MINOR = 28


@dataclass(frozen=True)
class Target:
    #: `linux` or `windows`.
    os: str
    #: As in `x86_64`.
    machine: str
    #: The major and the minor version.
    python: tuple[int, int]
    #: The glibc that the customer is taken to have. Empty on Windows, and where it is not known.
    glibc: tuple[int, ...] = ()

    @classmethod
    def of_host(cls) -> "Target":
        """PyInstaller copies this machine's Python and libraries, so this is its only target."""
        library, version = platform.libc_ver()
        glibc = tuple(map(int, version.split(".")[:2])) if library == "glibc" else ()
        return cls(host.OS, host.get_machine(), sys.version_info[:2], glibc)

    @classmethod
    def of_runtime(cls, runtime: Binary, python: tuple[int, int] | None = None) -> "Target":
        """Return the system that a build of ONNX Runtime is for.

        A program without a Python gets its wheels from the one that runs ortbundle.
        """
        this = cls.of_host()
        python = python or find_python_version(runtime) or this.python
        return cls(runtime.os, runtime.machine, python, this.glibc if runtime.runs_here else ())

    @property
    def is_windows(self) -> bool:
        return self.os == "windows"

    def wheel_tags(self) -> frozenset[tags.Tag]:
        """Return the tags of the wheels that can be installed there."""
        if self.is_windows:
            platforms = ["win_arm64" if self.machine == "aarch64" else "win_amd64"]
        else:
            newest = self.glibc[1] if self.glibc else _DEFAULT_GLIBC_MINOR
            names = [f"manylinux_2_{minor}" for minor in range(newest, 4, -1)]
            names += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
            platforms = [f"{name}_{self.machine}" for name in names]
        return frozenset(
            (
                *tags.cpython_tags(self.python, platforms=platforms),
                *tags.compatible_tags(self.python, platforms=platforms),
            )
        )


def find_python_version(module: Binary, other_names: Iterable[str] = ()) -> tuple[int, int] | None:
    """Read it from the name of ONNX Runtime's Python module, or of the library that it links.

    The module of an older Linux release has neither, so `other_names` are tried too.
    """
    names = (module.path.name, *(need.name.lower() for need in module.needs), *other_names)
    matches = filter(None, map(_PYTHON_IN_A_NAME.search, names))
    return next(((int(match[1]), int(match[2])) for match in matches), None)

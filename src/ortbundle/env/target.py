"""The customer's system. All that is planned or advised is for it, and not for this machine."""

import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from packaging import tags

from ortbundle._app.common import host
from ortbundle._app.common.text import format_version
from ortbundle.native.binary import Binary

_PYTHON_IN_A_NAME = re.compile(r"(?:\.cpython-|^(?:lib)?python)(3)\.?(\d+)")
#: That of the manylinux wheels which ONNX Runtime and NVIDIA publish.
DEFAULT_GLIBC = (2, 28)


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

    @property
    def full_python_version(self) -> str:
        """A target names no patch release, so it is taken to have the latest."""
        return f"{format_version(self.python)}.99"

    def marker_variables(self) -> dict[str, str]:
        """Return what the markers of requirements, such as `sys_platform`, are compared with."""
        windows_machine = "ARM64" if self.machine == "aarch64" else "AMD64"
        return {
            "implementation_name": "cpython",
            "implementation_version": self.full_python_version,
            "os_name": "nt" if self.is_windows else "posix",
            "platform_machine": windows_machine if self.is_windows else self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": self.os.title(),
            "platform_version": "",
            "python_full_version": self.full_python_version,
            "python_version": format_version(self.python),
            "sys_platform": "win32" if self.is_windows else "linux",
        }

    def wheel_tags(self) -> frozenset[tags.Tag]:
        """Return the tags of the wheels that can be installed there."""
        return frozenset(self.rank_wheel_tags())

    def rank_wheel_tags(self) -> list[tags.Tag]:
        """Return `wheel_tags` with the most specific first, as an installer prefers them."""
        name = f"cp{self.python[0]}{self.python[1]}"
        return [
            *tags.cpython_tags(self.python, [name], self.list_wheel_platforms()),
            *tags.compatible_tags(self.python, name, self.list_wheel_platforms()),
        ]

    def list_wheel_platforms(self) -> list[str]:
        if self.is_windows:
            return ["win_arm64" if self.machine == "aarch64" else "win_amd64"]
        newest = (self.glibc or DEFAULT_GLIBC)[1]
        names = [f"manylinux_2_{minor}" for minor in range(newest, 4, -1)]
        names += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        return [f"{name}_{self.machine}" for name in names]


def find_python_version(module: Binary, other_names: Iterable[str] = ()) -> tuple[int, int] | None:
    """Read it from the name of ONNX Runtime's Python module, or of the library that it links.

    The module of an older Linux release has neither, so `other_names` are tried too.
    """
    names = (module.path.name, *(need.name.lower() for need in module.needs), *other_names)
    matches = filter(None, map(_PYTHON_IN_A_NAME.search, names))
    return next(((int(match[1]), int(match[2])) for match in matches), None)

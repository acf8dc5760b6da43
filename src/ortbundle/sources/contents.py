"""What an installed distribution holds that a frozen app may need, by its RECORD."""

import re
from collections.abc import Container
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePosixPath

from ortbundle.catalog import nvidia, ort, system
from ortbundle.runtime.stored import stays_inside
from ortbundle.sources.source import NATIVE, Wheel, normalised

_MODULE = re.compile(rf"([\w/]+?)(/__init__)?(\.py|{'|'.join(map(re.escape, EXTENSION_SUFFIXES))})")
#: Written by the installer or the wheel's builder, with their paths and times.
_OF_THE_MACHINE = re.compile(
    r"(.*\.dist-info/(direct_url\.json|INSTALLER|REQUESTED|uv_.*|sboms/.*)|.*__pycache__/.*)"
)
#: Grafted libraries are among them, as the analysis follows the links to those that are used.
_NOT_FOR_RUNNING = re.compile(
    r"[^/]+\.(libs|dist-info)/.*|.*\.(pth|pyi|pyx|pxd|pxi|a|lib|pdb|c|cc|cpp|cmake)"
    r"|(.*/)?(py\.typed|\.git\w+|(README|CHANGELOG)[^/]*|conftest\.py)"
)
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inl")
_SIDE_FOLDERS = {"test", "tests", "doc", "docs", "examples", "benchmarks"}


class Contents:
    def __init__(self, wheel: Wheel) -> None:
        self.wheel = wheel
        rows = (row for row in wheel.record() if stays_inside(row[0]))
        #: The rows that hold for the bundle, by path.
        self.rows = {row[0]: row for row in rows if not _OF_THE_MACHINE.fullmatch(row[0])}
        matches = filter(None, map(_MODULE.fullmatch, self.rows))
        #: The name of the module that each such file is.
        self.modules = {match[0]: match[1].replace("/", ".") for match in matches}

    @property
    def metadata(self) -> list[str]:
        return [path for path in self.rows if path.startswith(f"{self.wheel.info.name}/")]

    @cached_property
    def requires(self) -> list[str]:
        """The distributions that it needs whichever extras are chosen."""
        lines = self.wheel.metadata("Requires-Dist")
        always = (line for line in lines if not re.search(r";.*\bextra\b", line))
        return [normalised(re.split(r"[^\w.-]", line)[0]) for line in always]

    def for_running(self, imported: Container[str]) -> list[str]:
        """Return its modules and data. A folder such as `docs` counts if it is `imported`."""
        # With CUDA sources it compiles kernels as it runs, and those include the headers.
        compiles = any(path.endswith((".cu", ".cuh")) for path in self.rows)
        return [
            path
            for path in self.rows
            if not (_NOT_FOR_RUNNING.fullmatch(path) or _is_for_the_plan(path))
            and (compiles or not path.endswith(_HEADERS))
            and not _is_aside(path, imported)
        ]


def _is_aside(path: str, imported: Container[str]) -> bool:
    folders = path.split("/")[:-1]
    ends = (index + 1 for index, name in enumerate(folders) if name in _SIDE_FOLDERS)
    return any(".".join(folders[:end]) not in imported for end in ends)


def _is_for_the_plan(path: str) -> bool:
    tests = (ort.is_own_file, nvidia.is_toolkit_library, system.is_driver, system.is_msvc_runtime)
    name = PurePosixPath(path).name
    return bool(NATIVE.fullmatch(name)) and any(test(name) for test in tests)

"""What an installed distribution holds and requires, by its RECORD and its metadata."""

import base64
import hashlib
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ortbundle._app.common.stored import stays_inside
from ortbundle.catalog import nvidia, ort, system
from ortbundle.env.source import NATIVE, Wheel, normalise_name
from ortbundle.env.target import Target

_MODULE = re.compile(rf"([\w/]+?)(/__init__)?(\.py|{'|'.join(map(re.escape, EXTENSION_SUFFIXES))})")
#: Written by the installer or the wheel's builder, with their paths and times.
MACHINE_SPECIFIC = re.compile(
    r"(.*\.dist-info/(direct_url\.json|INSTALLER|REQUESTED|uv_.*|sboms/.*)|.*__pycache__/.*)"
)
#: This includes `*.libs`, because the analysis collects the ones that are linked. Only a top-level
#: `.pth` file is for `site`. Inside a package, such a file holds PyTorch's weights.
_NOT_NEEDED_AT_RUN_TIME = re.compile(
    r"[^/]+\.(libs|dist-info)/.*|[^/]+\.pth|.*\.(pyi|pyx|pxd|pxi|a|lib|pdb|c|cc|cpp|cmake)"
    r"|(.*/)?(py\.typed|\.git\w+|(README|CHANGELOG)[^/]*|conftest\.py)"
)
#: A marker follows an address only after a space, or before one.
_ADDRESS = re.compile(rb"(?im)^(Requires-Dist:[^@;\n]*?) *@.*?(?= ;|; |\r?$)")
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inl")
_DEVELOPMENT_FOLDERS = {"test", "tests", "doc", "docs", "examples", "benchmarks"}


class Contents:
    def __init__(self, wheel: Wheel) -> None:
        self.wheel = wheel
        rows = (row for row in wheel.record() if stays_inside(row[0]))
        #: The rows of the RECORD that are also true of the bundle, by path.
        self.rows = {row[0]: row for row in rows if not MACHINE_SPECIFIC.fullmatch(row[0])}
        matches = filter(None, map(_MODULE.fullmatch, self.rows))
        #: The name of each module, by its path.
        self.modules = {match[0]: match[1].replace("/", ".") for match in matches}

    @property
    def metadata(self) -> list[str]:
        return [path for path in self.rows if path.startswith(f"{self.wheel.info.name}/")]

    @cached_property
    def requires(self) -> list[str]:
        """The distributions that it needs whichever extras are chosen."""
        lines = self.wheel.metadata("Requires-Dist")
        always = (line for line in lines if not re.search(r";.*\bextra\b", line))
        return [normalise_name(re.split(r"[^\w.-]", line)[0]) for line in always]

    def list_runtime_files(self, imported: Container[str]) -> list[str]:
        """Return its modules and data. A folder such as `docs` counts if it is `imported`."""
        # A package with CUDA sources compiles them at run time, and so needs its headers.
        compiles = any(path.endswith((".cu", ".cuh")) for path in self.rows)
        return [
            path
            for path in self.rows
            if not (_NOT_NEEDED_AT_RUN_TIME.fullmatch(path) or _is_planned_library(path))
            and (compiles or not path.endswith(_HEADERS))
            and not _is_in_unused_folder(path, imported)
        ]


def _is_in_unused_folder(path: str, imported: Container[str]) -> bool:
    folders = path.split("/")[:-1]
    ends = (index + 1 for index, name in enumerate(folders) if name in _DEVELOPMENT_FOLDERS)
    return any(".".join(folders[:end]) not in imported for end in ends)


def _is_planned_library(path: str) -> bool:
    tests = (ort.is_own_file, nvidia.is_toolkit_library, system.is_driver, system.is_msvc_runtime)
    name = PurePosixPath(path).name
    return bool(NATIVE.fullmatch(name)) and any(test(name) for test in tests)


def format_record_hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"


def remove_addresses(metadata: bytes) -> bytes:
    """Cut each `NAME @ URL` of a METADATA file to its name. A URL may hold a token or a path."""
    return _ADDRESS.sub(rb"\1", metadata)


def parse_requirement_list(texts: Iterable[object]) -> list[Requirement]:
    """Parse requirements, and skip invalid entries, such as one group included in another."""
    entries = []
    for text in texts:
        with suppress(ValueError):
            entries.append(Requirement(str(text)))
            entries[-1].name = canonicalize_name(entries[-1].name)
    return entries


def marker_applies(entry: Requirement, *extras: str, target: Target | None = None) -> bool:
    """Say whether a requirement holds on `target`, or else on this machine."""
    variables = target.marker_variables() if target else {}
    choices = (variables | {"extra": extra} for extra in ("", *extras))
    with suppress(ValueError):
        return not entry.marker or any(map(entry.marker.evaluate, choices))
    return False


def read_requirements(
    wheel: Wheel, *extras: str, target: Target | None = None
) -> list[Requirement]:
    """Return what a wheel requires on `target`, or else on this machine."""
    entries = parse_requirement_list(wheel.metadata("Requires-Dist"))
    return [entry for entry in entries if marker_applies(entry, *extras, target=target)]

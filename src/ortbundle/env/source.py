"""The sources of libraries: a plain folder, or an installed wheel with its RECORD."""

import base64
import contextlib
import csv
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from ortbundle._app.common import host
from ortbundle._app.common.stored import stays_inside
from ortbundle.catalog import nvidia, ort, system

if TYPE_CHECKING:
    from email.message import Message

NATIVE = re.compile(r".*\.(so(\.\d+)*|dll|pyd)", re.IGNORECASE)
MAX_TEXT_BYTES = 8 << 20
_LICENCE_TEXT = re.compile(
    r"(licen[cs]e|copying|notice|third.?party.?notice|eula|acknowledgement)[\w.-]*", re.IGNORECASE
)
_CODE = (".py", ".pyc", ".pyi", ".h", ".json")
_NVIDIA = re.compile(r"nvidia-.*|tensorrt(-cu\d+)?-libs")
_LIBRARY_FOLDERS = ("lib", "lib64", "bin", "x64")


class Licence(NamedTuple):
    texts: Iterable[Path] = ()
    #: What the package declares: an SPDX expression, or else free text.
    expression: str = ""
    words: str = ""
    #: Where the package is published, as a package URL has it: `pypi`, `conda` or `deb/debian`.
    registry: str = ""


class LibrarySource:
    """A place that libraries come from. The base class is a plain folder with no metadata."""

    is_nvidias = False
    #: False for files that ship although nothing says where they came from.
    is_known = True
    #: The CUDA major, if the source is NVIDIA's and shows which one it is for.
    cuda: int | None = None
    libraries: tuple["SourceFile", ...] = ()

    def __init__(self, name: str, version: str, root: Path) -> None:
        """`root` is the folder that its files' paths start from."""
        self.name, self.version, self.root = name, version, root

    def licence(self, libraries: Iterable[Path]) -> Licence:
        return Licence([text for path in libraries for text in self._find_licence_texts_near(path)])

    def _find_licence_texts_near(self, library: Path) -> list[Path]:
        """Return the vendor's licence texts from the closest folder above `library` that has any.

        A text must name the vendor, because the library may lie in the user's own project.
        """
        top = self.root
        while top.name.lower() in _LIBRARY_FOLDERS:
            top = top.parent
        vendor = b"microsoft" if ort.is_own_file(library.name) else b""
        vendor = b"nvidia" if nvidia.is_toolkit_library(library.name) else vendor
        for folder in (folder for folder in library.parents if folder.is_relative_to(top)):
            paths = filter_licence_texts(sorted(folder.glob("*")))
            texts = {path: read_small_file(path) for path in paths}
            if found := [path for path, text in texts.items() if text and vendor in text.lower()]:
                return found
        return []

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True)
class SourceFile:
    source: LibrarySource
    #: The path from the source's root.
    relative: PurePosixPath
    #: The path in a bundle. A wheel's own layout is kept.
    place: PurePosixPath
    #: What a wheel's RECORD says of it.
    recorded_size: int | None = None
    recorded_sha256: str = ""

    @property
    def name(self) -> str:
        return self.place.name

    @property
    def path(self) -> Path:
        return self.source.root / self.relative

    def contradicts(self, sha256: str) -> bool:
        """Say whether the RECORD has another hash for this file."""
        return self.recorded_sha256 not in ("", sha256)

    def matches_record(self) -> bool:
        """Say whether the file on disk is this wheel's. Reads all of it where the size agrees."""
        # Loading OpenSSL would add a twentieth to a run of `deps`.
        from ortbundle.native.binary.fingerprint import sha256_of

        try:
            right_size = self.recorded_size in (None, self.path.stat().st_size)
            return right_size and not self.contradicts(sha256_of(self.path))
        except OSError:
            return False


@dataclass(unsafe_hash=True)
class Wheel(LibrarySource):
    #: Its `.dist-info` folder.
    info: Path

    def __post_init__(self) -> None:
        name, _, version = self.info.stem.partition("-")
        super().__init__(normalise_name(name), version, self.info.parent)
        self.is_nvidias = _NVIDIA.fullmatch(self.name) is not None

    @cached_property
    def cuda(self) -> int | None:  # type: ignore[override]
        """From its name, or from `nvidia/cu13` in its paths."""
        clues = [self.name, *(str(file.relative) for file in self.libraries)]
        matches = (re.search(r"(?:-|^nvidia/)cu(\d\d)(?:$|/|-)", clue) for clue in clues)
        return next((int(match[1]) for match in matches if match), None)

    @cached_property
    def libraries(self) -> tuple[SourceFile, ...]:  # type: ignore[override]
        """The native libraries that the RECORD lists, whether or not they are still there."""
        files = []
        for row in self.record():
            if len(row) == 3 and NATIVE.fullmatch(row[0]):
                relative = PurePosixPath(row[0].replace("\\", "/"))
                # This path becomes the file's place in a bundle, which it must not lead out of.
                if stays_inside(str(relative)):
                    size = int(row[2]) if row[2].isdecimal() else None
                    files.append(
                        SourceFile(self, relative, relative, size, decode_record_hash(row[1]))
                    )
        return tuple(files)

    @property
    def installer(self) -> str:
        return self.read("INSTALLER").strip()

    def licence(self, libraries: Iterable[Path]) -> Licence:
        # ONNX Runtime and cuSPARSELt keep their texts in the package, not with the metadata.
        listed = find_listed_texts(self.root, (row[0] for row in self.record()))
        others = [*filter_licence_texts(list_files(self.info)), *listed]
        # Some packages put the whole text in this field.
        words = "".join(text for text in self.metadata("License")[:1] if "\n" not in text)
        if words in ("", "UNKNOWN"):
            classifiers = (c for c in self.metadata("Classifier") if c.startswith("License ::"))
            words = ", ".join(classifier.rpartition(":: ")[2] for classifier in classifiers)
        expression = "".join(self.metadata("License-Expression")[:1])
        return Licence([*list_files(self.info / "licenses"), *others], expression, words, "pypi")

    def metadata(self, field: str) -> list[str]:
        return [str(value).strip() for value in self._headers.get_all(field, ())]

    @cached_property
    def _headers(self) -> "Message":
        # Importing it takes longer than the whole of `deps` on a provider.
        from email.parser import HeaderParser

        return HeaderParser().parsestr(self.read("METADATA").partition("\n\n")[0])

    def read(self, name: str) -> str:
        """Return a file of `info`, or nothing if it is damaged."""
        try:
            with host.open_to_read(self.info / name) as file:
                return file.read().decode("utf-8", "replace").replace("\r\n", "\n")
        except OSError:
            return ""

    def record(self) -> Iterator[list[str]]:
        return parse_record(self.read("RECORD"))


def parse_record(text: str) -> Iterator[list[str]]:
    """Parse a RECORD line by line, so that a stray quote breaks one entry and not the rest."""
    for line in text.splitlines():
        if '"' not in line:
            yield line.split(",")
        else:
            with contextlib.suppress(csv.Error):
                yield from csv.reader([line])


def decode_record_hash(field: str) -> str:
    """Return a RECORD's hash in hexadecimal, or nothing if it is no SHA-256."""
    algorithm, _, digest = field.partition("=")
    with contextlib.suppress(ValueError):
        digest = base64.urlsafe_b64decode(f"{digest}==").hex()
    # A damaged or empty hash is returned as it stands, so that it matches no file.
    return (digest or field) if algorithm == "sha256" else ""


def normalise_name(name: str) -> str:
    """Do as `packaging.utils.canonicalize_name`, whose import takes a tenth of a run of `deps`."""
    return re.sub(r"[-_.]+", "-", name).lower()


def is_provided(name: str) -> bool:
    """Say whether the system, the driver, the MSVC runtime or Python provides a library."""
    tests = (system.is_system, system.is_driver, system.is_msvc_runtime, system.is_python_dll)
    return any(test(name) for test in tests)


def filter_licence_texts(paths: Iterable[Path]) -> Iterator[Path]:
    return (p for p in paths if _LICENCE_TEXT.fullmatch(p.name) and p.suffix not in _CODE)


def find_listed_texts(root: Path, listed: Iterable[str]) -> list[Path]:
    """Return the licence texts among a package's files, which are given relative to `root`."""
    # A package may have ten thousand files, and making a `Path` of each would take too long.
    likely = (path for path in listed if _LICENCE_TEXT.match(os.path.basename(path)))
    return list(filter_licence_texts(root / path for path in sorted(filter(stays_inside, likely))))


def list_files(folder: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def read_small_file(path: Path) -> bytes:
    """Return a file's bytes, or nothing if it is unreadable or larger than `MAX_TEXT_BYTES`."""
    try:
        fit = path.is_file() and path.stat().st_size <= MAX_TEXT_BYTES
        return path.read_bytes() if fit else b""
    except OSError:
        return b""

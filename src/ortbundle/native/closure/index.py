"""What a walk asks of the installed packages, when the loader does not find a library.

`env.Sources` implements this. It is a protocol here, because `env` is the layer above.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol


class Package(Protocol):
    """A wheel, or a folder of libraries."""

    name: str
    version: str

    @property
    def cuda(self) -> int | None:
        """The CUDA major that it was built for, if that is known."""


class PackageFile(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...

    @property
    def source(self) -> Package: ...


class LibraryIndex(Protocol):
    @property
    def vendor_files(self) -> Sequence[PackageFile]:
        """All of NVIDIA's and ONNX Runtime's libraries."""

    def listing(self, name: str, cuda: int | None = None) -> Sequence[PackageFile]:
        """Return the files called `name`, including those that are listed but were deleted."""

    def find(self, name: str, cuda: int | None = None) -> PackageFile | None:
        """Return the copy of the library `name` that a build would ship."""

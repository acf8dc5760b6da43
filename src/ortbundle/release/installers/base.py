"""What the flow asks of one kind of installer, and what it gives that to work from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ortbundle._app.common.manifest import Product, Program
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Findings
from ortbundle.release.signing import Signer
from ortbundle.release.tree import Entry


@dataclass(frozen=True)
class Payload:
    """A checked app, with all that an installer says of it."""

    bundle: Bundle
    #: Each text is one line. The name, the version and the display name are never empty.
    product: Product
    #: The main program first. There is at least one.
    programs: tuple[Program, ...]
    #: Folders come first. For Windows there are no links.
    entries: Sequence[Entry]
    #: The user's `--level`, and a limit on the threads. Both are None by default.
    level: int | None
    cores: int | None
    progress: Callable[[str], None]
    #: An installer may add warnings and notes.
    findings: Findings
    #: For Windows, if the author has a command that signs.
    signer: Signer | None = None

    @property
    def version(self) -> Version:
        return Version(self.product.version)

    @property
    def icon(self) -> Path | None:
        return self.bundle.contents / self.product.icon if self.product.icon else None


class Installer(ABC):
    def __init__(self, payload: Payload) -> None:
        """A subclass refuses here what cannot work, so that nothing is written for it."""
        self.payload = payload

    @property
    @abstractmethod
    def file_name(self) -> str: ...

    @abstractmethod
    def write(self, path: Path, scratch: Path) -> None:
        """Write the installer. `scratch` is an empty folder on the same drive, and is deleted."""

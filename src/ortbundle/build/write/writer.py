"""The interface through which the pipeline writes a plan's files."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from ortbundle.build.write.copying import Hashes
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.diagnostics.findings import Finding
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource
from ortbundle.plan.model import Plan, PlannedFile


class Writer(ABC):
    """The pipeline calls each method once, in this order."""

    #: Whether the result is passed on to others, so that the libraries' licences matter.
    redistributes = True
    #: False if another tool adds files afterwards, so that the SBOM cannot be complete.
    sees_every_file = True

    def find_origins(self, plan: Plan | None, installed: Sources) -> Iterable[LibrarySource]:
        """Return the packages to add to `App.origins`, where the plan decides which ones ship."""
        return ()

    def check(self, plan: Plan) -> Iterable[Finding]:
        """Return the findings that stand in the way of writing the plan here. Write nothing."""
        return ()

    @abstractmethod
    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> Mapping[PlannedFile, Hashes]:
        """Hash the files of the plan and of its GPU packs, and make any copies in the same pass."""

    @abstractmethod
    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        """Move everything into place. `generated` has the manifest and other metadata, by path."""

    def while_verifying(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

"""The work and output folders of one run of `ortbundle build`, with their locks and cache."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ortbundle.build.write.cache import CopyCache
from ortbundle.build.write.foreign import refuse_foreign
from ortbundle.build.write.lock import lock_folder
from ortbundle.build.write.output import Inventory, write_listing
from ortbundle.build.write.pack_folders import PackFolder, PackFolders
from ortbundle.build.write.staging import replacing
from ortbundle.bundle.gpu_packs import get_build_folder
from ortbundle.diagnostics.findings import Fault
from ortbundle.plan.model import PlannedFile

ELSEWHERE = "write to another folder with: -- --distpath DIR"


@dataclass
class Workspace(contextlib.ExitStack):
    #: The work folder for this app. In a frozen build it is PyInstaller's.
    work: Path
    #: Where the outputs go, unless a spec names another place.
    dist: Path
    #: The folder of the spec or script.
    project: Path
    progress: Callable[[str], None]
    hardlink: bool
    overwrite: bool

    def __post_init__(self) -> None:
        super().__init__()
        self.own = self.work / "ortbundle"
        self._inventories: dict[Path, Inventory] = {}

    def __enter__(self) -> "Workspace":
        self.work.mkdir(parents=True, exist_ok=True)
        self.enter_context(lock_folder(self.work, self.progress))
        self.callback(self._record_changes)
        return self

    @cached_property
    def cache(self) -> CopyCache:
        """For the libraries of the plans."""
        return self.open_cache("copies", hardlink=self.hardlink)

    def open_cache(self, name: str, *, hardlink: bool = False) -> CopyCache:
        # Named after the work folder, so that its lock covers this folder too.
        key = hashlib.sha256(bytes(self.work / name)).hexdigest()[:12]
        staging = self.dist / f".ortbundle-{key}"
        cache = CopyCache(self.own / f"{name}.json", staging, hardlink=hardlink)
        self.callback(cache.close)
        return cache

    @contextlib.contextmanager
    def replacing_output(
        self, path: Path, packs: Sequence[PackFolder], sources: Mapping[str, Path] | None = None
    ) -> Iterator[Path]:
        """Yield a staging path, which replaces `path` if the block succeeds.

        `sources` is as for `refuse_foreign`.
        """
        pack_folders = PackFolders(get_build_folder(path), packs, self.cache)
        with contextlib.ExitStack() as stack:
            if not path.parent.samefile(self.work):
                stack.enter_context(lock_folder(path.parent, self.progress))
            # The new packs are in place before the app that needs them, and the old ones go after.
            with replacing(path) as new, pack_folders.adding():
                yield new
                # Check this last, because the earlier app may be running and saving files.
                if not self.overwrite:
                    pack_folders.refuse_foreign()
                    refuse_foreign(path, new, sources)
            pack_folders.remove_stale()

    @contextlib.contextmanager
    def writing(
        self,
        path: Path,
        contents: str | None,
        files: Sequence[PlannedFile],
        packs: Sequence[PackFolder],
        sources: Mapping[str, Path],
    ) -> Iterator[Path]:
        """As `replacing_output`, for a freezer. Add `files` to what it writes, and list it all.

        `contents` is None for a one-file program.
        """
        with self.replacing_output(path, packs, sources) as new:
            yield new
            if contents is None:
                return
            self.cache.move_into(files, new / contents, path)
            (new / contents).mkdir(exist_ok=True)
            inventory = write_listing(new, new / contents)
        self.cache.remember(files, path / contents)
        inventory.output = path
        self._inventories[path] = inventory

    @contextlib.contextmanager
    def pausing_spec(self) -> Iterator[None]:
        """Wrap a step of PyInstaller, to tell the spec's changes to an output from other ones.

        Many specs add files to a finished output, and those count as built. The spec's own code
        does not run during a step, so a change made then is someone else's.
        """
        self._record_changes()
        try:
            yield
        finally:
            for inventory in self._inventories.values():
                inventory.ignore_changes()

    def _record_changes(self) -> None:
        for inventory in self._inventories.values():
            # The spec may have moved the output away.
            with contextlib.suppress(OSError, Fault):
                inventory.record_changes()

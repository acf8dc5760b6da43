"""Write the folders of an app's GPU packs beside it, so that the app never lacks its packs.

A pack's folder is named by its content, so new packs can be added while the old app is there.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import store
from ortbundle._app.common.manifest import LISTING, Link
from ortbundle.build.write import filesystem
from ortbundle.build.write.cache import CopyCache
from ortbundle.build.write.copying import format_link_target
from ortbundle.build.write.foreign import refuse_foreign_in_pack
from ortbundle.build.write.staging import name_sibling, replacing
from ortbundle.plan.model import PlannedFile


class PackFolder(NamedTuple):
    name: str
    files: Sequence[PlannedFile]
    links: Sequence[Link]
    #: The small files that the build has made, by their paths.
    generated: dict[str, bytes]


class PackFolders:
    def __init__(self, place: Path, packs: Sequence[PackFolder], cache: CopyCache) -> None:
        self._place, self._packs, self._cache = place, packs, cache
        self._staged: dict[Path, Path] = {}

    @contextlib.contextmanager
    def adding(self) -> Iterator[None]:
        """Stage each pack beside its destination, and move them in if the block succeeds."""
        with contextlib.ExitStack() as stack:
            for pack in self._packs:
                self._place.mkdir(exist_ok=True)
                folder = self._place / pack.name
                self._staged[folder] = stack.enter_context(replacing(folder))
                self._write(pack, self._staged[folder])
            yield

    def refuse_foreign(self) -> None:
        for folder in (*self._staged, *self._list_stale_packs()):
            refuse_foreign_in_pack(folder, self._staged.get(folder))

    def remove_stale(self) -> None:
        """Delete the packs of earlier builds. Call it once the app that needed them is gone."""
        if not self._packs:
            return
        for folder in self._list_stale_packs():
            filesystem.rename(folder, name_sibling(folder, "old"))
        for leftover in (*self._place.glob(".*.ortbundle-*"), self._place / LISTING):
            filesystem.try_remove(leftover)
        for pack in self._packs:
            self._cache.remember(pack.files, self._place / pack.name)

    def _write(self, pack: PackFolder, new: Path) -> None:
        self._cache.move_into(pack.files, new, self._place)
        for path, content in pack.generated.items():
            filesystem.write(new / path, content)
        for link in pack.links:
            filesystem.link(new / link.path, format_link_target(link))

    def _list_stale_packs(self) -> list[Path]:
        folders = self._place.iterdir() if self._packs else ()
        packs = {folder: store.read_record(str(folder)) for folder in folders}
        recorded = (folder for folder, pack in packs.items() if pack and pack.id == folder.name)
        return [folder for folder in recorded if folder not in self._staged]

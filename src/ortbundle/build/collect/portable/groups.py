"""The files of a portable app, in groups that come from one place, such as a wheel."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortbundle.env.source import NATIVE
from ortbundle.plan.model import Collected


@dataclass(frozen=True)
class FileGroup:
    #: Where the paths of `files` start from, in the contents folder.
    folder: str
    files: dict[str, Path]
    #: Changes whenever one of the files does. Empty for those that the author may edit.
    key: str = ""
    #: Whether the author has asked for them by name.
    named: bool = False

    def get_place(self, path: str) -> str:
        return posixpath.join(self.folder, path)

    def list_collected(self) -> list[Collected]:
        return [
            Collected(path, source, "binary" if NATIVE.fullmatch(path) else "data", self.named)
            for path, source in self.files.items()
        ]


def remove_overwritten(groups: Sequence[FileGroup]) -> list[FileGroup]:
    """Where two groups have a file for the same place, keep the later one."""
    last = {group.get_place(path): group for group in groups for path in group.files}
    return [
        replace(g, files={path: s for path, s in g.files.items() if last[g.get_place(path)] is g})
        for g in groups
    ]

"""`Bundle`: a finished folder, with its manifest, its layout and its GPU packs."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import Manifest
from ortbundle._app.common.pack import Pack, list_packs
from ortbundle.bundle import carchive, locate
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.loader import SearchContext
from ortbundle.plan.layouts import (
    Folder,
    Layout,
    PackLayout,
    ProgramLayout,
    PyInstallerLayout,
    PythonLayout,
)

_LAYOUTS = {
    kind.name: kind for kind in (PyInstallerLayout, PythonLayout, ProgramLayout, PackLayout)
}
_NO_MANIFEST = Manifest(manifest.BuiltFor("", ""), {}, (), (), (), (), ())


@dataclass(unsafe_hash=True)
class Bundle(Folder):
    #: Set if the user named a program rather than its folder.
    program: Path | None = None

    def __post_init__(self) -> None:
        #: The manifest is empty if it is absent or unreadable. In the second case the error says
        #: why.
        self.manifest, self.manifest_error = _NO_MANIFEST, ""
        self.layout: type[Layout] = ProgramLayout
        self.packs: list[Pack] = []
        try:
            if os.path.lexists(self.contents / manifest.NAME):
                self.manifest = manifest.read(self.contents)
                self.packs = list_packs(self.manifest)
        except manifest.ManifestError as error:
            self.manifest_error = str(error)
        self.has_manifest = self.manifest is not _NO_MANIFEST
        if self.has_manifest:
            self.layout = _LAYOUTS.get(self.manifest.layout, ProgramLayout)
        elif locate.is_made_by_pyinstaller(self.contents):
            self.layout = PyInstallerLayout

    @classmethod
    def open(cls, path: Path, command: str, scratch: Path | None = None) -> "Bundle":
        """Open what a user has given to `command`, or raise `BadInput`. See `locate`."""
        if not os.path.exists(path):
            raise BadInput(f"{path} does not exist; give a built app's folder or its program")
        given = path.resolve()
        top, contents = locate.locate(given, command, scratch)
        return cls(top, contents, program=None if given.is_dir() else given)

    def search(self, folders: tuple[Path, ...]) -> SearchContext:
        """Return where its loader looks, for a user who has `folders` on the search path."""
        search = self.layout.search(self, self.manifest)
        return replace(search, folders=(*search.folders, *folders))

    def probe_program(self) -> Path | None:
        """Return the program that takes the layout's `probe` arguments."""
        if self.manifest.interpreter:
            return self.contents / self.manifest.interpreter
        files = [self.program] if self.program else filter(Path.is_file, sorted(self.top.glob("*")))
        return next(filter(carchive.has_runtime_hook, files), None)

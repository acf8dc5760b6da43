"""`Bundle`: a finished folder, with its manifest, its layout and its GPU packs."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ortbundle._app.common import host, manifest
from ortbundle._app.common.folders import SCRIPT_FOLDER
from ortbundle._app.common.manifest import Manifest
from ortbundle._app.common.pack import Pack, list_packs
from ortbundle.bundle import carchive, locate
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.loader import SearchContext
from ortbundle.plan.layouts import (
    CollectedLayout,
    Folder,
    Layout,
    PackLayout,
    PortableLayout,
    ProgramLayout,
    PyInstallerLayout,
    PythonLayout,
)

_LAYOUTS = {
    kind.name: kind
    for kind in (PyInstallerLayout, PortableLayout, PythonLayout, ProgramLayout, PackLayout)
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

    @property
    def is_built(self) -> bool:
        """Whether a build made the whole folder. `vendor` only adds to one."""
        return issubclass(self.layout, CollectedLayout)

    @property
    def is_portable(self) -> bool:
        return self.layout is PortableLayout

    @property
    def own_folder(self) -> Path:
        """Where the app's own packages and its `add-data` are."""
        beside_script = self.contents / SCRIPT_FOLDER
        if self.is_portable and beside_script.is_dir():
            return beside_script
        return self.contents / self.manifest.site

    @property
    def runs_here(self) -> bool:
        """Whether it was built for this machine's system, as far as its manifest says."""
        return self.manifest.target[:2] == (host.OS, host.get_machine())

    def list_launchers(self) -> list[Path]:
        """Return a portable app's programs, the main one first."""
        suffix = ".exe" if self.manifest.target.os == "windows" else ""
        return [self.top / (program.name + suffix) for program in self.manifest.programs]

    def probe_program(self) -> Path | None:
        """Return the program that takes the layout's `probe` arguments."""
        if self.manifest.interpreter:
            return self.contents / self.manifest.interpreter
        if self.is_portable:
            return next(iter(self.list_launchers()), None)
        files = [self.program] if self.program else filter(Path.is_file, sorted(self.top.glob("*")))
        return next(filter(carchive.has_runtime_hook, files), None)

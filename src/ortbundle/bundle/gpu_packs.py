"""Find the folders of a finished app's GPU packs, and check their files against its manifest."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common import store
from ortbundle._app.common.pack import OWN_ARCHIVES, Member, Pack
from ortbundle.bundle.files import map_files
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary.fingerprint import sha256_of
from ortbundle.native.loader import SearchContext

_REBUILD = "build the app again"


def get_build_folder(output: Path) -> Path:
    """Return where a build leaves the packs. It is outside the app, so that they do not ship."""
    return output.with_name(f"{output.name}.gpu-packs")


class PackBundle(Bundle):
    """A pack's folder, with the search paths that it has when `app` loads it."""

    def __init__(self, folder: Path, app: Bundle) -> None:
        super().__init__(folder, folder)
        self.app, self._own_layout, self.layout = app, self.layout, app.layout
        # A pack that has only libraries works with the app's own ONNX Runtime.
        if not (self.manifest.target.cuda or self.manifest.other_providers):
            self.runtimes = self.runtimes or app.runtimes

    def search(self, folders: tuple[Path, ...]) -> SearchContext:
        search, own = self.app.search(folders), self._own_layout.search(self, self.manifest)
        return replace(search, loaded=(*search.loaded, *own.loaded))

    def probe_program(self) -> Path | None:
        return self.app.probe_program()


def find_folder(pack: Pack, app: Bundle) -> Path | None:
    """Return the pack's folder: where the build left it, or else where the app installs it."""
    outputs = [app.top, *filter(None, [app.program])]
    installed = map(Path, store.list_places(str(app.top), app.manifest))
    folders = (place / pack.id for place in (*map(get_build_folder, outputs), *installed))
    return next((folder.resolve() for folder in folders if os.path.isdir(folder)), None)


def check_members(members: Iterable[Member], folder: Path) -> Iterator[Finding]:
    def fault(member: Member) -> Finding | None:
        path = folder / member.path
        if not os.path.isfile(path):
            return diagnose("file-missing", f"{path} is missing", _REBUILD)
        if sha256_of(path) != member.sha256:
            fix = f"{_REBUILD}, and do not sign or strip a pack's files"
            return diagnose("file-damaged", f"{path} is not the file that the app expects", fix)
        return None

    return filter(None, map_files(fault, members))


def check_bundled_archives(app: Bundle) -> Iterator[tuple[str, Finding]]:
    """Check the archives that ship inside the app, since no pack can be installed without them."""
    for archive in (a for pack in app.packs for a in pack.archives if not a.urls):
        name = f"{OWN_ARCHIVES}/{archive.name}"
        if not os.path.isfile(app.contents / name):
            yield name, diagnose("file-missing", f"{name} is missing", f"unpack or {_REBUILD}")
        elif not zip_has_members(app.contents / name, archive.members):
            yield name, diagnose("file-damaged", f"{name} is damaged", f"unpack or {_REBUILD}")


def zip_has_members(path: Path, members: Iterable[Member]) -> bool:
    """Say whether a zip has all these members, with the right sizes and hashes."""

    def is_there(member: Member) -> bool:
        with zipfile.ZipFile(path) as archive, archive.open(member.path) as stream:
            right_size = archive.getinfo(member.path).file_size == member.size
            return right_size and sha256_of(stream) == member.sha256

    try:
        return all(map_files(is_there, members))
    except Exception:
        # Each of zip's compression methods raises its own kind of exception.
        return False

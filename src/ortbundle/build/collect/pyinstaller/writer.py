"""Write a plan's files through PyInstaller, together with the app's own."""

import contextlib
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ortbundle._app.common.text import format_megabytes
from ortbundle.build.collect.pyinstaller import internals, origins
from ortbundle.build.collect.pyinstaller.internals import Entry
from ortbundle.build.collect.pyinstaller.patches import PendingOutput
from ortbundle.build.write.copying import Hashes, format_link_target
from ortbundle.build.write.metadata import write_for_freezer
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.staging import require_space
from ortbundle.build.write.workspace import Workspace
from ortbundle.build.write.writer import Writer
from ortbundle.bundle.gpu_packs import get_build_folder
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource
from ortbundle.plan.checks import sizes
from ortbundle.plan.model import Collected, Plan, PlannedFile


class FrozenWriter(Writer):
    def __init__(
        self,
        output: PendingOutput,
        collected: Mapping[Collected, Entry],
        other_entries: Sequence[Entry],
        workspace: Workspace,
    ) -> None:
        """`other_entries` are those that do not become files of the contents folder."""
        self._output, self._collected, self._other_entries = output, collected, other_entries
        self._workspace = workspace
        self._onefile = output.contents is None

    def find_origins(self, plan: Plan | None, installed: Sources) -> list[LibrarySource]:
        kept = (self._collected[item] for item in (plan.kept if plan else self._collected))
        # A project's wheel is unpacked beside the spec's own work folder.
        work = internals.get_folder("work").parent
        return origins.find_origins([*self._output.code, *kept], installed, work)

    def check(self, plan: Plan) -> Iterator[Finding]:
        if self._onefile:
            refuse_hosted_packs(plan.settings)
        vendored = sum(file.size for file in plan.files)
        total = vendored + _measure_own_files(plan)
        yield from sizes.check_size(total, plan.target.os, onefile=self._onefile)
        if self._onefile and plan.load_order:
            name, size = self._output.path.name, format_megabytes(vendored)
            message = f"{name} is one file: it unpacks {size} of libraries at every start"
            yield diagnose("onefile", message, "add --onedir to make a folder from the same spec")

    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> dict[PlannedFile, Hashes]:
        cache, path = self._workspace.cache, self._output.path
        if plan.files:
            verb = "hashing" if self._onefile else "copying"
            size = format_megabytes(sum(file.size for file in plan.files))
            self._workspace.progress(f"{verb} {len(plan.files)} libraries, {size}")
        cache.start(pack_files, copy=True, into=get_build_folder(path))
        cache.start(plan.files, copy=not self._onefile, into=path)
        hashes = cache.hashes([*pack_files, *plan.files])
        # How well one file compresses is not known yet.
        require_space(path.parent, 0 if self._onefile else _measure_own_files(plan))
        return hashes

    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        output = self._output
        own = self._make_entries(plan) if plan else self._collected.values()
        entries = [*self._other_entries, *own]
        for place, file in write_for_freezer(generated, self._workspace.own).items():
            entries.append((os.path.normpath(place), str(file), "DATA"))
        sources = {
            Path(output.contents or "", name).as_posix(): Path(source)
            for name, source, kind in output.entries
            if kind != "SYMLINK" and source
        }
        self._workspace.progress(f"{'packing' if self._onefile else 'writing'} {output.path}")
        files = plan.files if plan else ()
        with self._workspace.writing(output.path, output.contents, files, packs, sources) as new:
            output.assemble(entries, new)

    def while_verifying(self) -> contextlib.AbstractContextManager[None]:
        return self._workspace.cache.allowing_links()

    def _make_entries(self, plan: Plan) -> Iterator[Entry]:
        for item in plan.kept:
            name, source, kind = self._collected[item]
            # strip corrupts the libraries that auditwheel has grafted, such as NumPy's OpenBLAS.
            grafted = item.kind == "binary" and posixpath.dirname(item.path).endswith(".libs")
            yield name, source, "DATA" if grafted else kind
        # Added as data, because PyInstaller would run strip and UPX on a binary.
        for planned in plan.files if self._onefile else ():
            yield os.path.normpath(planned.path), str(planned.source), "DATA"
        for link in plan.links:
            yield link.path, format_link_target(link), "SYMLINK"


def refuse_hosted_packs(settings: Settings) -> None:
    """For a one-file program."""
    if settings.makes_packs and settings.gpu_pack_url:
        raise BadInput(
            "'ortbundle pack' writes hosted packs only for an app in a folder; add --onedir"
        )


def _measure_own_files(plan: Plan) -> int:
    sources = (item.source for item in plan.kept if item.kind != "link")
    return sum(file.stat().st_size for file in sources if file.is_file())

"""Vendor a plan's files into a folder that another tool made, or remove them again.

Every new file is first written to a staging folder. Then the ledger is written as a journal, with
the entries of both the old and the new state, and only then are files renamed into place. So
wherever a run stops, the next one knows which files are ours.
"""

import contextlib
import glob
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ortbundle._app.common import manifest
from ortbundle._app.common.process import is_main_cudnn
from ortbundle._app.common.stored import stays_inside
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import Hashes, copy_and_hash, format_link_target, hash_bytes
from ortbundle.build.write.lock import LOCK_FILE
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.staging import commit, explaining_write_errors, require_space, staging
from ortbundle.build.write.startup_files import make_startup_files
from ortbundle.build.write.writer import Writer
from ortbundle.bundle import ledger
from ortbundle.bundle.files import is_executable, map_files
from ortbundle.bundle.ledger import STAGING, Entry, Ledger
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.plan.layouts import ProgramLayout, PythonLayout
from ortbundle.plan.layouts.base import lies_inside
from ortbundle.plan.model import Plan, PlannedFile


class Removal(NamedTuple):
    removed: int
    findings: list[Finding]


class FolderWriter(Writer, contextlib.ExitStack):
    """Writes into an existing folder. Its staging folder lasts until the `with` block ends."""

    def __init__(
        self,
        layout: PythonLayout | ProgramLayout,
        earlier: Ledger,
        owned: dict[str, Entry],
        progress: Callable[[str], None],
    ) -> None:
        """`owned` has the files that earlier runs wrote and that are unchanged since."""
        super().__init__()
        self._layout, self._top, self._progress = layout, layout.folder.top, progress
        self._earlier, self.owned = earlier, owned
        self.written = self.removed = 0

    @property
    def paths(self) -> list[str]:
        """The paths that the plan puts into the folder, without the metadata and the ledger."""
        files = (file.path for file in (*self.copies, *self._stand_ins))
        return [*files, *(link.path for link in self._links), *self.startup_files]

    def check(self, plan: Plan) -> Iterable[Finding]:
        top = self._top
        self.copies = [file for file in plan.files if not file.present]
        self._stand_ins = plan.stand_ins
        # A link that someone else has made to the same file will do.
        self._links = [
            link
            for link in plan.links
            if link.path in self.owned
            or os.path.realpath(top / link.path) != os.path.realpath(top / link.target)
        ]
        self.startup_files = make_startup_files(self._layout, plan)
        self._refuse_obstacles([*self.paths, manifest.NAME])
        return ()

    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> dict[PlannedFile, Hashes]:
        owned = self.owned
        _refuse_running(self._top)
        self._make_staged_path = self.enter_context(_open_staging(self._top))

        existing = [file for file in plan.files if file.present or file.path in owned]
        hashes = dict(map_files(lambda file: (file, copy_and_hash(file.source, None)), existing))
        new = [
            file
            for file in self.copies
            if file.path not in owned or owned[file.path].sha256 != hashes[file].content.sha256
        ]
        if new:
            size = sum(file.size for file in new)
            require_space(self._top, size)
            self._progress(f"copying {len(new)} files, {format_megabytes(size)}")
        self._staged = {file.path: self._make_staged_path() for file in new}
        self._hashes = hashes | {f: copy_and_hash(f.source, self._staged[f.path]) for f in new}
        return self._hashes

    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        top, owned = self._top, self.owned
        self._refuse_obstacles([*self.paths, *generated])
        texts = generated | self.startup_files
        entries = [Entry(file.path, self._hashes[file].content.sha256) for file in self.copies]
        entries += [Entry(link.path, link=format_link_target(link)) for link in self._links]
        # cuDNN aborts the process if its main library loads and a part is missing, so the main
        # library is moved in after its parts.
        entries.sort(key=lambda entry: is_main_cudnn(entry.path))
        entries += [Entry(path, hash_bytes(text).sha256) for path, text in texts.items()]

        scripts = {path for path, text in texts.items() if text.startswith(b"#!")}
        new = [
            entry
            for entry in entries
            if owned.get(entry.path) != entry
            or (entry.path in scripts and not is_executable(top / entry.path))
        ]
        for entry in (entry for entry in new if entry.path not in self._staged):
            file = self._staged[entry.path] = self._make_staged_path()
            if entry.link:
                filesystem.link(file, entry.link)
            else:
                file.write_bytes(texts[entry.path])
            if entry.path in scripts:
                file.chmod(0o755)
        self._commit(entries, new)

    def _commit(self, entries: list[Entry], new: list[Entry]) -> None:
        top, layout, paths = self._top, self._layout, {entry.path for entry in entries}
        stale = [entry for path, entry in self.owned.items() if path not in paths]
        parents = {str(parent) for entry in new for parent in PurePosixPath(entry.path).parents}
        folders = (*self._earlier.folders, *(name for name in parents if not (top / name).is_dir()))
        sites = (layout.folder.name(layout.site),) if isinstance(layout, PythonLayout) else ()
        if new or stale:
            journal = Ledger((*entries, *self.owned.values()), folders, sites, finished=False)
            _write_ledger(top, journal, self._make_staged_path)
        for entry in new:
            _move_into_place(self._staged[entry.path], top / entry.path)
        left = _delete(top, stale, folders)
        others = ledger.list_other_files(top, [LOCK_FILE, *paths])
        if self._earlier.other_files:
            others = ledger.without_saved_data(top, others, self._earlier.other_files)
        finished = Ledger(tuple(entries), left, sites, other_files=others)
        _write_ledger(top, finished, self._make_staged_path)
        self.written, self.removed = len(new), len(stale)

    def _refuse_obstacles(self, paths: Iterable[str]) -> None:
        """Raise `Fault` if anything would have to be overwritten that is not ours."""
        top, lines = self._top, []
        for path in paths:
            parents = (top / parent for parent in PurePosixPath(path).parents)
            if not stays_inside(path):
                raise BadInput(
                    f"{path} has a ':' or a '\\', which a manifest cannot hold; rename it"
                )
            if not lies_inside(top, path):
                lines.append(f"{path} would lie outside the folder, behind a link")
            elif file := next((p for p in parents if os.path.lexists(p) and not p.is_dir()), None):
                lines.append(f"{self._layout.folder.name(file)} is not a folder")
            elif path not in self.owned and os.path.lexists(top / path):
                ours = any(entry.path == path for entry in self._earlier.entries)
                lines.append(f"{path} {'has been changed' if ours else 'is there, and differs'}")
        if lines:
            message = "vendoring would overwrite files that are not ortbundle's, or were changed"
            fix = "move them away or delete them, and vendor again"
            raise Fault(diagnose("file-in-the-way", message, fix, dict.fromkeys(lines)))


def remove_vendored(top: Path, *, dry_run: bool = False) -> Removal:
    """Remove the vendored files that are unchanged, and report those that were changed."""
    if not dry_run:
        _refuse_running(top)
    found = ledger.read(top)
    earlier = found or Ledger()
    owned = earlier.owned(top)
    others = {entry.path for entry in earlier.entries} - owned.keys() - earlier.taken_over(top)
    changed = sorted(path for path in others if os.path.lexists(top / path))
    if not dry_run:
        with _open_staging(top) as make_staged_path:
            # A full disk is a good reason to remove, and must not prevent it.
            with contextlib.suppress(OSError):
                if found:
                    _write_ledger(top, found._replace(finished=False), make_staged_path)
            # Remove the start-up files first, so that Python still starts if we stop midway.
            order = sorted(owned.values(), key=lambda e: not e.path.endswith((".pth", ".py")))
            _delete(top, order, earlier.folders)
        filesystem.remove(top / ledger.NAME)
    message = "these files have been changed since they were vendored, and stay"
    left = diagnose("file-left", message, "delete them if you have no use for them", changed)
    return Removal(len(owned), [left] if changed else [])


def _refuse_running(top: Path) -> None:
    """Refuse if a program in the folder is running, other than ortbundle and its own Python."""
    ours = os.path.realpath(sys.executable)
    programs = (*top.glob("*.exe"), *top.glob("*/*.exe"))
    others = [p for p in programs if p.stem != "ortbundle" and os.path.realpath(p) != ours]
    filesystem.refuse_running(top, others)


@contextlib.contextmanager
def _open_staging(top: Path) -> Iterator[Callable[[], Path]]:
    """Yield a function that returns a new staging path. Its first call creates the folder."""
    folder, numbers = top / STAGING, itertools.count()

    def make_staged_path() -> Path:
        folder.mkdir(exist_ok=True)
        return folder / str(next(numbers))

    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        raise BadInput(f"{folder} is not a folder, and ortbundle needs that name; move it away")
    with explaining_write_errors(top), staging(folder):
        yield make_staged_path


def _write_ledger(top: Path, state: Ledger, make_staged_path: Callable[[], Path]) -> None:
    text, path = state.dumps(), top / ledger.NAME
    if not filesystem.has_content(path, text):
        staged = make_staged_path()
        staged.write_bytes(text)
        _move_into_place(staged, path)


def _move_into_place(staged: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    commit(staged, target, staged.with_suffix(".old"))


def _delete(top: Path, entries: Iterable[Entry], folders: Iterable[str]) -> tuple[str, ...]:
    """Delete `entries`, and those of `folders` that are empty. Return the folders that remain."""
    alternative = ""
    if Path(os.path.realpath(sys.executable)).is_relative_to(top):
        alternative = "this Python may have loaded it itself; use one outside the folder"
    for path in (top / entry.path for entry in entries):
        cache = path.with_name("__pycache__")
        if path.suffix == ".py" and not cache.is_symlink():
            for compiled in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                filesystem.remove(compiled)
            with contextlib.suppress(OSError):
                cache.rmdir()
        with explaining_write_errors(top, alternative):
            filesystem.remove(path)
    inside = sorted((name for name in folders if lies_inside(top, name)), reverse=True)
    for name in inside:
        with contextlib.suppress(OSError):
            (top / name).rmdir()
    return tuple(name for name in inside if (top / name).is_dir())

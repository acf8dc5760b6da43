"""Write a job into its folder, or take it out again.

Every new file is first made whole in a staging folder. Then the ledger is written as a journal,
with the entries of both the old and the new state, and only then is anything renamed into place.
So wherever a run stops, the next knows what is ours.
"""

import contextlib
import glob
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ortbundle.backends.folder.job import Job
from ortbundle.backends.folder.startup_files import may_run
from ortbundle.bundle import ledger
from ortbundle.bundle.ledger import STAGING, Entry, Ledger
from ortbundle.findings import BadInput, Finding, diagnose
from ortbundle.install import filesystem
from ortbundle.install.copying import Hashes, content_of, link_text, transfer
from ortbundle.install.metadata import check_records, metadata
from ortbundle.install.staging import commit, require_space, staging, writing_to
from ortbundle.parallel import map_files
from ortbundle.plan import PlannedFile
from ortbundle.plan.layouts import PythonLayout
from ortbundle.plan.layouts.base import lies_inside
from ortbundle.runtime.process import is_main_cudnn
from ortbundle.runtime.text import megabytes


class Outcome(NamedTuple):
    written: int
    removed: int
    findings: list[Finding]


def fill(job: Job, progress: Callable[[str], None]) -> Outcome:
    top, owned, plan, layout = job.top, job.owned, job.plan, job.layout
    _refuse_running(top)
    job.refuse_obstacles()
    with _staging(top) as unused:
        hashes, staged = _stage_libraries(job, unused, progress)
        texts = metadata(plan, hashes)
        job.refuse_obstacles(texts)
        texts |= job.startup_files
        entries = [Entry(file.path, hashes[file].content.sha256) for file in job.copies]
        entries += [Entry(link.path, link=link_text(link)) for link in job.links]
        # cuDNN ends the process if it can load and a part cannot, so what leads to it comes late.
        entries.sort(key=lambda entry: is_main_cudnn(entry.path))
        entries += [Entry(path, content_of(text).sha256) for path, text in texts.items()]
        scripts = {path for path, text in texts.items() if text.startswith(b"#!")}
        new = [
            entry
            for entry in entries
            if owned.get(entry.path) != entry
            or (entry.path in scripts and not may_run(top / entry.path))
        ]
        for entry in (entry for entry in new if entry.path not in staged):
            file = staged[entry.path] = unused()
            if entry.link:
                filesystem.link(file, entry.link)
            else:
                file.write_bytes(texts[entry.path])
            if entry.path in scripts:
                file.chmod(0o755)
        stale = [entry for path, entry in owned.items() if path not in {e.path for e in entries}]
        parents = {str(parent) for entry in new for parent in PurePosixPath(entry.path).parents}
        folders = (*job.earlier.folders, *(name for name in parents if not (top / name).is_dir()))
        sites = (layout.folder.name(layout.site),) if isinstance(layout, PythonLayout) else ()
        if new or stale:
            journal = Ledger((*entries, *owned.values()), folders, sites, finished=False)
            _record(top, journal, unused)
        for entry in new:
            _put(staged[entry.path], top / entry.path)
        left = _delete(top, stale, folders)
        _record(top, Ledger(tuple(entries), left, sites), unused)
    return Outcome(len(new), len(stale), plan.judge(*check_records(plan, hashes)))


def restore(top: Path, *, dry_run: bool = False) -> Outcome:
    """Take away what is still ours."""
    if not dry_run:
        _refuse_running(top)
    found = ledger.read(top)
    earlier = found or Ledger()
    owned = earlier.owned(top)
    others = {entry.path for entry in earlier.entries} - owned.keys() - earlier.taken_over(top)
    changed = sorted(path for path in others if os.path.lexists(top / path))
    if not dry_run:
        with _staging(top) as unused:
            # A full disk is a good reason to remove, and must not prevent it.
            with contextlib.suppress(OSError):
                if found:
                    _record(top, found._replace(finished=False), unused)
            # What sets the rest going goes first, so that a Python still starts at every point.
            order = sorted(owned.values(), key=lambda e: not e.path.endswith((".pth", ".py")))
            _delete(top, order, earlier.folders)
        filesystem.remove(top / ledger.NAME)
    message = "these files have been changed since they were vendored, and stay"
    left = diagnose("file-left", message, "delete them if you have no use for them", changed)
    return Outcome(0, len(owned), [left] if changed else [])


def _refuse_running(top: Path) -> None:
    """ortbundle itself may be installed in the folder, and run by its Python."""
    ours = os.path.realpath(sys.executable)
    programs = (*top.glob("*.exe"), *top.glob("*/*.exe"))
    others = [p for p in programs if p.stem != "ortbundle" and os.path.realpath(p) != ours]
    filesystem.refuse_running(top, others)


@contextlib.contextmanager
def _staging(top: Path) -> Iterator[Callable[[], Path]]:
    """Yield a source of unused paths. A run that needs none leaves no trace in the folder."""
    folder, numbers = top / STAGING, itertools.count()

    def unused() -> Path:
        folder.mkdir(exist_ok=True)
        return folder / str(next(numbers))

    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        raise BadInput(f"{folder} is not a folder, and ortbundle needs that name; move it away")
    with writing_to(top), staging(folder):
        yield unused


def _stage_libraries(
    job: Job, unused: Callable[[], Path], progress: Callable[[str], None]
) -> tuple[dict[PlannedFile, Hashes], dict[str, Path]]:
    """Return the hashes of each of the plan's files, and the copies of those that are new."""
    owned = job.owned
    there = [file for file in job.plan.files if file.present or file.path in owned]
    hashes = dict(map_files(lambda file: (file, transfer(file.source, None)), there))
    new = [
        file
        for file in job.copies
        if file.path not in owned or owned[file.path].sha256 != hashes[file].content.sha256
    ]
    if new:
        size = sum(file.size for file in new)
        require_space(job.top, size)
        progress(f"copying {len(new)} files, {megabytes(size)}")
    staged = {file.path: unused() for file in new}
    return hashes | {file: transfer(file.source, staged[file.path]) for file in new}, staged


def _record(top: Path, state: Ledger, unused: Callable[[], Path]) -> None:
    text, path = state.dumps(), top / ledger.NAME
    if not filesystem.holds(path, text):
        staged = unused()
        staged.write_bytes(text)
        _put(staged, path)


def _put(staged: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    commit(staged, target, staged.with_suffix(".old"))


def _delete(top: Path, entries: Iterable[Entry], folders: Iterable[str]) -> tuple[str, ...]:
    """Delete `entries`, and those of `folders` that are empty. Return the folders that remain."""
    own_python = Path(os.path.realpath(sys.executable)).is_relative_to(top)
    instead = "this Python may have loaded it itself; use one outside the folder" * own_python
    for path in (top / entry.path for entry in entries):
        cache = path.with_name("__pycache__")
        if path.suffix == ".py" and not cache.is_symlink():
            for compiled in cache.glob(f"{glob.escape(path.stem)}.*.pyc"):
                filesystem.remove(compiled)
            with contextlib.suppress(OSError):
                cache.rmdir()
        with writing_to(top, instead):
            filesystem.remove(path)
    inside = sorted((name for name in folders if lies_inside(top, name)), reverse=True)
    for name in inside:
        with contextlib.suppress(OSError):
            (top / name).rmdir()
    return tuple(name for name in inside if (top / name).is_dir())

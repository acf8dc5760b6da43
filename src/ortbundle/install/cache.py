"""Have the vendored files ready by the time that the freezer has made the rest.

They are copied in the background into a folder beside the output, and later renamed into it. A
file that is unchanged both in the environment and in the last output is not read at all.
"""

import contextlib
import errno
import itertools
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ortbundle.findings import BadInput
from ortbundle.install import filesystem
from ortbundle.install.copying import Hashes, transfer
from ortbundle.install.staging import require_space
from ortbundle.plan import PlannedFile
from ortbundle.runtime.content import Content
from ortbundle.runtime.stored import DAMAGED


class CopyCache:
    """`notes` is a cache that outlives the run. `staging` is ours alone, on the output's drive."""

    def __init__(self, notes: Path, staging: Path, *, hardlink: bool = False) -> None:
        self._notes_file = notes
        self._staging = staging
        self._hardlink = hardlink
        self._notes = _read_notes(notes)
        self._jobs: dict[Path, tuple[Future[None], Path | None]] = {}
        self._numbers = itertools.count()
        self._stop = threading.Event()
        # One core is left to the freezer.
        self._pool = ThreadPoolExecutor(max(1, min((os.cpu_count() or 1) - 1, 4)))
        filesystem.remove(staging)

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        filesystem.tidy_up(self._staging)
        self._save()

    @contextlib.contextmanager
    def being_linked(self) -> Iterator[None]:
        """A hard link to a copy moves its time of change, and is no reason to copy it again."""
        tables = [note["copies"] for note in self._notes.values()]
        intact = [(t, name) for t in tables for name in t if t[name] == identity(Path(name))]
        yield
        for table, name in intact:
            if (now := identity(Path(name)))[:2] == table[name][:2]:
                table[name] = now
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError):
            self._notes_file.parent.mkdir(parents=True, exist_ok=True)
            self._notes_file.write_text(json.dumps(self._notes), encoding="utf-8")

    def start(self, files: Sequence[PlannedFile], *, copy: bool, into: Path | None = None) -> None:
        """Start on `files`. With `copy`, they are for the output folder `into`, once known."""
        copy = copy and not self._hardlink
        wanted = {f.source: f.size for f in files if not self._is_ready(f.source, copy, into)}
        if copy and wanted:
            self._staging.mkdir(parents=True, exist_ok=True)
            require_space(self._staging.parent, sum(wanted.values()))
        for source in sorted(wanted, key=lambda source: -wanted[source]):
            target = self._staging / str(next(self._numbers)) if copy else None
            self._jobs[source] = self._pool.submit(self._fetch, source, target), target

    def hashes(self, files: Iterable[PlannedFile]) -> dict[PlannedFile, Hashes]:
        """Wait for files that were started on."""
        hashes = {}
        for file in files:
            if file.source in self._jobs:
                self._jobs[file.source][0].result()
            size, sha256, whole = self._notes[str(file.source)]["digests"]
            hashes[file] = Hashes(Content(size, sha256), whole)
        return hashes

    def move_into(self, files: Sequence[PlannedFile], contents: Path, replaced: Path) -> None:
        """Put `files` into the contents folder of what is to replace the folder `replaced`."""
        for file in files:
            target = contents / file.path
            target.parent.mkdir(parents=True, exist_ok=True)
            job, staged = self._jobs.pop(file.source, (None, None))
            if job:
                job.result()
            if staged:
                _move(staged, target)
            elif self._hardlink:
                _link(file.source, target)
            else:
                try:
                    # The earlier output is about to go, so the two will not share the file.
                    os.link(self._earlier_copy(file.source, replaced) or "", target)
                except OSError:
                    transfer(file.source, target)

    def remember(self, files: Iterable[PlannedFile], contents: Path) -> None:
        """Note where the files are now, for the next build."""
        for file in files:
            path = contents / file.path
            self._notes[str(file.source)]["copies"][str(path)] = identity(path)

    def _fetch(self, source: Path, target: Path | None) -> None:
        before, note = identity(source), self._note(source)
        hashes = transfer(source, target, self._stop)
        self._notes[str(source)] = {
            "source": before,
            "digests": [*hashes.content, hashes.whole],
            "copies": note["copies"] if note else {},
        }

    def _is_ready(self, source: Path, copy: bool, into: Path | None) -> bool:
        if source in self._jobs:
            return not copy or self._jobs[source][1] is not None
        return bool(self._earlier_copy(source, into) if copy else self._note(source))

    def _note(self, source: Path) -> dict[str, Any] | None:
        note = self._notes.get(str(source))
        return note if note and note["source"] == identity(source) else None

    def _earlier_copy(self, source: Path, folder: Path | None) -> Path | None:
        note = self._note(source)
        for name, noted in note["copies"].items() if note else ():
            path = Path(name)
            unchanged = noted and identity(path) == noted and not path.samefile(source)
            if unchanged and (folder is None or path.is_relative_to(folder)):
                return path
        return None


def identity(path: Path) -> list[int]:
    """A tool can put the time of a write back, but not the time of the change.

    Windows reports the time of creation instead, so there only `verify` would notice such a tool.
    """
    try:
        status = path.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _move(source: Path, target: Path) -> None:
    try:
        filesystem.replace(source, target)
    except OSError as error:
        # A spec may name an output on another drive than the usual one.
        if error.errno != errno.EXDEV:
            raise
        shutil.copy(source, target)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError as error:
        raise BadInput(
            f"cannot link {source} into the output: {error.strerror}; "
            "leave out --hardlink, or write to the environment's drive"
        ) from error


def _read_notes(path: Path) -> dict[str, dict[str, Any]]:
    try:
        notes = json.loads(path.read_bytes())
        return {
            source: note
            for source, note in notes.items()
            if note["source"] and len(note["digests"]) == 3 and isinstance(note["copies"], dict)
        }
    except (OSError, *DAMAGED):
        return {}

"""Copy and hash an app's files in the background, while the rest of the build goes on.

They are copied into a folder beside the output, and later renamed into it. A file that is unchanged
both in the environment and in the last output is not read at all.
"""

import contextlib
import errno
import itertools
import json
import os
import posixpath
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ortbundle._app.common import host
from ortbundle._app.common.content import Content
from ortbundle._app.common.stored import DAMAGED
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import Hashes, copy_and_hash
from ortbundle.build.write.staging import require_space
from ortbundle.diagnostics.findings import BadInput
from ortbundle.plan.model import PlannedFile


class CopyCache:
    """`index` is a file that outlives the run. `staging` is a folder on the output's drive.

    For each source, the index has its stamp, its hashes, and the stamps of its copies in outputs.
    """

    def __init__(self, index: Path, staging: Path, *, hardlink: bool = False) -> None:
        self._index_file = index
        self._staging = staging
        self._hardlink = hardlink
        # On Windows, `read_stamp` does not show every change.
        self._index = {} if host.OS == "windows" else _read_index(index)
        self._jobs: dict[Path, tuple[Future[None], Path | None]] = {}
        self._numbers = itertools.count()
        self._stop = threading.Event()
        # Leave one core to PyInstaller.
        self._pool = ThreadPoolExecutor(max(1, min((os.cpu_count() or 1) - 1, 4)))
        filesystem.remove(staging)

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        filesystem.try_remove(self._staging)
        self._save()

    @contextlib.contextmanager
    def allowing_links(self) -> Iterator[None]:
        """Keep the copies valid while hard links to them are made, which changes their ctime."""
        intact = [
            (entry["copies"], name)
            for entry in self._index.values()
            for name, stamp in entry["copies"].items()
            if stamp == read_stamp(name)
        ]
        yield
        for copies, name in intact:
            stamp = read_stamp(name)
            has_same_size_and_mtime = stamp[:2] == copies[name][:2]
            if has_same_size_and_mtime:
                copies[name] = stamp
        self._save()

    def _save(self) -> None:
        with contextlib.suppress(OSError):
            self._index_file.parent.mkdir(parents=True, exist_ok=True)
            self._index_file.write_text(json.dumps(self._index), encoding="utf-8")

    def start(self, files: Sequence[PlannedFile], *, copy: bool, into: Path | None = None) -> None:
        """Start hashing `files`. With `copy`, also copy those that the output `into` lacks."""
        copy = copy and not self._hardlink
        wanted = {f.source: f.size for f in files if not self._is_ready(f.source, copy, into)}
        if copy and wanted:
            self._staging.mkdir(parents=True, exist_ok=True)
            require_space(self._staging.parent, sum(wanted.values()))
        for source in sorted(wanted, key=lambda source: -wanted[source]):
            target = self._staging / str(next(self._numbers)) if copy else None
            self._jobs[source] = self._pool.submit(self._hash_and_copy, source, target), target

    def hashes(self, files: Iterable[PlannedFile]) -> dict[PlannedFile, Hashes]:
        """Wait for the jobs that `start` began, and return the hashes of `files`."""
        hashes = {}
        for file in files:
            if file.source in self._jobs:
                self._jobs[file.source][0].result()
            size, sha256, whole = self._index[str(file.source)]["digests"]
            hashes[file] = Hashes(Content(size, sha256), whole)
        return hashes

    def move_into(self, files: Sequence[PlannedFile], contents: Path, replaced: Path) -> None:
        """Put `files` into `contents`, reusing the copies in the earlier output `replaced`."""
        for folder in {posixpath.dirname(file.path) for file in files}:
            (contents / folder).mkdir(parents=True, exist_ok=True)
        for file in files:
            target = contents / file.path
            job, staged = self._jobs.pop(file.source, (None, None))
            if job:
                job.result()
            if self._hardlink:
                _hardlink_file(file.source, target)
                continue
            try:
                # The earlier output is about to go, so the two will not share the file.
                os.link(self._find_earlier_copy(file.source, replaced) or "", target)
            except OSError:
                if staged:
                    _move(staged, target)
                else:
                    copy_and_hash(file.source, target)

    def remember(self, files: Iterable[PlannedFile], contents: Path) -> None:
        """Record where the copies are now, so that the next build can reuse them."""
        for file in files:
            path = contents / file.path
            self._index[str(file.source)]["copies"][str(path)] = read_stamp(path)

    def _hash_and_copy(self, source: Path, target: Path | None) -> None:
        before, earlier = read_stamp(source), self._index.get(str(source))
        hashes = copy_and_hash(source, target, self._stop)
        digests = [*hashes.content, hashes.whole]
        # A stamp also changes when uv links the file elsewhere, or a wheel is unpacked again.
        copies = earlier["copies"] if earlier and earlier["digests"] == digests else {}
        runs = os.access(source, os.X_OK)
        copies = {name: stamp for name, stamp in copies.items() if os.access(name, os.X_OK) == runs}
        self._index[str(source)] = {"source": before, "digests": digests, "copies": copies}

    def _is_ready(self, source: Path, copy: bool, into: Path | None) -> bool:
        if source in self._jobs:
            return not copy or self._jobs[source][1] is not None
        if copy:
            return self._find_earlier_copy(source, into) is not None
        return self._get_current_entry(source) is not None

    def _get_current_entry(self, source: Path) -> dict[str, Any] | None:
        entry = self._index.get(str(source))
        return entry if entry and entry["source"] == read_stamp(source) else None

    def _find_earlier_copy(self, source: Path, folder: Path | None) -> str | None:
        """A portable app has thousands of files, so this avoids `Path`, which is slow to make."""
        entry, prefix = self._get_current_entry(source), os.path.join(folder or "", "")
        for name, recorded in entry["copies"].items() if entry else ():
            # A hard link to the source has the source's stamp, and is no copy.
            is_copy = entry and recorded and recorded != entry["source"]
            if is_copy and name.startswith(prefix) and read_stamp(name) == recorded:
                return str(name)
        return None


def read_stamp(path: str | Path) -> list[int]:
    """Return what changes whenever a file does, or an empty list if it is missing.

    It includes the ctime, because a tool can reset the mtime. On Windows the ctime is the time of
    creation, so there an equal stamp proves nothing.
    """
    try:
        status = os.stat(path)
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


def _hardlink_file(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError as error:
        raise BadInput(
            f"cannot link {source} into the output: {error.strerror}; "
            "leave out --hardlink, or write to that file's drive"
        ) from error


def _read_index(path: Path) -> dict[str, dict[str, Any]]:
    try:
        index = json.loads(path.read_bytes())
        return {
            source: entry
            for source, entry in index.items()
            if entry["source"] and len(entry["digests"]) == 3 and isinstance(entry["copies"], dict)
        }
    except (OSError, *DAMAGED):
        return {}

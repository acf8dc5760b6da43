"""Assemble a pack in a work folder from local files and downloads, then rename it into place."""

import contextlib
import json
import os
import py_compile
import re
from collections.abc import Callable, Iterable

from ortbundle._app.common import host, store
from ortbundle._app.common.download.workers import THREADS, ByteCounter, StopSignal, Workers
from ortbundle._app.common.manifest import to_json
from ortbundle._app.common.pack import Member, Pack, PackError, Progress
from ortbundle._app.common.store import open_file, retry_while_held
from ortbundle._app.packs.installer import places
from ortbundle._app.packs.installer.archives import (
    MAX_RANGE_BYTES,
    Extraction,
    check_hash,
    clear_path,
    create_file,
    get_download_size,
)

#: What `import onnxruntime` runs. A frozen app writes no bytecode by itself.
_COMPILED = re.compile(r"onnxruntime/(__init__|capi/[^/]+)\.py")


def install(
    pack: Pack,
    place: str,
    *,
    files: Iterable[str] = (),
    reuse: Iterable[str] = (),
    progress: Callable[[Progress], object] | None = None,
    rehash: bool = False,
) -> str:
    """Install or repair a pack in `place` and return its folder, or raise `PackError`.

    Its files come from the packs in `place` and `reuse`, then from the zip files and folders in
    `files`, then from the network. `progress` is called on this thread, and cancels by raising.
    `rehash` also replaces the files that have the right size and another content.
    """
    place = os.path.abspath(place)
    job = _Install(pack, host.lift_path_limit(place, host.MAX_PATH), progress)
    try:
        job.run([os.path.abspath(file) for file in files], list(reuse), rehash)
    except OSError as error:
        if error is job.cancelled:
            raise
        raise PackError(places.explain_disk_error(error, place, job.needed)) from error
    return store.join_path(place, pack.id)


class _Install:
    def __init__(
        self, pack: Pack, place: str, progress: Callable[[Progress], object] | None
    ) -> None:
        self.pack, self.place, self.folder = pack, place, os.path.join(place, pack.id)
        self.work = store.get_work_folder(pack, place)
        self.staged = os.path.join(self.work, store.STAGED)
        self.needed = 0
        #: An `OSError` from the progress callback, which must not be reported as a disk error.
        self.cancelled: OSError | None = None
        self.progress, self.workers = progress, Workers(self._report)

    def run(self, files: list[str], reuse: list[str], rehash: bool) -> None:
        # A complete pack needs neither the lock nor a writable place.
        if not (wanted := self._list_wanted(rehash)):
            with contextlib.suppress(OSError):
                _add_generated_files(self.pack, self.folder, compiled=rehash)
            return
        self.needed = self._estimate_space(wanted)
        self.workers.counters = [
            ByteCounter(store.estimate_download(self.pack, [self.place, *reuse]))
        ]
        os.makedirs(self.place, exist_ok=True)
        with places.lock_place(self.place, self.workers.report):
            if wanted := self._list_wanted(rehash):
                self._stage(wanted, files, store.index_files_by_hash([self.place, *reuse]))
                # An antivirus may take a file as soon as it is written.
                if taken := self._list_not_staged(wanted):
                    self._stage(taken, files, {})
                self._commit(wanted)
            places.delete(self.work)
        for counter in self.workers.counters:
            counter.done = counter.total
        self.workers.report()

    def _report(self, progress: Progress) -> None:
        try:
            if self.progress:
                self.progress(progress)
        except OSError as error:
            self.cancelled = error
            raise

    def _list_wanted(self, rehash: bool) -> list[Member]:
        if not os.path.isdir(self.folder):
            return list(self.pack.members)
        # With no record, nothing says that the files there were ever checked.
        if not rehash and os.path.exists(os.path.join(self.folder, store.RECORD)):
            return store.list_missing_members(self.pack, self.folder)
        return self._list_failing(
            self.pack.members, lambda m: _is_intact(self.folder, m, self.workers.stop)
        )

    def _list_not_staged(self, wanted: list[Member]) -> list[Member]:
        return sorted(set(store.list_missing_members(self.pack, self.staged)).intersection(wanted))

    def _list_failing(
        self, members: Iterable[Member], test: Callable[[Member], bool]
    ) -> list[Member]:
        passed: dict[Member, bool] = {}
        self.workers.run_each(lambda member: passed.update({member: test(member)}), members)
        return [member for member in passed if not passed[member]]

    def _estimate_space(self, wanted: list[Member]) -> int:
        """Each thread also keeps one downloaded range on disk until it has unpacked it."""
        chosen = set(wanted)
        weights = [
            [get_download_size(m) for m in a.members if m in chosen] for a in self.pack.archives
        ]
        runs = sorted(max(min(sum(each), MAX_RANGE_BYTES), *each) for each in weights if each)
        return sum(member.size for member in wanted) + sum(runs[-THREADS:])

    def _stage(self, wanted: list[Member], files: list[str], copies: dict[str, str]) -> None:
        stop = self.workers.stop
        os.makedirs(os.path.join(self.work, store.PIECES), exist_ok=True)
        fresh = [member for member in wanted if member.sha256 not in copies]
        self.workers.counters = [earlier := ByteCounter(sum(map(get_download_size, fresh)))]

        def is_at_hand(member: Member) -> bool:
            if _is_intact(self.staged, member, stop):
                return True
            clear_path(store.join_path(self.staged, member.path))
            return member.sha256 in copies and self._reuse_file(copies[member.sha256], member)

        left = set(self._list_failing(wanted, is_at_hand))
        self.needed = max(0, self._estimate_space(list(left)) - store.measure_pieces(self.work))
        places.require_space(self.place, self.needed)
        live_hosts: set[str] = set()
        jobs = [
            Extraction(archive, members, self.work, stop, live_hosts)
            for archive in self.pack.archives
            if (members := [member for member in archive.members if member in left])
        ]
        earlier.total = earlier.done = sum(get_download_size(m) for m in fresh if m not in left)
        self.workers.counters += [job.counter for job in jobs]
        # The app's own archive is first, so that nothing is downloaded if it is missing. The
        # largest follows.
        jobs.sort(key=lambda job: (bool(job.archive.urls), -job.counter.total))
        self.workers.run_each(lambda job: job.run(files), jobs)

    def _reuse_file(self, source: str, member: Member) -> bool:
        path, whole = store.join_path(self.staged, member.path), False
        try:
            os.link(source, path)
            whole = _is_intact(self.staged, member, self.workers.stop)
        except OSError:
            with contextlib.suppress(OSError):
                with open_file(source, "rb") as old, create_file(path) as new:
                    same = check_hash(old, member, self.workers.stop, new.write)
                whole = same
        if not whole:
            clear_path(path)
        return whole

    def _commit(self, wanted: list[Member]) -> None:
        if taken := self._list_not_staged(wanted):
            raise FileNotFoundError(0, f"{taken[0].path} is removed as soon as it is written")
        if not os.path.isdir(self.folder):
            _add_generated_files(self.pack, self.staged)
            retry_while_held(os.rename, self.staged, self.folder)
            return
        # A pack that is in use cannot be moved, so a repair goes file by file.
        for member in wanted:
            path = store.join_path(self.folder, member.path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            retry_while_held(os.replace, store.join_path(self.staged, member.path), path)
            # A hard link would go on showing the damaged file.
            for link in (link for link in self.pack.links if link.target == member.path):
                clear_path(store.join_path(self.folder, link.path))
        _add_generated_files(self.pack, self.folder)


def _is_intact(folder: str, member: Member, stop: StopSignal) -> bool:
    try:
        with open_file(store.join_path(folder, member.path), "rb") as file:
            return os.fstat(file.fileno()).st_size == member.size and check_hash(file, member, stop)
    except OSError:
        return False


def _add_generated_files(pack: Pack, folder: str, compiled: bool = True) -> None:
    """Add the record. Add the links and the bytecode too, as far as the drive allows."""
    if store.read_record(folder) is None:
        archives = tuple(archive._replace(urls=()) for archive in pack.archives)
        with create_file(os.path.join(folder, store.RECORD)) as file:
            file.write(json.dumps(to_json(pack._replace(archives=archives))).encode())
    for link in pack.links:
        path, target = (store.join_path(folder, name) for name in link)
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            try:
                os.symlink(os.path.relpath(target, os.path.dirname(path)), path)
            except OSError:
                os.link(target, path)
    for member in pack.members if compiled else ():
        if _COMPILED.fullmatch(member.path):
            with contextlib.suppress(OSError, py_compile.PyCompileError):
                _compile(store.join_path(folder, member.path))


def _compile(source: str) -> None:
    # By hash, since a copy of the folder has other times.
    mode = py_compile.PycInvalidationMode.CHECKED_HASH
    if cached := py_compile.compile(source, doraise=True, invalidation_mode=mode):
        with open(cached, "r+b") as file:
            os.fsync(file.fileno())

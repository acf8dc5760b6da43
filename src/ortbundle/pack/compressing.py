"""Compress entries on all cores, in bounded memory."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from ortbundle.pack.format import Batch, Chunk, Format, Job
from ortbundle.pack.volumes import Volumes
from ortbundle.runtime.text import megabytes

#: For the jobs. The interpreter and the list of files come on top.
_MEMORY = 380 << 20
#: Jobs beyond the running ones, so that no core idles behind a slow one.
_AHEAD = 2


def compress(
    batches: Sequence[Batch],
    kind: Format,
    volumes: Volumes,
    cores: int | None,
    progress: Callable[[str], None],
) -> dict[str, str]:
    """Fill and finish `volumes`, and return the SHA-256 of each by its name."""
    total = sum(entry.size for batch in batches for entry in batch)
    each = kind.running_bytes + kind.waiting_bytes
    affordable = (_MEMORY - _AHEAD * kind.waiting_bytes) // each
    threads = max(1, min(cores or _cores(), affordable))
    progress(f"packing {megabytes(total)} as {kind.suffix[1:]}, on {threads} of the cores")
    jobs = (job for batch in batches for job in kind.jobs(batch))
    with closing(volumes):
        with closing(_run(jobs, threads)) as results:
            chunks = _reporting_tenths(results, max(total, 1), progress)
            for batch in batches:
                volumes.add(batch, itertools.islice(chunks, len(kind.jobs(batch))))
        return volumes.finish()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _run(jobs: Iterable[Job], threads: int) -> Generator[Chunk, None, None]:
    """Yield the results in order. `Executor.map` would run ahead of a slow disk, and hold all."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Chunk]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(job))
            if len(pending) == threads + _AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _reporting_tenths(
    chunks: Iterable[Chunk], total: int, progress: Callable[[str], None]
) -> Iterator[Chunk]:
    done = 0
    for chunk in chunks:
        before, done = done, done + chunk.consumed
        if 10 * done // total > 10 * before // total:
            progress(f"{100 * done // total}%")
        yield chunk

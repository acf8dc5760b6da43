"""Report how far a long step of `pack` has come."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

SECONDS_BETWEEN_REPORTS = 10
_SHORTEST_PAUSE = 2


def report_tenths(total: int, progress: Callable[[str], None]) -> Callable[[int], None]:
    """Return a function that takes a count of further bytes, and reports each tenth of `total`.

    It leaves out a tenth that comes soon after the last report, unless it is the end.
    """
    done, reported = 0, time.monotonic()

    def on_read(count: int) -> None:
        nonlocal done, reported
        before, done = done, min(done + count, total)
        is_due = done == total or time.monotonic() - reported >= _SHORTEST_PAUSE
        if is_due and done > before and 10 * done // total > 10 * before // total:
            reported = time.monotonic()
            progress(f"{100 * done // total}%")

    return on_read


@contextlib.contextmanager
def report_compressing(tool: str, progress: Callable[[str], None]) -> Iterator[None]:
    """Give signs of life for a tool that does not tell how far it has come."""
    progress(f"compressing with {tool}")
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(SECONDS_BETWEEN_REPORTS):
            progress("still compressing")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()

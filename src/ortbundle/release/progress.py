"""Report how far a long step of `pack` has come."""

import contextlib
import threading
from collections.abc import Callable, Iterator

SECONDS_BETWEEN_REPORTS = 10


def report_tenths(total: int, progress: Callable[[str], None]) -> Callable[[int], None]:
    """Return a function that takes a count of further bytes, and reports each tenth of `total`."""
    done = 0

    def on_read(count: int) -> None:
        nonlocal done
        before, done = done, min(done + count, total)
        if done > before and 10 * done // total > 10 * before // total:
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

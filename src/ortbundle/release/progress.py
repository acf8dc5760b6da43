"""Report how far a long step of `pack` has come."""

from collections.abc import Callable


def report_tenths(total: int, progress: Callable[[str], None]) -> Callable[[int], None]:
    """Return a function that takes a count of further bytes, and reports each tenth of `total`."""
    done = 0

    def on_read(count: int) -> None:
        nonlocal done
        before, done = done, min(done + count, total)
        if done > before and 10 * done // total > 10 * before // total:
            progress(f"{100 * done // total}%")

    return on_read

"""Work on a few threads, while the calling thread reports progress and may cancel."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ortbundle._app.common.pack import Progress

THREADS = 4
#: Seconds between two reports, and between two looks at whether to stop.
TICK = 0.1
_TICKS_FOR_SPEED = 50
_T = TypeVar("_T")


class Stopped(Exception):
    """Ends a thread whose work is no longer wanted."""


class StopSignal(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self._interrupts: set[Callable[[], None]] = set()

    def set(self) -> None:
        super().set()
        for interrupt in self._interrupts.copy():
            interrupt()

    @contextlib.contextmanager
    def interrupting(self, interrupt: Callable[[], None]) -> Iterator[None]:
        """Have `set` call `interrupt` meanwhile, to wake a thread that waits for a socket."""
        self._interrupts.add(interrupt)
        try:
            self.check()
            yield
        finally:
            self._interrupts.remove(interrupt)

    def check(self, after: float = 0) -> None:
        if self.wait(after) if after else self.is_set():
            raise Stopped


class ByteCounter:
    """Counts the bytes of one archive for the progress. Only one thread writes to it."""

    def __init__(self, total: int = 0, done: int = 0) -> None:
        self.total, self.done = total, done
        #: The bytes of this run alone, which give the speed.
        self.moved = 0

    def advance(self, count: int) -> None:
        self.done += count
        self.moved += count


class Workers:
    def __init__(self, progress: Callable[[Progress], object]) -> None:
        self.stop = StopSignal()
        self.counters: list[ByteCounter] = []
        self._progress, self._done = progress, 0
        self._samples: deque[tuple[float, int]] = deque(maxlen=_TICKS_FOR_SPEED)

    def report(self) -> None:
        total = sum(counter.total for counter in self.counters)
        # A second try goes over the same bytes, and a bar should not run backwards.
        done = sum(min(counter.done, counter.total) for counter in self.counters)
        self._done = min(max(self._done, done), total)
        self._samples.append((time.monotonic(), sum(counter.moved for counter in self.counters)))
        (then, before), (now, moved) = self._samples[0], self._samples[-1]
        speed = (moved - before) / (now - then) if now > then else 0.0
        left = (total - self._done) / speed if speed else None
        self._progress(Progress(self._done, total, speed, left))

    def run_each(self, action: Callable[[_T], object], items: Iterable[_T]) -> None:
        """The first exception, of `action` or of the report, ends all the work."""
        waiting, errors = deque(items), list[BaseException]()

        def work() -> None:
            while not self.stop.is_set():
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                try:
                    action(item)
                except BaseException as error:
                    errors.append(error)
                    self.stop.set()

        # Nothing interrupts a request before its headers have come. Such a thread is left behind
        # until it times out: it writes nothing more, and as a daemon it lets the app end.
        count = min(THREADS, len(waiting))
        threads = [threading.Thread(target=work, name=__name__, daemon=True) for _ in range(count)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive() and not errors:
                    self.report()
                    thread.join(TICK)
            if errors:
                raise errors[0]
        except BaseException:
            self.stop.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(3 * TICK)
            raise

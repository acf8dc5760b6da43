"""Standard streams for a windowed app, where Python has none and libraries expect them."""

import contextlib
import io
import os
import sys
from typing import Any

from ortbundle._app.boot import output


def replace_missing() -> None:
    """Output goes to the app's log, and input is empty."""
    output.started_without_streams = True
    for name in ("stdin", "stdout", "stderr"):
        # Code that has redirected a stream restores it from the second name.
        missing = [each for each in (name, f"__{name}__") if getattr(sys, each) is None]
        buffer = io.BytesIO() if name == "stdin" else io.BufferedWriter(_Log(f"<{name}>"))
        stream = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True)
        vars(sys).update(dict.fromkeys(missing, stream))


class _Log(io.RawIOBase):
    """The app's log. It is opened at its first use, and text that cannot be written is dropped."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._descriptor: int | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        if self._descriptor is None:
            flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
            try:
                self._descriptor = os.open(output.make_user_path(".log"), flags, 0o666)
            except OSError:
                self._descriptor = os.open(os.devnull, os.O_WRONLY)
        return self._descriptor

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            if os.fstat(self.fileno()).st_size > output.MAX_LOG_BYTES:
                os.ftruncate(self.fileno(), 0)
            os.write(self.fileno(), data)
        return len(data)

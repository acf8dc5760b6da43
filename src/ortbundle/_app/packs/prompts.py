"""The question and the progress, in a terminal or on a desktop. Standard output is never used."""

import contextlib
import html
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from ortbundle._app.boot import output
from ortbundle._app.common import host
from ortbundle._app.common.pack import Progress
from ortbundle._app.common.text import format_megabytes, printable_lines
from ortbundle._app.packs import window

#: A window that nobody answers must not hold up the app for good.
ANSWER_SECONDS = 300
_LOG_SECONDS = 10
_YES, _NO = "Download", "No"
#: zenity's usual status for Cancel is also that for a display that cannot be opened.
_ZENITY_CANCEL = 70
_HEADING = "Installing the GPU libraries"
#: Shows a percentage and a line of text, and returns False once the user has cancelled.
_View = Callable[[int, str], bool]


class Cancelled(Exception):
    pass


def has_terminal() -> bool:
    return _is_terminal(sys.stdin) and _is_terminal(sys.stderr)


def _is_terminal(stream: object) -> bool:
    try:
        descriptor = stream.fileno()  # type: ignore[attr-defined]
        return host.is_terminal(descriptor) and host.is_in_foreground(descriptor)
    except (AttributeError, OSError, ValueError):
        return False


def ask(question: str) -> bool | None:
    """Return None if there is nobody to ask, or no answer."""
    if output.is_worker_process():
        return None
    question = printable_lines(question)
    if has_terminal():
        return _ask_in_terminal(question)
    if host.OS == "windows":
        return window.ask(question) if window.is_available() else None
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return _ask_on_desktop(question)
    return None


def _ask_in_terminal(question: str) -> bool | None:
    while True:
        output.write(sys.stderr, f"{question} [y/n] ")
        try:
            # `input` would write to standard output, and `sys.stdin` may be the app's own object.
            line = os.read(sys.stdin.fileno(), 1024)
        except KeyboardInterrupt:
            line = b""
        if not line:
            output.write(sys.stderr, "\n")
            return None
        if (word := line.strip().lower()) in (b"y", b"yes", b"n", b"no"):
            return word.startswith(b"y")
        question = question.rpartition("\n")[2]


def _ask_on_desktop(text: str) -> bool | None:
    """Without a display zenity exits as it does for "no", so the answer is the button's label."""
    title, markup = f"--title={output.get_app_name()}", html.escape(text).replace("\n", "<br>")
    buttons = [f"--extra-button={_NO}", f"--extra-button={_YES}"]
    dialog = output.open_desktop_window(
        ["zenity", "--question", "--switch", *buttons, "--no-markup", title, f"--text={text}"],
        ["kdialog", title, f"--yesno=<qt>{markup}</qt>"],
        ["xmessage", "-center", "-print", "-buttons", f"{_YES},{_NO}", text],
    )
    if dialog is None:
        return None
    with _closing(dialog):
        label = dialog.communicate(timeout=ANSWER_SECONDS)[0].decode(errors="replace").strip()
    if _get_program(dialog) == "kdialog":
        return {0: True, 1: False}.get(dialog.returncode)
    return {_YES: True, _NO: False}.get(label)


def _get_program(dialog: "subprocess.Popen[bytes]") -> object:
    return dialog.args[0] if isinstance(dialog.args, list) else None


@contextlib.contextmanager
def _closing(dialog: "subprocess.Popen[bytes]") -> Iterator[None]:
    with dialog:
        try:
            yield
        finally:
            dialog.kill()


@contextlib.contextmanager
def show_progress(delay: float = 0, desktop: bool = True) -> Iterator[Callable[[Progress], None]]:
    """Yield a callback that shows progress from `delay` seconds on, and raises `Cancelled`."""
    start, view = time.monotonic(), None

    def show(state: Progress) -> None:
        nonlocal view
        if view is None and time.monotonic() - start >= delay:
            view = _open_view(stack, desktop)
        if view and not view(100 * state.done // max(state.total, 1), describe_progress(state)):
            raise Cancelled

    with contextlib.ExitStack() as stack:
        yield show


def describe_progress(state: Progress) -> str:
    text = f"{format_megabytes(state.done)} of {format_megabytes(state.total)}"
    if state.seconds_left is None:
        return text
    minutes, seconds = divmod(round(state.seconds_left), 60)
    return f"{text}, {format_megabytes(state.bytes_per_second)}/s, {minutes}:{seconds:02} left"


def _open_view(stack: contextlib.ExitStack, desktop: bool) -> _View:
    if not output.is_worker_process():
        if _is_terminal(sys.stderr):
            return _open_terminal_view(stack)
        with contextlib.suppress(OSError):
            if host.OS == "windows" and window.is_available():
                return window.open_progress(stack, _HEADING)
            if host.OS != "windows" and desktop and (view := _open_desktop_view(stack)):
                return view
    return _open_log_view()


def _open_terminal_view(stack: contextlib.ExitStack) -> _View:
    def write(text: str) -> bool:
        with contextlib.suppress(OSError):
            output.write(sys.stderr, text)
        return True

    write(f"{_HEADING}. Ctrl+C cancels.\n")
    stack.callback(write, "\n")
    return lambda percent, text: write(f"\r{percent:3}%  {text:52}")


def _open_log_view() -> _View:
    due = 0.0

    def view(percent: int, text: str) -> bool:
        nonlocal due
        if time.monotonic() >= due:
            output.warn(f"{_HEADING}: {text}" if due else f"{_HEADING}.")
            due = time.monotonic() + _LOG_SECONDS
        return True

    return view


def _open_desktop_view(stack: contextlib.ExitStack) -> _View | None:
    """Only zenity's window shows the numbers. The others offer to cancel, and the log has them."""
    title = f"--title={output.get_app_name()}"
    dialog = output.open_desktop_window(
        ["zenity", "--progress", title, f"--text={_HEADING}"],
        ["kdialog", title, "--ok-label=Cancel", f"--msgbox={_HEADING}..."],
        ["xmessage", "-center", "-buttons", "Cancel:0", f"{_HEADING}..."],
        ZENITY_CANCEL=str(_ZENITY_CANCEL),
    )
    if dialog is None or (pipe := dialog.stdin) is None:
        return None
    stack.enter_context(_closing(dialog))
    is_zenity, log = _get_program(dialog) == "zenity", _open_log_view()

    def view(percent: int, text: str) -> bool:
        if dialog.poll() == (_ZENITY_CANCEL if is_zenity else 0):
            return False
        # A window that has stopped reading must not hold up the install.
        if is_zenity and dialog.returncode is None and select.select([], [pipe], [], 0)[1]:
            with contextlib.suppress(OSError):
                pipe.write(f"{min(percent, 99)}\n# {text}\n".encode())
            return True
        return log(percent, text)

    return view

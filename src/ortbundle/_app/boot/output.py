"""Show messages to the app's user. A message that cannot be shown raises no exception."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, TextIO

from ortbundle._app.boot import program
from ortbundle._app.common import host
from ortbundle._app.common.text import printable_lines

if TYPE_CHECKING:
    from subprocess import Popen

MAX_LOG_BYTES = 1 << 20
#: Set by `streams` when it has replaced the missing standard streams of a windowed app.
started_without_streams = False


def get_app_name() -> str:
    return os.path.basename(program.get_path()).removesuffix(".exe")


def warn(message: str) -> None:
    """Write to standard error, or to the log file of a windowed app, which has no streams."""
    text = "ortbundle: " + printable_lines(message).replace("\n", "\n  ") + "\n"
    with contextlib.suppress(Exception):
        if has_console():
            write(sys.stderr, text)
        if not has_console() or _are_streams_discarded():
            _append_to_log(text)


def debug(message: str) -> None:
    if os.environ.get("ORTBUNDLE_DEBUG", "0") not in ("", "0"):
        warn(message)


def has_console() -> bool:
    # Windowed apps often put a sink in `sys.stderr` to keep libraries from failing.
    return not started_without_streams and sys.__stderr__ is not None and sys.stderr is not None


def is_worker_process() -> bool:
    """Say whether `multiprocessing` started this process. Workers must not each open a window."""
    # A frozen app's imports run before `freeze_support()`, and then only its arguments tell.
    if "--multiprocessing-fork" in sys.argv or "from multiprocessing." in "".join(sys.argv[1:]):
        return True
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and multiprocessing.parent_process() is not None


def _are_streams_discarded() -> bool:
    """On Linux a windowed app has streams too, and a desktop may open them on the null device."""
    if host.OS == "windows":
        return False
    return all(os.path.samestat(os.fstat(number), os.stat(os.devnull)) for number in (1, 2))


def write(stream: TextIO, text: str) -> None:
    """Write to a stream whose code page may lack some letters of a path."""
    encoding = getattr(stream, "encoding", None) or "ascii"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def make_user_path(suffix: str) -> str:
    """Return a path for this app in the user's own folders. The app's may be read-only."""
    variable = "LOCALAPPDATA" if host.OS == "windows" else "XDG_STATE_HOME"
    base = os.environ.get(variable) or os.path.join(os.path.expanduser("~"), ".local", "state")
    folder = os.path.join(base, "ortbundle")
    os.makedirs(folder, exist_ok=True)
    return os.path.join(folder, get_app_name() + suffix)


def show_dialog(message: str) -> None:
    """Show a message box and wait for it, where there is a way to."""
    with contextlib.suppress(Exception):
        if host.OS == "windows":
            from ortbundle._app.common import win32

            win32.show_message_box(get_app_name(), printable_lines(message))
        else:
            _show_desktop_dialog(printable_lines(message))


def _show_desktop_dialog(text: str) -> None:
    import html

    markup = html.escape(text).replace("\n", "<br>")
    if window := open_desktop_window(
        ["zenity", "--warning", "--no-markup", f"--title={get_app_name()}", f"--text={text}"],
        ["kdialog", f"--title={get_app_name()}", f"--sorry=<qt>{markup}</qt>"],
        ["xmessage", "-center", text],
    ):
        window.communicate()


def open_desktop_window(*commands: list[str], **variables: str) -> "Popen[bytes] | None":
    """Start the first of these programs that a Linux desktop has, with pipes to it and from it."""
    import shutil
    from subprocess import DEVNULL, PIPE, Popen

    command = next((command for command in commands if shutil.which(command[0])), None)
    if not (command and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))):
        return None
    env = {**os.environ, **variables}
    return Popen(command, bufsize=0, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)


def _append_to_log(text: str) -> None:
    import time

    path = make_user_path(".log")
    full = os.path.exists(path) and os.path.getsize(path) > MAX_LOG_BYTES
    with open(path, "w" if full else "a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

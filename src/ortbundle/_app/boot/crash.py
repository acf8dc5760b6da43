"""Show the error that ends a windowed portable app, as PyInstaller does for a frozen one."""

import contextlib
import sys

from ortbundle._app.boot import output

_MAX_LETTERS = 1000


def show_error() -> None:
    """A launcher calls this as it handles the error, and raises that again if this returns.

    `sys.excepthook` would not do: Qt also calls that for errors which the app survives.
    """
    if not output.started_without_streams:
        return
    import traceback

    error = sys.exc_info()[1]
    # The log must have it while the box is open, even if the app has redirected its streams.
    output.warn(traceback.format_exc().rstrip())
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    message = f"The app has stopped because of an error.\n\n{summary[:_MAX_LETTERS]}"
    with contextlib.suppress(OSError):
        message += f"\n\nThe details are in\n{output.make_user_path('.log')}"
    output.show_dialog(message)
    # Otherwise Python would write it to the log a second time.
    if sys.excepthook is sys.__excepthook__ and sys.stderr is sys.__stderr__:
        sys.exit(1)

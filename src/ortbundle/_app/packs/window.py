"""The question and the progress window on Windows, made of the system's own controls."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

from ortbundle._app.boot import output
from ortbundle._app.common import win32
from ortbundle._app.common.win32 import call

_WIDTH, _HEIGHT = 420, 160
_DIALOG_CLASS = "#32770"
#: More than the 48 that a `MSG` has.
_MESSAGE_BYTES = 64


def is_available() -> bool:
    """A console program is run by scripts, and a service's window would wait unseen for ever."""
    return not output.has_console() and bool(call("GetShellWindow"))


def ask(question: str) -> bool | None:
    style = win32.MB_YESNO | win32.MB_ICONQUESTION | win32.MB_SETFOREGROUND
    answer = call("MessageBoxW", None, question, output.get_app_name(), style)
    return {win32.IDYES: True, win32.IDNO: False}.get(answer)


def open_progress(stack: contextlib.ExitStack, heading: str) -> Callable[[int, str], bool]:
    """The button is a check box in a button's shape, so it needs no window procedure of ours."""
    call("InitCommonControls")
    left = (call("GetSystemMetrics", win32.SM_CXSCREEN) - _WIDTH) // 2
    top = (call("GetSystemMetrics", win32.SM_CYSCREEN) - _HEIGHT) // 2
    title = f"{output.get_app_name()}: {heading}"
    frame = _create(_DIALOG_CLASS, title, win32.WS_CAPTION, (left, top, _WIDTH, _HEIGHT), None)
    if not frame:
        raise OSError("no window can be opened")
    stack.callback(call, "DestroyWindow", frame)
    label = _create("STATIC", "", win32.WS_CHILD, (16, 14, 380, 20), frame)
    bar = _create("msctls_progress32", "", win32.WS_CHILD, (16, 40, 380, 20), frame)
    style = win32.WS_CHILD | win32.BS_AUTOCHECKBOX | win32.BS_PUSHLIKE
    cancel = _create("BUTTON", "Cancel", style, (308, 76, 88, 26), frame)
    font = call("GetStockObject", win32.DEFAULT_GUI_FONT)
    for control in (label, cancel):
        call("SendMessageW", control, win32.WM_SETFONT, font, 1)
    message = ctypes.create_string_buffer(_MESSAGE_BYTES)

    def view(percent: int, text: str) -> bool:
        call("SetWindowTextW", label, text)
        call("SendMessageW", bar, win32.PBM_SETPOS, percent, 0)
        # The messages of the app's own windows stay in the queue.
        while call("PeekMessageW", message, frame, 0, 0, win32.PM_REMOVE):
            call("DispatchMessageW", message)
        return not call("SendMessageW", cancel, win32.BM_GETCHECK, 0, 0)

    return view


def _create(kind: str, text: str, style: int, box: tuple[int, ...], parent: Any) -> Any:
    style |= win32.WS_VISIBLE
    return call("CreateWindowExW", 0, kind, text, style, *box, parent, None, None, None)

"""Run code just before a frozen program's own script, once all runtime hooks have run."""

import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType

from ortbundle._app.common.probing import HOOK_PREFIX


def get_script_name(script: CodeType) -> str:
    return os.path.splitext(os.path.basename(script.co_filename))[0]


def call_before_script(callback: Callable[[CodeType], None]) -> None:
    """Call `callback(script)` before the script's first line. The script runs if that returns.

    The bootloader executes the hooks and the script one after another, in no fixed order among the
    hooks, and keeps the script where no import finds it. Only a profile function sees it coming.
    """
    main = vars(sys.modules["__main__"])

    def on_event(frame: FrameType, event: str, _: object) -> None:
        starts = event == "call" and frame.f_back is None and frame.f_globals is main
        if starts and not get_script_name(frame.f_code).startswith(HOOK_PREFIX):
            sys.setprofile(None)
            # This lets the callback's code use a profiler or a debugger of its own.
            sys.call_tracing(callback, (frame.f_code,))

    sys.setprofile(on_event)

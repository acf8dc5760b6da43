"""The file that starts this app, which its user knows it by."""

import sys

#: Set in a portable app, where `sys.executable` is the interpreter behind the launcher.
launcher = ""


def get_path() -> str:
    return launcher or sys.executable

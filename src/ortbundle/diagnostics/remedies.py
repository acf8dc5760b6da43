"""What to install or remove, and the pip or uv commands that do it in the right environment."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.text import printable


def quote(word: str, *, windows: bool) -> str:
    """Quote one argument. Double quotes are the only kind that sh, cmd and PowerShell share."""
    if re.fullmatch(r"[\w./:\\-]+" if windows else r"[\w./:-]+", word, re.ASCII):
        return word
    if windows or not re.search(r'["$`\\!]', word):
        return f'"{word}"'
    return shlex.quote(word)


@dataclass(frozen=True)
class Remedy:
    uninstall: Sequence[str] = ()
    install: Sequence[str] = ()
    #: The installer's options for `install`, such as `--upgrade`.
    options: Sequence[str] = ()
    #: A line to follow the commands.
    then: str = ""
    #: A marker for the machines on which a uv project's lock file must be able to install.
    lock_for: str = ""

    def __str__(self) -> str:
        """Return the commands for plain pip, for use where the environment is not known."""
        removal = ["pip", "uninstall", "-y", *self.uninstall] if self.uninstall else []
        # A line break would begin another step.
        wanted = (f'"{printable(requirement)}"' for requirement in self.install)
        lines = (" ".join(removal), " ".join(["pip", "install", *self.options, *wanted]), self.then)
        return "\n".join(filter(None, lines))


@dataclass(frozen=True)
class Installer:
    """pip or uv, whichever manages the environment."""

    uv: bool
    #: The environment's interpreter, where a bare `pip` or `uv pip` would act on another one.
    python: str | None = None
    windows: bool = field(default_factory=lambda: host.OS == "windows")
    lacks_pip: bool = False
    #: uv's options for a folder whose Python cannot be run: where it is, and what it is for.
    target: tuple[str, ...] = ()
    platform: tuple[str, ...] = ()
    #: A line to follow the commands.
    then: str = ""

    @classmethod
    def running(cls, *, by_uv: bool, has_pip: bool) -> "Installer":
        """`by_uv` says that uv installed ortbundle into the environment that we run in."""
        # An environment that uv made has no pip, and then `pip` is some other environment's.
        uv = by_uv or (not has_pip and shutil.which("uv") is not None)
        if uv:
            active = Path(os.environ.get("VIRTUAL_ENV") or Path.cwd() / ".venv") == Path(sys.prefix)
        else:
            found = shutil.which("pip")
            active = found is not None and Path(found).parent == Path(sysconfig.get_path("scripts"))
        return cls(uv, None if active else sys.executable, lacks_pip=not (uv or has_pip))

    def commands(self, remedy: Remedy) -> str:
        """Return the commands to run in turn. Windows PowerShell has no `&&`."""
        python = quote(self.python or "python", windows=self.windows)
        if self.windows and python.startswith('"'):
            # PowerShell would take it for a string, and cmd does not know PowerShell's `&`.
            python = f"cmd /c call {python}"
        steps = [f"{python} -m ensurepip"] if self.lacks_pip else []
        if remedy.uninstall:
            confirm = () if self.uv else ("-y",)
            steps.append(self._format_pip_command("uninstall", *confirm, *remedy.uninstall))
        if remedy.install:
            options = (*self.platform, *remedy.options)
            steps.append(self._format_pip_command("install", *options, *remedy.install))
        return self._join_steps(steps, remedy)

    def _join_steps(self, steps: Sequence[str], remedy: Remedy) -> str:
        commands = ("\n" if self.windows else " && ").join(steps)
        return commands and "\n".join(filter(None, (commands, remedy.then, self.then)))

    def _join_words(self, *words: str) -> str:
        return " ".join(quote(word, windows=self.windows) for word in words)

    def _format_pip_command(self, verb: str, *arguments: str) -> str:
        if self.uv:
            place = ("--python", self.python) if self.python else self.target
            words = ["uv", "pip", verb, *place]
        elif self.python is None:
            words = ["pip", verb]
        elif self.windows and quote(self.python, windows=True) != self.python:
            # PowerShell takes a quoted first word for a string, so the path must come later.
            words = ["python", "-m", "pip", "--python", self.python, verb]
        else:
            words = [self.python, "-m", "pip", verb]
        return self._join_words(*words, *arguments)

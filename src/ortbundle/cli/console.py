"""The standard streams. Results go to standard output, progress and findings to standard error."""

import argparse
import io
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from ortbundle._app.common.text import printable
from ortbundle.diagnostics.findings import Finding


class Parser(argparse.ArgumentParser):
    """An argument parser that keeps the help's lines and does not echo control characters."""

    def __init__(self, prog: str, description: str, epilog: str, usage: str | None = None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(
            prog, usage, description, epilog, formatter_class=formatter, allow_abbrev=False
        )
        self._add = self.add_argument

    def section(self, title: str) -> None:
        """Put the options that follow under this heading."""
        self._add = self.add_argument_group(title).add_argument

    def flag(self, name: str, text: str) -> None:
        self._add(name, action="store_true", help=text)

    def negatable(self, name: str, text: str) -> None:
        """Add a flag that also has a `--no-` form. Its value is None if neither is given."""
        self._add(name, action=argparse.BooleanOptionalAction, help=text)

    def option(self, usage_text: str, text: str, **keywords: Any) -> None:
        """`usage_text` is the option's names and then its metavar, as in `-o --output DIR`."""
        *names, metavar = usage_text.split()
        self._add(*names, metavar=metavar, help=text, **keywords)

    def repeated(self, usage_text: str, text: str, **keywords: Any) -> None:
        self.option(usage_text, text, action="append", **keywords)

    def choice(self, name: str, choices: Sequence[str], text: str) -> None:
        self._add(name, choices=choices, help=text)

    def error(self, message: str) -> NoReturn:
        if message == "argument --smoke: expected one argument":
            message += '; write --smoke="ARGS", or --smoke= for none'
        super().error(printable(message))


class Progress:
    """Logs each step with the seconds since the first."""

    def __init__(self) -> None:
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def __call__(self, step: str) -> None:
        log(f"[{self.seconds:3.0f} s] {printable(step)}")


def prepare_streams() -> None:
    """Print the characters that the console's code page lacks as escapes, instead of failing."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def show_finding(finding: Finding) -> None:
    log(str(finding))


def report(findings: Iterable[Finding]) -> None:
    for finding in findings:
        show_finding(finding)

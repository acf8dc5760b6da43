"""Run steps, and tell of them in Markdown that is safe to paste in public."""

import contextlib
import getpass
import json
import platform
import re
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

PASSED, FAILED = "passed", "**failed**"
NO_GPU, BLOCKED = "not run: no GPU", "not run: a step that it needs did not pass"
MAX_LINES, MAX_WIDTH = 40, 600


class Failure(Exception):
    """A step did not go as it must. The first line says how, and the rest is a program's output."""


@dataclass(frozen=True)
class Row:
    title: str
    result: str
    seconds: float | None = None
    #: What a step that passed has seen, or why it failed.
    text: str = ""


@dataclass
class Report:
    has_gpu: bool
    #: Folders to mask besides the home folder, by what stands in for each.
    folders: Mapping[str, Path] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    interrupted: bool = False

    @property
    def passed(self) -> bool:
        return not self.interrupted and all(row.result != FAILED for row in self.rows)

    def step(
        self,
        title: str,
        work: Callable[[], str | None],
        ready: bool = True,
        *,
        gpu: bool = False,
        missing_tool: str = "",
    ) -> bool:
        """Run `work` if it can be run, and return whether it passed."""
        if gpu and not self.has_gpu:
            row = Row(title, NO_GPU)
        elif missing_tool:
            row = Row(title, f"not run: {missing_tool} is not installed")
        elif not ready:
            row = Row(title, BLOCKED)
        else:
            log(f"{title} ...")
            started = time.monotonic()
            result, text = _attempt(work)
            row = Row(title, result, time.monotonic() - started, text)
            log(f"  {result.strip('*')}")
        self.rows.append(row)
        return row.result == PASSED

    def markdown(self) -> str:
        results = [row.result for row in self.rows]
        passed, failed = results.count(PASSED), results.count(FAILED)
        verdict = "interrupted" if self.interrupted else "passed" if self.passed else "failed"
        lines = [f"## ortbundle proof: {verdict}", ""]
        lines += [f"{passed} passed, {failed} failed, {len(results) - passed - failed} not run", ""]
        lines += [self._block("\n".join(f"{k}: {v}" for k, v in self.facts.items())), ""]
        lines += ["| step | result | seconds |", "|---|---|--:|"]
        for row in self.rows:
            seconds = "" if row.seconds is None else f"{row.seconds:.0f}"
            lines.append(f"| {row.title} | {row.result} | {seconds} |")
        for row in self.rows:
            if row.result == FAILED:
                lines += ["", f"### Failed: {row.title}", "", self._block(_tail(row.text))]
        if seen := [f"{r.title}\n  {r.text}" for r in self.rows if r.result == PASSED and r.text]:
            lines += ["", "### Seen", "", self._block("\n".join(seen))]
        return "\n".join(lines)

    def _block(self, foreign: str) -> str:
        """In ASCII, it survives any console, and no character can steer a terminal or a browser."""
        lines = [ascii_text(line) for line in mask(foreign, self.folders).split("\n")]
        text = "\n".join(s if len(s) <= MAX_WIDTH else f"{s[:MAX_WIDTH]}..." for s in lines)
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
        return f"{fence}text\n{text}\n{fence}"


def log(text: str) -> None:
    print(ascii_text(text), file=sys.stderr, flush=True)


def ascii_text(text: str) -> str:
    return re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], text)


def mask(text: str, folders: Mapping[str, Path]) -> str:
    """Take out what names the user or the machine. ONNX Runtime's errors have the host's name."""
    for label, folder in {**folders, "~": Path.home()}.items():
        parts = re.split(r"[\\/]+", str(folder).rstrip("\\/"))
        if pattern := r"[\\/]+".join(map(_spellings, parts)):
            text = re.sub(rf"{pattern}(?!\w)", label, text, flags=re.IGNORECASE)
    # Windows also spells a home folder by its 8.3 name, as in the variable TEMP.
    text = re.sub(r"(?i)(\\Users\\+)[^\\\s]+~\d", r"\1<user>", text)
    text = re.sub(r"(?<=://)[^/\s]+@", "<login>@", text)
    names = {"<host>": platform.node()}
    # A container's user may have no name.
    with contextlib.suppress(KeyError, OSError, ImportError):
        names["<user>"] = getpass.getuser()
    for label, name in names.items():
        if name:
            text = re.sub(rf"(?<![\w<]){_spellings(name)}(?!\w)", label, text, flags=re.IGNORECASE)
    return text


def _spellings(name: str) -> str:
    """Return a pattern for `name` with any letter escaped, as by JSON or for a narrow console."""
    forms = ({letter, ascii_text(letter), json.dumps(letter)[1:-1]} for letter in name)
    return "".join(f"(?:{'|'.join(map(re.escape, form))})" for form in forms)


def _attempt(work: Callable[[], str | None]) -> tuple[str, str]:
    try:
        return PASSED, work() or ""
    except Failure as failure:
        return FAILED, str(failure)
    except Exception as error:
        # Whatever went wrong, the other steps and the report are still of use.
        return FAILED, f"{type(error).__name__}: {error}\n{traceback.format_exc()}"


def _tail(text: str) -> str:
    first, *rest = text.strip().split("\n")
    return "\n".join([first, *(["..."] if len(rest) > MAX_LINES else []), *rest[-MAX_LINES:]])

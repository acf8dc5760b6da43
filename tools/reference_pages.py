"""Write the generated parts of the manual: the commands, the settings and the findings.

Run this after changing a command's options or help, a setting, or a finding's text.
"""

import argparse
import contextlib
import dataclasses
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from unittest import mock

from ortbundle.cli import main
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.codes import CODES

DOCS = Path(__file__).resolve().parents[1] / "docs"
START = "<!-- Written by tools/reference_pages.py. Do not edit by hand. -->\n"
END = "<!-- End of the generated part. -->\n"


def get_parser(*command: str) -> argparse.ArgumentParser:
    """Return the parser that answers `--help`. Its own output varies with Python's version."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main([*command, "--help"])
    return print_help.call_args.args[0]


def list_commands() -> list[str]:
    (action,) = (action for action in get_parser()._actions if action.dest == "command")
    return list(action.choices)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def format_row(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return format_row(header) + "|---" * len(header) + "|\n" + "".join(map(format_row, rows))


def format_argument(action: argparse.Action) -> str:
    value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar
    if not action.option_strings:
        return f"{value}..." if action.nargs == "+" else str(value)
    names = ", ".join(action.option_strings)
    return names if action.nargs == 0 else f"{names} {value}"


def format_help(action: argparse.Action) -> str:
    """Keep Markdown from taking a `*` for emphasis."""
    return (action.help or "").replace("*", r"\*")


def format_command(command: str) -> str:
    parser = get_parser(command)
    actions = [a for a in parser._actions if a.dest != "help" and a.help != argparse.SUPPRESS]
    options = [action for action in actions if action.option_strings]
    operands = [format_argument(action) for action in actions if not action.option_strings]
    usage = parser.usage or " ".join(["%(prog)s", *operands, *(["[options]"] if options else [])])
    parts = [
        f"## {command}\n",
        f"```\n{usage % {'prog': parser.prog}}\n```\n",
        f"{parser.description}\n",
    ]
    if options:
        rows = ((f"`{format_argument(option)}`", format_help(option)) for option in options)
        parts.append(format_table(("option", "effect"), rows))
    parts.append(f"```\n{parser.epilog.rstrip()}\n```\n")
    return "\n".join(parts)


def format_settings() -> str:
    """A setting is an option of `build` or `pack` that stores into a field of `Settings`."""
    defaults = dataclasses.asdict(Settings())
    rows = {}
    for action in (*get_parser("build")._actions, *get_parser("pack")._actions):
        name = action.dest.replace("_", "-").strip("-")
        if action.dest in defaults and name not in rows:
            default = defaults[action.dest]
            has_default = default not in (None, "", ())
            meaning = format_help(action)
            rows[name] = (
                f"`{name}`",
                f"`{format_argument(action)}`",
                f"`{json.dumps(default)}`" if has_default else "",
                re.sub(r" \(default: .*\)", "", meaning) if has_default else meaning,
            )
    return format_table(("setting", "flag", "default", "effect"), map(rows.get, sorted(rows)))


def format_findings() -> str:
    rows = ((f"`{code}`", severity, text) for code, (severity, text) in CODES.items())
    return format_table(("code", "severity", "meaning"), rows)


def render_pages() -> dict[Path, str]:
    """Return the whole text that each page should have."""
    generated = {
        DOCS / "commands.md": "\n".join(map(format_command, list_commands())),
        DOCS / "settings.md": format_settings(),
        DOCS / "findings.md": format_findings(),
    }
    pages = {}
    for page, text in generated.items():
        before, rest = page.read_text("utf-8").split(START)
        _, after = rest.split(END)
        pages[page] = f"{before}{START}\n{text}\n{END}{after}"
    return pages


if __name__ == "__main__":
    for page, text in render_pages().items():
        page.write_text(text, "utf-8", newline="\n")

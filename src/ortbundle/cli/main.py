"""Choose the command, and turn its failures into messages and exit statuses."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from ortbundle import __version__
from ortbundle._app.common.text import printable
from ortbundle.cli import console
from ortbundle.diagnostics.findings import BadInput, Fault

# Each is a module of this package with `run(argv) -> int`, imported only when it is asked for.
_COMMANDS = {
    "build": "make a frozen or portable app from a project, spec or script",
    "deps": "show what a library needs, and explain what is missing",
    "doctor": "say whether this environment is fit to build from",
    "explain": "say what a finding's code means",
    "pack": "make archives or an installer from a built app",
    "run": "run a script without a build, with the app's libraries and messages",
    "uv-set": "write the settings of a uv project that uv has no command for",
    "vendor": "put the GPU libraries into a folder that something else made",
    "verify": "say whether a built app is fit to ship",
}


def main(argv: Sequence[str] | None = None) -> int:
    console.prepare_streams()
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments:
        _make_parser().print_help(sys.stderr)
        return 2
    try:
        command = _make_parser().parse_args(arguments[:1]).command.replace("-", "_")
        status: int = importlib.import_module(f"ortbundle.cli.{command}").run(arguments[1:])
        sys.stdout.flush()
    except Fault as fault:
        console.report(fault.findings)
        return 1
    except BadInput as error:
        console.log(f"error: {printable(str(error))}")
        return 2
    except KeyboardInterrupt:
        console.log("interrupted")
        return 130
    except BrokenPipeError:
        # The reader has closed the pipe, as `head` does. The flush at exit would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        place = error.filename or "reading or writing"
        console.log(printable(f"error: {place}: {error.strerror or error}"))
        return 2
    return status


def _make_parser() -> argparse.ArgumentParser:
    about = "Ship ONNX Runtime apps whose users need only their graphics driver."
    epilog = "Run 'ortbundle COMMAND --help' for a command's options."
    parser = console.Parser("ortbundle", about, epilog)
    parser.add_argument("--version", action="version", version=f"ortbundle {__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser
    )
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser

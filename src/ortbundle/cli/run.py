"""`ortbundle run`."""

import os
import signal
import sys
from pathlib import Path

from ortbundle import settings
from ortbundle.backends.unfrozen import cache
from ortbundle.cli import console
from ortbundle.findings import BadInput
from ortbundle.runtime import host
from ortbundle.runtime.startup import DOCTOR

_EXAMPLES = """Every argument after the script or the module is its own. Give Python's options by
their variables, such as PYTHONUNBUFFERED. The settings are those of the pyproject.toml nearest to
the script, or with -m to the current folder.

The plan is kept in ortbundle/run under LOCALAPPDATA, XDG_CACHE_HOME or ~/.cache, which is safe to
delete. On Windows the script is a child process, which outlives a taskkill without /T.

examples:
  ortbundle run app.py photo.jpg
  ortbundle run -m pytest -x
"""


def run(argv: list[str]) -> int:
    # As Python does, we stop reading at the script or the module.
    ours = 2 if argv[:1] in (["-m"], ["--"]) else 1
    options = _parser().parse_args(argv[:ours])
    chosen = settings.from_project(Path(options.script or ""))
    for_doctor = argv[ours:][:1] == [DOCTOR]
    folder = cache.folder_for(chosen, hashed=for_doctor)
    elsewhere = f"set {cache.variable()} to another folder"
    if sys.flags.ignore_environment:
        raise BadInput("this Python ignores PYTHONPATH; start it with no -E, -I or ._pth file")
    if os.pathsep in str(folder):
        raise BadInput(f"{folder} has a {os.pathsep!r}, so it cannot be on PYTHONPATH; {elsewhere}")
    if for_doctor or not cache.is_current(folder):
        from ortbundle.backends.unfrozen.prepare import prepare

        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make {folder}: {error.strerror}; {elsewhere}") from error
        console.report(prepare(folder, chosen, console.log, hashed=for_doctor))
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return _become([sys.executable, *argv], {**os.environ, "PYTHONPATH": search})


def _become(command: list[str], variables: dict[str, str]) -> int:
    if host.OS != "windows":
        os.execve(command[0], command, variables)
    import subprocess

    # Windows has no exec. Ctrl+C reaches all programs of a console, and is the script's to answer.
    for name in {"SIGINT", "SIGBREAK"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda *_: None)
    status = subprocess.call(command, env=variables)
    # `sys.exit` takes a signed number, and a crash's status is above 2**31.
    return status - (1 << 32) if status >> 31 == 1 else status


def _parser() -> console.Parser:
    about = "Run Python code unfrozen, with the shipped app's libraries and messages."
    usage = "%(prog)s SCRIPT|-m MODULE [ARGS...]"
    parser = console.Parser("ortbundle run", about, _EXAMPLES, usage)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("script", nargs="?", metavar="SCRIPT")
    what.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as python -m does")
    return parser

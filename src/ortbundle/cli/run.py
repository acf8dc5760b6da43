"""`ortbundle run`."""

import os
import signal
import sys
from pathlib import Path

from ortbundle._app.common import host
from ortbundle._app.common.manifest import DOCTOR
from ortbundle.build.collect.unfrozen import cache
from ortbundle.cli import console
from ortbundle.config import settings
from ortbundle.diagnostics.findings import BadInput, Finding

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
    own_count = 2 if argv[:1] in (["-m"], ["--"]) else 1
    options = _make_parser().parse_args(argv[:own_count])
    project_settings = settings.read_project_settings(Path(options.script or ""))
    for_doctor = argv[own_count:][:1] == [DOCTOR]
    folder = cache.choose_folder(project_settings, hashed=for_doctor)
    fix = f"set {cache.get_cache_variable()} to another folder"
    if sys.flags.ignore_environment:
        raise BadInput("this Python ignores PYTHONPATH; start it with no -E, -I or ._pth file")
    if os.pathsep in str(folder):
        raise BadInput(f"{folder} has a {os.pathsep!r}, so it cannot be on PYTHONPATH; {fix}")
    if for_doctor or not cache.is_current(folder):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make {folder}: {error.strerror}; {fix}") from error
        _build_plan(folder, project_settings, hashed=for_doctor)
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return _exec([sys.executable, *argv], {**os.environ, "PYTHONPATH": search})


def _build_plan(folder: Path, project_settings: settings.Settings, *, hashed: bool) -> None:
    # Most runs find their plan in the cache, and should not pay for importing the planner.
    from ortbundle.build import pipeline
    from ortbundle.build.collect.unfrozen.collector import UnfrozenCollector
    from ortbundle.build.reporter import Reporter

    def show_warning(finding: Finding) -> None:
        if finding.severity == "warning":
            console.report([finding])

    reporter = Reporter(console.log, show_warning)
    pipeline.build(UnfrozenCollector(folder, project_settings, reporter, hashed=hashed), reporter)


def _exec(command: list[str], variables: dict[str, str]) -> int:
    if host.OS != "windows":
        os.execve(command[0], command, variables)
    import subprocess

    # Windows has no exec. Ctrl+C reaches every program of a console, so leave it to the script.
    for name in {"SIGINT", "SIGBREAK"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda *_: None)
    status = subprocess.call(command, env=variables)
    # `sys.exit` takes a signed number, and a crash's status is above 2**31.
    return status - (1 << 32) if status >> 31 == 1 else status


def _make_parser() -> console.Parser:
    about = "Run Python code without a build, with the libraries and messages of the built app."
    usage = "%(prog)s SCRIPT|-m MODULE [ARGS...]"
    parser = console.Parser("ortbundle run", about, _EXAMPLES, usage)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("script", nargs="?", metavar="SCRIPT")
    source.add_argument(
        "-m", dest="module", metavar="MODULE", help="run a module, as python -m does"
    )
    return parser

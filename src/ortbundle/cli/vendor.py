"""`ortbundle vendor`."""

import argparse
import contextlib
from pathlib import Path

from ortbundle import settings
from ortbundle.backends.folder.changes import fill, restore
from ortbundle.backends.folder.job import Job
from ortbundle.cli import console, planning
from ortbundle.findings import BadInput
from ortbundle.install.lock import exclusive
from ortbundle.runtime.text import megabytes
from ortbundle.verify import Request, verify

_EXAMPLES = """examples:
  ortbundle vendor portable                    # a folder with a Python and its site-packages
  ortbundle vendor app.dist                    # from Nuitka or cx_Freeze, or a C program's
  ortbundle vendor portable --from wheels-win  # a Windows folder, on any machine
  ortbundle vendor portable --remove
"""


def run(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    if not options.folder.is_dir():
        raise BadInput(f"{options.folder} is not a folder; give the one that ships")
    top, progress = options.folder.resolve(), console.Progress()
    with contextlib.nullcontext() if options.dry_run else exclusive(top, progress):
        return _remove(top, options) if options.remove else _vendor(top, options, progress)


def _vendor(top: Path, options: argparse.Namespace, progress: console.Progress) -> int:
    # A project's `cuda = false` is for its builds.
    flags = {"cuda": True, **settings.flags_in(options)}
    chosen = settings.from_project(Path.cwd()).updated(flags, "the command line")
    progress(f"planning for {options.folder}")
    job = Job(top, chosen)
    console.report(job.findings)
    if options.dry_run:
        job.refuse_obstacles()
        planning.show(job.plan, with_left_out=True)
        console.say(*(f"{'keeps or updates' if p in job.owned else 'adds'} {p}" for p in job.paths))
        print("and at the top, the manifest, the ledger, the SBOM and the licence texts")
        return 0

    outcome = fill(job, progress)
    verdict = verify(Request(top), progress) if options.verify else None
    found = verdict.findings if verdict else []
    console.report((*outcome.findings, *(f for f in found if f not in job.findings)))
    planning.show(job.plan, with_left_out=False)
    unfit = planning.conclude(job.plan, verdict)
    if job.plan.launcher_path:
        console.say(f"start the program with {' or '.join(job.startup_files)}")
    size = megabytes(sum(file.size for file in job.copies))
    done = f"wrote {outcome.written} and removed {outcome.removed} files"
    done = done if outcome.written or outcome.removed else "nothing had to change"
    console.say(f"{options.folder} has {size} vendored: {done}{unfit}")
    return 1 if unfit else 0


def _remove(top: Path, options: argparse.Namespace) -> int:
    outcome = restore(top, dry_run=options.dry_run)
    console.report(outcome.findings)
    verb = "would remove" if options.dry_run else "removed"
    console.say(f"{verb} {outcome.removed} files from {options.folder}")
    return 0


def _parser() -> console.Parser:
    about = "Put the GPU libraries into a folder that something else made."
    parser = console.Parser("ortbundle vendor", about, _EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.flag("--remove", "take away what was vendored")
    parser.flag("--dry-run", "show the plan and write nothing")
    planning.add_options(parser)
    return parser

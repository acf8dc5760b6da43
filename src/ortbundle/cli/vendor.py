"""`ortbundle vendor`."""

import argparse
import contextlib
from pathlib import Path

from ortbundle._app.common.text import format_megabytes
from ortbundle.build import pipeline
from ortbundle.build.collect.folder import FolderCollector
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.lock import lock_folder
from ortbundle.build.write.vendored import remove_vendored
from ortbundle.cli import console, planning
from ortbundle.config import settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.plan.checks.ignored_settings import refuse_ignored_flags

_EXAMPLES = """examples:
  ortbundle vendor embedded                    # a folder with a Python and its site-packages
  ortbundle vendor app.dist                    # a folder from Nuitka or cx_Freeze
  ortbundle vendor embedded --from wheels-win  # a Windows folder, on any machine
  ortbundle vendor embedded --remove
"""


def run(argv: list[str]) -> int:
    options = _make_parser().parse_args(argv)
    if not options.folder.is_dir():
        raise BadInput(f"{options.folder} is not a folder; give the one that ships")
    top, progress = options.folder.resolve(), console.Progress()
    with contextlib.nullcontext() if options.dry_run else lock_folder(top, progress):
        return _remove(top, options) if options.remove else _vendor(top, options, progress)


def _vendor(top: Path, options: argparse.Namespace, progress: console.Progress) -> int:
    # A project's `cuda = false` is for its builds.
    flags = {"cuda": True, **settings.read_flags(options)}
    merged = settings.read_project_settings(Path.cwd()).updated(flags, "the command line")
    refuse_ignored_flags(flags, merged)
    progress(f"planning for {options.folder}")
    collector = FolderCollector(top, merged, progress)
    reporter = Reporter(progress, console.show_finding)
    (output,) = pipeline.build(collector, reporter, write=not options.dry_run, prove=options.verify)
    plan, writer = output.plan, collector.writer
    assert plan is not None

    planning.show(plan, with_left_out=options.dry_run)
    if options.dry_run:
        for path in writer.paths:
            console.say(f"{'keeps or updates' if path in writer.owned else 'adds'} {path}")
        print("and at the top, the manifest, the ledger, the SBOM and the licence texts")
        return 0

    unfit = planning.show_conclusion(plan, output.verdict)
    if plan.launch.launcher_path:
        console.say(f"start the program with {' or '.join(writer.startup_files)}")
    size = format_megabytes(sum(file.size for file in writer.copies))
    done = f"wrote {writer.written} and removed {writer.removed} files"
    done = done if writer.written or writer.removed else "nothing had to change"
    console.say(f"{options.folder} has {size} vendored: {done}{unfit}")
    return 1 if unfit else 0


def _remove(top: Path, options: argparse.Namespace) -> int:
    outcome = remove_vendored(top, dry_run=options.dry_run)
    console.report(outcome.findings)
    verb = "would remove" if options.dry_run else "removed"
    console.say(f"{verb} {outcome.removed} files from {options.folder}")
    return 0


def _make_parser() -> console.Parser:
    about = "Put the GPU libraries into a folder that something else made."
    parser = console.Parser("ortbundle vendor", about, _EXAMPLES)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.flag("--remove", "take away what was vendored")
    parser.flag("--dry-run", "show the plan and write nothing")
    planning.add_options(parser)
    return parser

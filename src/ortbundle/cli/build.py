"""`ortbundle build`."""

import argparse
import difflib
import os
import re
from dataclasses import replace
from pathlib import Path

from ortbundle.backends.pyinstaller.build import Build, Output
from ortbundle.catalog.presets import PRESETS
from ortbundle.checks.operators import not_confirmed
from ortbundle.cli import console, planning
from ortbundle.cli import verify as verify_command
from ortbundle.findings import BadInput, Findings, has_errors
from ortbundle.plan import Plan
from ortbundle.settings import INSTALL_POLICIES, flags_in, project_file
from ortbundle.verify import Request, Smoke, Verdict, run_smoke, verify

_ABOUT = """Freeze an app with PyInstaller, with the libraries that its ONNX Runtime
needs for CUDA, DirectML or a plug-in, and verify the result."""
_EXAMPLES = """Progress and findings go to standard error, and the table of libraries to standard
output. For PyInstaller's own log, add -- --log-level INFO. A generated spec goes into the work
folder, so one of yours is never overwritten.

A dry run does not run a spec, so only a literal hooksconfig counts. With --onedir, code in the
spec that signs or moves the program finds it in the work folder.

examples:
  ortbundle build .
  ortbundle build app.spec
  ortbundle build app.spec --onedir -- --distpath release
  ortbundle build app.spec --gpu-pack --gpu-pack-extra pascal-to-blackwell
  ortbundle build app.py --add-data model.onnx -- --windowed
"""


def run(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    options, unknown = _parser().parse_known_args(argv[:split])
    if unknown:
        raise BadInput(f"unknown argument {unknown[0]}; {_advice(unknown[0])}")
    progress = console.Progress()
    build = Build(
        options.source,
        argv[split + 1 :],
        flags_in(options),
        onedir=options.onedir,
        hardlink=options.hardlink,
        progress=progress,
    )
    try:
        if options.dry_run:
            for plan in build.plans():
                console.report(plan.findings)
                planning.show(plan, with_left_out=True)
                planning.conclude(plan, None)
                if plan.package:
                    console.log(
                        "That is this environment's GPU pack. A dry run installs no others."
                    )
            if build.settings_pending:
                console.log("The spec computes its hooksconfig, which a dry run does not apply.")
            return 0
        build.run()
    finally:
        # The verify that follows has the last word on this one.
        unsettled = not_confirmed().code if options.verify else ""
        console.report(finding for finding in build.findings if finding.code != unsettled)
    verdicts = [_prove(build, out, options, progress) for out in build.outputs]
    planning.show_package_data(list(build.package_data.values()))
    shown: list[Plan] = []
    for output, verdict in zip(build.outputs, verdicts, strict=True):
        for plan in (*output.packs, *filter(None, [output.plan])):
            if plan not in shown:
                shown.append(plan)
                planning.show(plan, with_left_out=False)
        unfit = planning.conclude(output.plan, verdict)
        near = output.path.is_relative_to(Path.cwd())
        path = os.path.relpath(output.path) if near else output.path
        ran = verify_command.smoke_result(verdict)
        console.say(f"built {path} in {progress.seconds:.0f} s ({ran}){unfit}")
    return int(any(verdict and has_errors(verdict.findings) for verdict in verdicts))


def _advice(unknown: str) -> str:
    ours = re.findall(r"--[a-z][a-z-]+", _parser().format_help().partition(_EXAMPLES)[0])
    if near := difflib.get_close_matches(unknown.partition("=")[0], ours, n=1, cutoff=0.85):
        return f"did you mean {near[0]}?"
    return "PyInstaller's own go after '--', as in: ortbundle build app.py -- --windowed"


def _prove(
    build: Build, output: Output, options: argparse.Namespace, progress: console.Progress
) -> Verdict | None:
    chosen = output.plan.settings if output.plan else build.source.settings()
    by_levels = options.verify and output.plan
    if not by_levels and chosen.smoke is None:
        return None
    if not output.path.exists():
        progress(f"the spec has moved {output.path}; run 'ortbundle verify' where it is now")
        return None
    request = Request(output.path, project=build.project, named_models=build.named_models())
    verdict = (
        verify(request, progress) if by_levels else Verdict(Findings(chosen.waive), stopped="")
    )
    if chosen.smoke is not None:
        stated = project_file(build.project)
        homes = (Path(), build.project, *([stated.parent] if stated else []))
        smoke = Smoke(chosen.smoke, chosen.smoke_env, homes, build.source.kind)
        with build.being_linked():
            run_smoke(replace(request, smoke=smoke), verdict, progress)
    console.report(verdict.findings)
    return verdict


def _parser() -> console.Parser:
    usage = "%(prog)s PROJECT|SPEC|SCRIPT [options] [-- PYINSTALLER-OPTIONS]"
    parser = console.Parser("ortbundle build", _ABOUT, _EXAMPLES, usage)
    parser.add_argument("source", type=Path, metavar="PROJECT|SPEC|SCRIPT")
    parser.flag("--dry-run", "show the plan and write nothing")
    parser.flag("--onedir", "make a folder from a one-file spec")
    text = "link the libraries, not copy them; signing the result would then change your wheels"
    parser.flag("--hardlink", text)
    parser.option("--icon FILE", "the programs' icon on Windows")
    text = "also ship this file or folder, in the app's folder DEST"
    parser.repeated("--add-data PATH[:DEST]", text)
    text = "whether to collect what packages need at run time (default: yes, but not for a spec)"
    parser.negatable("--package-data", text)
    parser.repeated("--skip-package-data NAME", "collect nothing for this distribution")
    planning.add_options(parser)
    verify_command.add_smoke_options(parser)
    text = "do not run the app, whatever the settings say"
    parser.add_argument("--no-smoke", dest="smoke", action="store_const", const=False, help=text)

    parser.section("GPU packs: a small app that fetches the GPU libraries on the user's machine")
    parser.negatable("--gpu-pack", "whether to leave them to a GPU pack (default: no)")
    parser.repeated("--gpu-pack-url URL", "where you will host the packs, in place of their wheels")
    text = f"a further pack: its requirements, or {', '.join(PRESETS)}"
    parser.repeated("--gpu-pack-extra PACK", text)
    text = "when the app installs its pack (default: ask)"
    parser.choice("--gpu-pack-install", INSTALL_POLICIES, text)
    return parser

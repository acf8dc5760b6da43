"""`ortbundle build`."""

import difflib
import os
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ortbundle._app.common.text import printable
from ortbundle.build import pipeline
from ortbundle.build.project.inputs import find_source
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.gpu_packs import outline_pack
from ortbundle.build.write.staging import explaining_write_errors
from ortbundle.build.write.workspace import ELSEWHERE, Workspace
from ortbundle.catalog.gpus import PRESETS
from ortbundle.cli import console, planning
from ortbundle.cli import verify as verify_command
from ortbundle.config.settings import Settings, read_flags, read_project_settings
from ortbundle.config.values import INSTALL_POLICIES, TARGETS
from ortbundle.diagnostics.findings import BadInput, has_errors
from ortbundle.env.environment import Environment
from ortbundle.plan.model import PackPlan, Plan

if TYPE_CHECKING:
    from ortbundle.build.collect.pyinstaller.source import Source

_ABOUT = """Build an app with the libraries that it needs for CUDA, DirectML or a plug-in, and
verify the result. The app is frozen with PyInstaller, unless --portable or --target is given."""
_EXAMPLES = """Progress and findings go to standard error, and the table of libraries to standard
output. A dry run may download packages into the work folder: a portable app's dependencies, and
the packs of --gpu-pack-extra.

portable builds:
  After --, a portable build takes only PyInstaller's --distpath, --workpath, --name, --windowed
  and --hidden-import, and --noconfirm to replace an output that has other files in it.

frozen builds:
  For PyInstaller's own log, add -- --log-level INFO. A generated spec is written to the work
  folder, so it never overwrites one of yours. A dry run does not run the spec, so it reads
  hooksconfig only if that is a literal. With --onedir, code in the spec that signs or moves the
  program finds it in the work folder.

examples:
  ortbundle build .
  ortbundle build . --target windows --gpu-pack
  ortbundle build app.spec
  ortbundle build app.spec --onedir -- --distpath release
  ortbundle build app.spec --gpu-pack --gpu-pack-extra pascal-to-blackwell
  ortbundle build app.py --add-data model.onnx -- --windowed
"""


def run(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    options, unknown = _make_parser().parse_known_args(argv[:split])
    if unknown:
        raise BadInput(f"unknown argument {unknown[0]}; {_suggest_flag(unknown[0])}")
    progress, arguments, flags = console.Progress(), argv[split + 1 :], read_flags(options)
    reporter, path = Reporter(progress, console.show_finding), find_source(options.source)
    settings = read_project_settings(path.parent).updated(flags, "the command line", Path.cwd())
    if settings.is_portable:
        outputs = _build_portable(path, arguments, options, settings, reporter)
    else:
        outputs = _build_frozen(path, arguments, options, reporter)
    _show_outputs(outputs, progress, dry_run=options.dry_run)
    failed = any(output.verdict and has_errors(output.verdict.findings) for output in outputs)
    # A script lacks the name and version that an installer needs.
    if settings.is_portable and path.name == "pyproject.toml" and not (failed or options.dry_run):
        sys.stdout.flush()
        folder = _shorten_path(outputs[0].app.path)
        quoted = f'"{folder}"' if " " in folder else folder
        console.log(printable(f"next: ortbundle pack {quoted} --installer -o release"))
    return int(failed)


def _build_portable(
    path: Path, arguments: list[str], options: Namespace, settings: Settings, reporter: Reporter
) -> list[pipeline.Output]:
    from ortbundle.build.collect.portable.collector import PortableCollector
    from ortbundle.build.collect.portable.source import PortableSource

    if options.onedir:
        raise BadInput("--onedir is for PyInstaller, and a portable app is always a folder")
    source = PortableSource(path, arguments, read_flags(options), settings)
    workspace = Workspace(
        source.work,
        source.dist,
        source.folder,
        reporter.progress,
        hardlink=options.hardlink,
        overwrite=source.options.noconfirm,
    )
    with explaining_write_errors(source.folder, ELSEWHERE), workspace:
        collector = PortableCollector(source, workspace, reporter)
        return pipeline.build(collector, reporter, write=not options.dry_run, prove=options.verify)


def _build_frozen(
    path: Path, arguments: list[str], options: Namespace, reporter: Reporter
) -> list[pipeline.Output]:
    # PyInstaller is slow to import, and a portable build does without it.
    from ortbundle.build.collect.pyinstaller.collector import PyInstallerCollector
    from ortbundle.build.collect.pyinstaller.dry_run import predict_plans
    from ortbundle.build.collect.pyinstaller.source import Source

    environment = Environment.running()
    source = Source(path, arguments, read_flags(options), environment, reporter.progress)
    if options.dry_run:
        _show_previews(source, predict_plans(source, environment, reporter, onedir=options.onedir))
        return []
    collector = PyInstallerCollector(
        source, environment, reporter, onedir=options.onedir, hardlink=options.hardlink
    )
    outputs = pipeline.build(collector, reporter, prove=options.verify)
    planning.show_package_data(list(collector.package_data.values()))
    return outputs


def _show_previews(source: "Source", plans: list[Plan]) -> None:
    for plan in plans:
        if isinstance(plan, PackPlan):
            console.say(f"GPU pack: {outline_pack(plan, '').title}")
        console.report(plan.findings)
        planning.show(plan, with_left_out=True)
        planning.show_conclusion(plan, None)
    if source.computes_settings:
        console.log("The spec computes its hooksconfig, which a dry run does not apply.")


def _show_outputs(
    outputs: list[pipeline.Output], progress: console.Progress, *, dry_run: bool
) -> None:
    shown: list[Plan] = []
    for output in outputs:
        for plan in output.plans:
            if plan not in shown:
                shown.append(plan)
                planning.show(plan, with_left_out=dry_run)
        unfit = planning.show_conclusion(output.plan, output.verdict, output.packs)
        if dry_run:
            continue
        shown_path = _shorten_path(output.app.path)
        ran = verify_command.describe_smoke_result(output.verdict)
        console.say(f"built {shown_path} in {progress.seconds:.0f} s ({ran}){unfit}")


def _shorten_path(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def _suggest_flag(unknown: str) -> str:
    own_flags = re.findall(r"--[a-z][a-z-]+", _make_parser().format_help().partition(_EXAMPLES)[0])
    if near := difflib.get_close_matches(unknown.partition("=")[0], own_flags, n=1, cutoff=0.85):
        return f"did you mean {near[0]}?"
    return "PyInstaller's options go after '--', as in: ortbundle build app.py -- --windowed"


def _make_parser() -> console.Parser:
    usage = "%(prog)s PROJECT|SPEC|SCRIPT [options] [-- PYINSTALLER-OPTIONS]"
    parser = console.Parser("ortbundle build", _ABOUT, _EXAMPLES, usage)
    parser.add_argument("source", type=Path, metavar="PROJECT|SPEC|SCRIPT")
    parser.flag("--dry-run", "show the plan and write no app")
    parser.flag("--onedir", "make a folder from a one-file spec")
    text = "hard-link the libraries instead of copying; a change to one then changes your wheels"
    parser.flag("--hardlink", text)
    parser.option("--icon FILE", "the app's icon; one PNG serves both systems")
    text = "the app's name in menus and installers (default: the project's name)"
    parser.option("--display-name NAME", text)
    text = "also ship this file or folder, in the app's folder DEST"
    parser.repeated("--add-data PATH[:DEST]", text)
    text = (
        "in a frozen app, whether to collect what packages need at run time "
        "(default: yes, but not for a spec)"
    )
    parser.negatable("--package-data", text)
    parser.repeated("--skip-package-data NAME", "collect no package data for this distribution")
    planning.add_options(parser)
    verify_command.add_smoke_options(parser)
    text = "do not run the app, whatever the settings say"
    parser.add_argument("--no-smoke", dest="smoke", action="store_const", const=False, help=text)

    parser.section("portable builds: a real Python with the app's own wheels, from any machine")
    text = "whether to ship a real Python instead of a frozen app (default: if --target is given)"
    parser.negatable("--portable", text)
    parser.choice("--target", TARGETS, "build a portable app for this system, in dist/NAME-TARGET")
    text = "the app's Python (default: the version that the project pins, else the running one)"
    parser.option("--python VERSION|DIR", text)
    text = "the oldest glibc that the app must run on (default: 2.28, if its wheels allow that)"
    parser.option("--glibc VERSION", text)
    text = "also ship the dependencies of this extra of the project"
    parser.repeated("--extra NAME", text, dest="extras")

    parser.section("GPU packs: a small app that fetches the GPU libraries on the user's machine")
    text = "whether the app downloads its GPU libraries instead of shipping them (default: no)"
    parser.negatable("--gpu-pack", text)
    parser.repeated(
        "--gpu-pack-url URL", "where you will host the packs; the app then fetches no wheels"
    )
    text = "a host, besides the public index, that the app may fetch wheels from"
    parser.repeated("--gpu-pack-wheel-host HOST", text)
    text = f"add a pack for other GPUs: give its requirements, or the preset {', '.join(PRESETS)}"
    parser.repeated("--gpu-pack-extra PACK", text)
    text = "a name such as com.example.app, by which upgrades find the app and its packs"
    parser.option("--app-id ID", text)
    text = "when the app installs its pack (default: ask)"
    parser.choice("--gpu-pack-install", INSTALL_POLICIES, text)
    return parser

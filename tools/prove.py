"""Prove ortbundle on this machine with NVIDIA's real libraries, and print a report in Markdown.

It needs only Python. With a GPU it goes on to the compute level. On Windows with NSIS, it installs
a small app for the current user, and removes it again.
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from proof import environment, files, machine, models, server
from proof.report import Report, log
from proof.steps import Steps

#: In GB, for each CUDA major: the environment, and the most that a run holds at one time.
DISK = {12: (4, 8), 13: (3, 6)}
#: Python copies no file whose path is beyond 260 characters, unless Windows is set to allow it.
MAX_WINDOWS_WORK = 55


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        work = options.work.resolve()
        env = environment.Environment(work, options.cuda)
        if refusal := _refusal(work, env):
            parser.error(refusal)
        run = Path(tempfile.mkdtemp(prefix="run-", dir=work))
    except OSError as error:
        parser.error(f"{error}; choose another folder with --work")

    driver = machine.driver()
    report = Report(has_gpu=driver is not None, folders={"<work>": work, "<clone>": env.clone})
    report.facts |= machine.describe(env.clone, driver)
    try:
        _prove(report, Steps(env, run, driver))
    except KeyboardInterrupt:
        log("interrupted")
        report.interrupted = True
    report.step("delete the bundles", partial(files.remove, run))
    print(report.markdown())
    return 0 if report.passed else 1


def _prove(report: Report, steps: Steps) -> None:
    """Each bundle is deleted before the next is made, which keeps the need for disk down."""
    step = report.step
    ready = step("make the environment", steps.prepare)
    if ready:
        report.facts["packages"] = steps.env.packages()

    app = steps.moved("build")
    built = step("build: freeze the app", steps.build, ready)
    step("build: a second run waits for the first", steps.build_twice, built)
    step("build: while the app is running", steps.build_while_running, built)
    step("build: while a file is held", steps.build_while_held, built)
    moved = step("build: move, and verify to load", partial(steps.move, app), built)
    _use(report, "build", steps, app, moved)
    step("doctor: finds the libraries sound", partial(steps.doctor, app), moved)
    step("doctor: agrees with nvidia-smi", partial(steps.doctor_on_gpu, app), moved, gpu=True)
    packed = step("pack: make the archives", partial(steps.pack, app), built)
    steps.discard(app)
    step("pack: unpack, and verify to load", partial(steps.unpack, app), packed)
    steps.discard(app)

    app = steps.moved("hook")
    built = step("hook: freeze with plain pyinstaller", steps.pyinstaller, ready)
    moved = step("hook: move, and verify to load", partial(steps.move, app), built)
    _use(report, "hook", steps, app, moved)
    steps.discard(app)

    app = steps.moved("vendor")
    built = step("vendor: fill a Python folder", steps.vendor, ready)
    step("vendor: while its Python is running", steps.vendor_while_running, built)
    moved = step("vendor: move, and verify to load", partial(steps.move, app), built)
    _use(report, "vendor", steps, app, moved)
    steps.discard(app)

    app = steps.moved("portable")
    built = step("portable: build the project with --smoke", steps.portable, ready)
    moved = step("portable: move, and verify to load", partial(steps.move, app), built)
    _use(report, "portable", steps, app, moved)
    steps.discard(app)

    app = steps.moved("gpu pack")
    with server.serving(steps.release) as url:
        title = "GPU pack: build the project with --smoke, and pack its zips"
        built = step(title, partial(steps.build_with_pack, url), ready)
        moved = step("GPU pack: install, and verify to load", partial(steps.install, app), built)
        _use(report, "GPU pack", steps, app, moved)
        steps.discard(app)
        _prove_installer(report, steps, url, ready)
    steps.discard(steps.release)

    app = steps.moved("trimmed")
    for model in models.TRIMMED_FOR:
        name, require = f"trimmed for {model}", partial(steps.compute, app, [model])
        title = f"{name}: build the project with --smoke, and verify to load"
        built = step(title, partial(steps.trim, app, model), ready)
        step(f"{name}: verify to compute", require, built, gpu=True)
        steps.discard(app)


def _prove_installer(report: Report, steps: Steps, url: str, ready: bool) -> None:
    step = partial(report.step, missing_tool=steps.installer.find_missing_tool())
    title = "installer: make two versions of a portable app with a GPU pack"
    made = step(title, partial(steps.make_installers, url), ready)
    installed = step("installer: install, and fetch the pack", steps.run_installer, made)
    app = steps.installer.app
    step(
        "installer: run on the CPU, check the libraries", partial(steps.run, app, "CPU"), installed
    )
    upgraded = step("installer: upgrade, verify to load, and run", steps.upgrade, installed)
    step("installer: verify to compute", partial(steps.compute, app, []), upgraded, gpu=True)
    step("installer: remove all but a file of the user's", steps.uninstall, installed)


def _use(report: Report, way: str, steps: Steps, app: Path, moved: bool) -> None:
    step = report.step
    step(f"{way}: run on the CPU, check the libraries", partial(steps.run, app, "CPU"), moved)
    on_gpu = partial(steps.run, app, "CUDA")
    step(f"{way}: Conv, GEMM and FFT on the GPU, check the libraries", on_gpu, moved, gpu=True)
    step(f"{way}: verify to compute", partial(steps.compute, app, []), moved, gpu=True)


def _refusal(work: Path, env: environment.Environment) -> str:
    if sys.platform not in ("linux", "win32"):
        return "ortbundle is for Linux and Windows"
    if env.cuda == 13 and sys.version_info < (3, 11):
        return "CUDA 13 needs Python 3.11 or newer; use that, or --cuda 12"
    if sys.platform == "win32" and len(str(work)) > MAX_WINDOWS_WORK:
        return f"{work} is over {MAX_WINDOWS_WORK} characters; give a shorter path with --work"
    work.mkdir(parents=True, exist_ok=True)
    kept, passing = DISK[env.cuda]
    needed = passing + (0 if env.root.exists() else kept)
    log(f"This needs {needed} GB of disk in {work}. The environment, {kept} GB, stays there.")
    free = shutil.disk_usage(work).free / 1e9
    return f"only {free:.1f} GB are free; make room, or use --work" if free < needed else ""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--cuda", type=int, choices=DISK, default=13, help="the CUDA major (default: 13)"
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=environment.Environment.clone / "build" / "prove",
        metavar="DIR",
        help="for the environment and the bundles (default: build/prove in the clone)",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())

"""Check the app's users of CUDA against each other, the installed wheels and the wanted GPUs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ortbundle._app.common.manifest import Consumer
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.environment import Environment
from ortbundle.plan.checks import repair
from ortbundle.plan.checks.wanted_gpus import WantedGpus, find_unserved_by_all


def report_two_majors(
    majors: Mapping[str, int], environment: Environment, missing: Remedy, *, is_complete: bool
) -> Finding:
    """`majors` has the CUDA major of each user by its name, ONNX Runtime's provider first.

    Two majors work side by side, at twice the size. So this is only a warning if the libraries
    of both are installed. `missing` installs those that are not.
    """
    (first, own), *others = majors.items()
    second, other = next(user for user in others if user[1] != own)
    fix: Remedy | str = (
        f"install a build of {first} for CUDA {other}, or of {second} for CUDA {own}"
    )
    if environment.has_cuda and repair.filter_installable_majors([other], environment.target):
        fix = repair.switch_release(environment, other)
    message = f"{first} is for CUDA {own} and {second} for CUDA {other}"
    if is_complete:
        message += ", so the libraries of both ship"
        return diagnose("two-cuda-majors", message, fix, severity="warning")
    details = ["the libraries of both would have to ship"]
    return diagnose("two-cuda-majors", message, fix, details, missing if missing.install else "")


def report_missing_wheels(titles: Sequence[str], lines: Iterable[str], fix: Remedy) -> Finding:
    verb = "needs" if len(titles) == 1 else "need"
    message = f"{' and '.join(titles)} {verb} NVIDIA wheels that are not installed"
    return diagnose("wheels-missing", message, fix, lines, "to do without the GPU, use --no-cuda")


def report_onnxruntime_on_cpu(titles: Sequence[str]) -> Finding:
    message = (
        f"CUDA ships for {' and '.join(titles)}. "
        "This ONNX Runtime has no CUDA provider, so its own models run on the CPU"
    )
    return diagnose("no-cuda-provider", message, severity="note")


def check_consumers_serve(rows: Sequence[Consumer], wanted: WantedGpus) -> Iterator[Finding]:
    """A package may have a row from each of several GPU packs. One of them has to serve."""
    for title in dict.fromkeys(row.title for row in rows if row.gpus):
        builds = [(row.cuda, row.gpus) for row in rows if row.title == title]
        for code, gpu in find_unserved_by_all(builds, wanted):
            how = f"does not run on {gpu.title}"
            if code == "driver-not-served":
                how = f"cannot use {gpu.title} with driver {gpu.driver}"
            fix = f"use a release of {title} that supports it, or change --gpu or --min-driver"
            yield diagnose(code, f"this {title} {how}", fix)

"""What a bundle's providers other than CUDA run on, and whether that suits the author's users."""

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from ortbundle._app.common.manifest import GpuSupport, Provider
from ortbundle.catalog import gpus as catalog
from ortbundle.catalog import providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.source import Wheel
from ortbundle.plan.checks.wanted_gpus import WantedGpus, find_unserved_by_all


def compute_support(row: providers.Provider, cuda: int, os: str) -> tuple[GpuSupport, ...]:
    """Return a row for each generation, of a provider that runs on some of NVIDIA's GPUs."""

    def make_row(sm: int) -> GpuSupport:
        if sm not in row.gpus:
            return GpuSupport(sm, "none")
        major, minor = since = max(row.gpus[sm], (cuda, 0))
        return GpuSupport(
            sm, "native", catalog.find_oldest_driver(since, os), major * 1000 + minor * 10
        )

    return tuple(map(make_row, (*catalog.GENERATIONS, 0))) if row.gpus else ()


def describe(rows: Sequence[Provider]) -> Iterator[str]:
    for row in (row for row in rows if row.files):
        driver = f", with driver {row.oldest_driver} or newer" if row.oldest_driver else ""
        yield f"{row.title} runs on {row.runs_on}{driver}"
        if row.licence:
            yield f"  its licence: {row.licence}"


def check_providers_serve(rows: Sequence[Provider], wanted: WantedGpus) -> Iterator[Finding]:
    """For a bundle without CUDA."""
    others = [row for row in rows if row.files]
    if not others or not all(row.gpus for row in others):
        return
    titles, needs = " or ".join(row.title for row in others), list(describe(others))
    fix = f"install {providers.CUDA.distribution} as well, or a provider for any GPU"
    builds = [(row.cuda, row.gpus) for row in others]
    for code, gpu in find_unserved_by_all(builds, wanted):
        how = f"does not run on {gpu.title}"
        if code == "driver-not-served":
            how = f"cannot use {gpu.title} with driver {gpu.driver}"
        yield diagnose(code, f"{titles} {how}", fix, needs)


def check_plug_in_release(
    row: providers.Provider, plug_in: Wheel, onnxruntime: Wheel
) -> Iterator[Finding]:
    """A machine without a GPU cannot show that a pair fails, so the catalogue has to know."""
    own_versions, needed = row.needs_onnxruntime
    try:
        # A nightly build counts as the release that it leads to.
        own, release = (Version(wheel.version).base_version for wheel in (plug_in, onnxruntime))
    except InvalidVersion:
        return
    if own in SpecifierSet(own_versions) and release not in SpecifierSet(needed):
        message = f"{plug_in} does not work with {onnxruntime}"
        fix = Remedy(install=[f"{onnxruntime.name}{needed}"])
        other = f"ship without {row.title}: ortbundle build --skip-provider {row.key}"
        yield diagnose("wrong-onnxruntime", message, fix, (), other)

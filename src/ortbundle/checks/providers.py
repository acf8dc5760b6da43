"""What a bundle's providers other than CUDA run on, and whether that suits the author's users."""

from collections.abc import Iterator, Sequence

from ortbundle.catalog import gpus as catalog
from ortbundle.catalog import providers
from ortbundle.checks.requirements import unserved_by_all
from ortbundle.findings import Finding, diagnose
from ortbundle.runtime.manifest import GpuSupport, Provider


def support(row: providers.Provider, cuda: int, os: str) -> tuple[GpuSupport, ...]:
    """Return a row for each generation, of a provider that runs on some of NVIDIA's GPUs."""

    def of(sm: int) -> GpuSupport:
        if sm not in row.gpus:
            return GpuSupport(sm, "none")
        major, minor = since = max(row.gpus[sm], (cuda, 0))
        return GpuSupport(sm, "native", catalog.oldest_driver(since, os), major * 1000 + minor * 10)

    return tuple(map(of, (*catalog.GENERATIONS, 0))) if row.gpus else ()


def describe(rows: Sequence[Provider]) -> Iterator[str]:
    for row in (row for row in rows if row.files):
        driver = f", with driver {row.oldest_driver} or newer" if row.oldest_driver else ""
        yield f"{row.title} runs on {row.runs_on}{driver}"
        if row.licence:
            yield f"  its licence: {row.licence}"


def check_providers_serve(
    rows: Sequence[Provider], gpus: Sequence[str], min_driver: str, os: str
) -> Iterator[Finding]:
    """For a bundle without CUDA."""
    others = [row for row in rows if row.files]
    if not others or not all(row.gpus for row in others):
        return
    titles, needs = " or ".join(row.title for row in others), list(describe(others))
    fix = f"install {providers.CUDA.distribution} as well, or a provider for any GPU"
    builds = [(row.cuda, row.gpus) for row in others]
    for code, cards, targets in unserved_by_all(builds, gpus, min_driver, os):
        how = f"does not run on {cards}"
        if code == "driver-not-served":
            how = f"cannot use {cards} with driver {targets.driver}"
        yield diagnose(code, f"{titles} {how}", fix, needs)

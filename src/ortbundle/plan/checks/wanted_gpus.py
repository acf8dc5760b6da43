"""Does a build serve the GPUs and the driver that the author has named? If not, what would?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from ortbundle._app.common.gpu_support import find_support
from ortbundle._app.common.manifest import GpuSupport
from ortbundle._app.common.text import format_version
from ortbundle.catalog import gpus as catalog
from ortbundle.catalog import nvidia
from ortbundle.config.gpu_names import describe_gpu, parse_driver, parse_gpu
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.target import Target
from ortbundle.plan.checks.kernels import compute_support, list_release_kernels
from ortbundle.plan.checks.requirements import Requirements, find_oldest_usable_driver

#: A release of onnxruntime-gpu, and the requirements that install it.
PinnedRelease = tuple[catalog.Release, tuple[str, ...]]


@dataclass(frozen=True)
class WantedGpus:
    """The settings `gpu` and `min-driver`, on a target system."""

    target: Target
    #: The compute capabilities in order, each with all that the user has called it.
    titles: Mapping[int, str] = field(default_factory=dict)
    driver: str = ""
    #: The CUDA major of the app's other users of CUDA. A fix offers no release for another.
    cuda: int | None = None

    @classmethod
    def parse(cls, target: Target, gpus: Sequence[str], min_driver: str = "") -> "WantedGpus":
        runs = groupby(sorted(gpus, key=parse_gpu), parse_gpu)
        titles = {sm: ", ".join(dict.fromkeys(map(describe_gpu, run))) for sm, run in runs}
        return cls(target, titles, min_driver.strip())

    @property
    def is_empty(self) -> bool:
        return not (self.titles or self.driver)

    @property
    def title(self) -> str:
        return ", ".join(self.titles.values()) or "a GPU"

    def split(self) -> list["WantedGpus"]:
        """Return one for each GPU, with the same driver."""
        return [replace(self, titles={sm: title}) for sm, title in self.titles.items()] or [self]

    def find_unserved(self, rows: Sequence[GpuSupport]) -> list[int]:
        return [sm for sm in self.titles if _get_support(rows, sm).code == "none"]

    def check_driver(self, cuda: int | None, rows: Sequence[GpuSupport]) -> list[str]:
        """Return the reasons why the driver is too old."""
        if not self.driver:
            return []
        if _is_older(self.driver, oldest := find_oldest_usable_driver(cuda, rows, self.target.os)):
            return [f"it needs driver {oldest} or newer"]
        reasons = []
        for sm, title in self.titles.items():
            # If a GPU is newer than the driver, its own first driver is used for the check.
            since = catalog.GENERATIONS[min(sm, max(catalog.GENERATIONS))].since
            first = catalog.find_oldest_driver(since, self.target.os)
            needed = _get_support(rows, sm).driver
            if _is_older(self.driver, needed) and (not first or _is_older(first, needed)):
                reasons.append(f"the code for {title} needs driver {needed} or newer")
        return reasons

    def are_served_by(self, cuda: int, rows: Sequence[GpuSupport]) -> bool:
        return bool(rows) and not self.find_unserved(rows) and not self.check_driver(cuda, rows)


def check_wanted_gpus(requirements: Requirements, wanted: WantedGpus) -> list[Finding]:
    """All findings have the same fix, which serves every GPU and the driver at once."""
    findings = []
    if unserved := wanted.find_unserved(requirements.gpus):
        known = bool(requirements.gpus)
        verdict = "this build cannot run" if known else "it is not known whether this build runs"
        message = f"{verdict} on {', '.join(wanted.titles[sm] for sm in unserved)}"
        reasons = list(dict.fromkeys(_explain_unserved(requirements, sm) for sm in unserved))
        fix = _suggest_fix(requirements, wanted)
        findings.append(diagnose("gpu-not-served", message, fix, reasons))
    if reasons := wanted.check_driver(requirements.cuda, requirements.gpus):
        message = f"this build cannot use a GPU with driver {wanted.driver}"
        fix = _suggest_fix(requirements, wanted)
        findings.append(diagnose("driver-not-served", message, fix, reasons))
    return findings


def find_unserved_by_all(
    builds: Sequence[tuple[int | None, Sequence[GpuSupport]]], wanted: WantedGpus
) -> Iterator[tuple[str, WantedGpus]]:
    """Yield each GPU that none of `builds` serves, with the finding's code.

    A build is its CUDA major and what it has for each generation of GPU.
    """
    for gpu in wanted.split():
        having_code = [(cuda, rows) for cuda, rows in builds if not gpu.find_unserved(rows)]
        if all(gpu.check_driver(cuda, rows) for cuda, rows in having_code):
            yield "driver-not-served" if having_code else "gpu-not-served", gpu


def find_installable_releases(wanted: WantedGpus) -> list[PinnedRelease]:
    """Return the releases that serve `wanted` and have a wheel for the target's Python."""
    minor = wanted.target.python[1]
    return [(release, pins) for release, pins in _find_releases(wanted) if minor in release.pythons]


def _find_releases(wanted: WantedGpus) -> Iterator[PinnedRelease]:
    """Yield each known release that serves `wanted`, the newest first."""
    os = wanted.target.os
    for release in (each for each in catalog.RELEASES if wanted.cuda in (None, each.cuda)):
        cuda, kernels, pins = release.cuda, list_release_kernels(release, os), release.requirements
        if wanted.are_served_by(cuda, compute_support(kernels, cuda, release.cudnn, os)):
            yield release, pins
        elif release.cudnn >= catalog.CUDNN_FROM_TURING and wanted.are_served_by(
            cuda, compute_support(kernels, cuda, release.cudnn[:1], os)
        ):
            yield release, (*pins, _pin_older_cudnn(cuda))


def _suggest_fix(requirements: Requirements, wanted: WantedGpus) -> Remedy | str:
    cuda, cudnn_9 = requirements.cuda, requirements.cudnn == catalog.CUDNN_FROM_TURING[0]
    if cuda and cudnn_9 and wanted.are_served_by(cuda, requirements.with_older_cudnn):
        return Remedy(install=[_pin_older_cudnn(cuda)])

    if installable := find_installable_releases(wanted):
        release, pins = installable[0]
        # The cuDNN wheels of all CUDA majors write the same files.
        other = [nvidia.wheel_name("cudnn", cuda)] if cuda and cuda != release.cuda else []
        return Remedy(other, pins)

    if for_other_pythons := list(_find_releases(wanted)):
        release, own = for_other_pythons[0][0], wanted.target.python[1]
        nearest = min(release.pythons, key=lambda minor: abs(minor - own))
        return (
            f"build with Python 3.{nearest}: onnxruntime-gpu {release.version} serves this, "
            f"and has no wheel for Python 3.{own}"
        )

    versions = ", ".join(release.version for release in catalog.RELEASES)
    verdict = f"no release of onnxruntime-gpu that ortbundle knows ({versions}) serves"
    if len(wanted.titles) > 1 and all(any(_find_releases(gpu)) for gpu in wanted.split()):
        return f"{verdict} all of these at once; make one build for old GPUs and one for new"
    system = wanted.target.os.title() + (f" with CUDA {wanted.cuda}" if wanted.cuda else "")
    return f"{verdict} this on {system}; ask for less, or build ONNX Runtime yourself"


def _pin_older_cudnn(cuda: int) -> str:
    return f"{nvidia.wheel_name('cudnn', cuda)}>=9,<{format_version(catalog.CUDNN_FROM_TURING)}"


def _explain_unserved(requirements: Requirements, sm: int) -> str:
    cuda, cudnn = requirements.cuda, requirements.cudnn
    if not requirements.gpus:
        return "the provider has no GPU code that can be read"
    if _get_support(requirements.with_older_cudnn, sm).code != "none":
        return f"the provider has code for sm_{sm}, but this cuDNN no longer supports it"
    if sm < (oldest := catalog.cuda_range(cuda).start):
        return f"CUDA {cuda} needs sm_{oldest} or newer"
    if cudnn and sm not in catalog.cudnn_range((cudnn,), cuda):
        return f"cuDNN {cudnn} for CUDA {cuda} does not run on GPUs that came after it"
    return f"the provider's kernels are not compiled for sm_{sm}"


def _is_older(driver: str, needed: str) -> bool:
    """A branch, such as 525, stands for its releases that are new enough."""
    given = parse_driver(driver)
    if not needed or given == (catalog.find_driver_branch(parse_driver(needed)[0]),):
        return False
    return given < parse_driver(needed)[: len(given)]


def _get_support(rows: Sequence[GpuSupport], sm: int) -> GpuSupport:
    return find_support(rows, sm) or GpuSupport(sm, "none")

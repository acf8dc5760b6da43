"""What a bundle demands of the machine that runs it, and whether that suits the author's users."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby

from packaging.version import Version

from ortbundle.binary import Binary
from ortbundle.binary.fatbin import read_fatbins
from ortbundle.binary.symbols import needed_version
from ortbundle.catalog import gpus as catalog
from ortbundle.catalog import nvidia
from ortbundle.catalog.nvidia import Stack
from ortbundle.checks.kernels import of_release, support
from ortbundle.findings import Finding, diagnose
from ortbundle.gpu_targets import parse_driver, parse_gpu, title_of
from ortbundle.remedies import Remedy
from ortbundle.runtime.manifest import GpuSupport
from ortbundle.runtime.text import dotted, printable

_CUDNN_OPS = re.compile(r"libcudnn_ops\.so[.\d]*|cudnn_ops64_\d+\.dll", re.IGNORECASE)
_JSON_FIELDS = ("sm", "code", "driver", "driver_cuda")
_CODE_IN_WORDS = {
    "native": "native code",
    "ptx": "only PTX, compiled at first use",
    "none": "not served",
}


@dataclass(frozen=True)
class Requirements:
    """Necessary conditions. A machine that meets them all may still fail."""

    #: Empty where the CUDA major is not known.
    oldest_driver: str
    #: Empty where the provider has no fat binary that can be read.
    gpus: tuple[GpuSupport, ...]
    #: Empty on Windows.
    glibc: str
    #: The name of a file that needs that glibc.
    glibc_for: str = field(default="", compare=False)
    #: For advice: the majors, and `gpus` as it would be with the oldest cuDNN of its major.
    cuda: int | None = field(default=None, compare=False)
    cudnn: int | None = field(default=None, compare=False)
    with_older_cudnn: tuple[GpuSupport, ...] = field(default=(), compare=False, repr=False)
    os: str = field(default="", compare=False)

    def to_json(self) -> dict[str, object]:
        return {
            "oldest_driver": self.oldest_driver,
            "gpus": [{key: getattr(gpu, key) for key in _JSON_FIELDS} for gpu in self.gpus],
            "glibc": self.glibc,
        }

    def describe(self) -> list[str]:
        lines = []
        if self.glibc:
            name = printable(self.glibc_for)
            lines.append(f"needs glibc {self.glibc} or newer" + (f" (for {name})" if name else ""))
        if self.oldest_driver:
            lines.append(f"needs NVIDIA driver {self.oldest_driver} or newer to use a GPU")
        if not self.gpus:
            return [*lines, "GPUs: unknown, as the provider has no GPU code that can be read"]
        spans: dict[tuple[str, str], list[str]] = {}
        for key, run in groupby(self.gpus, lambda gpu: (gpu.code, gpu.driver)):
            spans.setdefault(key, []).append(span_of([gpu.sm for gpu in run]))
        for code, driver in sorted(spans, key=lambda key: list(_CODE_IN_WORDS).index(key[0])):
            newer = f", needs driver {driver}" if driver not in ("", self.oldest_driver) else ""
            lines.append(f"{_CODE_IN_WORDS[code]}{newer}: {', '.join(spans[code, driver])}")
        return lines


def requirements_of(
    provider: Binary, stack: Stack, cudnn_version: str, binaries: Sequence[Binary]
) -> Requirements:
    """`cudnn_version` is the wheel's, or empty. `binaries` are all of the bundle's native files."""
    kernels = read_fatbins(provider)
    cudnn = _cudnn(cudnn_version, stack, binaries)
    gpus = support(kernels, stack.cuda, cudnn, provider.os)
    glibc, name = max((needed_version("GLIBC", b), b.path.name) for b in (provider, *binaries))
    return Requirements(
        oldest_driver=_oldest_driver(stack.cuda, gpus, provider.os),
        gpus=gpus,
        glibc=dotted(glibc) if provider.os == "linux" else "",
        glibc_for=name if glibc else "",
        cuda=stack.cuda,
        cudnn=stack.cudnn,
        with_older_cudnn=support(kernels, stack.cuda, cudnn[:1], provider.os),
        os=provider.os,
    )


def _cudnn(version: str, stack: Stack, binaries: Sequence[Binary]) -> tuple[int, ...]:
    """Return as much of cuDNN's version as decides which GPUs it runs on."""
    with suppress(ValueError):
        if len(release := Version(version).release) > 1:
            return release[:2]
    # cuDNN's engines keep some code for GPUs that it has dropped, and this part does not.
    ops = (binary for binary in binaries if _CUDNN_OPS.fullmatch(binary.path.name))
    sms = [code.sm for binary in ops for codes in read_fatbins(binary) for code in codes]
    if min(sms, default=0) >= catalog.cudnn_range(catalog.CUDNN_FROM_TURING, stack.cuda).start:
        return catalog.CUDNN_FROM_TURING
    return (stack.cudnn,) if stack.cudnn else ()


def _oldest_driver(cuda: int | None, rows: Sequence[GpuSupport], os: str) -> str:
    """Return what the least demanding of the served GPUs needs."""
    served = (row for row in rows if row.code != "none")
    least = min(served, key=lambda row: row.driver_cuda, default=None)
    return least.driver if least else catalog.oldest_driver((cuda or 0, 0), os)


def check_targets(
    requirements: Requirements,
    gpus: Sequence[str],
    min_driver: str,
    os: str,
    python: tuple[int, int] = sys.version_info[:2],
) -> list[Finding]:
    """Fail a build that cannot serve each of `gpus`, or cannot with the driver `min_driver`.

    All findings have the same fix, which serves every target at once.
    """
    titles = titles_by_sm(gpus)
    targets = Targets(list(titles), min_driver.strip(), os, titles)
    findings = []
    if unserved := targets.unserved(requirements.gpus):
        known = bool(requirements.gpus)
        verdict = "this build cannot run" if known else "it is not known whether this build runs"
        message = f"{verdict} on {', '.join(titles[sm] for sm in unserved)}"
        reasons = list(dict.fromkeys(_why_unserved(requirements, sm) for sm in unserved))
        fix = _fix(requirements, targets, python)
        findings.append(diagnose("gpu-not-served", message, fix, reasons))
    if reasons := targets.too_new(requirements.cuda, requirements.gpus):
        message = f"this build cannot use a GPU with driver {targets.driver}"
        fix = _fix(requirements, targets, python)
        findings.append(diagnose("driver-not-served", message, fix, reasons))
    return findings


def titles_by_sm(gpus: Sequence[str]) -> dict[int, str]:
    """Return the compute capabilities in order, each with all that the user has called it."""
    runs = groupby(sorted(gpus, key=parse_gpu), parse_gpu)
    return {sm: ", ".join(dict.fromkeys(map(title_of, run))) for sm, run in runs}


@dataclass(frozen=True)
class Targets:
    gpus: Sequence[int]
    driver: str
    os: str
    titles: Mapping[int, str] = field(default_factory=dict)

    def unserved(self, rows: Sequence[GpuSupport]) -> list[int]:
        return [sm for sm in self.gpus if _row(rows, sm).code == "none"]

    def too_new(self, cuda: int | None, rows: Sequence[GpuSupport]) -> list[str]:
        """Return the reasons why the driver will not do."""
        if not self.driver:
            return []
        if _older(self.driver, oldest := _oldest_driver(cuda, rows, self.os)):
            return [f"it needs driver {oldest} or newer"]
        reasons = []
        for sm in self.gpus:
            # Nobody has a GPU with a driver from before that GPU.
            since = catalog.GENERATIONS[min(sm, max(catalog.GENERATIONS))].since
            first, row = catalog.oldest_driver(since, self.os), _row(rows, sm)
            if _older(self.driver, row.driver) and (not first or _older(first, row.driver)):
                title = self.titles.get(sm) or span_of([sm])
                reasons.append(f"the code for {title} needs driver {row.driver} or newer")
        return reasons

    def met_by(self, cuda: int, rows: Sequence[GpuSupport]) -> bool:
        return bool(rows) and not self.unserved(rows) and not self.too_new(cuda, rows)


def unserved_by_all(
    builds: Sequence[tuple[int | None, Sequence[GpuSupport]]],
    gpus: Sequence[str],
    min_driver: str,
    os: str,
) -> Iterator[tuple[str, str, Targets]]:
    """As `check_targets`, where any one of `builds`, each with its CUDA major, will do for a GPU.

    Yield the finding's code, what the user has called that GPU, and the target that is not met.
    """
    for sm, cards in (titles_by_sm(gpus) or {0: "a GPU"}).items():
        targets = Targets([sm] if sm else [], min_driver.strip(), os)
        having_code = [(cuda, rows) for cuda, rows in builds if not targets.unserved(rows)]
        if all(targets.too_new(cuda, rows) for cuda, rows in having_code):
            yield "driver-not-served" if having_code else "gpu-not-served", cards, targets


def _older(driver: str, needed: str) -> bool:
    """A branch, such as 525, stands for its releases that are new enough."""
    given = parse_driver(driver)
    if not needed or given == (catalog.branch_of(parse_driver(needed)[0]),):
        return False
    return given < parse_driver(needed)[: len(given)]


def _row(rows: Sequence[GpuSupport], sm: int) -> GpuSupport:
    key = sm if sm in catalog.GENERATIONS else 0
    return next((row for row in rows if row.sm == key), GpuSupport(sm, "none"))


def span_of(sms: Sequence[int]) -> str:
    """Name a run of neighbours, in which 0 stands for all newer GPUs."""
    first, last = sms[0], sms[-1]
    if first not in catalog.GENERATIONS:
        return f"sm_{first}" if first else "newer GPUs"
    name = catalog.GENERATIONS[first].name
    if last == 0:
        return f"sm_{first} ({name}) and newer"
    if last == first:
        return f"sm_{first} ({name})"
    names = dict.fromkeys((name, catalog.GENERATIONS[last].name))
    return f"sm_{first} to sm_{last} ({' to '.join(names)})"


def _why_unserved(requirements: Requirements, sm: int) -> str:
    cuda, cudnn = requirements.cuda, requirements.cudnn
    if not requirements.gpus:
        return "the provider has no GPU code that can be read"
    if _row(requirements.with_older_cudnn, sm).code != "none":
        return f"the provider has code for sm_{sm}, but this cuDNN no longer supports it"
    if sm < (oldest := catalog.cuda_range(cuda).start):
        return f"CUDA {cuda} needs sm_{oldest} or newer"
    if cudnn and sm not in catalog.cudnn_range((cudnn,), cuda):
        return f"cuDNN {cudnn} for CUDA {cuda} does not run on GPUs that came after it"
    return f"the provider's kernels are not compiled for sm_{sm}"


def _fix(requirements: Requirements, targets: Targets, python: tuple[int, int]) -> Remedy | str:
    cuda, cudnn_9 = requirements.cuda, requirements.cudnn == catalog.CUDNN_FROM_TURING[0]
    if cuda and cudnn_9 and targets.met_by(cuda, requirements.with_older_cudnn):
        return Remedy(install=[_older_cudnn(cuda)])
    serving = list(releases_serving(targets))
    for release, pins in serving:
        if python[1] in release.pythons:
            # The cuDNN wheels of all CUDA majors write the same files.
            other = [nvidia.wheel_name("cudnn", cuda)] if cuda and cuda != release.cuda else []
            return Remedy(other, pins)
    if serving:
        release = serving[0][0]
        nearest = min(release.pythons, key=lambda minor: abs(minor - python[1]))
        return (
            f"build with Python 3.{nearest}: onnxruntime-gpu {release.version} serves this, "
            f"and has no wheel for Python 3.{python[1]}"
        )
    versions = ", ".join(release.version for release in catalog.RELEASES)
    verdict = f"no release of onnxruntime-gpu that ortbundle knows ({versions}) serves"
    alone = [Targets([sm], targets.driver, targets.os) for sm in targets.gpus]
    if len(alone) > 1 and all(any(releases_serving(target)) for target in alone):
        return f"{verdict} all of these at once; make one build for old GPUs and one for new"
    return f"{verdict} this on {targets.os.title()}; ask for less, or build ONNX Runtime yourself"


def _older_cudnn(cuda: int) -> str:
    return f"{nvidia.wheel_name('cudnn', cuda)}>=9,<{dotted(catalog.CUDNN_FROM_TURING)}"


def releases_serving(targets: Targets) -> Iterator[tuple[catalog.Release, tuple[str, ...]]]:
    """Yield each known release that meets the targets, the newest first, with its pins."""
    for release in catalog.RELEASES:
        cuda, kernels, pins = release.cuda, of_release(release, targets.os), release.requirements
        if targets.met_by(cuda, support(kernels, cuda, release.cudnn, targets.os)):
            yield release, pins
        elif release.cudnn >= catalog.CUDNN_FROM_TURING and targets.met_by(
            cuda, support(kernels, cuda, release.cudnn[:1], targets.os)
        ):
            yield release, (*pins, _older_cudnn(cuda))


def releases_for(
    gpus: Sequence[str], min_driver: str, os: str
) -> list[tuple[catalog.Release, tuple[str, ...]]]:
    """Return those of `releases_serving` that this Python can install."""
    targets = Targets(sorted({parse_gpu(gpu) for gpu in gpus}), min_driver.strip(), os)
    return [pair for pair in releases_serving(targets) if sys.version_info[1] in pair[0].pythons]

"""What a bundle demands of the machine that runs it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

from packaging.version import Version

from ortbundle._app.common.manifest import GpuSupport
from ortbundle._app.common.text import format_version, printable
from ortbundle.catalog import gpus as catalog
from ortbundle.catalog.nvidia import Stack
from ortbundle.env.target import Target
from ortbundle.native.binary import Binary
from ortbundle.native.binary.fatbin import read_fatbins
from ortbundle.native.binary.symbols import find_needed_version
from ortbundle.plan.checks.kernels import compute_support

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
    #: False for an app that has no CUDA of its own, of which only the glibc is known.
    has_cuda: bool = field(default=True, compare=False)

    def with_glibc(self, version: tuple[int, ...], needed_for: str) -> "Requirements":
        """Return the requirements with this glibc, if it is newer than theirs."""
        if not version or (self.glibc and version <= Version(self.glibc).release):
            return self
        return replace(self, glibc=format_version(version), glibc_for=needed_for)

    def with_binaries(self, binaries: Iterable[Binary]) -> "Requirements":
        floors = ((find_needed_version("GLIBC", binary), binary.path.name) for binary in binaries)
        return self.with_glibc(*max(floors, default=((), "")))

    def with_target_glibc(self, target: Target) -> "Requirements":
        """A build copies Python and system libraries, which may need all of the target's glibc."""
        why = f"what a build may copy from this machine; the wheels need {self.glibc}"
        return self.with_glibc(target.glibc, why) if self.glibc else self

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
        if not self.has_cuda:
            return lines
        if self.oldest_driver:
            lines.append(f"needs NVIDIA driver {self.oldest_driver} or newer to use a GPU")
        if not self.gpus:
            return [*lines, "GPUs: unknown, as the provider has no GPU code that can be read"]
        spans: dict[tuple[str, str], list[str]] = {}
        for key, run in groupby(self.gpus, lambda gpu: (gpu.code, gpu.driver)):
            spans.setdefault(key, []).append(describe_range([gpu.sm for gpu in run]))
        for code, driver in sorted(spans, key=lambda key: list(_CODE_IN_WORDS).index(key[0])):
            newer = f", needs driver {driver}" if driver not in ("", self.oldest_driver) else ""
            lines.append(f"{_CODE_IN_WORDS[code]}{newer}: {', '.join(spans[code, driver])}")
        return lines


def compute_requirements(
    provider: Binary, stack: Stack, cudnn_version: str, binaries: Sequence[Binary]
) -> Requirements:
    """`cudnn_version` is the wheel's, or empty. `binaries` are all of the bundle's native files."""
    kernels = read_fatbins(provider)
    cudnn = _detect_cudnn_version(cudnn_version, stack, binaries)
    gpus = compute_support(kernels, stack.cuda, cudnn, provider.os)
    return Requirements(
        oldest_driver=find_oldest_usable_driver(stack.cuda, gpus, provider.os),
        gpus=gpus,
        glibc="",
        cuda=stack.cuda,
        cudnn=stack.cudnn,
        with_older_cudnn=compute_support(kernels, stack.cuda, cudnn[:1], provider.os),
    ).with_binaries((provider, *binaries))


def compute_glibc_requirement(binaries: Iterable[Binary]) -> Requirements | None:
    """Return the glibc that an app needs, or None on Windows, where it needs nothing."""
    needs = Requirements("", (), "", has_cuda=False).with_binaries(binaries)
    return needs if needs.glibc else None


def _detect_cudnn_version(
    version: str, stack: Stack, binaries: Sequence[Binary]
) -> tuple[int, ...]:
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


def find_oldest_usable_driver(cuda: int | None, rows: Sequence[GpuSupport], os: str) -> str:
    """Return what the least demanding of the served GPUs needs."""
    served = (row for row in rows if row.code != "none")
    least = min(served, key=lambda row: row.driver_cuda, default=None)
    return least.driver if least else catalog.find_oldest_driver((cuda or 0, 0), os)


def describe_range(sms: Sequence[int]) -> str:
    """Describe a range of consecutive GPU generations, in which 0 stands for all newer GPUs."""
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

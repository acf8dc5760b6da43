"""What ortbundle has to say about a subject, and the two ways in which it gives up."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from typing import Literal

from ortbundle.text import printable

Severity = Literal["error", "warning", "note"]
_CODES = """
app-file-missing build-failed build-machine-library bundled-libstdcxx compute-failed
crashes-without-driver cuda-failed cudnn-conflict driver-bundled driver-error driver-not-found
driver-not-served driver-too-old duplicate-library exclude-breaks-model exclude-matches-nothing
exclude-needed exclude-unsafe executable-stack file-damaged file-in-the-way file-left file-missing
file-too-large file-unreadable gpu-not-served gpu-not-supported installer-size keep-matches-nothing
launcher-unusable leak-removed level-not-reached library-damaged library-left-out library-missing
library-shadowed licence-text-missing licence-unknown link-missing link-outside load-failed
loaded-from-outside manifest-unreadable merge-ignored mixed-onnxruntime model-needs-left-out
model-not-bundled model-not-understood model-too-complex model-weights-missing msvc-runtime-missing
msvc-runtime-mixed msvc-runtime-replaced msvc-runtime-too-old needs-ortbundle-build no-cuda-provider
no-device no-driver no-matching-provider no-onnxruntime no-space no-wheel-known not-confirmed-on-gpu
not-from-a-wheel not-on-search-path not-vendored numpy-too-new onefile onefile-too-large
only-in-wheels onnxruntime-not-collected output-locked output-not-ours packages-changed part-missing
probe-failed providers-refused pyinstaller-changed python-not-portable python-too-old release-size
spec-collects-by-hand spec-files-dropped symbol-missing trimming-unguarded two-cuda-majors
two-cudnn-majors two-versions unknown-library vendor-unfinished wheel-damaged wheel-modified
wheel-shadowed wheels-missing wrong-cuda-major wrong-cudnn-major wrong-machine wrong-tensorrt-major
"""
#: Every code. Once released, one is never renamed or removed.
CODES = _CODES.split()


@dataclass(frozen=True)
class Finding:
    """One fact with its remedy. `code` is stable and has an entry in the manual.

    `fix` and `alternative` may hold several lines: commands to run in turn.
    """

    code: str
    severity: Severity
    message: str
    fix: str = ""
    details: tuple[str, ...] = ()
    alternative: str = ""

    def to_json(self) -> dict[str, object]:
        return {**asdict(self), "details": list(self.details)}

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        lines += [f"  {detail}" for detail in self.details]
        for label, remedy in (("fix:", self.fix), ("or:", self.alternative)):
            steps = remedy.split("\n") if remedy else []
            lines += [f"  {label if i == 0 else '':>4} {step}" for i, step in enumerate(steps)]
        return "\n".join(printable(line) for line in lines)


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def waived(findings: Iterable[Finding], codes: Collection[str]) -> tuple[Finding, ...]:
    """Turn the findings that the user has accepted into notes of one line."""
    return tuple(
        Finding(f.code, "note", f"{f.message} (waived)") if f.code in codes and f.fix else f
        for f in findings
    )


class Fault(Exception):
    """The subject has a fault that stops the work. Exit status 1."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings


class BadInput(Exception):
    """Wrong usage or unreadable input, in one line that names the cause. Exit status 2."""

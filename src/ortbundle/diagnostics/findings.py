"""Findings, and the two exceptions that end a command: `Fault` and `BadInput`."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass

from ortbundle._app.common.text import printable
from ortbundle.diagnostics.codes import CODES, Severity
from ortbundle.diagnostics.remedies import Remedy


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
        return {**asdict(format_remedies(self)), "details": list(self.details)}

    def __str__(self) -> str:
        lines = [f"{self.severity}[{self.code}]: {self.message}"]
        lines += [f"  {detail}" for detail in self.details]
        for label, remedy in (("fix:", self.fix), ("or:", self.alternative)):
            steps = remedy.split("\n") if remedy else []
            lines += [f"  {label if i == 0 else '':>4} {step}" for i, step in enumerate(steps)]
        return "\n".join(printable(line) for line in lines)


@dataclass(frozen=True)
class _Remediable(Finding):
    """Keeps `fix` and `alternative` as data, until it is known which installer they are for."""

    remedies: tuple[Remedy | str, Remedy | str] = ("", "")


def diagnose(
    code: str,
    message: str,
    fix: Remedy | str = "",
    details: Iterable[str] = (),
    alternative: Remedy | str = "",
    *,
    severity: Severity | None = None,
) -> Finding:
    """Make a finding, by default with the severity that its code has in the table."""
    fields = (code, severity or CODES[code][0], message, str(fix), tuple(details), str(alternative))
    if isinstance(fix, Remedy) or isinstance(alternative, Remedy):
        return _Remediable(*fields, (fix, alternative))
    return Finding(*fields)


def format_remedies(finding: Finding, format_remedy: Callable[[Remedy], str] = str) -> Finding:
    """Return a plain finding, with its remedies turned into commands by `format_remedy`."""
    if not isinstance(finding, _Remediable):
        return finding
    fix, other = (format_remedy(r) if isinstance(r, Remedy) else r for r in finding.remedies)
    return Finding(finding.code, finding.severity, finding.message, fix, finding.details, other)


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


class Findings(list[Finding]):
    """Gathers each finding once. Those whose codes the user has `waived` become short notes."""

    def __init__(self, waived: Collection[str] = (), *findings: Finding) -> None:
        self.waived = waived
        self.add(*findings)

    def add(self, *findings: Finding) -> None:
        for finding in findings:
            if finding.code in self.waived and finding.fix:
                finding = Finding(finding.code, "note", f"{finding.message} (waived)")
            if finding not in self:
                self.append(finding)

    def stop_at_errors(self, *more: Finding) -> None:
        self.add(*more)
        if has_errors(self):
            raise Fault(*self)


class Fault(Exception):
    """Findings that stop the work, at least one of them an error. Exit status 1."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__("\n".join(map(str, findings)))
        self.findings = findings


class BadInput(Exception):
    """Wrong usage or unreadable input, in one line that names the cause. Exit status 2."""

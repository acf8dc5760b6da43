"""The result of `dependencies`. Its fields are those of `deps --json`, and are public."""

from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

from ortbundle.diagnostics.findings import Finding, has_errors
from ortbundle.native.closure import How, Status
from ortbundle.native.loader import Attempt

_SCHEMA = 1


@dataclass(frozen=True)
class Importer:
    """A file that asks for a library."""

    library: str
    how: How
    #: Whether this importer cannot do without it.
    required: bool
    #: The search rule that found the library, in words for people.
    reason: str
    path: Path


@dataclass(frozen=True)
class Dependency:
    #: The name as its first importer spells it.
    name: str
    status: Status
    path: Path | None
    #: Whether required edges lead here all the way from an input.
    required: bool
    needed_by: tuple[Importer, ...]
    size: int | None
    #: A PE file's own version.
    version: str | None
    #: The name of the wheel that has it, installed or not.
    wheel: str | None
    #: The copy that a build would ship.
    wheel_path: Path | None
    problem: str | None
    tried: tuple[Attempt, ...]


@dataclass(frozen=True)
class Input:
    """A file that was given, or that lies in a folder that was."""

    path: Path
    os: Literal["linux", "windows"]
    machine: str
    size: int
    needed_by: tuple[Importer, ...]
    #: The library names among its strings, where a scan was asked for.
    hints: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    inputs: tuple[Input, ...]
    libraries: tuple[Dependency, ...]
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether no required library is missing or unusable."""
        return not has_errors(self.findings)

    def to_json(self) -> dict[str, Any]:
        """Return what `deps --json` prints, ready for `json.dumps`."""
        return {"schema": _SCHEMA, **_to_json_value(self)}


def _to_json_value(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _to_json_value(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return [_to_json_value(item) for item in value]
    return str(value) if isinstance(value, Path) else value

"""Read requirements from metadata and project files, either of which may be damaged."""

from collections.abc import Iterable
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ortbundle.sources.source import Wheel


def requirements(texts: Iterable[object]) -> list[Requirement]:
    """Pass over what is none, such as one group included in another."""
    entries = []
    for text in texts:
        with suppress(ValueError):
            entries.append(Requirement(str(text)))
            entries[-1].name = canonicalize_name(entries[-1].name)
    return entries


def applies(entry: Requirement, *extras: str) -> bool:
    with suppress(ValueError):
        return not entry.marker or any(entry.marker.evaluate({"extra": e}) for e in ("", *extras))
    return False


def required_by(wheel: Wheel, *extras: str) -> list[Requirement]:
    """Return what a wheel requires on this machine."""
    return [e for e in requirements(wheel.metadata("Requires-Dist")) if applies(e, *extras)]

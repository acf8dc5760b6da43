"""Read folders, and the JSON files that ortbundle leaves there. Anything may have befallen them."""

import os
import stat
from types import GenericAlias
from typing import Any, TypeVar

from ortbundle.runtime import host

#: What reading raises for a file that is not as it was written.
DAMAGED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)

_Record = TypeVar("_Record")


def read_bytes(path: str | os.PathLike[str], limit: int) -> bytes:
    status = os.stat(path)
    # Opening a FIFO would wait for ever.
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a file")
    if status.st_size > limit:
        raise ValueError(f"it is larger than {limit} bytes")
    with host.open_to_read(path) as file:
        return file.read(status.st_size)


def names_in(folder: str | os.PathLike[str]) -> list[str]:
    """What is no folder, or cannot be read, has none."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def cause_of(error: Exception) -> str:
    """Say what one of `DAMAGED` means."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def record(kind: type[_Record], entry: dict[str, Any]) -> _Record:
    """Make a named tuple from its JSON, by the types of its fields. Other keys are ignored."""
    optional, values = vars(kind)["_field_defaults"], {}
    for field, expected in kind.__annotations__.items():
        if field in entry or field not in optional:
            value = entry[field]
            # Nearly all are plain, which every start of an app gains by.
            values[field] = value if type(value) is expected else _typed(expected, value, field)
    return kind(**values)


def _typed(expected: Any, value: Any, field: str) -> Any:
    container: Any = expected.__origin__ if type(expected) is GenericAlias else expected
    if container is tuple and isinstance(value, list):
        item = expected.__args__[0]
        return tuple([v if type(v) is item else _typed(item, v, field) for v in value])
    if hasattr(expected, "_fields") and isinstance(value, dict):
        return record(expected, value)
    if not isinstance(value, container):
        raise TypeError(f"{field!r} has the wrong type")
    return value


def stays_inside(path: object) -> bool:
    """Every start of an app asks this of about a hundred paths, so it has no loop in Python."""
    if not isinstance(path, str) or "\\" in path or ":" in path or "\0" in path:
        return False
    try:
        # No file system has a name with half of a surrogate pair, other than for an odd byte.
        path.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return False
    return set(path.split("/")).isdisjoint(("", ".", ".."))


def refuse_outside(*paths: str) -> None:
    for path in paths:
        if not stays_inside(path):
            raise ValueError(f"{path!r} is not a path inside the folder")

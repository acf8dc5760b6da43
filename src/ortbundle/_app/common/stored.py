"""Read folders and ortbundle's JSON files, which may be missing, damaged or tampered with."""

import os
import stat
from types import GenericAlias
from typing import Any, TypeVar

from ortbundle._app.common import host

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


def list_folder(folder: str | os.PathLike[str]) -> list[str]:
    """Return the sorted names in a folder, or an empty list if it cannot be read."""
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def describe_damage(error: Exception) -> str:
    """Say what one of `DAMAGED` means."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def parse_record(kind: type[_Record], entry: dict[str, Any]) -> _Record:
    """Make a named tuple from its JSON, by the types of its fields. Other keys are ignored."""
    optional, values = vars(kind)["_field_defaults"], {}
    for field, expected in kind.__annotations__.items():
        if field in entry or field not in optional:
            value = entry[field]
            # Most values are plain strings or numbers, and this shortcut speeds up every start.
            values[field] = (
                value if type(value) is expected else _parse_value(expected, value, field)
            )
    return kind(**values)


def _parse_value(expected: Any, value: Any, field: str) -> Any:
    container: Any = expected.__origin__ if type(expected) is GenericAlias else expected
    if container is tuple and isinstance(value, list):
        item = expected.__args__[0]
        return tuple([v if type(v) is item else _parse_value(item, v, field) for v in value])
    if hasattr(expected, "_fields") and isinstance(value, dict):
        return parse_record(expected, value)
    if not isinstance(value, container):
        raise TypeError(f"{field!r} has the wrong type")
    return value


def stays_inside(path: object) -> bool:
    """Say whether this is a relative path that cannot lead outside its folder.

    Every start of an app checks about a hundred paths, so this avoids loops in Python.
    """
    if not isinstance(path, str) or "\\" in path or ":" in path or "\0" in path:
        return False
    try:
        # A lone surrogate is valid in a name only where it stands for an undecodable byte.
        path.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        return False
    return set(path.split("/")).isdisjoint(("", ".", ".."))


def require_inside(*paths: str) -> None:
    for path in paths:
        if not stays_inside(path):
            raise ValueError(f"{path!r} is not a path inside the folder")

"""Find the external weight files that an ONNX model names, without reading its weights."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ortbundle._app.common.onnx import BYTES, VARINT, DamagedModel, Reader

_EXTERNAL_DATA, _DATA_LOCATION, _EXTERNAL = 13, 14, 1
_KEY, _VALUE = 1, 2

_MAX_TEXT = 16 << 20


def list_external_files(model: Path) -> list[str]:
    """Return the paths, relative to the model, of its weight files.

    If the model is damaged or passes a limit, return those that were found before that point.
    """
    found: dict[str, None] = {}
    text = 0
    with suppress(OSError, DamagedModel), model.open("rb") as file:
        for location in _read_locations(Reader(file)):
            text += 0 if location in found else len(location)
            if text > _MAX_TEXT:
                break
            found[location] = None
    return list(found)


def _read_locations(reader: Reader) -> Iterator[str]:
    for kind, start, end in reader.messages():
        external, location = False, ""
        for number, wire, value, offset in reader.fields(start, end) if kind == "tensor" else ():
            if (number, wire) == (_DATA_LOCATION, VARINT):
                external = value == _EXTERNAL
            elif (number, wire) == (_EXTERNAL_DATA, BYTES):
                entry = reader.strings(offset, offset + value, (_KEY, _VALUE))
                if entry.get(_KEY) == "location":
                    location = entry.get(_VALUE, "")
        # A tool that moves weights back into the model may leave their old location behind.
        if external and location:
            yield location

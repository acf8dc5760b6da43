"""Read the structure of an ONNX model, and step over its weights."""

import io
import os
import re
from collections.abc import Collection, Iterator
from typing import BinaryIO, NamedTuple

#: Protobuf's own parsers refuse messages that nest deeper.
MAX_DEPTH = 100
MAX_FIELDS = 1_000_000
#: A longer string is skipped.
MAX_STRING = 4096
#: The limit for the number of different operators and functions together.
MAX_OPERATORS = 10_000
VARINT, BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
#: For each message of onnx.proto, the fields that can lead to a node or a tensor.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
#: An attribute's lists of floats, integers and strings.
_PLAIN_LISTS = (7, 8, 9)
#: The fields with the domain and the name.
_NAMED_BY = {"node": (7, 4), "function": (10, 1)}
_LONGEST_VARINT = 10
_FLATBUFFER_WORD = re.compile(rb"[\x01-\x40]\0\0\0([A-Z]\w{0,63})(?=\0)")
_BLOCK, _OVERLAP = 1 << 22, 128


class DamagedModel(Exception):
    """The file is not a valid model. The message gives the cause, such as "it has no graph"."""


class ModelTooLarge(DamagedModel):
    """The model exceeds a limit of this reader. ONNX Runtime may still accept it."""


class Operators(NamedTuple):
    """Spelled `Conv` in the default domain, and `com.microsoft.Rfft` in another."""

    #: The operators of all nodes, including those in subgraphs and functions.
    used: set[str]
    #: The model's own functions.
    defined: set[str]


def read_operators(file: BinaryIO) -> Operators:
    reader, found, has_graph = Reader(file), Operators(set(), set()), False
    for kind, start, end in reader.messages():
        has_graph |= kind == "graph"
        if kind in _NAMED_BY:
            strings = reader.strings(start, end, _NAMED_BY[kind])
            domain, name = (strings.get(number, "") for number in _NAMED_BY[kind])
            names = found.used if kind == "node" else found.defined
            names.add(name if domain in ("", "ai.onnx") else f"{domain}.{name}")
            _check_limit(len(found.used) + len(found.defined), MAX_OPERATORS, "kinds of operator")
    if not has_graph:
        raise DamagedModel("it has no graph")
    return found


def find_used_operators(model: object, names: Collection[str]) -> set[str]:
    """Return those of these operators that a model has, given as a path or as its content."""
    if not (isinstance(model, bytes) or (isinstance(model, str) and os.path.isfile(model))):
        return set()
    try:
        with io.BytesIO(model) if isinstance(model, bytes) else open(model, "rb") as file:
            if not is_ort_format(file):
                return read_operators(file).used.intersection(names)
            by_bare_name = {name.rpartition(".")[2]: name for name in sorted(names, reverse=True)}
            return {by_bare_name[word] for word in scan_ort_format(file) if word in by_bare_name}
    except ModelTooLarge:
        raise
    except (OSError, DamagedModel):
        # ONNX Runtime cannot read it either, and says why.
        return set()


def is_ort_format(file: BinaryIO) -> bool:
    """ONNX Runtime's own format is a flatbuffer, not protobuf."""
    file.seek(4)
    return file.read(4) == b"ORTM"


def scan_ort_format(file: BinaryIO) -> Iterator[str]:
    """Yield the capitalised strings of a flatbuffer. Its operators' bare names are among them."""
    file.seek(0)
    tail = b""
    while block := file.read(_BLOCK):
        yield from (word.decode() for word in _FLATBUFFER_WORD.findall(tail + block))
        tail = block[-_OVERLAP:]


class Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._fields_read = 0

    def messages(self) -> Iterator[tuple[str, int, int]]:
        """Yield the kind, start and end of each graph, function, node and tensor, at any depth."""
        return self._walk("model", 0, self._file.seek(0, os.SEEK_END), 0)

    def _walk(self, kind: str, start: int, end: int, depth: int) -> Iterator[tuple[str, int, int]]:
        _check_limit(depth, MAX_DEPTH, "levels")
        yield kind, start, end
        if kind == "tensor":
            return
        for number, wire, value, offset in self.fields(start, end):
            if kind == "attribute" and number in _PLAIN_LISTS:
                # An attribute has one kind of value, and a tree ensemble's has millions of them.
                return
            if wire == BYTES and (inner := _LEADS_TO[kind].get(number)):
                yield from self._walk(inner, offset, offset + value, depth + 1)

    def strings(self, start: int, end: int, numbers: tuple[int, ...]) -> dict[int, str]:
        return {
            number: self._file.read(size).decode("utf-8", "replace")
            for number, wire, size, _ in self.fields(start, end)
            if wire == BYTES and number in numbers and size <= MAX_STRING
        }

    def fields(self, offset: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield each field's number, wire type, value or size, and where its bytes begin."""
        while offset < end:
            self._fields_read += 1
            _check_limit(self._fields_read, MAX_FIELDS, "fields")
            self._file.seek(offset)
            key, start = self._read_varint(offset)
            number, wire = divmod(key, 8)
            if number == 0 or wire not in (VARINT, BYTES, *_FIXED_SIZES):
                raise DamagedModel("it is not a protobuf message")
            value, start = (
                (_FIXED_SIZES[wire], start) if wire in _FIXED_SIZES else self._read_varint(start)
            )
            offset = start if wire == VARINT else start + value
            if offset > end:
                raise DamagedModel("a field is longer than its message")
            yield number, wire, value, start

    def _read_varint(self, offset: int) -> tuple[int, int]:
        """Return the number at the file's position, which is `offset`, and where it ends."""
        value = 0
        for index in range(_LONGEST_VARINT):
            if not (byte := self._file.read(1)):
                break
            value |= (byte[0] & 0x7F) << 7 * index
            if byte[0] < 0x80:
                return value, offset + index + 1
        raise DamagedModel("a number has no end")


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelTooLarge(f"it has more than {limit:,} {what}")

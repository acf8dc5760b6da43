"""Tell which archives of a download in several parts were never unpacked.

Each archive ends with a receipt, `ortbundle-parts/NUMBER.json` in the contents folder. The receipts
of one pack have the same content, so one that an older release left behind does not count.
"""

import json
import os

from ortbundle.runtime import stored
from ortbundle.runtime.manifest import RECEIPTS

MAX_COUNT = 999
_MAX_BYTES = 1 << 16


def archive_name(stem: str, suffix: str, number: int, count: int) -> str:
    return f"{stem}.part{number:0{len(str(count))}}of{count}{suffix}"


def receipt_path(number: int) -> str:
    return f"{RECEIPTS}/{number}.json"


def receipt(stem: str, suffix: str, count: int, identity: str) -> bytes:
    fields = {"schema": 1, "stem": stem, "suffix": suffix, "count": count, "pack": identity}
    return json.dumps(fields).encode() + b"\n"


def missing(root: str, number: int = 1) -> list[str]:
    """Return the archives that the contents folder `root` lacks, by the receipt with `number`."""
    first = _read(root, number)
    try:
        fields = json.loads(first)
        stem, suffix, count = fields["stem"], fields["suffix"], fields["count"]
        numbers = range(1, count + 1) if count <= MAX_COUNT else ()
    except stored.DAMAGED:
        return []
    return [archive_name(stem, suffix, n, count) for n in numbers if _read(root, n) != first]


def _read(root: str, number: int) -> bytes:
    try:
        return stored.read_bytes(os.path.join(root, *receipt_path(number).split("/")), _MAX_BYTES)
    except (OSError, ValueError):
        return b""

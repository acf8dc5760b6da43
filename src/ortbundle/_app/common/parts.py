"""Tell which archives of a download in several parts were never unpacked.

Each archive ends with a receipt, `ortbundle-parts/NUMBER.json` in the contents folder. The receipts
of one pack have the same content, so one that an older release left behind does not count.
"""

import json
import os

from ortbundle._app.common import stored
from ortbundle._app.common.manifest import RECEIPTS
from ortbundle._app.common.problem import Problem

MAX_COUNT = 999
_MAX_BYTES = 1 << 16


def format_archive_name(stem: str, suffix: str, number: int, count: int) -> str:
    return f"{stem}.part{number:0{len(str(count))}}of{count}{suffix}"


def get_receipt_path(number: int) -> str:
    return f"{RECEIPTS}/{number}.json"


def make_receipt(stem: str, suffix: str, count: int, identity: str) -> bytes:
    fields = {"schema": 1, "stem": stem, "suffix": suffix, "count": count, "pack": identity}
    return json.dumps(fields).encode() + b"\n"


def list_missing(root: str, number: int = 1) -> list[str]:
    """Return the archives that the contents folder `root` lacks, by the receipt with `number`."""
    first = _read_receipt(root, number)
    try:
        fields = json.loads(first)
        stem, suffix, count = fields["stem"], fields["suffix"], fields["count"]
        numbers = range(1, count + 1) if count <= MAX_COUNT else ()
    except stored.DAMAGED:
        return []
    return [
        format_archive_name(stem, suffix, n, count)
        for n in numbers
        if _read_receipt(root, n) != first
    ]


def _read_receipt(root: str, number: int) -> bytes:
    try:
        return stored.read_bytes(
            os.path.join(root, *get_receipt_path(number).split("/")), _MAX_BYTES
        )
    except (OSError, ValueError):
        return b""


def check_parts(root: str) -> Problem | None:
    """Name the archives of the download that were not unpacked into the contents folder `root`."""
    if not (archives := list_missing(root)):
        return None
    message = f"The app comes in several archives, and lacks {', '.join(archives)}."
    fix = "Download all the archives, and unpack them into the same folder."
    return Problem("part-missing", message, fix, {"archives": archives})

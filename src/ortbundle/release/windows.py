"""Make sure that Windows can unpack a zip: it has no links, and refuses or confuses some names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ortbundle.diagnostics.findings import BadInput
from ortbundle.release.tree import Entry

# Forbidden characters, a dot or a space at the end, and the devices, with any extension.
_INVALID_NAME = re.compile(
    r'[\x00-\x1f\\:*?"<>|\ud800-\udfff]|[. ](/|$)'
    r"|(^|/)(aux|con|conin\$|conout\$|nul|prn|(com|lpt)[0-9¹²³]) *([./]|$)",
    re.IGNORECASE | re.ASCII,
)


def is_valid_name(name: str) -> bool:
    return not _INVALID_NAME.search(name)


def check_names(names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if not is_valid_name(name):
            raise BadInput(f"{name} is not a name that Windows takes; rename it")
        # NTFS compares in upper case, and never turns one letter into two.
        folded = "".join(c.upper() if len(c.upper()) == 1 else c for c in name)
        if (other := seen.setdefault(folded, name)) != name:
            raise BadInput(f"{other} and {name} are one name on Windows; remove one")


def replace_links(top: Path, entries: Sequence[Entry]) -> list[Entry]:
    """Turn each link to one of the app's files into a copy, and refuse any other link."""
    return [_copy_target(top, entry) if entry.kind == "link" else entry for entry in entries]


def _copy_target(top: Path, link: Entry) -> Entry:
    path = Path(os.path.realpath(os.fsdecode(link.source)))
    if not (path.is_relative_to(top) and os.path.isfile(path)):
        raise BadInput(
            f"{link.name} is a link to {link.target}, which is not a file of the app, and a zip "
            "holds no links; put a copy in its place"
        )
    status = path.stat()
    return replace(link, kind="file", size=status.st_size, target="", mtime_ns=status.st_mtime_ns)

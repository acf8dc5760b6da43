"""The record that an app has failed the checks of its build, which keeps `pack` from releasing it.

It lies beside the app, whose own bytes must not depend on how a check went.
"""

import json
from collections.abc import Iterator
from pathlib import Path

from ortbundle._app.common import hashes, stored
from ortbundle.bundle.locate import find_folders_containing
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary.fingerprint import sha256_of

_MAX_BYTES = 1 << 16


def get_record_path(top: Path) -> Path:
    return top.parent / f".{top.name}.ortbundle-failed"


def format_record(top: Path, codes: list[str]) -> bytes | None:
    """Return None if `top` is not a folder that `ortbundle build` made."""
    identity = _identify(top)
    return json.dumps({"app": identity, "codes": codes}).encode() if identity else None


def check_record(top: Path) -> Iterator[Finding]:
    try:
        record = json.loads(stored.read_bytes(get_record_path(top), _MAX_BYTES))
        # Another tool may have replaced the app since.
        is_current, codes = record["app"] == _identify(top), ", ".join(record["codes"])
    except (OSError, *stored.DAMAGED):
        return
    if is_current:
        message = f"the build of {top.name} has failed, with {codes}"
        other = "to release it all the same, add --waive build-failed"
        yield diagnose("build-failed", message, "correct that, and build again", (), other)


def _identify(top: Path) -> list[str]:
    return [sha256_of(folder / hashes.NAME) for folder in find_folders_containing(top, hashes.NAME)]

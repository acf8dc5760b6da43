"""Check a file against its recorded size and hash, for the app, `pack` and `verify` alike."""

import os
from typing import TYPE_CHECKING, Literal, NamedTuple

from ortbundle._app.common import host
from ortbundle._app.common.manifest import File

if TYPE_CHECKING:
    from ortbundle._app.common.content import Content

#: How thoroughly to check. `present` only requires that the file exists and is not cut off, so it
#: accepts a stripped library.
Depth = Literal["present", "size", "hash"]
_TAIL = 4096


class BadFile(NamedTuple):
    missing: bool
    cause: str
    #: Whether access was denied, in which case the file itself may be intact.
    refused: bool = False


def check_file(path: str, file: File, depth: Depth) -> BadFile | None:
    try:
        cause = (
            _check_complete(path, file)
            if depth == "present"
            else describe_difference(path, file, depth)
        )
    except OSError as error:
        return describe_unreadable(error)
    return BadFile(False, cause) if cause else None


def describe_unreadable(error: OSError) -> BadFile:
    missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    return BadFile(missing, error.strerror or "", isinstance(error, PermissionError))


def _check_complete(path: str, file: File) -> str:
    with host.open_to_read(path) as opened:
        size = opened.seek(0, os.SEEK_END)
        opened.seek(max(0, size - _TAIL))
        # Some unpackers first give a file its full size, and one that stops leaves zeros.
        ends_in_zeros = opened.read() == bytes(_TAIL)
    if size >= file.size and not ends_in_zeros:
        return ""
    from ortbundle._app.common.content import hash_content, is_cut_off

    incomplete = is_cut_off(path) or (ends_in_zeros and hash_content(path).sha256 != file.sha256)
    return "it is incomplete" if incomplete else ""


def describe_difference(path: str, file: "File | Content", depth: Depth) -> str:
    """Say how the file at `path` differs from what is recorded, if it does."""
    from ortbundle._app.common.content import hash_content

    # The manifest's size of a DLL is without its signature, so another size proves nothing yet.
    if depth == "size" and os.path.getsize(path) == file.size:
        return ""
    size, sha256 = hash_content(path)
    if size != file.size:
        return f"it has {size:,} bytes, not {file.size:,}"
    return "its SHA-256 differs" if depth == "hash" and sha256 != file.sha256 else ""

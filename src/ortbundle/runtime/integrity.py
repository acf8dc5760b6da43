"""Is a file as it was recorded? The app, its doctor, `pack` and `verify` ask here."""

import os
from typing import TYPE_CHECKING, Literal, NamedTuple

from ortbundle.runtime import host
from ortbundle.runtime.manifest import File

if TYPE_CHECKING:
    from ortbundle.runtime.content import Content

#: How closely to look. A `present` file is there and not cut off, and may have been stripped.
Depth = Literal["present", "size", "hash"]
_TAIL = 4096


class FileFault(NamedTuple):
    missing: bool
    cause: str
    #: Whether the system would not let it be opened, which says nothing of the file itself.
    refused: bool = False


def fault_of(path: str, file: File, depth: Depth) -> FileFault | None:
    try:
        cause = _incomplete(path, file) if depth == "present" else difference(path, file, depth)
    except OSError as error:
        return unreadable(error)
    return FileFault(False, cause) if cause else None


def unreadable(error: OSError) -> FileFault:
    missing = isinstance(error, FileNotFoundError | NotADirectoryError)
    return FileFault(missing, error.strerror or "", isinstance(error, PermissionError))


def _incomplete(path: str, file: File) -> str:
    with host.open_to_read(path) as opened:
        size = opened.seek(0, os.SEEK_END)
        opened.seek(max(0, size - _TAIL))
        # Some unpackers first give a file its full size, and one that stops leaves zeros.
        ends_in_zeros = opened.read() == bytes(_TAIL)
    if size >= file.size and not ends_in_zeros:
        return ""
    from ortbundle.runtime.content import content, is_cut_off

    incomplete = is_cut_off(path) or (ends_in_zeros and content(path).sha256 != file.sha256)
    return "it is incomplete" if incomplete else ""


def difference(path: str, file: "File | Content", depth: Depth) -> str:
    """Say how the file at `path` differs from what is recorded, if it does."""
    from ortbundle.runtime.content import content

    # The manifest's size of a DLL is without its signature, so another size proves nothing yet.
    if depth == "size" and os.path.getsize(path) == file.size:
        return ""
    size, sha256 = content(path)
    if size != file.size:
        return f"it has {size:,} bytes, not {file.size:,}"
    return "its SHA-256 differs" if depth == "hash" and sha256 != file.sha256 else ""

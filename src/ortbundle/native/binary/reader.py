"""Tell what kind of file a path is, and hand it to its parser or say why it has none."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ortbundle._app.common import host
from ortbundle.native.binary.file import BinaryFile
from ortbundle.native.binary.model import Binary, UnreadableBinary

MAGICS = (b"\x7fELF", b"MZ")
BROKEN_LINK = "a broken link"
_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}
#: What is commonly mistaken for a library, by how the file begins.
_LOOKALIKES = (
    (rb"\Z", "the file is empty; copy or install it again"),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the file itself; fetch that with 'git lfs pull'",
    ),
    (
        rb"\xfe\xed\xfa[\xce\xcf]|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]\0\0\0",
        "a Mach-O file, for macOS; only ELF and PE files can be read",
    ),
    (rb"!<arch>\n", "a static or import library; use the .so or .dll file"),
    (
        rb"[\w./+-]+\.so[.\d]*\n?\Z",
        "a link that was saved as text, as zip and Git on Windows do; use the file that it names",
    ),
    (rb"PK\x03\x04", "a zip archive or a wheel; unpack it first"),
    (
        rb"[\t-\r -~]*?\b(GROUP|INPUT|OUTPUT_FORMAT)\s*\(",
        "a linker script, which no loader reads; use the library that it names",
    ),
)


@contextmanager
def open_binary(path: Path) -> Iterator[BinaryFile]:
    """Open an ELF or PE file. Whatever goes wrong with it raises `UnreadableBinary`."""
    try:
        # Opening a FIFO would block, and opening a device can act on it.
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = _SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), "a device")
            raise UnreadableBinary(path, f"{kind}, not a regular file")
        with host.open_to_read(path) as stream:
            yield _choose_parser(path, stream.read(1024))(path, stream, status.st_size)
    except OSError as error:
        raise UnreadableBinary(path, describe_open_error(path, error)) from error


def read(path: Path) -> Binary:
    """Parse the ELF or PE file at `path`, or raise `UnreadableBinary` with the cause."""
    with open_binary(path) as file:
        return file.binary()


def try_read(path: Path) -> Binary | None:
    """Like `read`, but return None for a file that cannot be read."""
    try:
        return read(path)
    except UnreadableBinary:
        return None


def describe_open_error(path: str | Path, error: OSError) -> str:
    if isinstance(error, FileNotFoundError) and os.path.islink(path):
        return f"{BROKEN_LINK} to {os.readlink(path)}"
    return error.strerror or str(error)


def _choose_parser(path: Path, start: bytes) -> type[BinaryFile]:
    # Each parser takes tens of milliseconds to import, and a run seldom needs both.
    if start.startswith(b"\x7fELF"):
        from ortbundle.native.binary.elf import ElfFile

        return ElfFile
    if start.startswith(b"MZ"):
        from ortbundle.native.binary.pe import PeFile

        return PeFile
    causes = (cause for pattern, cause in _LOOKALIKES if re.match(pattern, start))
    raise UnreadableBinary(path, next(causes, "not an ELF or PE file"))

"""Copy a large file and hash it in one pass, and make the small files that go with it."""

import contextlib
import hashlib
import importlib
import io
import os
import posixpath
import threading
import zipfile
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ortbundle._app.common import host
from ortbundle._app.common.content import Content, Digest
from ortbundle._app.common.manifest import Link

# Large, because each call waits for the interpreter's lock while PyInstaller's analysis has it.
_BLOCK = 16 << 20
_FICLONE = 0x40049409
#: Untyped, so that the functions that only Linux has pass a type check for Windows.
_os: Any = os


class Hashes(NamedTuple):
    content: Content
    #: The SHA-256 of all the bytes, as a wheel's RECORD has it.
    whole: str


def copy_and_hash(source: Path, target: Path | None, stop: threading.Event | None = None) -> Hashes:
    """Hash `source`, and copy it to the new file `target` if there is one."""
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(host.open_to_read(source))
        writer = stack.enter_context(target.open("xb")) if target else None
        if writer and _try_reflink(reader, writer):
            writer = None
        digest = Digest(reader)
        whole = None if digest.takes_all else hashlib.sha256()
        buffer = memoryview(bytearray(min(_BLOCK, source.stat().st_size + 1)))
        while size := reader.readinto(buffer):
            if stop and stop.is_set():
                raise CancelledError
            digest.update(buffer[:size])
            if whole:
                whole.update(buffer[:size])
            if writer:
                writer.write(buffer[:size])
                _start_writeback(writer, size)
    if target and os.access(source, os.X_OK):
        target.chmod(0o755)
    content = digest.result()
    return Hashes(content, whole.hexdigest() if whole else content.sha256)


def hash_bytes(data: bytes) -> Content:
    digest = Digest(io.BytesIO(data))
    digest.update(memoryview(data))
    return digest.result()


def make_zip(files: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    """Return a small zip, with the same bytes from every run and every system."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            member = zipfile.ZipInfo(path)
            member.create_system = 0
            archive.writestr(member, content, method)
    return buffer.getvalue()


def format_link_target(link: Link) -> str:
    """Return the target of a symbolic link, relative to the link's own folder."""
    return posixpath.relpath(f"/{link.target}", posixpath.dirname(f"/{link.path}"))


def _start_writeback(writer: BinaryIO, size: int) -> None:
    """Flush as we go, or Linux writes gigabytes at once and stalls the analysis's reads."""
    if host.OS == "linux":
        with contextlib.suppress(OSError):
            _os.posix_fadvise(writer.fileno(), writer.tell() - size, size, _os.POSIX_FADV_DONTNEED)


def _try_reflink(reader: BinaryIO, writer: BinaryIO) -> bool:
    """Make a copy-on-write clone, as Btrfs and XFS can. This has not been tested on either."""
    if host.OS == "linux":
        with contextlib.suppress(OSError):
            importlib.import_module("fcntl").ioctl(writer, _FICLONE, reader.fileno())
            return True
    return False

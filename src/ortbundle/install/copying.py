"""Copy a large file and hash it in one pass."""

import contextlib
import hashlib
import importlib
import io
import os
import posixpath
import shutil
import threading
import zipfile
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ortbundle.runtime import host
from ortbundle.runtime.content import Content, Digest
from ortbundle.runtime.manifest import Link

# Large, because each call waits for the interpreter's lock while PyInstaller's analysis has it.
_BLOCK = 16 << 20
_FICLONE = 0x40049409
#: For the functions that only Linux has.
_os: Any = os


class Hashes(NamedTuple):
    content: Content
    #: The SHA-256 of all the bytes, as a wheel's RECORD has it.
    whole: str


def transfer(source: Path, target: Path | None, stop: threading.Event | None = None) -> Hashes:
    """Hash `source`, and copy it to the new file `target` if there is one."""
    with contextlib.ExitStack() as stack:
        reader = stack.enter_context(host.open_to_read(source))
        writer = stack.enter_context(target.open("xb")) if target else None
        if writer and _clone(reader, writer):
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
                _start_writing_back(writer, size)
    if target and os.access(source, os.X_OK):
        target.chmod(0o755)
    content = digest.result()
    return Hashes(content, whole.hexdigest() if whole else content.sha256)


def content_of(data: bytes) -> Content:
    digest = Digest(io.BytesIO(data))
    digest.update(memoryview(data))
    return digest.result()


def zipped(files: Mapping[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    """Return a small zip, with the same bytes from every run and every system."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            member = zipfile.ZipInfo(path)
            member.create_system = 0
            archive.writestr(member, content, method)
    return buffer.getvalue()


def link_text(link: Link) -> str:
    """Return what a symbolic link has to say, which starts from its own folder."""
    return posixpath.relpath(f"/{link.target}", posixpath.dirname(f"/{link.path}"))


def link_or_copy(source: Path, target: Path) -> None:
    # Never write through a link that an earlier build left: it is the wheel's own file.
    target.unlink(missing_ok=True)
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def _start_writing_back(writer: BinaryIO, size: int) -> None:
    """Left alone, Linux writes gigabytes at once, and the analysis's reads wait behind them."""
    if host.OS == "linux":
        with contextlib.suppress(OSError):
            _os.posix_fadvise(writer.fileno(), writer.tell() - size, size, _os.POSIX_FADV_DONTNEED)


def _clone(reader: BinaryIO, writer: BinaryIO) -> bool:
    """Share the blocks until either file is written to, as Btrfs and XFS can. Untried."""
    if host.OS == "linux":
        with contextlib.suppress(OSError):
            importlib.import_module("fcntl").ioctl(writer, _FICLONE, reader.fileno())
            return True
    return False

"""Hash and compare files, including copies that strip, patchelf or a signer has changed."""

import filecmp
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from ortbundle._app.common import host
from ortbundle._app.common.content import hash_content
from ortbundle.native.binary.model import UnreadableBinary
from ortbundle.native.binary.reader import open_binary

_BLOCK = 1 << 20


def same_build(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other) or _hash_build(one) == _hash_build(other)
    except OSError:
        return False


def same_content(one: Path, other: Path) -> bool:
    return one.samefile(other) or filecmp.cmp(one, other, shallow=False)


def sha256_of(source: Path | IO[bytes]) -> str:
    """Return the hash of all of a file's bytes, as a wheel's RECORD has it."""
    digest = hashlib.sha256()
    with host.open_to_read(source) if isinstance(source, Path) else source as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _hash_build(path: Path) -> str:
    """Hash only an ELF file's code and constants, which strip and patchelf leave unchanged."""
    with suppress(UnreadableBinary), open_binary(path) as file:
        if file.format == "ELF" and (spans := file.sections(".text") + file.sections(".rodata")):
            digest = hashlib.sha256()
            for start, size in spans:
                for done in range(0, size, _BLOCK):
                    digest.update(file.read(start + done, min(size - done, _BLOCK), "a section"))
            return digest.hexdigest()
    return hash_content(path).sha256

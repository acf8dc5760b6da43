"""Read the CArchive that PyInstaller embeds in a program, or writes beside it as a `.pkg`."""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from ortbundle.diagnostics.findings import BadInput

_RUNTIME_HOOK = "pyi_rth_ortbundle"
_FILE_TYPES, _LINK_TYPE = ("b", "x", "Z"), "n"
MAX_UNPACKED_BYTES = 32 << 30


def _open(program: Path) -> Any:
    # Imported late, because PyInstaller is slow to import and most commands do not need it.
    from PyInstaller.archive.readers import CArchiveReader

    try:
        return CArchiveReader(str(program))
    except Exception:
        # The reader raises many kinds of exception for a file that is not a CArchive.
        return None


def _open_embedded_or_pkg(program: Path) -> Any:
    return _open(program) or _open(program.with_suffix(".pkg"))


def has_embedded_archive(program: Path) -> bool:
    return _open(program) is not None


def is_program(path: Path) -> bool:
    """Say whether PyInstaller made this program, with its archive inside or beside it."""
    return path.is_file() and path.suffix != ".pkg" and _open_embedded_or_pkg(path) is not None


def is_onefile(program: Path) -> bool:
    archive = _open(program)
    return archive is not None and any(row[4] in _FILE_TYPES for row in archive.toc.values())


def has_runtime_hook(program: Path) -> bool:
    archive = _open_embedded_or_pkg(program)
    return archive is not None and _RUNTIME_HOOK in archive.toc


def read_contents_name(program: Path) -> str | None:
    """Return the name of the folder beside `program` in which it looks for its libraries."""
    archive = _open_embedded_or_pkg(program)
    options = (str(option).partition(" ") for option in (archive.options if archive else ()))
    return next((value for name, _, value in options if name == "pyi-contents-directory"), None)


def unpack_onefile(program: Path, folder: Path, only: str = "") -> bool:
    """Write a one-file program's contents into `folder`. Return False if it is no such program."""
    archive = _open(program)
    entries = {name: (row[2], row[4]) for name, row in archive.toc.items()} if archive else {}
    entries = {name: entry for name, entry in entries.items() if only in ("", name)}
    files = [name for name, (_, kind) in entries.items() if kind in _FILE_TYPES]
    if not files:
        return False
    if sum(size for size, _ in entries.values()) > MAX_UNPACKED_BYTES:
        raise BadInput(f"{program} would unpack to more than {MAX_UNPACKED_BYTES >> 30} GiB")
    try:
        for name in files:
            _make_target_path(folder, name).write_bytes(archive.extract(name))
        # Links come last, so that nothing is written through one.
        for name in (name for name, (_, kind) in entries.items() if kind == _LINK_TYPE):
            _make_target_path(folder, name).symlink_to(
                os.fsdecode(archive.extract(name).rstrip(b"\0"))
            )
    except Exception as error:
        raise BadInput(f"{program} cannot be unpacked into {folder}: {error}") from error
    return True


def _make_target_path(folder: Path, name: str) -> Path:
    path = folder.joinpath(*PurePosixPath(name.replace("\\", "/")).parts)
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"its entry {name!r} leads outside the folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

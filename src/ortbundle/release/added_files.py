"""Keep files that no build made out of a release, such as settings that a trial run saved.

Each kind of folder has its own record of the files that belong in it:

- `ortbundle build` writes a listing into the folder;
- `vendor` notes in its ledger what it wrote, and what else was there;
- plain PyInstaller leaves `COLLECT-NN.toc` in its work folder.
"""

import ast
import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ortbundle._app.common import host, manifest, stored
from ortbundle._app.common.text import first_few
from ortbundle.bundle import carchive, ledger, locate
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.release.tree import Entry

_DESKTOP_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_MARKERS = (manifest.LISTING, ledger.NAME, locate.PYINSTALLER_MARKER)
_MAX_TOC_BYTES = 32 << 20
_MAX_SHOWN = 20


class _Record(NamedTuple):
    """The files that belong in `folder`. A folder among `paths` stands for all that is in it."""

    folder: Path
    paths: set[Path]
    #: A folder that cannot be checked, because nothing has recorded its files.
    unchecked: Path | None = None


def select_entries(
    top: Path, entries: Sequence[Entry], accept: Iterable[Path]
) -> tuple[list[Entry], list[Finding]]:
    """Return the entries without caches, and findings about the files that no build made."""
    accepted = {_resolve_accepted(top, path) for path in accept}
    files = {top / entry.path_in_app: entry for entry in entries if entry.kind != "folder"}
    homes = sorted({path.parent for path in files if path.name in _MARKERS})
    records = [record for home in homes for record in _read_records(top, home, files)]
    known = accepted.union(*(record.paths for record in records))
    checked_folders = {record.folder for record in records}

    selected, added = [], []
    for entry in entries:
        path = top / entry.path_in_app
        if _is_disposable(entry) and not _is_inside(path, accepted) and path not in known:
            continue
        selected.append(entry)
        # A listing leaves out `__pycache__`, so what is left of that cannot be checked.
        is_checked = entry.kind != "folder" and "__pycache__" not in entry.name.split("/")
        if is_checked and _is_inside(path, checked_folders) and not _is_inside(path, known):
            added.append(path)

    # A cache's folder stays if a file in it does, since an installer makes and removes each folder.
    kept = {*selected}
    parents = {str(folder) for entry in selected for folder in PurePosixPath(entry.name).parents}
    selected = [entry for entry in entries if entry in kept or entry.name in parents]

    findings = [_describe_added(top, added, files.keys() - added)] if added else []
    unchecked = [record.unchecked for record in records] if records else [top]
    for folder in filter(None, unchecked):
        message = f"nothing has recorded which files belong in {folder}, so all of them are packed"
        fix = "to have them checked, make the folder with 'ortbundle build' or 'ortbundle vendor'"
        findings.append(diagnose("app-file-added", message, fix, severity="note"))
    return selected, findings


def _resolve_accepted(top: Path, given: Path) -> Path:
    """Resolve an `--accept` path against the top of the app, or else the current folder."""
    for candidate in (top / given, given.absolute()):
        # The last name is not resolved, as a link is accepted as itself.
        path = Path(os.path.normpath(Path(os.path.realpath(candidate.parent), candidate.name)))
        if top in path.parents and os.path.lexists(path):
            return path
    raise BadInput(f"--accept {given}: name a file or a folder inside {top}")


def _is_inside(path: Path, places: set[Path]) -> bool:
    return path in places or not places.isdisjoint(path.parents)


def _is_disposable(entry: Entry) -> bool:
    """Say whether Python or a file manager wrote this, and would write it again."""
    *folders, name = entry.path_in_app.split("/")
    if "__pycache__" in folders:
        return not _is_hash_based_pyc(entry)
    # A build puts a file called `__pycache__` where a package must not write its cache.
    return name == "__pycache__" if entry.kind == "folder" else name in _DESKTOP_FILES


def _is_hash_based_pyc(entry: Entry) -> bool:
    """Other `.pyc` files are stale once unpacked, as an archive resets their source's time."""
    if entry.kind == "file" and entry.name.endswith(".pyc"):
        with contextlib.suppress(OSError), host.open_to_read(os.fsdecode(entry.source)) as file:
            flags = int.from_bytes(file.read(8)[4:], "little")
            return bool(flags & 1)
    return False


def _read_records(top: Path, contents: Path, files: Iterable[Path]) -> Iterator[_Record]:
    if listed := locate.read_listing(contents):
        folder = locate.find_top(contents)
        yield _Record(folder, {folder / path for path in listed} | {contents / manifest.RECEIPTS})
    elif locate.is_made_by_pyinstaller(contents):
        yield _read_pyinstaller_record(top, contents, files)
    if vendored := ledger.read(contents):
        if vendored.other_files:
            paths = (ledger.NAME, *(e.path for e in vendored.entries), *vendored.other_files)
            yield _Record(contents, {contents / path for path in paths})
        else:
            yield _Record(contents, {contents}, unchecked=contents)


def _read_pyinstaller_record(top: Path, contents: Path, files: Iterable[Path]) -> _Record:
    def list_programs(folder: Path) -> set[Path]:
        return {path for path in files if path.parent == folder and carchive.is_program(path)}

    folder = contents.parent if contents != top and list_programs(contents.parent) else contents
    # With the default paths, `dist/NAME` has its work folder in `build/SPEC`.
    tables = (folder.parent.parent / "build").glob("*/COLLECT-*.toc")
    collected = {path for table in tables for path in _read_toc(table, folder, contents)}
    if collected:
        return _Record(folder, collected)
    programs = list_programs(folder)
    packages = {program.with_suffix(".pkg") for program in programs}
    return _Record(folder, {contents, *programs, *packages}, unchecked=contents)


def _read_toc(table: Path, folder: Path, contents: Path) -> set[Path]:
    """Return the files of one COLLECT, or none if it is damaged or is about another folder."""
    try:
        (rows,) = ast.literal_eval(stored.read_bytes(table, _MAX_TOC_BYTES).decode())
        paths = {
            (folder if kind in ("EXECUTABLE", "PKG") else contents) / name.replace("\\", "/")
            for name, _, kind in rows
            if kind != "DEPENDENCY"
        }
    except (OSError, SyntaxError, MemoryError, AttributeError, *stored.DAMAGED):
        return set()
    return paths if all(map(os.path.lexists, paths)) else set()


def _describe_added(top: Path, added: Iterable[Path], others: Iterable[Path]) -> Finding:
    """A folder that has only added files is named once, such as an installed `ortbundle-gpu`."""
    shared_folders = {top, *top.parents, *(folder for path in others for folder in path.parents)}
    groups: dict[Path, list[Path]] = {}
    for path in sorted(added):
        outermost = next(p for p in (*reversed(path.parents), path) if p not in shared_folders)
        groups.setdefault(outermost, []).append(path)
    names, lines = [], []
    for folder, paths in groups.items():
        name = (folder if len(paths) > 1 else paths[0]).relative_to(top).as_posix()
        names.append(name)
        lines.append(f"{name}/ ({len(paths):,} files)" if len(paths) > 1 else name)
    message = f"{top} has files that no build made, and they may hold private data"
    fix = "delete them, or move them out of the folder"
    alternative = f"to release one on purpose, name it, as in: --accept={shlex.quote(names[0])}"
    return diagnose("app-file-added", message, fix, first_few(lines, _MAX_SHOWN), alternative)

"""`dependencies`: read the files, walk their closure, and put the result into a `Report`."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ortbundle._app.common.text import format_version
from ortbundle.api._report import Dependency, Importer, Input, Report
from ortbundle.api._scopes import Scopes, sources_of
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose, format_remedies
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.index import Sources
from ortbundle.native.binary import Binary, read, strings
from ortbundle.native.binary.folder import read_folder
from ortbundle.native.closure import Library, walk
from ortbundle.native.loader.files import absolute_path
from ortbundle.plan.checks.dependencies import check_dependencies

_AnyPath = str | os.PathLike[str]


def dependencies(
    *paths: _AnyPath,
    search_path: Iterable[_AnyPath] = (),
    loader_only: bool = False,
    scan: bool = False,
) -> Report:
    """Return what the ELF or PE files at `paths` need, and what of it cannot be had.

    A folder stands for all the binaries under it. The keywords are the `--path`, `--loader-only`
    and `--scan` of `ortbundle deps`. No file is executed. Raises `BadInput` for a path that is
    no readable binary; a missing or damaged dependency is a finding instead.
    """
    if isinstance(search_path, str | os.PathLike):
        search_path = [search_path]
    scopes = Scopes(tuple(map(_parse_folder, search_path)), loader_only=loader_only)
    roots, unreadable = _read_inputs(paths)
    scoped = list(map(scopes.find_scope, roots))
    closure = walk([root for root, _ in scoped], {root.path: scope for root, scope in scoped})

    needed_by: dict[Path | None, list[Importer]] = {}
    for library in closure.needed_roots:
        needed_by.setdefault(library.path, []).extend(_list_importers(library))
    inputs = []
    for root in roots:
        importers, hints = (
            tuple(needed_by.get(root.path, ())),
            strings.find_library_names(root) if scan else (),
        )
        inputs.append(Input(root.path, root.os, root.machine, root.size, importers, hints))
    format_remedy = partial(
        _format_remedy, next((sources_of(scope) for _, scope in scoped if scope.sources), None)
    )
    about_libraries = (
        format_remedies(f, format_remedy)
        for f in check_dependencies(closure, scopes.find_unsearched_copy)
    )
    findings = (*scopes.findings, *unreadable, *about_libraries)
    return Report(tuple(inputs), tuple(map(_make_dependency, closure.libraries)), findings)


def _format_remedy(sources: Sources | None, remedy: Remedy) -> str:
    # Imported late, because importing it takes longer than most runs of `deps`.
    from ortbundle.env.uv_project import format_lasting_remedy

    return format_lasting_remedy(remedy, sources)


def _parse_path(path: _AnyPath) -> Path:
    text = os.fspath(path)
    if not text or "\0" in text:
        raise BadInput(f"{text!r} is not a path")
    try:
        return absolute_path(text)
    except OSError as error:
        raise BadInput(f"{text}: the working directory is gone; give a full path") from error


def _parse_folder(path: _AnyPath) -> Path:
    folder = _parse_path(path)
    if not os.path.isdir(folder):
        raise BadInput(f"{folder}: not a folder, so it cannot be searched for libraries")
    return folder


def _read_inputs(paths: Iterable[_AnyPath]) -> tuple[list[Binary], list[Finding]]:
    roots: dict[str, Binary] = {}
    findings = []
    for path in map(_parse_path, paths):
        binaries, errors = read_folder(path) if os.path.isdir(path) else ([read(path)], [])
        if not binaries:
            raise errors[0] if errors else BadInput(f"{path}: no ELF or PE file in this folder")
        for binary in binaries:
            roots.setdefault(os.path.realpath(binary.path), binary)
        fix = "copy or install it again, if it is meant to be a library"
        findings += [diagnose("file-unreadable", str(error), fix) for error in errors]
    if not roots:
        raise BadInput("no file was given")
    return list(roots.values()), findings


def _list_importers(library: Library) -> tuple[Importer, ...]:
    return tuple(
        Importer(edge.library, edge.how, edge.required, edge.reason, edge.importer)
        for edge in library.needed_by
        if edge.importer
    )


def _make_dependency(library: Library) -> Dependency:
    binary, file = library.binary, library.source_file
    return Dependency(
        name=library.name,
        status=library.status,
        path=library.path,
        required=library.required,
        needed_by=_list_importers(library),
        size=binary.size if binary else None,
        version=format_version(binary.file_version) if binary and binary.file_version else None,
        wheel=file.source.name if file else library.wheel_name or None,
        wheel_path=file.path if file else None,
        problem=library.problem or None,
        tried=library.tried,
    )

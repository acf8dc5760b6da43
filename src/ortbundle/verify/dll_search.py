"""Check that Windows' search order finds the DLLs of every binary in a portable app.

For an extension module and all that it brings in, Windows takes a module that is already loaded,
and else looks in the extension's folder, beside the interpreter, in the added folders and in
System32. A program of some package is a process of its own, and has only its folder and System32.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.folders import PYTHON_FOLDER, SCRIPT_FOLDER
from ortbundle._app.common.text import first_few, join_first_few
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import app_libraries
from ortbundle.catalog.nvidia import Stack
from ortbundle.diagnostics.codes import Severity
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.native.closure import Closure, Library, Scope, walk
from ortbundle.native.loader import SearchContext
from ortbundle.plan.checks.app_binaries import SEVERITIES, Links
from ortbundle.plan.checks.dependencies import check_dependencies
from ortbundle.verify.added_folders import find_added_and_loaded

_MAX_LINES = 20


def check_dll_search(
    bundle: Bundle,
    binaries: Mapping[str, Binary],
    folders: Sequence[Path],
    known: Collection[str],
    imported: Collection[str],
) -> Iterator[Finding]:
    """Report what is in the bundle but is not found or does not fit, and all that Python lacks.

    The other arguments are as for `check_app_binaries`, which reports the other absent DLLs.
    """
    every, home = list(binaries.values()), bundle.contents / PYTHON_FOLDER
    links = Links(bundle.contents, binaries)
    ranks = links.rank(frozen=True, imported=imported)
    at_start = links.rank(frozen=False, imported=imported).items()
    certain = {binaries[path].path for path, rank in at_start if rank == "error"}
    severities = {binaries[path].path: rank for path, rank in ranks.items()}
    own = [b for b in every if b.path.is_relative_to(home) or b.path.parent == bundle.top]
    severities |= {binary.path: "error" for binary in own}

    alone = Scope(SearchContext(folders=tuple(folders), host=False), by_name=False)
    interpreter = walk([b for b in own if b.executable], alone, every).libraries
    programs = walk([b for b in every if b.executable and b not in own], alone, every).libraries
    search = _search_after_start(bundle, folders, interpreter)
    in_python = _walk_python(bundle, [b for b in every if not b.executable], search)

    by_path = {binary.path: binary for binary in every}
    found = [(library, severities) for library in (*interpreter, *in_python)]
    # Nothing says that the app starts a package's program, or with what PATH.
    as_notes: dict[Path, Severity] = dict.fromkeys(by_path, "note")
    found += [(library, as_notes) for library in programs]

    copies = {binary.path.name.lower(): binary.path for binary in reversed(every)}
    unreachable: dict[Severity, dict[str, str]] = {level: {} for level in SEVERITIES}
    for library, levels in found:
        if not library.is_lacking or library.name.lower() in known:
            continue
        users = _list_failing_importers(library, by_path)
        severity = SEVERITIES[min((SEVERITIES.index(levels[user]) for user in users), default=-1)]
        concerns_python = any(p and p.is_relative_to(home) for p in (library.path, *users))
        if library.status == "missing" and (copy := copies.get(library.name.lower())):
            names = join_first_few([bundle.name(user) for user in users], 2)
            unreachable[severity][library.name] = f"{bundle.name(copy)} is linked by {names}"
        elif concerns_python or (_is_only_copy(library, every) and certain.intersection(users)):
            yield from _report_failure(library, [by_path[user] for user in users], severity)
        elif library.defect:
            # It fails as installed too, so the app may never import it. PyQt6 has had such modules.
            severity = "warning" if severity == "error" else severity
            yield from _report_failure(library, [by_path[user] for user in users], severity)
    yield from (_report_unreachable(level, lines) for level, lines in unreachable.items() if lines)


def _is_only_copy(library: Library, binaries: Iterable[Binary]) -> bool:
    """Of several copies, the order of the imports may decide which one loads."""
    return [b.path.name.lower() for b in binaries].count(library.name.lower()) == 1


def _search_after_start(
    bundle: Bundle, folders: Sequence[Path], interpreter: Iterable[Library]
) -> SearchContext:
    """Return what the interpreter and our start-up code have loaded, and our folders."""
    contents, manifest = bundle.contents, bundle.manifest
    added = dict.fromkeys((contents / path).parent for path in manifest.load_order)
    loaded = [library.path for library in interpreter if library.path]
    loaded += [contents / path for path in manifest.load_at_start]
    return SearchContext(
        folders=(contents, *added, *folders),
        loaded=tuple(dict.fromkeys(loaded)),
        application=contents / PYTHON_FOLDER,
        host=False,
    )


def _walk_python(bundle: Bundle, dlls: list[Binary], search: SearchContext) -> Sequence[Library]:
    """Walk once to see what is not found, and again with what the packages do about that."""
    first = walk(dlls, Scope(search, by_name=False))
    missing = {library.name.lower() for library in first.libraries if library.status == "missing"}
    # No package's code runs before the standard library is imported, nor looks for DLLs there.
    home = bundle.contents / PYTHON_FOLDER
    of_packages = [binary for binary in dlls if not binary.path.is_relative_to(home)]
    wanted = [binary.path for binary in of_packages if binary.path.name.lower() in missing]
    if not wanted:
        return first.libraries

    code = (bundle.contents / bundle.manifest.site, bundle.contents / SCRIPT_FOLDER)
    added, at_hand = find_added_and_loaded([binary.path for binary in of_packages], code)
    # A package may import one of its modules first, and so have loaded all that this one links.
    modules = [b for b in of_packages if app_libraries.is_extension_module(b.path.name)]
    imported = walk(modules, Scope(search, by_name=False), dlls)
    at_hand |= {library.path for library in imported.libraries if library.path}
    at_hand |= {binary.path for binary in modules}
    loaded = [path for path in wanted if path in at_hand and path.parent not in added]

    scopes = {binary.path: Scope(search, by_name=False) for binary in dlls}
    for folder in {binary.path.parent for binary in of_packages}:
        # Windows documents no order among the added folders. A package means its own.
        context = replace(
            search,
            folders=(*search.folders, *_sort_nearest_first(added, folder)),
            loaded=(*search.loaded, *_sort_nearest_first(loaded, folder)),
        )
        here = (binary.path for binary in of_packages if binary.path.parent == folder)
        scopes |= dict.fromkeys(here, Scope(context, by_name=False))
    return walk(dlls, scopes).libraries


def _sort_nearest_first(paths: Iterable[Path], folder: Path) -> list[Path]:
    """Compare letters and not whole names, so that `numpy.libs` is near `numpy`."""

    def count_shared_letters(path: Path) -> int:
        return len(os.path.commonprefix([str(path), str(folder)]))  # noqa: RUF071

    return sorted(sorted(paths), key=count_shared_letters, reverse=True)


def _list_failing_importers(library: Library, binaries: Mapping[Path, Binary]) -> list[Path]:
    """Of a DLL that lacks symbols, only those that ask for them fail."""
    edges = (edge for edge in library.needed_by if edge.required)
    users = [edge.importer for edge in edges if edge.importer and edge.importer in binaries]
    exports, name = library.binary.exports if library.binary else frozenset(), library.name.lower()

    def lacks_symbols(user: Path) -> bool:
        needs = (need for need in binaries[user].needs if need.name.lower() == name)
        return any(not exports.issuperset(need.symbols) for need in needs)

    return list(filter(lacks_symbols, users)) or users


def _report_failure(library: Library, users: list[Binary], severity: Severity) -> Iterator[Finding]:
    paths = {user.path for user in users}
    edges = tuple(edge for edge in library.needed_by if edge.importer in paths)
    library = replace(library, needed_by=edges, tried=() if library.defect else library.tried)
    for finding in check_dependencies(Closure(tuple(users), (library,), Stack())) if users else ():
        yield replace(finding, severity=severity)


def _report_unreachable(severity: Severity, lines: Mapping[str, str]) -> Finding:
    code, names = "not-on-search-path", join_first_few(sorted(lines))
    details = first_few(sorted(lines.values()), _MAX_LINES)
    if severity == "note":
        message = f"optional parts of the app need {names}, which Windows would not find for them"
        return diagnose(code, message, details=details, severity=severity)
    return diagnose(
        code,
        f"the bundle has {names}, but not where Windows looks",
        "put each DLL beside the file that links it, or call os.add_dll_directory with its folder",
        details,
        f"if the app loads them in another way, or never uses those files, add --waive {code}",
        severity=severity,
    )

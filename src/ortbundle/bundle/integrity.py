"""Check that a bundle still has the files that it was made with, unchanged."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import hashes, packages, parts
from ortbundle._app.common.integrity import Depth, check_file
from ortbundle._app.common.manifest import NAME, RECEIPTS, SBOM, File
from ortbundle._app.common.text import first_few
from ortbundle.bundle import carchive, ledger, locate
from ortbundle.bundle.files import map_files
from ortbundle.bundle.gpu_packs import check_bundled_archives
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose
from ortbundle.native.binary.fingerprint import same_content
from ortbundle.plan.layouts import PyInstallerLayout

RUN_VENDOR = "run 'ortbundle vendor' on the folder"
_MAKE_AGAIN = "unpack, copy, build or vendor the bundle again"
_FILES_GONE = "files that the build made are gone, and the app may need them"
_MAX_SHOWN = 20
_PYTHON_FILES = {
    locate.PYINSTALLER_MARKER: (locate.PYINSTALLER_MARKER,),
    "Python's library (libpython3* or python3*.dll)": ("libpython3*", "[pP]ython3?*.[dD][lL][lL]"),
}


class Damage(NamedTuple):
    #: Causes come before their effects.
    findings: list[Finding]
    #: The findings about the manifest's files, by their paths in lower case.
    files: dict[str, Finding]


def check_integrity(bundle: Bundle, depth: Depth) -> Damage:
    """Check all files. `depth` applies to the vendored ones; the others are always hashed."""
    reported = dict(check_bundled_archives(bundle))
    findings = [*_check_parts(bundle), *_check_ledger(bundle, depth), *reported.values()]
    if bundle.manifest_error:
        fix = "unpack or build the bundle again, or upgrade ortbundle"
        reported[NAME] = diagnose("manifest-unreadable", bundle.manifest_error, fix)
        findings.insert(0, reported[NAME])
    if depth == "hash" and (
        changes := packages.list_changes(str(bundle.contents), bundle.manifest)
    ):
        message = "the folder's packages have changed, so its vendored libraries are not loaded"
        return Damage([*findings, diagnose("packages-changed", message, RUN_VENDOR, changes)], {})
    paths, vendored = (file.path.lower() for file in bundle.manifest.files), bundle.manifest.files
    results = map_files(lambda file: _check_vendored(bundle.contents, file, depth), vendored)
    files = {path: found for path, found in zip(paths, results, strict=True) if found}
    findings += files.values()
    findings += (
        *(_check_links(bundle) if depth == "hash" else ()),
        *_check_app_files(bundle, reported),
    )
    return Damage(findings, files)


def _check_parts(bundle: Bundle) -> Iterator[Finding]:
    """Check that every part of a split archive was unpacked.

    The receipts are searched for, because the manifest may be in the part that is missing.
    """
    for home in locate.find_folders_containing(bundle.top, RECEIPTS):
        stems = (path.stem for path in home.glob(f"{RECEIPTS}/*.json"))
        first = min((int(stem) for stem in stems if stem.isdecimal()), default=1)
        if first > 1:
            names = (
                f"; missing: {', '.join(n)}" if (n := parts.list_missing(str(home), first)) else ""
            )
            message = f"{bundle.top} came in several archives, and lacks its first archive{names}"
            yield diagnose("part-missing", message, "unpack all into the same folder")
        elif problem := parts.check_parts(str(home)):
            yield diagnose(problem.code, problem.message, problem.fix)


def _check_ledger(bundle: Bundle, depth: Depth) -> Iterator[Finding]:
    """Check what `vendor` has written besides the libraries, such as the start-up code."""
    try:
        written = ledger.read(bundle.contents)
    except BadInput as error:
        fix = "start from a fresh copy of the folder, or upgrade ortbundle"
        yield diagnose("manifest-unreadable", str(error), fix)
        return
    fix = f"{RUN_VENDOR} again"
    if os.path.lexists(bundle.contents / ledger.STAGING):
        message = f"a run of vendor was stopped, and has left {ledger.STAGING}"
        yield diagnose("vendor-unfinished", message, fix)
    elif written and not written.finished:
        yield diagnose("vendor-unfinished", "a run of vendor was stopped midway", fix)
    elif written:
        known = {file.path for file in bundle.manifest.files}
        rest = {e.path: e for e in written.entries if e.path not in known and not e.link}
        rest = {path: entry for path, entry in rest.items() if bundle.has_manifest or path == NAME}
        found = ledger.read_entries_on_disk(bundle.contents, rest)
        for path, entry in rest.items():
            if path not in found:
                yield diagnose("file-missing", f"{path} is missing", fix)
            elif depth == "hash" and found[path] != entry and path != NAME:
                message = f"{path} is not the file that was vendored"
                yield diagnose("file-damaged", message, f"delete it, and {fix}")


def _check_vendored(contents: Path, file: File, depth: Depth) -> Finding | None:
    path = contents / file.path
    origin = "; from ".join(filter(None, (file.reason, f"{file.wheel} {file.version}".strip())))
    if not os.path.isfile(path):
        fix = f"{_MAKE_AGAIN}, and look in the antivirus's quarantine"
        return diagnose("file-missing", f"{file.path} is missing", fix, [origin])
    if depth == "hash" and not path.resolve().is_relative_to(contents):
        cause = f"it is a link to {path.resolve()}, outside the bundle"
    elif fault := check_file(str(path), file, depth):
        cause = f"it cannot be read: {fault.cause}" if fault.refused else fault.cause
    else:
        return None
    message = f"{file.path} is not the file that was vendored"
    fix = f"{_MAKE_AGAIN}; if strip or UPX changed it, build with 'ortbundle build'"
    return diagnose("file-damaged", message, fix, [cause, origin])


def _check_links(bundle: Bundle) -> Iterator[Finding]:
    broken = []
    for link in bundle.manifest.links:
        path, target = bundle.contents / link.path, bundle.contents / link.target
        if os.path.isfile(target) and not (os.path.isfile(path) and same_content(path, target)):
            broken.append(f"{link.path} should lead to {link.target}")
    if broken:
        message = "symbolic links were lost, so an end user's own copies could load"
        fix = "copy and ship the bundle with a tool that keeps links, such as tar"
        yield diagnose("link-missing", message, fix, broken)


def _check_app_files(bundle: Bundle, reported: Collection[str]) -> Iterator[Finding]:
    """Check the app's own files, except those that are already `reported`."""
    contents, fix = bundle.contents, f"{_MAKE_AGAIN}; if that was meant, add --waive"
    if os.path.isfile(contents / SBOM) and not os.path.lexists(contents / NAME):
        message = f"{NAME} is missing, so the app does not load its libraries"
        yield diagnose("file-missing", message, _MAKE_AGAIN)
        reported = (*reported, NAME)
    if (faults := hashes.find_bad_files(str(contents), map_files)) is None:
        yield from _check_without_hashes(bundle)
        return
    gone, changed = [], []
    for path in (path for path in faults if path not in reported):
        name = Path(os.path.relpath(contents / path, bundle.top)).as_posix()
        if faults[path].missing:
            gone.append(name)
        else:
            changed.append(f"{name}: {faults[path].cause}")
    for code, message, lines in (
        ("app-file-missing", _FILES_GONE, gone),
        ("app-file-changed", "files are not as the build made them", changed),
    ):
        if lines:
            yield diagnose(code, message, f"{fix} {code}", first_few(lines, _MAX_SHOWN))


def _check_without_hashes(bundle: Bundle) -> Iterator[Finding]:
    """Check what can be checked in a folder with no hashes.

    Plain PyInstaller records nothing, and ortbundle's first release recorded only file names.
    """
    contents, manifest = bundle.contents, bundle.manifest
    lacking = [
        name
        for name, globs in _PYTHON_FILES.items()
        if not any(_has_file(contents, g) for g in globs)
    ]
    is_frozen = (carchive.is_program(path) for path in bundle.top.glob("*"))
    if lacking and bundle.layout is PyInstallerLayout and any(is_frozen):
        message = f"the app cannot start without {' and '.join(lacking)}"
        yield diagnose("app-file-missing", message, _MAKE_AGAIN)
    vendored = (*(file.path for file in manifest.files), *(link.path for link in manifest.links))
    checked, top = {contents / path for path in (NAME, *vendored)}, locate.find_top(contents)
    listed = (path for path in sorted(locate.read_listing(contents)) if top / path not in checked)
    if gone := [path for path in listed if not os.path.lexists(top / path)]:
        fix = f"unless they were removed on purpose, {_MAKE_AGAIN}"
        yield diagnose("app-file-missing", _FILES_GONE, fix, first_few(gone), severity="warning")


def _has_file(folder: Path, pattern: str) -> bool:
    return any(map(Path.is_file, folder.glob(pattern)))

"""Is a bundle as it was made?"""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ortbundle.binary.fingerprint import same_content
from ortbundle.bundle import archive, ledger, locate
from ortbundle.bundle.gpu_packs import check_own_archives
from ortbundle.bundle.model import Bundle
from ortbundle.findings import BadInput, Finding, diagnose
from ortbundle.parallel import map_files
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.runtime import diagnosis, hashes, packages, parts
from ortbundle.runtime.integrity import Depth, fault_of
from ortbundle.runtime.manifest import NAME, RECEIPTS, SBOM, File
from ortbundle.runtime.text import first_few

VENDOR = "run 'ortbundle vendor' on the folder"
_AGAIN = "unpack, copy, build or vendor the bundle again"
_GONE = "files that the build made are gone, and the app may need them"
_SHOWN = 20
_PYTHON = {
    locate.PYINSTALLERS_MARK: (locate.PYINSTALLERS_MARK,),
    "Python's library (libpython3* or python3*.dll)": ("libpython3*", "[pP]ython3?*.[dD][lL][lL]"),
}


class Damage(NamedTuple):
    #: Causes come before their effects.
    findings: list[Finding]
    #: Those of the manifest's files, by their paths in lower case.
    files: dict[str, Finding]


def check(bundle: Bundle, depth: Depth) -> Damage:
    """`depth` is for the vendored files. The rest of a build is always hashed."""
    told = dict(check_own_archives(bundle))
    findings = [*_parts(bundle), *_against_ledger(bundle, depth), *told.values()]
    if bundle.manifest_error:
        fix = "unpack or build the bundle again, or upgrade ortbundle"
        told[NAME] = diagnose("manifest-unreadable", bundle.manifest_error, fix)
        findings.insert(0, told[NAME])
    if depth == "hash" and (changes := packages.changes(str(bundle.contents), bundle.manifest)):
        message = "the folder's packages have changed, so its vendored libraries are not loaded"
        return Damage([*findings, diagnose("packages-changed", message, VENDOR, changes)], {})
    paths, vendored = (file.path.lower() for file in bundle.manifest.files), bundle.manifest.files
    results = map_files(lambda file: _vendored(bundle.contents, file, depth), vendored)
    files = {path: found for path, found in zip(paths, results, strict=True) if found}
    findings += files.values()
    findings += (*(_links(bundle) if depth == "hash" else ()), *_against_build(bundle, told))
    return Damage(findings, files)


def _parts(bundle: Bundle) -> Iterator[Finding]:
    """The manifest may be in the part that is missing, so it cannot say where the receipts are."""
    for home in locate.holding(bundle.top, RECEIPTS):
        stems = (path.stem for path in home.glob(f"{RECEIPTS}/*.json"))
        first = min((int(stem) for stem in stems if stem.isdecimal()), default=1)
        if first > 1:
            names = f"; missing: {', '.join(n)}" if (n := parts.missing(str(home), first)) else ""
            message = f"{bundle.top} came in several archives, and lacks its first archive{names}"
            yield diagnose("part-missing", message, "unpack all into the same folder")
        elif problem := diagnosis.of_parts(str(home)):
            yield diagnose(problem.code, problem.message, problem.fix)


def _against_ledger(bundle: Bundle, depth: Depth) -> Iterator[Finding]:
    """Check what `vendor` has written besides the libraries, such as the start-up code."""
    try:
        written = ledger.read(bundle.contents)
    except BadInput as error:
        fix = "start from a fresh copy of the folder, or upgrade ortbundle"
        yield diagnose("manifest-unreadable", str(error), fix)
        return
    fix = f"{VENDOR} again"
    if os.path.lexists(bundle.contents / ledger.STAGING):
        message = f"a run of vendor was stopped, and has left {ledger.STAGING}"
        yield diagnose("vendor-unfinished", message, fix)
    elif written and not written.finished:
        yield diagnose("vendor-unfinished", "a run of vendor was stopped midway", fix)
    elif written:
        known = {file.path for file in bundle.manifest.files}
        rest = {e.path: e for e in written.entries if e.path not in known and not e.link}
        rest = {path: entry for path, entry in rest.items() if bundle.has_manifest or path == NAME}
        found = ledger.on_disk(bundle.contents, rest)
        for path, entry in rest.items():
            if path not in found:
                yield diagnose("file-missing", f"{path} is missing", fix)
            elif depth == "hash" and found[path] != entry and path != NAME:
                message = f"{path} is not the file that was vendored"
                yield diagnose("file-damaged", message, f"delete it, and {fix}")


def _vendored(contents: Path, file: File, depth: Depth) -> Finding | None:
    path = contents / file.path
    origin = "; from ".join(filter(None, (file.reason, f"{file.wheel} {file.version}".strip())))
    if not os.path.isfile(path):
        fix = f"{_AGAIN}, and look in the antivirus's quarantine"
        return diagnose("file-missing", f"{file.path} is missing", fix, [origin])
    if depth == "hash" and not path.resolve().is_relative_to(contents):
        cause = f"it is a link to {path.resolve()}, outside the bundle"
    elif fault := fault_of(str(path), file, depth):
        cause = f"it cannot be read: {fault.cause}" if fault.refused else fault.cause
    else:
        return None
    message = f"{file.path} is not the file that was vendored"
    fix = f"{_AGAIN}; if strip or UPX changed it, build with 'ortbundle build'"
    return diagnose("file-damaged", message, fix, [cause, origin])


def _links(bundle: Bundle) -> Iterator[Finding]:
    broken = []
    for link in bundle.manifest.links:
        path, target = bundle.contents / link.path, bundle.contents / link.target
        if os.path.isfile(target) and not (os.path.isfile(path) and same_content(path, target)):
            broken.append(f"{link.path} should lead to {link.target}")
    if broken:
        message = "symbolic links were lost, so an end user's own copies could load"
        fix = "copy and ship the bundle with a tool that keeps links, such as tar"
        yield diagnose("link-missing", message, fix, broken)


def _against_build(bundle: Bundle, told: Collection[str]) -> Iterator[Finding]:
    """Judge all but the vendored files and links, and what is `told` of by another finding."""
    contents, fix = bundle.contents, f"{_AGAIN}; if that was meant, add --waive"
    if os.path.isfile(contents / SBOM) and not os.path.lexists(contents / NAME):
        message = f"{NAME} is missing, so the app does not load its libraries"
        yield diagnose("file-missing", message, _AGAIN)
        told = (*told, NAME)
    if (faults := hashes.faults(str(contents), map_files)) is None:
        yield from _without_hashes(bundle)
        return
    gone, changed = [], []
    for path in (path for path in faults if path not in told):
        name = Path(os.path.relpath(contents / path, bundle.top)).as_posix()
        if faults[path].missing:
            gone.append(name)
        else:
            changed.append(f"{name}: {faults[path].cause}")
    for code, message, lines in (
        ("app-file-missing", _GONE, gone),
        ("app-file-changed", "files are not as the build made them", changed),
    ):
        if lines:
            yield diagnose(code, message, f"{fix} {code}", first_few(lines, _SHOWN))


def _without_hashes(bundle: Bundle) -> Iterator[Finding]:
    """Plain PyInstaller records nothing, and the first release only the files' names."""
    contents, manifest = bundle.contents, bundle.manifest
    lacking = [name for name, globs in _PYTHON.items() if not any(_has(contents, g) for g in globs)]
    is_frozen = (archive.is_program(path) for path in bundle.top.glob("*"))
    if lacking and bundle.layout is PyInstallerLayout and any(is_frozen):
        message = f"the app cannot start without {' and '.join(lacking)}"
        yield diagnose("app-file-missing", message, _AGAIN)
    vendored = (*(file.path for file in manifest.files), *(link.path for link in manifest.links))
    judged, top = {contents / path for path in (NAME, *vendored)}, locate.top_of(contents)
    listed = (path for path in sorted(locate.listing(contents)) if top / path not in judged)
    if gone := [path for path in listed if not os.path.lexists(top / path)]:
        fix = f"unless they were removed on purpose, {_AGAIN}"
        yield diagnose("app-file-missing", _GONE, fix, first_few(gone), severity="warning")


def _has(folder: Path, pattern: str) -> bool:
    return any(map(Path.is_file, folder.glob(pattern)))

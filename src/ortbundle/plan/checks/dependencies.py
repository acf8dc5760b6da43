"""Report the libraries that a closure lacks: who needs each, where it was sought, and the fix."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ortbundle._app.common.text import format_version, join_first_few, printable
from ortbundle.catalog import app_libraries, msvc, nvidia, ort, system
from ortbundle.catalog.nvidia import Stack
from ortbundle.catalog.providers import SHARED
from ortbundle.diagnostics.codes import Severity
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.native.binary import Binary
from ortbundle.native.binary.reader import BROKEN_LINK
from ortbundle.native.closure import Closure, Library
from ortbundle.native.closure.index import PackageFile
from ortbundle.native.loader import FORBIDDEN

_MSVC_LINKER = 14
_CODES = {
    "damaged": "library-damaged",
    "wrong-machine": "wrong-machine",
    "lacks-symbol": "symbol-missing",
}
_WINDOWS_ERRORS = {None: 126, "damaged": 193, "wrong-machine": 193, "lacks-symbol": 127}
_DEBUG_RUNTIME = re.compile(
    r"((msvc[pr]|vcruntime|concrt|vcomp|vcamp|vccorlib)\d+(_\d)?d(_\w+)?|mfc\d+u?d|ucrtbased)\.dll"
)
_NUMBERED_RUNTIME = re.compile(r"(?:msvc[pr]|vcomp|vcamp|mfc)(\d+)u?\.dll")
_MSVC_YEARS = {"80": 2005, "90": 2008, "100": 2010, "110": 2012, "120": 2013}
_MINGW_RUNTIME = re.compile(
    r"lib(gcc_s_\w+|stdc\+\+|winpthread|gomp|gfortran|quadmath|ssp|atomic)-\d+\.dll"
)

#: Given a missing library and its importer, returns a copy that the loader does not look for.
StrayCopy = Callable[[Library, Binary], Path | None]


def check_dependencies(
    closure: Closure, stray_copy: StrayCopy | None = None, only: Sequence[Library] | None = None
) -> list[Finding]:
    """Return the findings about the closure's libraries, or `only` some of them, errors last.

    There is an error exactly where a required library is missing or unusable.
    """
    binaries = {library.path: library.binary for library in closure.libraries if library.binary}
    binaries |= {root.path: root for root in closure.roots}
    inputs = {root.path.name.lower(): root.path for root in closure.roots}
    findings = [*_check_wheel_folders_searched(closure), *_check_found_outside_wheels(closure)]
    findings += check_ort_release(closure, "this ONNX Runtime", "use onnxruntime-gpu 1.23 or newer")
    for library in closure.libraries if only is None else only:
        importers = [binaries[e.importer] for e in library.needed_by if e.importer in binaries]
        if library.status == "missing":
            copy = inputs.get(library.name.lower())
            if stray_copy and not copy and not _is_redistributable(library.name):
                copy = stray_copy(library, importers[0])
            findings.append(_report_missing(library, importers, closure.stack, copy))
        elif library.defect:
            findings.append(_report_unusable(library, importers))
        else:
            findings += _check_loadable(library, importers)
    return sorted(findings, key=lambda f: ("note", "warning", "error").index(f.severity))


def check_ort_release(closure: Closure, release: str, fix: Remedy | str) -> Iterator[Finding]:
    for root in closure.roots:
        if ort.lacks_cuda_imports(root.path.name, [need.name for need in root.needs]):
            message = f"{release} is older than ortbundle supports"
            why = f"{root.path.name} names none of the CUDA libraries that it needs, as before 1.16"
            yield diagnose("onnxruntime-too-old", message, fix, [why])


def _report_missing(
    library: Library, importers: list[Binary], stack: Stack, copy: Path | None
) -> Finding:
    name, code, notes = library.name, "library-missing", []
    sources = library.scope.sources
    recorded = sources.listing(name) if sources else []
    fix: Remedy | str = (
        "install the package that has it, or give its folder to deps or verify with --path"
    )
    if _is_redistributable(name):
        code, fix = "msvc-runtime-missing", _suggest_msvc_fix(importers)
        notes.append("it is part of the MSVC runtime, which Windows does not provide")
    elif repair := _suggest_file_repair(library):
        fix = repair
    elif copy:
        # Python does not search PATH for an extension's DLLs.
        means = "os.add_dll_directory in Python, else PATH"
        means = means if importers[0].os == "windows" else "LD_LIBRARY_PATH or an RPATH"
        folder = _format_path(copy.parent)
        fix = f"put {folder} on the search path ({means}; for deps or verify, --path)"
        notes.append(f"{copy} is there, but is not searched for")
    elif gone := [file for file in recorded if not os.path.exists(file.path)]:
        fix = _suggest_reinstall(gone[0])
        notes.append(f"{gone[0].source} lists it, but it is gone")
    elif library.requirement:
        then = "then put its libraries on the search path, or build the bundle again"
        fix = Remedy(install=[library.requirement], then="" if sources else then)
        notes.append(f"it comes with {library.wheel_name}")
        others = find_other_majors(library, nvidia.detect_stack(name).cuda or stack.cuda)
        if other := next((pair for pair in others if os.path.exists(pair[1].path)), None):
            code, file = other
            notes.append(f"{file.source} is installed, and has {file.name}")
    else:
        fix = _suggest_known_source(name, importers[0].machine) or fix
    return _report_load_failure(code, library, importers, fix, notes)


def _suggest_file_repair(library: Library) -> str | None:
    for attempt in library.tried:
        if attempt.problem == FORBIDDEN:
            return f"let this user read the file in {printable(attempt.place)}"
        # For a library that comes in a wheel, installing the wheel is the better fix.
        if attempt.problem.startswith(BROKEN_LINK) and not library.requirement:
            return f"repair the link in {printable(attempt.place)}, or restore what it points to"
    return None


def _is_redistributable(name: str) -> bool:
    """Say whether the current Visual C++ Redistributable has this file."""
    numbered = _NUMBERED_RUNTIME.fullmatch(name.lower())
    current = system.is_msvc_runtime(name) or (numbered is not None and numbered[1] == "140")
    return current and not _DEBUG_RUNTIME.fullmatch(name.lower())


def _suggest_known_source(name: str, machine: str) -> str | None:
    if _DEBUG_RUNTIME.fullmatch(name.lower()):
        return "use a release build of the importer; only Visual Studio has this debug runtime"
    if (numbered := _NUMBERED_RUNTIME.fullmatch(name.lower())) and numbered[1] in _MSVC_YEARS:
        year, architecture = _MSVC_YEARS[numbered[1]], msvc.architecture(machine)
        return f"install the Microsoft Visual C++ {year} Redistributable for {architecture}"
    if _MINGW_RUNTIME.fullmatch(name.lower()):
        return "copy it from the MinGW compiler that built the importer, or link that with -static"
    if system.is_python_dll(name):
        return "it comes with that Python release; give its folder to deps or verify with --path"
    if name.startswith(("libc.musl-", "/lib/ld-musl-")):
        return "the importer is built for musl, as on Alpine; use a build for glibc (manylinux)"
    if package := app_libraries.debian_package(name):
        return f"install the system's package for it ({package} on Debian or Ubuntu)"
    if name.lower() == nvidia.ZLIB_FOR_CUDNN:
        return "no nvidia wheel has it; use cuDNN 8.9.5 or later, which has zlib compiled in"
    if SHARED.is_file(name):
        return "copy it from the onnxruntime/capi folder that the provider came from"
    if nvidia.is_tensorrt(name):
        return "install the TensorRT major that is in its name, or use the CUDA provider instead"
    return None


def find_other_majors(library: Library, cuda: int | None) -> Iterator[tuple[str, PackageFile]]:
    """Yield the installed files that are this library for another major, each with its code."""
    row, sources = nvidia.identify(library.name), library.scope.sources
    for file in sources.vendor_files if sources and row else ():
        if row and nvidia.identify(file.name) is row:
            if file.source.cuda != cuda:
                yield "wrong-cuda-major", file
            elif row.component == "cudnn":
                yield "wrong-cudnn-major", file


def _report_unusable(library: Library, importers: list[Binary]) -> Finding:
    assert library.defect is not None
    file = library.source_file
    fix: Remedy | str
    if _is_redistributable(library.name):
        fix = _suggest_msvc_fix(importers, library.path)
    elif file and file.path != library.path:
        fix = f"remove it, or put {_format_path(file.path.parent)} ahead of it on the search path"
    elif library.defect != "lacks-symbol" and file:
        fix = _suggest_reinstall(file)
    elif library.defect != "lacks-symbol":
        fix = f"put a working {importers[0].machine} build in its place"
    elif file:
        fix = Remedy(install=[library.requirement or file.source.name], options=["--upgrade"])
    elif system.is_system(library.name):
        fix = "use a newer release of the system's library, or a build made for an older one"
    else:
        fix = "use the release of it that the importer was built against, or a newer one"
    notes = [f"{library.path}: {library.problem}"]
    return _report_load_failure(_CODES[library.defect], library, importers, fix, notes)


def _report_load_failure(
    code: str, library: Library, importers: list[Binary], fix: Remedy | str, notes: list[str]
) -> Finding:
    missing, ways = library.status == "missing", {edge.how for edge in library.needed_by}
    message = f"{library.name} {'is missing' if missing else 'cannot be used'}"
    severity: Severity = "error"
    if not library.is_lacking:
        message += " (optional)"
        # The catalogue's optional libraries are those that some releases do not have.
        severity = "note" if missing and ways == {"by-name"} else "warning"
    # Windows does not document its error number for a forwarded export that is missing.
    elif importers[0].os == "windows" and ways != {"forwarded"}:
        message += f" (error {_WINDOWS_ERRORS[library.defect]})"
    tried = (
        f"tried {attempt.place} ({attempt.reason})"
        + (f": {attempt.problem}" if attempt.problem else "")
        for attempt in library.tried
    )
    return diagnose(
        code, message, fix, (_describe_importers(library), *notes, *tried), severity=severity
    )


def _check_loadable(library: Library, importers: list[Binary]) -> Iterator[Finding]:
    """Report a library that does not stop the load, but may not be the one that the user means."""
    version = library.binary.file_version if library.binary else None
    oldest = _find_required_msvc(importers)
    if system.is_msvc_runtime(library.name) and version and oldest and version[:2] < oldest:
        found, needed = format_version(version), format_version(oldest)
        message = f"{library.name} is {found}, but {needed} or newer is needed"
        details = (_describe_importers(library), f"found at {library.path}")
        fix = _suggest_msvc_fix(importers, library.path)
        yield diagnose("msvc-runtime-too-old", message, fix, details)
    file = library.source_file if library.status == "found" else None
    if file and library.path and not _is_same_file(library.path, file.path):
        yield diagnose(
            "wheel-shadowed",
            f"{library.name} comes from outside {file.source}",
            "load the wheel's copy by its full path first, or take the other off the search path",
            (f"the loader takes {library.path}", f"a build would ship {file.path}"),
        )
    if library.status == "driver" and library.path is None and library.tried:
        yield diagnose(
            "driver-not-found",
            f"{library.name} comes with NVIDIA's driver, and was not found here",
            "install the driver on the machine that is to use a GPU; never ship its files",
            [_describe_importers(library)],
        )


def _check_wheel_folders_searched(closure: Closure) -> Iterator[Finding]:
    everything = (*closure.libraries, *closure.needed_roots)
    libraries = [library for library in everything if library.status == "wheel" and library.tried]
    if libraries:
        folders = dict.fromkeys(library.path.parent for library in libraries if library.path)
        yield diagnose(
            "only-in-wheels",
            "the loader does not look where the wheels put "
            + ", ".join(dict.fromkeys(library.name for library in libraries)),
            "load them by full path first, as 'ortbundle build' makes an app do",
            tuple(f"not searched: {folder}" for folder in folders),
            "put those folders on LD_LIBRARY_PATH (Linux) or PATH (Windows)",
        )


def _check_found_outside_wheels(closure: Closure) -> Iterator[Finding]:
    """Report the libraries found in a toolkit on this machine, which hides a missing wheel."""
    by_wheel: dict[str, list[Library]] = {}
    for library in closure.libraries:
        in_none = library.scope.sources and not library.source_file
        if library.status == "found" and library.requirement and in_none:
            by_wheel.setdefault(library.requirement, []).append(library)
    for requirement, libraries in by_wheel.items():
        yield diagnose(
            "not-from-a-wheel",
            f"a build would need {libraries[0].wheel_name} for "
            + ", ".join(library.name for library in libraries),
            Remedy(install=[requirement]),
            tuple(f"the loader takes {library.path}" for library in libraries),
        )


def _describe_importers(library: Library) -> str:
    importers = [f"{edge.library} ({edge.how})" for edge in library.needed_by]
    return f"needed by {join_first_few(importers)}"


def _find_required_msvc(importers: list[Binary]) -> tuple[int, int] | None:
    """The runtime must be at least as new as the newest tools that built one of its users."""
    versions = (b.linker_version for b in importers if not system.is_msvc_runtime(b.path.name))
    return max((v for v in versions if v and v[0] == _MSVC_LINKER), default=None)


def _suggest_msvc_fix(importers: list[Binary], bad_copy: Path | None = None) -> str:
    oldest = _find_required_msvc(importers)
    release = f" {format_version(oldest)} or newer" if oldest else ""
    url = msvc.installer_url(importers[0].machine)
    runtime = f"the Microsoft Visual C++ Redistributable{release} ({url})"
    # The installer updates only the system's copy, and a copy elsewhere loads ahead of that.
    if bad_copy and bad_copy.parent.name.lower() not in ("system32", "syswow64"):
        file = _format_path(bad_copy)
        return f"replace {file} with that file of {runtime}, and its other parts likewise"
    return f"install {runtime}, or ship its files (deps or verify checks a copy with --path)"


def _suggest_reinstall(file: PackageFile) -> Remedy:
    pin = f"{file.source.name}=={file.source.version}"
    return Remedy(install=[pin], options=["--force-reinstall", "--no-deps"])


def _format_path(path: Path) -> str:
    """Escape a path for a fix, in which a line break would begin another step."""
    return printable(str(path))


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False

"""The closure level: does every required edge end in the bundle, the system or the driver?"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle.backends.folder.startup_files import launcher_of, may_run
from ortbundle.binary import Binary
from ortbundle.binary.fingerprint import same_content
from ortbundle.bundle.integrity import VENDOR
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import nvidia, ort, providers, system
from ortbundle.checks.dependencies import check_dependencies
from ortbundle.checks.portability import unguarded_crash
from ortbundle.closure import Closure, Library, Scope, walk
from ortbundle.findings import Finding, diagnose, spelled
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.runtime.text import first_few, megabytes
from ortbundle.sources.uv_project import lasting


def closure_of(bundle: Bundle, provider: Binary, folders: tuple[Path, ...]) -> Closure:
    """Walk as the end user's loader would, with nothing of this machine but `folders`."""
    search = replace(bundle.search(folders), host=False)
    if bundle.layout is not PyInstallerLayout and provider.os == "linux":
        # Other freezers put the system's C++ library and the like wherever they please.
        copies = (binary.path for binary in bundle.binaries if system.is_system(binary.path.name))
        search = replace(search, loaded=(*search.loaded, *copies))
    theirs = {bundle.contents / path for row in bundle.manifest.providers for path in row.files}
    others = (binary for binary in bundle.binaries if binary.path in theirs)
    roots = [bundle.layout.as_loaded(bundle, b) for b in (provider, *bundle.runtimes, *others)]
    return walk(roots, Scope(search))


def no_provider(bundle: Bundle) -> Finding:
    astray = [
        f"{bundle.name(binary.path)} is not beside ONNX Runtime, which looks nowhere else"
        for binary in bundle.binaries
        if providers.of_file(binary.path.name, "toolkit")
    ]
    message = "the bundle has no usable onnxruntime_providers_cuda, so the app would run on the CPU"
    rebuild = "build it with ortbundle, from an environment that 'ortbundle doctor' passes"
    fix = rebuild if bundle.layout is PyInstallerLayout else VENDOR
    details = (*bundle.unreadable("providers_cuda"), *astray)
    return diagnose("no-cuda-provider", message, fix, details)


def cannot_start(bundle: Bundle) -> Iterator[Finding]:
    # The walk takes the launchers' folders for granted, and that holds only if each can start.
    lines, programs = [], bundle.programs if bundle.manifest.launcher_path else ()
    for launcher in (launcher_of(program.path) for program in programs):
        if not os.path.isfile(launcher):
            lines.append(f"{bundle.name(launcher)} is missing")
        elif not may_run(launcher):
            lines.append(f"{bundle.name(launcher)} is not executable")
    if lines:
        message = "a program finds the libraries only through its launcher, and has none that runs"
        yield diagnose("launcher-unusable", message, VENDOR, lines)
    if not bundle.runtimes:
        message = "the bundle has no usable ONNX Runtime"
        fix = "unpack or build the bundle again"
        yield diagnose("no-onnxruntime", message, fix, bundle.unreadable("onnxruntime"))
    if bundle.provider and not bundle.manifest.probe:
        yield from unguarded_crash(bundle.binaries)


def judge(
    bundle: Bundle, closure: Closure, reported: Mapping[str, Finding], waived: Collection[str]
) -> Iterator[Finding]:
    """`reported` are the findings that files have already, by their paths in lower case.

    What only such a file asks for is an effect of its fault, unless that is `waived`.
    """
    names = {path.rpartition("/")[2] for path in reported}
    accepted = (path for path, finding in reported.items() if finding.code in waived)
    at_fault = names - {path.rpartition("/")[2] for path in accepted}
    supplied = {entry.name for entry in bundle.manifest.left_out if entry.trimmed or entry.supplied}
    frozen = bundle.layout is PyInstallerLayout
    stranded: dict[str, Path] = {}
    rest = []
    for library in closure.libraries:
        copies = [b.path for b in bundle.binaries if b.path.name.lower() == library.name.lower()]
        importers = {edge.library.lower() for edge in library.needed_by}
        if library.name.lower() in names or importers <= at_fault:
            continue
        if library.status == "missing" and library.name in supplied:
            continue
        if library.status == "missing" and copies:
            stranded |= {library.name: copies[0]} if library.required else {}
            continue
        rest.append(library)
        if library.status == "found":
            yield from _provenance(bundle, library, copies)

    if stand_ins := [file.path for file in bundle.manifest.files if file.stand_in]:
        message = "these are not NVIDIA's libraries but stand-ins, which can only return an error"
        fix = "if the app loads one by its name, build or vendor with --keep NAME or --no-stand-ins"
        yield diagnose("stand-ins", message, fix, stand_ins)
    if stranded:
        yield diagnose(
            "not-on-search-path",
            f"the bundle has {', '.join(stranded)}, but not where the loader looks",
            "build with ortbundle installed, whose runtime hook loads each by its full path"
            if frozen
            else VENDOR,
            tuple(map(bundle.name, stranded.values())),
            "if the app loads them itself, as preload_dlls() does, verify with --path FOLDER",
        )
    for finding in check_dependencies(closure, only=rest):
        if finding.code == "library-missing" and not frozen:
            finding = spelled(finding, lambda remedy: lasting(replace(remedy, then=VENDOR)))
        # The notes are about this machine's driver and about parts that only some releases have.
        if finding.severity != "note":
            yield spelled(finding, lasting)


def lacked_by_app(
    bundle: Bundle, folders: tuple[Path, ...], reported: Collection[str]
) -> Iterator[Finding]:
    """Look at what the app's own binaries, such as custom operators, link of ONNX Runtime."""
    own = (binary for binary in bundle.binaries if not ort.is_own_file(binary.path.name))
    users = [binary for binary in own if any(ort.is_own_file(need.name) for need in binary.needs)]
    # A package may load a copy by its path first, which no walk can see.
    known = {binary.path.name.lower() for binary in bundle.binaries}
    known |= {path.rpartition("/")[2].lower() for path in reported}
    scope = Scope(replace(bundle.search(folders), host=False), by_name=False)
    lines = []
    for library in walk(users, scope).libraries if users else ():
        if not (ort.is_own_file(library.name) and library.required):
            continue
        if library.defect == "lacks-symbol":
            lines.append(f"{library.name}: {library.problem}")
        elif library.status == "missing" and library.name.lower() not in known:
            lines += [f"{edge.library} links {library.name}" for edge in library.needed_by]
    if lines:
        message = "binaries of the app need an ONNX Runtime that the bundle lacks"
        fix = "compile them against the release that the app ships"
        other = "if the app never loads them, add --waive not-vendored"
        yield diagnose("not-vendored", message, fix, first_few(lines), other, severity="error")


def _provenance(bundle: Bundle, library: Library, copies: list[Path]) -> Iterator[Finding]:
    path = library.path
    if path is None or not nvidia.is_toolkit_library(library.name):
        return
    if path.is_relative_to(bundle.top) and not path.resolve().is_relative_to(bundle.top):
        message = f"{bundle.name(path)} is a link to {path.resolve()}, outside the bundle"
        yield diagnose("loaded-from-outside", message, "put the file itself in the bundle")
    in_wheel_layout = (copy for copy in copies if "nvidia" in copy.relative_to(bundle.top).parts)
    for copy in in_wheel_layout:
        if not same_content(copy, path):
            yield diagnose(
                "library-shadowed",
                f"{bundle.name(path)} loads in place of {bundle.name(copy)}, and differs from it",
                "build with 'ortbundle build', which removes what leaks in from the build machine",
            )


def is_whole(bundle: Bundle, closure: Closure) -> bool:
    """Only what is loaded by name can be done without."""
    trimmed = {entry.name for entry in bundle.manifest.left_out if entry.trimmed}
    return not any(
        library.name not in trimmed or any(edge.how != "by-name" for edge in library.needed_by)
        for library in closure.libraries
        if library.is_lacking
    )


def unwanted(bundle: Bundle) -> Iterator[Finding]:
    if drivers := [b.path for b in bundle.binaries if system.is_driver(b.path.name)]:
        yield diagnose(
            "driver-bundled",
            "part of NVIDIA's driver is in the bundle, and works only with that one driver",
            "delete it; the end user's driver provides it",
            tuple(map(bundle.name, drivers)),
        )
    copies = defaultdict(list)
    for binary in bundle.binaries:
        if nvidia.is_toolkit_library(binary.path.name):
            copies[(binary.soname or binary.path.name).lower(), binary.size].append(binary.path)
    if doubled := {key: paths for key, paths in copies.items() if len(paths) > 1}:
        wasted = sum(size * (len(paths) - 1) for (_, size), paths in doubled.items())
        yield diagnose(
            "duplicate-library",
            f"{megabytes(wasted)} of libraries are in the bundle more than once",
            "build with 'ortbundle build', and copy the result with a tool that keeps links",
            tuple(", ".join(map(bundle.name, paths)) for paths in doubled.values()),
        )

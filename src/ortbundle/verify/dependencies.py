"""The closure level: does every required edge end in the bundle, the system or the driver?"""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.stored import list_folder
from ortbundle._app.common.text import first_few, format_megabytes
from ortbundle.bundle.files import get_launcher_path, is_executable
from ortbundle.bundle.gpu_packs import PackBundle
from ortbundle.bundle.integrity import RUN_VENDOR
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import consumers, nvidia, ort, providers, system
from ortbundle.diagnostics.findings import Finding, diagnose, format_remedies
from ortbundle.env.uv_project import format_lasting_remedy
from ortbundle.native.binary import Binary, Need
from ortbundle.native.binary.fingerprint import same_content
from ortbundle.native.closure import Closure, Library, Scope, walk
from ortbundle.native.closure.model import FAILING
from ortbundle.plan.checks import msvc
from ortbundle.plan.checks.app_binaries import check_app_binaries
from ortbundle.plan.checks.dependencies import check_dependencies
from ortbundle.plan.checks.portability import check_crash_without_driver
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.verify.certain_imports import CertainImports
from ortbundle.verify.dll_search import check_dll_search


def walk_bundle(bundle: Bundle, provider: Binary, folders: tuple[Path, ...]) -> Closure:
    """Walk as the end user's loader would, with nothing of this machine but `folders`."""
    search = replace(bundle.search(folders), host=False)
    if not bundle.is_built and provider.os == "linux":
        # Other freezers put the system's C++ library and the like wherever they please.
        copies = (binary.path for binary in bundle.binaries if system.is_system(binary.path.name))
        search = replace(search, loaded=(*search.loaded, *copies))
    provider_files = {
        bundle.contents / path for row in bundle.manifest.providers for path in row.files
    }
    provider_files |= {
        bundle.contents / file.path
        for file in bundle.manifest.files
        if _is_opened_for_cuda(posixpath.basename(file.path))
    } - {provider.path}
    others = (binary for binary in bundle.binaries if binary.path in provider_files)
    roots = [
        bundle.layout.add_inherited_rpath(bundle, b) for b in (provider, *bundle.runtimes, *others)
    ]
    return walk([*roots, *_list_consumer_roots(bundle)], Scope(search))


def _is_opened_for_cuda(name: str) -> bool:
    """Each copy of ONNX Runtime opens a CUDA provider of its own, and GenAI its part for CUDA."""
    is_part = consumers.is_gpu_part(name) and not ort.is_own_file(name)
    return is_part or providers.CUDA.is_file(name)


def _list_consumer_roots(bundle: Bundle) -> Iterator[Binary]:
    """Yield each binary that opens vendored libraries by name, with only those as its needs."""
    app = bundle.app if isinstance(bundle, PackBundle) else bundle
    vendored = {posixpath.basename(file.path).lower() for file in bundle.manifest.files}
    for user in bundle.manifest.consumers:
        needs = tuple(Need(name, "by-name") for name in user.opens if name.lower() in vendored)
        for binary in app.binaries if needs else ():
            if (row := consumers.find_by_file(binary.path.name)) and row.package == user.package:
                yield replace(app.layout.add_inherited_rpath(app, binary), needs=needs)


def report_missing_provider(bundle: Bundle) -> Finding:
    misplaced = [
        f"{bundle.name(binary.path)} is not beside ONNX Runtime, which looks nowhere else"
        for binary in bundle.binaries
        if providers.find_by_file(binary.path.name, "toolkit")
    ]
    message = "the bundle has no usable onnxruntime_providers_cuda, so the app would run on the CPU"
    rebuild = "build it with 'ortbundle build', which says what the app lacks for CUDA"
    fix = rebuild if bundle.is_built else RUN_VENDOR
    details = (*bundle.unreadable("providers_cuda"), *misplaced)
    return diagnose("no-cuda-provider", message, fix, details)


def check_can_start(bundle: Bundle) -> Iterator[Finding]:
    # The closure assumes the search path that the launchers set, so each launcher must be usable.
    lines, programs = [], bundle.programs if bundle.manifest.launcher_path else ()
    for launcher in (get_launcher_path(program.path) for program in programs):
        if not os.path.isfile(launcher):
            lines.append(f"{bundle.name(launcher)} is missing")
        elif not is_executable(launcher):
            lines.append(f"{bundle.name(launcher)} is not executable")
    if lines:
        message = "a program finds the libraries only through its launcher, and has none that runs"
        yield diagnose("launcher-unusable", message, RUN_VENDOR, lines)
    if not bundle.runtimes:
        message = "the bundle has no usable ONNX Runtime"
        fix = "unpack or build the bundle again"
        yield diagnose("no-onnxruntime", message, fix, bundle.unreadable("onnxruntime"))
    if bundle.provider and not bundle.manifest.probe:
        yield from check_crash_without_driver(bundle.binaries)


def check_closure(
    bundle: Bundle, closure: Closure, reported: Mapping[str, Finding], waived: Collection[str]
) -> Iterator[Finding]:
    """Report the libraries of the closure that are missing, unusable or in the wrong place.

    `reported` maps the lower-case paths of damaged files to their findings. A library that only
    such files need is not reported again, unless their finding is `waived`.
    """
    names = {path.rpartition("/")[2] for path in reported}
    accepted = (path for path, finding in reported.items() if finding.code in waived)
    at_fault = names - {path.rpartition("/")[2] for path in accepted}
    supplied = {entry.name for entry in bundle.manifest.left_out if entry.trimmed or entry.supplied}
    unreachable: dict[str, Path] = {}
    rest = []
    for library in closure.libraries:
        copies = [b.path for b in bundle.binaries if b.path.name.lower() == library.name.lower()]
        importers = {edge.library.lower() for edge in library.needed_by}
        if library.name.lower() in names or importers <= at_fault:
            continue
        if library.status == "missing" and library.name in supplied:
            continue
        if library.status == "missing" and copies:
            if library.required:
                unreachable[library.name] = copies[0]
            continue
        rest.append(library)
        if library.status == "found":
            yield from _check_library_origin(bundle, library, copies)

    if stand_ins := [file.path for file in bundle.manifest.files if file.stand_in]:
        message = "these are not NVIDIA's libraries but stand-ins, which can only return an error"
        fix = "if the app loads one by its name, build or vendor with --keep NAME or --no-stand-ins"
        yield diagnose("stand-ins", message, fix, stand_ins)
    if unreachable:
        yield diagnose(
            "not-on-search-path",
            f"the bundle has {', '.join(unreachable)}, but not where the loader looks",
            "build with ortbundle installed, whose runtime hook loads each by its full path"
            if bundle.is_built
            else RUN_VENDOR,
            tuple(map(bundle.name, unreachable.values())),
            "if the app loads them itself, as preload_dlls() does, verify with --path FOLDER",
        )
    for finding in check_dependencies(closure, only=rest):
        if finding.code == "library-missing" and not bundle.is_built:
            finding = format_remedies(
                finding, lambda remedy: format_lasting_remedy(replace(remedy, then=RUN_VENDOR))
            )
        # Skip the notes, which are about this machine's driver and about optional parts of cuDNN.
        if finding.severity != "note":
            yield format_remedies(finding, format_lasting_remedy)


def check_links_to_onnxruntime(
    bundle: Bundle, folders: tuple[Path, ...], reported: Collection[str]
) -> Iterator[Finding]:
    """Check that the app's binaries, such as custom operators, find the ONNX Runtime they link."""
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


def check_rest_of_app(
    bundle: Bundle, closure: Closure, folders: tuple[Path, ...], reported: Collection[str]
) -> Iterator[Finding]:
    """Check the binaries outside ONNX Runtime's `closure`. `reported` are the damaged files."""
    platform = closure.roots[0].os, closure.roots[0].machine
    binaries = {bundle.name(b.path): b for b in bundle.binaries if (b.os, b.machine) == platform}
    known = [library.name for library in closure.libraries if library.status in FAILING]
    known += [entry.name for entry in bundle.manifest.left_out if entry.trimmed or entry.supplied]
    known += [path.rpartition("/")[2] for path in reported]
    known += [name for folder in folders for name in list_folder(folder)]
    # The closure covers the vendored files, and ONNX Runtime's other providers are optional.
    skipped = {file.path for file in bundle.manifest.files}
    skipped |= {path for path, b in binaries.items() if ort.is_own_file(b.path.name)}
    binaries_to_check = {
        path: replace(binary, needs=()) if path in skipped else binary
        for path, binary in binaries.items()
    }
    frozen = bundle.layout is PyInstallerLayout
    names = {name.lower() for name in known}
    portable, imported = bundle.is_portable, set()
    # Where the app can be started, the import check does this for real.
    if portable and platform[0] == "windows" and not bundle.runs_here:
        certain = CertainImports(bundle)
        imported = certain.extensions
        yield from certain.check()
    yield from check_app_binaries(
        bundle.contents,
        binaries_to_check,
        names,
        frozen=frozen,
        portable=portable,
        imported=imported,
    )
    if portable and platform[0] == "windows":
        yield from check_dll_search(bundle, binaries_to_check, folders, names, imported)
    if bundle.is_built:
        yield from msvc.check_copies(binaries)


def _check_library_origin(
    bundle: Bundle, library: Library, copies: list[Path]
) -> Iterator[Finding]:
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


def is_complete(bundle: Bundle, closure: Closure) -> bool:
    """Say whether every required library is there, except trimmed ones that are loaded by name."""
    trimmed = {entry.name for entry in bundle.manifest.left_out if entry.trimmed}
    return not any(
        library.name not in trimmed or any(edge.how != "by-name" for edge in library.needed_by)
        for library in closure.libraries
        if library.is_lacking
    )


def check_unwanted_libraries(bundle: Bundle) -> Iterator[Finding]:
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
    if duplicates := {key: paths for key, paths in copies.items() if len(paths) > 1}:
        wasted = sum(size * (len(paths) - 1) for (_, size), paths in duplicates.items())
        yield diagnose(
            "duplicate-library",
            f"{format_megabytes(wasted)} of libraries are in the bundle more than once",
            "build with 'ortbundle build', and copy the result with a tool that keeps links",
            tuple(", ".join(map(bundle.name, paths)) for paths in duplicates.values()),
        )

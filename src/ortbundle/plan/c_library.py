"""ONNX Runtime's C library, for an app with a binary that links it or opens it by name."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ortbundle._app.common.manifest import AT_START
from ortbundle.catalog import consumers, nvidia, ort
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource, Wheel
from ortbundle.native.binary import Binary
from ortbundle.native.binary.strings import find_library_names
from ortbundle.plan.model import Plan, Reader
from ortbundle.plan.vendoring import plan_file


def add_c_library(
    plan: Plan, environment: Environment, collected: Mapping[str, Path], read: Reader
) -> Plan:
    """Add the C library if a binary of the app links it or opens it by name.

    A linked one is loaded by its path at the start, since no search would find it: the wheel lacks
    the file that its soname names, and Windows has an old one in System32.
    """
    paths = (path for path in environment.native_files if ort.is_c_library(path.name))
    library = next(filter(None, map(read, paths)), None)
    if library is None or environment.python_module is None:
        return plan
    source, name = library.path, (library.soname or library.path.name).lower()
    others = {place: path for place, path in collected.items() if path.parent != source.parent}
    plug_in_files = {
        path for provider in plan.providers if provider.module for path in provider.files
    }
    others |= {file.path: file.source for file in plan.files if file.path in plug_in_files}
    if any(PurePosixPath(place).name.lower() == name for place in others):
        return plan
    binaries = list(filter(None, map(read, others.values())))
    place, wheel = (
        f"onnxruntime/capi/{source.name}",
        next(iter(environment.onnxruntime_wheels), None),
    )
    user = next((b for b in binaries if any(need.name.lower() == name for need in b.needs)), None)
    if user is None:
        opener = _find_opener(binaries, environment.sources)
        if opener is None or any(file.path == place for file in plan.files):
            return plan
        reason = f"loaded by name by {opener.path.name}"
        file = plan_file(source, place, wheel, reason, required=False)
        return replace(plan, files=(*plan.files, file))
    reason = f"linked by {user.path.name}"
    files = [file for file in plan.files if file.path != place]
    # The C library of 1.27 links the CUDA runtime.
    links_cuda = any(nvidia.is_toolkit_library(need.name) for need in library.needs)
    early = [AT_START] if links_cuda else []
    return replace(
        plan,
        files=(*files, plan_file(source, place, wheel, reason, required=False)),
        load_at_start=(*plan.load_at_start, place),
        activate_before=tuple(dict.fromkeys((*plan.activate_before, *early))),
    )


def _find_opener(binaries: list[Binary], sources: Sources) -> Binary | None:
    """Return a binary that opens the library by name, as onnxruntime-genai's does."""
    for binary in binaries:
        row, owner = consumers.find_by_file(binary.path.name), sources.owner(binary.path)
        if row and any(map(ort.is_c_library, row.beside)):
            return binary
        # Searching a binary's strings is slow, so do it only in packages built on ONNX Runtime.
        depends = owner is not None and _requires_onnxruntime(owner.source)
        if depends and any(map(ort.is_c_library, find_library_names(binary))):
            return binary
    return None


def _requires_onnxruntime(source: LibrarySource) -> bool:
    lines = source.read("METADATA") if isinstance(source, Wheel) else ""
    return "requires-dist: onnxruntime" in lines.lower()

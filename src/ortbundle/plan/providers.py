"""Add to a plan the providers other than CUDA: each with its files, and what those need."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortbundle.binary import Binary, UnreadableBinary, read
from ortbundle.catalog import nvidia, ort, providers, system
from ortbundle.checks.providers import check_providers_serve, support
from ortbundle.closure import Library, source_closure
from ortbundle.findings import Fault, Finding, diagnose
from ortbundle.plan.model import Plan
from ortbundle.plan.vendoring import dependencies_first, lacks_a_source, planned, reason_for
from ortbundle.remedies import Remedy
from ortbundle.runtime.manifest import SUPPLIED_BY_END_USER, LeftOut, Link, Provider
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment, PlugIn
from ortbundle.sources.source import Wheel, normalised


class Installed(NamedTuple):
    row: providers.Provider
    wheel: Wheel | None
    #: Its own libraries, by their places.
    libraries: dict[str, Path]
    module: str = ""


def chosen(environment: Environment, settings: Settings) -> list[Installed]:
    """Return those that ship. An app with GPU packs leaves its plug-ins to them."""
    wheel, found = next(iter(environment.flavours), None), []
    for row in environment.linked_providers:
        name, capi = row.file(windows=True), environment.capi or Path()
        copies = [path for path in environment.native_files if row.is_file(path.name)]
        copies += [file.path for file in environment.sources.listing(name) if not wheel]
        found.append(Installed(row, wheel, {f"onnxruntime/capi/{name}": [*copies, capi / name][0]}))
    for plug_in in environment.plug_ins if settings.cuda or not settings.gpu_pack else ():
        if not any(_is_called(plug_in, name) for name in settings.skip_provider):
            libraries = {str(file.place): file.path for file in plug_in.wheel.libraries}
            found.append(Installed(plug_in.provider, plug_in.wheel, libraries, plug_in.module))
    return found


def with_providers(plan: Plan, environment: Environment, installed: Sequence[Installed]) -> Plan:
    plan = plan.judged(*_mistakes(environment, installed, plan.settings))
    rows = [providers.CPU, *[providers.CUDA] * (plan.target.cuda is not None)]
    entries = {row: Provider(row.title, row.name, row.runs_on) for row in rows}
    for each in installed:
        plan, entries[each.row] = _with_one(plan, environment, each)
    shipped = [each.wheel for each in installed]
    others = (p.wheel.libraries for p in environment.plug_ins if p.wheel not in shipped)
    left_out = (LeftOut(f.name, f"the app is without {f.source.name}") for o in others for f in o)
    plan = replace(
        plan,
        providers=tuple(entries[row] for row in sorted(entries, key=providers.rank)),
        left_out=(*plan.left_out, *left_out),
    )
    if plan.target.cuda is not None or plan.settings.gpu_pack:
        return plan
    targets = plan.settings.gpu, plan.settings.min_driver, plan.target.os
    return plan.judged(*check_providers_serve(plan.providers, *targets))


def _with_one(plan: Plan, environment: Environment, one: Installed) -> tuple[Plan, Provider]:
    """All of its libraries stay, as nobody knows which of them it opens by name."""
    row, reason = one.row, f"part of {one.row.title}"
    roots = [_read(path, one) for path in one.libraries.values()]
    files = [planned(s, p, one.wheel, reason, True, False) for p, s in one.libraries.items()]
    # A plug-in may link ONNX Runtime's C library, which the planner adds for all that do.
    closure = source_closure(roots, environment.sources)
    needed = [library for library in closure.libraries if not ort.is_runtime(library.name)]
    for library in needed:
        if library.status == "wheel" and (file := library.source_file):
            why = reason_for(library), library.required
            files.append(planned(file.path, str(file.place), file.source, *why, False))
    lacking = [lib for lib in needed if lacks_a_source(lib) and not system.is_python_dll(lib.name)]
    binaries = {file.path: read(file.source) for file in files}
    order = _load_order(row, binaries, len(roots))

    known = {file.path for file in plan.files}
    new = (replace(f, preload=f.path in order) for f in files if f.path not in known)
    supplied = (LeftOut(library.name, SUPPLIED_BY_END_USER, supplied=True) for library in lacking)
    plan = replace(
        plan.judged(*_not_installed(row, lacking)),
        files=(*plan.files, *new),
        links=(*plan.links, *_links({place: binaries[place] for place in one.libraries})),
        left_out=(*plan.left_out, *supplied),
    )
    cuda = nvidia.stack_of(*(file.name for file in files)).cuda or 0
    gpus = support(row, cuda, plan.target.os)
    driver = min((gpu.driver for gpu in gpus if gpu.driver), default="")
    entry = Provider(row.title, row.name, row.runs_on, tuple(binaries), order, one.module)
    return plan, entry._replace(cuda=cuda, oldest_driver=driver, gpus=gpus, licence=row.licence)


def _read(path: Path, one: Installed) -> Binary:
    try:
        return read(path)
    except UnreadableBinary as error:
        message = f"a file of {one.wheel or one.row.title} is gone or damaged"
        fix: Remedy | str = f"copy {path.name} from the same release, or name that with --from DIR"
        if wheel := one.wheel:
            fix = Remedy([wheel.name], [f"{wheel.name}=={wheel.version}"])
        raise Fault(diagnose("wheel-damaged", message, fix, [str(error)])) from None


def _load_order(row: providers.Provider, binaries: dict[str, Binary], own: int) -> tuple[str, ...]:
    """Return what must be in the process for the bundle's copy to win. The first `own` are its.

    The provider itself is ONNX Runtime's to load. Another may link the driver, which can be absent.
    """
    places = {(b.soname or b.path.name).lower(): place for place, b in binaries.items()}
    named = {name: binaries[place] for name, place in places.items()}
    wanted = {need.name.lower() for binary in binaries.values() for need in binary.needs}
    wanted |= {*list(places)[own:], *(name for name in places if providers.of_file(name, "linked"))}
    names = (*row.opens, *filter(wanted.__contains__, dependencies_first(named)))
    return tuple(places[name] for name in dict.fromkeys(names) if name in places)


def _links(own: dict[str, Binary]) -> Iterator[Link]:
    """A wheel cannot hold links, and a package that makes them as it is imported must not."""
    targets = {}
    for place, binary in own.items():
        folder, name = posixpath.split(place)
        if binary.soname and name.startswith(f"{binary.soname}."):
            for alias in (binary.soname, re.sub(r"\.so\..*", ".so", name)):
                targets[posixpath.join(folder, alias)] = place
    # Most wheels have a copy where the link was.
    return (Link(path, target) for path, target in targets.items() if path not in own)


def _not_installed(row: providers.Provider, lacking: Sequence[Library]) -> Iterator[Finding]:
    lines = {library: f"{library.name} is {reason_for(library)}" for library in lacking}
    if known := [library for library in lacking if library.requirement]:
        message = f"{row.title} needs NVIDIA wheels that are not installed"
        fix = Remedy(install=sorted({library.requirement or "" for library in known}))
        yield diagnose("wheels-missing", message, fix, [lines[library] for library in known])
    if rest := [line for library, line in lines.items() if not library.requirement]:
        message = f"{row.title} needs a library that no known wheel has"
        other = "if it comes with the end user's driver, add --waive no-wheel-known"
        yield diagnose("no-wheel-known", message, "name its folder with --from DIR", rest, other)


def _mistakes(
    environment: Environment, installed: Sequence[Installed], settings: Settings
) -> Iterator[Finding]:
    for module in sorted({each.module for each in installed if each.module}):
        wheels = [each.wheel for each in installed if each.wheel and each.module == module]
        if len(wheels) > 1:
            message = f"{' and '.join(map(str, wheels))} are installed over each other"
            fix = Remedy([wheel.name for wheel in wheels], [wheels[-1].name])
            yield diagnose("mixed-onnxruntime", message, fix)
    names = ", ".join(plug_in.provider.key for plug_in in environment.plug_ins) or "none"
    for name in settings.skip_provider:
        if not any(_is_called(plug_in, name) for plug_in in environment.plug_ins):
            message = f"the setting skip-provider has {name!r}, which is no plug-in here"
            yield diagnose("keep-matches-nothing", message, f"those installed are: {names}")


def _is_called(plug_in: PlugIn, name: str) -> bool:
    row = plug_in.provider
    return normalised(name) in (plug_in.wheel.name, row.key, row.title.lower())

"""Add to a plan the providers other than CUDA: each with its files, and what those need."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.manifest import SUPPLIED_BY_END_USER, LeftOut, Link, Provider
from ortbundle.catalog import nvidia, ort, providers, system
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.environment import Environment, PlugIn
from ortbundle.env.source import SourceFile, Wheel, normalise_name
from ortbundle.native.binary import Binary, UnreadableBinary, read
from ortbundle.native.closure import Library, source_closure
from ortbundle.plan.checks.providers import (
    check_plug_in_release,
    check_providers_serve,
    compute_support,
)
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.model import Plan, Role
from ortbundle.plan.vendoring import (
    describe_reason,
    lacks_a_source,
    plan_file,
    sort_dependencies_first,
)


class Installed(NamedTuple):
    row: providers.Provider
    wheel: Wheel | None
    #: Its own libraries, by their places.
    libraries: dict[str, Path]
    module: str = ""


def select_providers(
    environment: Environment, settings: Settings, role: Role = Role.WHOLE_APP
) -> list[Installed]:
    """Return those that ship. An app with GPU packs leaves its plug-ins to them."""
    wheel, found = next(iter(environment.onnxruntime_wheels), None), []
    for row in environment.linked_providers:
        name, capi = row.file(windows=True), environment.capi or Path()
        copies = [path for path in environment.native_files if row.is_file(path.name)]
        copies += [file.path for file in environment.sources.listing(name) if not wheel]
        found.append(Installed(row, wheel, {f"onnxruntime/capi/{name}": [*copies, capi / name][0]}))
    for plug_in in () if role is Role.APP_WITH_PACKS else environment.plug_ins:
        if not any(_matches_name(plug_in, name) for name in settings.skip_provider):
            libraries = {str(file.place): file.path for file in plug_in.wheel.libraries}
            found.append(Installed(plug_in.provider, plug_in.wheel, libraries, plug_in.module))
    return found


def add_providers(
    plan: Plan, environment: Environment, installed: Sequence[Installed], wanted: WantedGpus
) -> Plan:
    plan = plan.with_findings(*_check_installed(environment, installed, plan.settings))
    rows = [providers.CPU] if plan.stack.cuda is None else [providers.CPU, providers.CUDA]
    entries = {row: Provider(row.title, row.name, row.runs_on) for row in rows}
    for provider in installed:
        plan, entries[provider.row] = _add_provider(plan, environment, provider)
    shipped = [provider.wheel for provider in installed]
    others = (p.wheel.libraries for p in environment.plug_ins if p.wheel not in shipped)
    left_out = (LeftOut(f.name, f"the app is without {f.source.name}") for o in others for f in o)
    plan = replace(
        plan,
        providers=tuple(entries[row] for row in sorted(entries, key=providers.rank)),
        left_out=(*plan.left_out, *left_out),
    )
    if plan.stack.cuda is not None or plan.role is not Role.WHOLE_APP:
        return plan
    return plan.with_findings(*check_providers_serve(plan.providers, wanted))


def _add_provider(
    plan: Plan, environment: Environment, installed: Installed
) -> tuple[Plan, Provider]:
    """Add a provider with all of its libraries, as it may open any of them by name."""
    row, reason = installed.row, f"part of {installed.row.title}"
    roots = [_read_library(path, installed) for path in installed.libraries.values()]
    files = [
        plan_file(path, place, installed.wheel, reason, required=True)
        for place, path in installed.libraries.items()
    ]
    # A plug-in may link ONNX Runtime's C library, which the planner adds for all that do.
    closure = source_closure(roots, environment.sources)
    needed = [library for library in closure.libraries if not ort.is_runtime(library.name)]
    for library in needed:
        if library.status == "wheel" and isinstance(file := library.source_file, SourceFile):
            place, why = str(file.place), describe_reason(library)
            files.append(plan_file(file.path, place, file.source, why, required=library.required))
    lacking = [lib for lib in needed if lacks_a_source(lib) and not system.is_python_dll(lib.name)]
    binaries = {file.path: read(file.source) for file in files}
    order = _compute_load_order(row, binaries, len(roots))

    known = {file.path for file in plan.files}
    new = (replace(f, preload=f.path in order) for f in files if f.path not in known)
    supplied = (LeftOut(library.name, SUPPLIED_BY_END_USER, supplied=True) for library in lacking)
    plan = replace(
        plan.with_findings(*_report_missing_libraries(row, lacking)),
        files=(*plan.files, *new),
        links=(
            *plan.links,
            *_link_sonames({place: binaries[place] for place in installed.libraries}),
        ),
        left_out=(*plan.left_out, *supplied),
    )
    cuda = nvidia.detect_stack(*(file.name for file in files)).cuda or 0
    gpus = compute_support(row, cuda, plan.target.os)
    driver = min((gpu.driver for gpu in gpus if gpu.driver), default="")
    entry = Provider(row.title, row.name, row.runs_on, tuple(binaries), order, installed.module)
    return plan, entry._replace(cuda=cuda, oldest_driver=driver, gpus=gpus, licence=row.licence)


def _read_library(path: Path, installed: Installed) -> Binary:
    try:
        return read(path)
    except UnreadableBinary as error:
        message = f"a file of {installed.wheel or installed.row.title} is gone or damaged"
        fix: Remedy | str = f"copy {path.name} from the same release, or name that with --from DIR"
        if wheel := installed.wheel:
            fix = Remedy([wheel.name], [f"{wheel.name}=={wheel.version}"])
        raise Fault(diagnose("wheel-damaged", message, fix, [str(error)])) from None


def _compute_load_order(
    row: providers.Provider, binaries: dict[str, Binary], own: int
) -> tuple[str, ...]:
    """Return the libraries to preload so that the bundle's copies win.

    The first `own` of `binaries` are the provider's. Of those, only the ones that are linked or
    known to be opened are preloaded: ONNX Runtime loads the provider itself, and another one may
    link the driver, which can be absent.
    """
    places = {(b.soname or b.path.name).lower(): place for place, b in binaries.items()}
    named = {name: binaries[place] for name, place in places.items()}
    wanted = {need.name.lower() for binary in binaries.values() for need in binary.needs}
    wanted |= {
        *list(places)[own:],
        *(name for name in places if providers.find_by_file(name, "linked")),
    }
    names = (*row.opens, *filter(wanted.__contains__, sort_dependencies_first(named)))
    return tuple(places[name] for name in dict.fromkeys(names) if name in places)


def _link_sonames(own: dict[str, Binary]) -> Iterator[Link]:
    """Make the soname links that a wheel cannot hold, so that its import need not write them."""
    targets = {}
    for place, binary in own.items():
        folder, name = posixpath.split(place)
        if binary.soname and name.startswith(f"{binary.soname}."):
            for alias in (binary.soname, re.sub(r"\.so\..*", ".so", name)):
                targets[posixpath.join(folder, alias)] = place
    # Most wheels have a copy where the link was.
    return (Link(path, target) for path, target in targets.items() if path not in own)


def _report_missing_libraries(
    row: providers.Provider, lacking: Sequence[Library]
) -> Iterator[Finding]:
    lines = {library: f"{library.name} is {describe_reason(library)}" for library in lacking}
    if known := [library for library in lacking if library.requirement]:
        message = f"{row.title} needs NVIDIA wheels that are not installed"
        fix = Remedy(install=sorted({library.requirement or "" for library in known}))
        yield diagnose("wheels-missing", message, fix, [lines[library] for library in known])
    if rest := [line for library, line in lines.items() if not library.requirement]:
        message = f"{row.title} needs a library that no known wheel has"
        other = "if it comes with the end user's driver, add --waive no-wheel-known"
        yield diagnose("no-wheel-known", message, "name its folder with --from DIR", rest, other)


def _check_installed(
    environment: Environment, installed: Sequence[Installed], settings: Settings
) -> Iterator[Finding]:
    for module in sorted({provider.module for provider in installed if provider.module}):
        wheels = [
            provider.wheel for provider in installed if provider.wheel and provider.module == module
        ]
        if len(wheels) > 1:
            message = f"{' and '.join(map(str, wheels))} are installed over each other"
            fix = Remedy([wheel.name for wheel in wheels], [wheels[-1].name])
            yield diagnose("mixed-onnxruntime", message, fix)
    for provider in installed:
        if provider.module and provider.wheel and environment.onnxruntime_wheels:
            yield from check_plug_in_release(
                provider.row, provider.wheel, environment.onnxruntime_wheels[0]
            )
    names = ", ".join(plug_in.provider.key for plug_in in environment.plug_ins) or "none"
    for name in settings.skip_provider:
        if not any(_matches_name(plug_in, name) for plug_in in environment.plug_ins):
            message = f"the setting skip-provider has {name!r}, which is not an installed plug-in"
            yield diagnose("keep-matches-nothing", message, f"those installed are: {names}")


def _matches_name(plug_in: PlugIn, name: str) -> bool:
    row = plug_in.provider
    return normalise_name(name) in (plug_in.wheel.name, row.key, row.title.lower())

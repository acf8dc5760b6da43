"""The layout under plain `pyinstaller`, where a hook can add files and remove none.

PyInstaller keeps the first entry for each place in the bundle, and a hook's entries come before
those that its analysis finds. So to keep a file out, the right one is put in its place.
"""

import site
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from ortbundle._app.common.manifest import LeftOut, Link
from ortbundle.build.collect.pyinstaller import internals
from ortbundle.catalog import ort, providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.index import Sources
from ortbundle.native.binary import read
from ortbundle.plan import msvc
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Collected, Plan, PlannedFile


class HookLayout(Layout):
    def __init__(self, hook_api: Any, sources: Sources) -> None:
        """The binaries are not collected yet, so take the spec's and each imported wheel's."""
        self._analysis, self._graph = hook_api.analysis, hook_api.module_graph
        found = _index_by_place(self._analysis.binaries)
        for wheel in sources.wheels:
            tops = {file.relative.parts[0].partition(".")[0] for file in wheel.libraries}
            if any(internals.is_imported(self._graph, top) for top in tops):
                found |= {str(file.relative): file.path for file in wheel.libraries}
        super().__init__(found)
        places = (*found, *_index_by_place(self._analysis.datas))
        self.fixed = frozenset(PurePath(place).name for place in places)

    def place(self, plan: Plan) -> Plan:
        # The analysis copies to the top of the bundle what it finds outside site-packages: a
        # toolkit's library, or a wheel's that is on PYTHONPATH or behind one of uv's links.
        at_risk = [file for file in plan.files if file.preload]
        if _are_in_site_packages(at_risk):
            at_risk = list(filter(_has_other_copy_on_host, at_risk))
        if plan.target.os == "linux":
            plan = replace(plan, links=(*plan.links, *(Link(f.name, f.path) for f in at_risk)))
        elif at_risk:
            plan = _move_to_top(plan)
        # Each collected package that has its own Visual C++ runtime gets the chosen one there.
        copies = {
            path: source
            for path, source in msvc.find_copies_in_wheels(plan.sources).items()
            if "/" in path and internals.is_imported(self._graph, path.partition("/")[0])
        }
        added, msvc_findings = msvc.plan_replacements(plan, copies)
        problems = describe_other_runtimes(plan, self._analysis.binaries + self._analysis.datas)
        warnings = (finding for finding in msvc_findings if finding.severity == "warning")
        return replace(
            plan,
            left_out=tuple(_confirm_left_out(plan)),
            # They stay out of the manifest, since another hook may have taken the place first.
            kept=tuple(Collected(file.path, file.source, "binary") for file in added),
            findings=(*plan.findings, *warnings, *_report_hook_limits(problems)),
        )


def describe_other_runtimes(plan: Plan, entries: Iterable[internals.Entry]) -> list[str]:
    """Describe the parts of another runtime among a spec's own entries, which precede a hook's."""
    _, findings = msvc.plan_replacements(plan, _index_by_place(entries))
    details = (detail for finding in findings for detail in finding.details)
    return [f"the spec collects another Visual C++ runtime: {detail}" for detail in details]


def _index_by_place(entries: Iterable[internals.Entry]) -> dict[str, Path]:
    return {PurePath(entry[0]).as_posix(): Path(entry[1]) for entry in entries}


def _move_to_top(plan: Plan) -> Plan:
    """Move NVIDIA's DLLs to the top of the bundle, because Windows has no links.

    DLLs inside another package stay, as that package's own hook collects them.
    """
    moved = {f.path: f.name for f in plan.files if f.preload and f.path.startswith("nvidia/")}
    files = tuple(replace(file, path=moved.get(file.path, file.path)) for file in plan.files)
    return replace(plan.with_paths(moved), files=files)


def _has_other_copy_on_host(file: PlannedFile) -> bool:
    found = internals.resolve_library(file.name)
    return found is not None and not found.samefile(file.source)


def _are_in_site_packages(files: list[PlannedFile]) -> bool:
    sites = [Path(p).resolve() for p in (*site.getsitepackages(), site.getusersitepackages())]
    return all(any(f.source.resolve().is_relative_to(s) for s in sites) for f in files)


def _confirm_left_out(plan: Plan) -> Iterator[LeftOut]:
    """Yield the left-out libraries that stay out under a hook.

    Other hooks collect ONNX Runtime's own files, and the analysis may find what those link.
    """
    for entry in plan.left_out:
        provider = providers.find_by_file(entry.name, "optional")
        needs = read(plan.provider.source.with_name(entry.name)).needs if provider else ()
        own = (need.name for need in needs if provider and provider.needs(need.name))
        if not (ort.is_c_library(entry.name) or any(map(internals.resolve_library, own))):
            yield entry


def _report_hook_limits(problems: list[str]) -> Iterator[Finding]:
    if internals.upx_available():
        problems.append("if the spec has upx=True, UPX will damage NVIDIA's libraries")
    if problems:
        message = "PyInstaller may put the wrong files in this bundle, and a hook cannot stop it"
        fix = "build with: ortbundle build SPEC"
        yield diagnose("needs-ortbundle-build", message, fix, problems)

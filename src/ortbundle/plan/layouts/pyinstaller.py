"""A PyInstaller bundle: the wheels' layout, and which of the collected files stay beside it."""

import posixpath
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path

from ortbundle._app.common.manifest import NAME, PROBE, LeftOut, Link, Manifest
from ortbundle.catalog import consumers, nvidia, providers, system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary.fingerprint import same_content
from ortbundle.native.loader import SearchContext
from ortbundle.plan import cxx_runtime, msvc
from ortbundle.plan.consumers import is_spare
from ortbundle.plan.layouts.base import Folder, Layout
from ortbundle.plan.model import Collected, Plan, Reader
from ortbundle.plan.naming import matches_patterns


class _Drop(Enum):
    """Why a file is not to be collected as it is."""

    PLANNED = "the plan has it there"
    DUPLICATE = "a second copy"
    FOREIGN = "the wheel's copy ships instead"
    REPLACED = "a stand-in ships instead"
    DRIVER = "part of the NVIDIA driver, which the end user has"
    LEAKED = "from this machine, and nothing in the bundle links it"
    UNUSED = "nothing uses it"
    CXX_RUNTIME = "the customer's own is new enough, and their graphics drivers may need it"


_SUPPLIED_BY_PLAN = (_Drop.PLANNED, _Drop.DUPLICATE, _Drop.FOREIGN, _Drop.REPLACED)
#: The reasons that the manifest records.
_RECORDED = (_Drop.DRIVER, _Drop.LEAKED, _Drop.CXX_RUNTIME)


class PyInstallerLayout(Layout):
    name = "pyinstaller"
    probe = (PROBE,)

    def __init__(
        self,
        collected: Sequence[Collected],
        report_hand_collected: Callable[[Plan], Finding] | None = None,
    ) -> None:
        """The callback words the finding for a spec that collects files of the plan by hand."""
        super().__init__({item.path: item.source for item in collected if item.is_native})
        self._collected, self._report_hand_collected = collected, report_hand_collected

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        """The bootloader puts the contents folder first on the search path."""
        # Of a contents folder with a name of the spec's choosing, the top may not be known.
        inner = folder.top == folder.contents and not any(folder.top.glob("*.[eE][xX][eE]"))
        application = folder.top.parent if inner else folder.top
        return replace(
            super().search(folder, manifest), bundle=folder.contents, application=application
        )

    def place(self, plan: Plan) -> Plan:
        """Decide which of the collected files ship beside the plan's, and report the others."""
        files = [item for item in self._collected if item.kind != "link" and item.path != NAME]

        # The plan's Visual C++ runtime replaces the copies that PyInstaller has found.
        added, msvc_findings = msvc.plan_replacements(plan, {i.path: i.source for i in files})
        plan = replace(plan, files=(*plan.files, *added))
        replaced = {file.path.lower() for file in plan.files if msvc.is_runtime_dll(file.path)}
        files = [item for item in files if item.path.lower() not in replaced]

        # A file that seems unused or leaked is rescued if one that stays needs it.
        reasons = {item: reason for item in files if (reason := _find_drop_reason(item, plan))}
        reasons |= dict.fromkeys(self._find_unneeded_cxx_runtime(plan, reasons), _Drop.CXX_RUNTIME)
        kept = [item for item in files if item not in reasons]
        needed_names, rescued = _keep_needed_files(kept, reasons, self.read)
        kept += rescued
        dropped = {item: reason for item, reason in reasons.items() if item not in rescued}
        leaks = [item for item in rescued if reasons[item] is _Drop.LEAKED]

        if plan.target.os == "linux":
            copies = _link_identical_copies(kept, plan)
            kept = [item for item in kept if item not in copies]
            links = (*plan.links, *self._link_from_top(plan, needed_names), *copies.values())
            plan = replace(plan, links=links)

        findings = [*_report_dropped(dropped, leaks), *msvc_findings]
        by_hand = any(item.named and why in _SUPPLIED_BY_PLAN for item, why in dropped.items())
        if by_hand and self._report_hand_collected:
            findings.append(self._report_hand_collected(plan.separate_stand_ins()))
        return replace(
            plan.with_findings(*findings),
            left_out=_list_left_out(plan, kept, dropped),
            kept=(*kept, *self._filter_links(plan, dropped)),
        )

    def _link_from_top(self, plan: Plan, needed_names: Container[str]) -> list[Link]:
        """Another binary may reach a vendored library only through the top of the bundle."""
        on_top = {item.name for item in self._collected if item.path == item.name}
        places = {file.name: file.path for file in plan.files}
        names = (name for name in places if name in on_top and name.lower() in needed_names)
        return [Link(name, places[name]) for name in names]

    def _find_unneeded_cxx_runtime(
        self, plan: Plan, dropped: Container[Collected]
    ) -> list[Collected]:
        """Return the C++ runtime at the top of the bundle, if the customer's will serve."""
        runtime = [item for item in self._collected if item.path in cxx_runtime.NAMES]
        wanted = (item.named or matches_patterns(item.name, plan.settings.keep) for item in runtime)
        # A link leads to a package's own copy, which that package may open by its path.
        if not runtime or any(wanted) or any(item.kind == "link" for item in runtime):
            return []
        rest = (item for item in self._collected if item not in runtime and item not in dropped)
        paths = [item.source for item in rest if item.is_native]
        paths += [file.source for file in plan.files]
        binaries = list(filter(None, map(self.read, paths)))
        return runtime if cxx_runtime.is_on_every_target(binaries) else []

    def _filter_links(self, plan: Plan, dropped: Iterable[Collected]) -> list[Collected]:
        """Return the freezer's links, less those in the plan's way and those to a dropped file."""
        planned = {entry.path for entry in plan.files + plan.links}
        gone = {item.path for item in dropped} - planned
        # Loaded through a link at the top, cuDNN would look for its parts in the wrong folder.
        unwanted = {file.name for file in plan.files}
        targets = {
            item: posixpath.normpath((Path(item.path).parent / item.source).as_posix())
            for item in self._collected
            if item.kind == "link" and item.path not in planned
            if item.named or item.path not in unwanted
        }
        while dead := {item.path for item, target in targets.items() if target in gone} - gone:
            gone |= dead
        return [item for item in targets if item.path not in gone]


def _find_drop_reason(item: Collected, plan: Plan) -> _Drop | None:
    """Return why a collected file must not ship as it is, or None if it may."""
    name, sources = item.name, plan.sources
    if system.is_driver(name):
        return _Drop.DRIVER
    if msvc.is_runtime_dll(name) or not item.is_native:
        return None
    if file := next((file for file in plan.files if _is_same_library(name, file.name)), None):
        if file.stand_in:
            return _Drop.REPLACED
        if item.source.exists() and item.source.samefile(file.source):
            return _Drop.PLANNED if item.path == file.path else _Drop.DUPLICATE
        if sources.is_vendor_file(item.source) or is_spare(item.path):
            return _Drop.DUPLICATE
        # A package may open its private copy by path.
        elsewhere = item.path not in (name, file.path)
        private = elsewhere and (sources.owner(item.source) or not item.named)
        return None if private else _Drop.FOREIGN
    if matches_patterns(name, plan.settings.keep):
        return None
    dead = any(name == entry.name for entry in plan.left_out) or nvidia.why_unused(name)
    if dead and sources.is_vendor_file(item.source):
        return _Drop.UNUSED
    # The analysis puts what it finds on this machine at the top. The rest belongs to a package.
    leaked = nvidia.is_toolkit_library(name) and item.path == name and not item.named
    return _Drop.LEAKED if leaked and not sources.owner(item.source) else None


def _is_same_library(name: str, planned: str) -> bool:
    """A toolkit also has each library under its full version: `libcudart.so.12.4.127`."""
    return name.lower() == planned.lower() or name.startswith(f"{planned}.")


def _keep_needed_files(
    kept: list[Collected], reasons: dict[Collected, _Drop], read: Reader
) -> tuple[set[str], list[Collected]]:
    """Return the names that the kept binaries need, and the doubtful files that provide them."""
    doubtful = [item for item, why in reasons.items() if why in (_Drop.LEAKED, _Drop.UNUSED)]
    needed: set[str] = set()
    queue = [item for item in kept if item.is_native]
    for user in queue:
        if (binary := read(user.source)) is None:
            continue
        links, row = {need.name.lower() for need in binary.needs}, consumers.find_by_file(user.name)
        needed |= links
        for item in doubtful:
            linked = any(_is_same_library(item.name, name) for name in links)
            opened = row and consumers.matches(item.name, row.beside)
            provider = providers.find_by_file(item.name, "optional")
            served = provider and provider.needs(user.name)
            if (linked or opened or served) and item not in queue:
                queue.append(item)
    return needed, [item for item in queue if item in reasons]


def _link_identical_copies(kept: list[Collected], plan: Plan) -> dict[Collected, Link]:
    """Return a link for each package's own copy of a planned file, such as Triton's CUPTI."""
    planned = {file.name: file for file in plan.files}
    namesakes = (item for item in kept if item.is_native and item.name in planned)
    return {
        item: Link(item.path, planned[item.name].path)
        for item in namesakes
        if same_content(item.source, planned[item.name].source)
    }


def _list_left_out(
    plan: Plan, kept: list[Collected], dropped: dict[Collected, _Drop]
) -> tuple[LeftOut, ...]:
    present = {item.name for item in kept}
    entries = [entry for entry in plan.left_out if entry.name not in present]
    entries += [LeftOut(item.name, why.value) for item, why in dropped.items() if why in _RECORDED]
    return tuple(dict.fromkeys(entries))


def _report_dropped(dropped: dict[Collected, _Drop], leaks: list[Collected]) -> Iterator[Finding]:
    """`leaks` are the files of this machine that ship."""
    lines = {i: f"{i.path} (from {i.source.parent}): {why.value}" for i, why in dropped.items()}
    if named := [lines[i] for i, why in dropped.items() if i.named and why is not _Drop.PLANNED]:
        message = "these files are left out although the spec collects them"
        fix = "stop collecting them; if the app does load one that seems unused, use --keep NAME"
        yield diagnose("spec-files-dropped", message, fix, sorted(named))
    taken = (_Drop.FOREIGN, _Drop.LEAKED, _Drop.DRIVER)
    if removed := [lines[i] for i, why in dropped.items() if not i.named and why in taken]:
        message = "removed libraries that PyInstaller took from this machine"
        fix = "if the app loads one that nothing links, use --keep NAME"
        yield diagnose("leak-removed", message, fix, sorted(removed))
    if leaks:
        message = "another binary links these, so they ship from this machine and not from a wheel"
        fix = "try the bundle on a machine without CUDA: what they load by name is not collected"
        yield diagnose("build-machine-library", message, fix, sorted(str(i.source) for i in leaks))

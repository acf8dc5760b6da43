"""Decide which of the files that a collector has listed ship beside those of the plan."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from ortbundle._app.common.manifest import NAME, PROBE, LeftOut, Link
from ortbundle.catalog import consumers, nvidia, providers, system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary.fingerprint import same_content
from ortbundle.plan import msvc
from ortbundle.plan.consumers import is_gpu_only, is_spare
from ortbundle.plan.layouts.base import Layout
from ortbundle.plan.model import Collected, Plan, Reader, Role
from ortbundle.plan.naming import matches_patterns


class Drop(Enum):
    """Why a file is not to be collected as it is."""

    PLANNED = "the plan has it there"
    DUPLICATE = "a second copy"
    FOREIGN = "the wheel's copy ships instead"
    REPLACED = "a stand-in ships instead"
    DRIVER = "part of the NVIDIA driver, which the end user has"
    LEAKED = "from this machine, and nothing in the bundle links it"
    UNUSED = "nothing uses it"
    GPU_ONLY = "only for the GPU, and the app itself has no CUDA"
    CXX_RUNTIME = "the customer's own is new enough, and their graphics drivers may need it"


#: The reasons that the manifest records.
_RECORDED = (Drop.DRIVER, Drop.LEAKED, Drop.CXX_RUNTIME)


class Selection(NamedTuple):
    #: With the files and links that take the place of collected ones.
    plan: Plan
    kept: list[Collected]
    dropped: dict[Collected, Drop]
    #: The kept files that had a reason to be dropped, but that another kept file needs.
    rescued: dict[Collected, Drop]
    #: The names that the kept binaries link, in lower case.
    needed_names: set[str]


class CollectedLayout(Layout):
    """The layout of an app that `build` makes, from the files that a collector has listed."""

    probe = (PROBE,)

    def __init__(self, collected: Sequence[Collected]) -> None:
        super().__init__({item.path: item.source for item in collected if item.is_native})
        self._collected = collected

    def _select_files(self, plan: Plan) -> Selection:
        """Decide which of the collected files ship beside the plan's."""
        files = [item for item in self._collected if item.kind != "link" and item.path != NAME]

        # The plan's Visual C++ runtime replaces the copies that were collected.
        added, msvc_findings = msvc.plan_replacements(plan, {i.path: i.source for i in files})
        plan = replace(plan, files=(*plan.files, *added))
        replaced = {file.path.lower() for file in plan.files if msvc.is_runtime_dll(file.path)}
        files = [item for item in files if item.path.lower() not in replaced]

        # A file that seems unused or leaked is rescued if one that stays needs it.
        reasons = {item: reason for item in files if (reason := _find_drop_reason(item, plan))}
        reasons |= self._find_more_to_drop(plan, reasons)
        kept = [item for item in files if item not in reasons]
        needed_names, needed = _keep_needed_files(kept, reasons, self.read)
        kept += needed
        rescued = {item: reasons.pop(item) for item in needed}

        if plan.target.os == "linux":
            copies = _link_identical_copies(kept, plan)
            kept = [item for item in kept if item not in copies]
            plan = replace(plan, links=(*plan.links, *copies.values()))

        plan = plan.with_findings(*_report_named_files(reasons), *msvc_findings)
        plan = replace(plan, left_out=_list_left_out(plan, kept, reasons))
        return Selection(plan, kept, reasons, rescued, needed_names)

    def _find_more_to_drop(
        self, plan: Plan, dropped: Container[Collected]
    ) -> dict[Collected, Drop]:
        return {}


def _find_drop_reason(item: Collected, plan: Plan) -> Drop | None:
    """Return why a collected file must not ship as it is, or None if it may."""
    name, sources = item.name, plan.sources
    if system.is_driver(name):
        return Drop.DRIVER
    if msvc.is_runtime_dll(name) or not item.is_native:
        return None
    if any(file.in_place and file.path == item.path for file in plan.files):
        return Drop.PLANNED
    planned = (file for file in plan.files if not file.in_place)
    if file := next((file for file in planned if _is_same_library(name, file.name)), None):
        if file.stand_in:
            return Drop.REPLACED
        if item.source.exists() and item.source.samefile(file.source):
            return Drop.PLANNED if item.path == file.path else Drop.DUPLICATE
        if sources.is_vendor_file(item.source) or is_spare(item.path):
            return Drop.DUPLICATE
        # A package may open its private copy by path.
        elsewhere = item.path not in (name, file.path)
        private = elsewhere and (sources.owner(item.source) or not item.named)
        return None if private else Drop.FOREIGN
    if matches_patterns(name, plan.settings.keep):
        return None
    if is_gpu_only(item.path) and (plan.role is Role.APP_WITH_PACKS or not plan.settings.cuda):
        return Drop.GPU_ONLY
    dead = any(name == entry.name for entry in plan.left_out) or nvidia.why_unused(name)
    if dead and sources.is_vendor_file(item.source):
        return Drop.UNUSED
    # The analysis puts what it finds on this machine at the top. The rest belongs to a package.
    leaked = nvidia.is_toolkit_library(name) and item.path == name and not item.named
    return Drop.LEAKED if leaked and not sources.owner(item.source) else None


def _is_same_library(name: str, planned: str) -> bool:
    """A toolkit also has each library under its full version: `libcudart.so.12.4.127`."""
    return name.lower() == planned.lower() or name.startswith(f"{planned}.")


def _keep_needed_files(
    kept: list[Collected], reasons: dict[Collected, Drop], read: Reader
) -> tuple[set[str], list[Collected]]:
    """Return the names that the kept binaries need, and the doubtful files that provide them."""
    doubtful = [item for item, why in reasons.items() if why in (Drop.LEAKED, Drop.UNUSED)]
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
    planned = {file.name: file for file in plan.files if not file.in_place}
    namesakes = (item for item in kept if item.is_native and item.name in planned)
    return {
        item: Link(item.path, planned[item.name].path)
        for item in namesakes
        if same_content(item.source, planned[item.name].source)
    }


def _list_left_out(
    plan: Plan, kept: list[Collected], dropped: dict[Collected, Drop]
) -> tuple[LeftOut, ...]:
    present = {item.name for item in kept}
    entries = [entry for entry in plan.left_out if entry.name not in present]
    entries += [LeftOut(item.name, why.value) for item, why in dropped.items() if why in _RECORDED]
    return tuple(dict.fromkeys(entries))


def describe_dropped(item: Collected, reason: Drop) -> str:
    return f"{item.path} (from {item.source.parent}): {reason.value}"


def _report_named_files(dropped: dict[Collected, Drop]) -> Iterator[Finding]:
    named = {item: why for item, why in dropped.items() if item.named and why is not Drop.PLANNED}
    if lines := sorted(map(describe_dropped, named, named.values())):
        message = "these files are left out although the spec or add-data names them"
        fix = "stop collecting them; if the app does load one that seems unused, use --keep NAME"
        yield diagnose("spec-files-dropped", message, fix, lines)

"""A PyInstaller bundle: the wheels' layout, with links at the top for the bootloader's search."""

import posixpath
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.manifest import Link, Manifest
from ortbundle.catalog import consumers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.loader import SearchContext
from ortbundle.plan import cxx_runtime
from ortbundle.plan.layouts.base import Folder
from ortbundle.plan.layouts.collected import CollectedLayout, Drop, Selection, describe_dropped
from ortbundle.plan.model import Collected, Plan
from ortbundle.plan.naming import matches_patterns

_SUPPLIED_BY_PLAN = (Drop.PLANNED, Drop.DUPLICATE, Drop.FOREIGN, Drop.REPLACED)
_FROM_THIS_MACHINE = (Drop.FOREIGN, Drop.LEAKED, Drop.DRIVER)


class PyInstallerLayout(CollectedLayout):
    name = "pyinstaller"

    def __init__(
        self,
        collected: Sequence[Collected],
        report_hand_collected: Callable[[Plan], Finding] | None = None,
    ) -> None:
        """The callback words the finding for a spec that collects files of the plan by hand."""
        super().__init__(collected)
        self._report_hand_collected = report_hand_collected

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
        selection = self._select_files(plan)
        plan, dropped = selection.plan, selection.dropped
        if plan.target.os == "linux":
            links = (*plan.links, *self._link_from_top(plan, selection.needed_names))
            plan = replace(plan, links=links)

        findings = list(_report_leaks(selection))
        by_hand = any(item.named and why in _SUPPLIED_BY_PLAN for item, why in dropped.items())
        if by_hand and self._report_hand_collected:
            findings.append(self._report_hand_collected(plan.separate_stand_ins()))
        kept = (*selection.kept, *self._filter_links(plan, dropped))
        return replace(plan.with_findings(*findings), kept=kept)

    def _link_from_top(self, plan: Plan, needed_names: Container[str]) -> list[Link]:
        """Another binary may reach a vendored library only through the top of the bundle."""
        on_top = {item.name for item in self._collected if item.path == item.name}
        places = {file.name: file.path for file in plan.files}
        names = (name for name in places if name in on_top and name.lower() in needed_names)
        return [Link(name, places[name]) for name in names]

    def _find_more_to_drop(
        self, plan: Plan, dropped: Container[Collected]
    ) -> dict[Collected, Drop]:
        """Drop the C++ runtime at the top of the bundle, if the customer's will serve."""
        runtime = [item for item in self._collected if item.path in cxx_runtime.NAMES]
        wanted = (item.named or matches_patterns(item.name, plan.settings.keep) for item in runtime)
        # A link leads to a package's own copy, which that package may open by its path.
        if not runtime or any(wanted) or any(item.kind == "link" for item in runtime):
            return {}
        rest = (item for item in self._collected if item not in runtime and item not in dropped)
        paths = [item.source for item in rest if item.is_native]
        paths += [file.source for file in plan.files]
        binaries = list(filter(None, map(self.read, paths)))
        unneeded = runtime if cxx_runtime.is_on_every_target(binaries) else []
        return dict.fromkeys(unneeded, Drop.CXX_RUNTIME)

    def _filter_links(self, plan: Plan, dropped: Iterable[Collected]) -> list[Collected]:
        """Return the freezer's links, less those in the plan's way and those to a dropped file."""
        planned = {entry.path for entry in plan.files + plan.links}
        gone = {item.path for item in dropped} - planned
        # Loaded through a link at the top, cuDNN would look for its parts in the wrong folder.
        unwanted = {file.name for file in plan.files}
        # GenAI's libraries would too. Such a link also hides the copy in a GPU pack.
        unwanted |= {
            item.name for item in self._collected if consumers.searches_own_folder(item.name)
        }
        targets = {
            item: posixpath.normpath((Path(item.path).parent / item.source).as_posix())
            for item in self._collected
            if item.kind == "link" and item.path not in planned
            if item.named or item.path not in unwanted
        }
        while dead := {item.path for item, target in targets.items() if target in gone} - gone:
            gone |= dead
        return [item for item in targets if item.path not in gone]


def _report_leaks(selection: Selection) -> Iterator[Finding]:
    """Report what PyInstaller has taken from this machine."""
    removed = [
        describe_dropped(item, why)
        for item, why in selection.dropped.items()
        if not item.named and why in _FROM_THIS_MACHINE
    ]
    if removed:
        message = "removed libraries that PyInstaller took from this machine"
        fix = "if the app loads one that nothing links, use --keep NAME"
        yield diagnose("leak-removed", message, fix, sorted(removed))
    if leaks := [str(item.source) for item, why in selection.rescued.items() if why is Drop.LEAKED]:
        message = "another binary links these, so they ship from this machine and not from a wheel"
        fix = "try the bundle on a machine without CUDA: what they load by name is not collected"
        yield diagnose("build-machine-library", message, fix, sorted(leaks))

"""A portable app: a real Python in the contents folder, and whole wheels in its `site-packages`."""

import posixpath
from collections.abc import Container, Mapping
from dataclasses import replace

from ortbundle._app.common.folders import PYTHON_FOLDER
from ortbundle._app.common.manifest import Link, Manifest
from ortbundle.catalog import nvidia
from ortbundle.native.loader import SearchContext
from ortbundle.plan import msvc
from ortbundle.plan.added_libraries import list_to_load_at_start
from ortbundle.plan.checks.glibc import check_glibc_floor
from ortbundle.plan.layouts.base import Folder
from ortbundle.plan.layouts.collected import CollectedLayout, Drop
from ortbundle.plan.model import Collected, Launch, Plan
from ortbundle.plan.naming import matches_patterns


class PortableLayout(CollectedLayout):
    name = "portable"

    def __init__(self, folders: Mapping[Collected, str], site: str) -> None:
        """`folders` has, for each file, the folder that its path starts from, such as `site`."""
        super().__init__(list(folders))
        self._folders, self._site = folders, site

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        application = folder.contents / PYTHON_FOLDER
        return replace(super().search(folder, manifest), application=application)

    def place(self, plan: Plan) -> Plan:
        selection = self._select_files(plan)
        plan = selection.plan
        # The top of `site-packages` is on no search path, so a link there would serve nothing.
        links = [link for link in plan.links if "/" in link.path]
        paths = {*(file.path for file in plan.files), *(link.path for link in links)}
        moved = self._place_planned(paths)
        plan = replace(
            plan.with_paths(moved),
            launch=Launch(self.name, site=self._site),
            files=tuple(replace(file, path=moved[file.path]) for file in plan.files),
            links=tuple(Link(moved[link.path], moved[link.target]) for link in links),
            kept=tuple(
                replace(item, path=posixpath.join(self._folders[item], item.path))
                for item in selection.kept
            ),
        )
        plan = msvc.add_runtime_for_programs(plan, self.read)
        shipped = {item.path: item.source for item in plan.kept if item.is_native}
        shipped |= {file.path: file.source for file in plan.files if not file.stand_in}
        binaries = {path: found for path, source in shipped.items() if (found := self.read(source))}
        if plan.target.os == "linux":
            named = (item for item in selection.kept if item.named and "/" not in item.path)
            added = {posixpath.join(self._folders[item], item.path) for item in named}
            at_start = list_to_load_at_start(binaries, added)
            plan = replace(plan, load_at_start=(*plan.load_at_start, *at_start))
        return plan.with_findings(*check_glibc_floor(binaries, plan.target, plan.settings.glibc))

    def _find_more_to_drop(
        self, plan: Plan, dropped: Container[Collected]
    ) -> dict[Collected, Drop]:
        """NVIDIA's wheels are installed whole, but only the plan says which libraries are used."""
        return {
            item: Drop.UNUSED
            for item in self._collected
            if item.is_native and item not in dropped and nvidia.is_toolkit_library(item.name)
            if (owner := plan.sources.owner(item.source)) and owner.source.is_nvidias
            if not matches_patterns(item.name, plan.settings.keep)
        }

    def _place_planned(self, paths: set[str]) -> dict[str, str]:
        """Return the final place of each of the plan's paths."""
        # A planned file may take the place of a collected one, as the Visual C++ runtime does.
        folders = {item.path: folder for item, folder in self._folders.items() if item.is_native}
        # Windows looks first beside the interpreter.
        runtime = (path for path in paths if "/" not in path and msvc.is_runtime_dll(path))
        folders |= dict.fromkeys(runtime, PYTHON_FOLDER)
        return {path: posixpath.join(folders.get(path, self._site), path) for path in paths}

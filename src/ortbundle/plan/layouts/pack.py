"""A GPU pack: the wheels' layout, with the whole of each package whose GPU build differs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle.catalog import consumers
from ortbundle.env.contents import Contents
from ortbundle.env.environment import Environment
from ortbundle.env.source import Wheel, list_files
from ortbundle.plan import msvc
from ortbundle.plan.layouts.base import Layout
from ortbundle.plan.model import Launch, Plan, PlannedFile
from ortbundle.plan.vendoring import plan_file

#: The files of a wheel that no import needs. torch has thousands of headers.
_NOT_IMPORTED = re.compile(r"[^/]+|[^/]+\.dist-info/.*|.*/include/.*|.*\.(a|lib|pyi|cmake)")


class PackLayout(Layout):
    name = "pack"

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._package, self._plug_ins = environment.package, environment.plug_ins
        self._wheel = environment.gpu_wheel or next(iter(environment.onnxruntime_wheels), None)

    def list_package_files(self, plan: Plan) -> tuple[PlannedFile, ...]:
        """Return the files of the Python packages that the plan does not have already."""
        places: dict[str, tuple[Path, Wheel | None]] = {}
        has_provider = plan.stack.cuda or any(provider.files for provider in plan.providers)
        if has_provider and (package := self._package):
            paths = (path for path in list_files(package) if path.parent.name != "__pycache__")
            places |= {p.relative_to(package.parent).as_posix(): (p, self._wheel) for p in paths}
        for wheel in _find_differing_wheels(plan):
            needed = (place for place in Contents(wheel).rows if not _NOT_IMPORTED.fullmatch(place))
            places |= {place: (wheel.root / place, wheel) for place in needed}
        left_out = {entry.name for entry in plan.left_out}
        places = {
            place: (path, wheel)
            for place, (path, wheel) in places.items()
            # A package with its own ONNX Runtime has files of the same names.
            if path.is_file() and not (path.name in left_out and plan.sources.is_vendor_file(path))
        }
        modules = {provider.module for provider in plan.providers}
        for plug_in in (plug_in for plug_in in self._plug_ins if plug_in.module in modules):
            places |= {
                place: (path, plug_in.wheel) for place, path in plug_in.package_files.items()
            }
        listed = {file.path for file in (*plan.files, *plan.stand_ins)}
        return tuple(
            plan_file(path, place, origin, "", required=True)
            for place, (path, origin) in places.items()
            if place not in listed
        )

    def place(self, plan: Plan) -> Plan:
        return replace(
            plan,
            launch=Launch(self.name),
            # The app has the Visual C++ runtime, and has loaded it long before.
            files=tuple(file for file in plan.files if not msvc.is_runtime_dll(file.path)),
            load_at_start=(),
            # The top of a pack is on no search path.
            links=tuple(link for link in plan.links if "/" in link.path),
        )


def _find_differing_wheels(plan: Plan) -> Iterator[Wheel]:
    rows = (consumers.find_by_package(user.package) for user in plan.consumers)
    folders = tuple(f"{row.package}/" for row in rows if row and row.differs)
    for wheel in plan.sources.wheels if folders else ():
        if any(str(file.relative).startswith(folders) for file in wheel.libraries):
            yield wheel

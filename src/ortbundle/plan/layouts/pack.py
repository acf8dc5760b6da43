"""A GPU pack: the wheels' layout, with the whole packages of ONNX Runtime and its plug-ins."""

from dataclasses import replace

from ortbundle.env.environment import Environment
from ortbundle.env.source import list_files
from ortbundle.plan import msvc
from ortbundle.plan.layouts.base import Layout
from ortbundle.plan.model import Launch, Plan, PlannedFile
from ortbundle.plan.vendoring import plan_file


class PackLayout(Layout):
    name = "pack"

    def __init__(self, environment: Environment) -> None:
        super().__init__()
        self._package, self._plug_ins = environment.package, environment.plug_ins
        self._wheel = environment.gpu_wheel or next(iter(environment.onnxruntime_wheels), None)

    def list_package_files(self, plan: Plan) -> tuple[PlannedFile, ...]:
        """Return the files of the Python packages that the plan does not have already."""
        assert self._package is not None
        wheel, left_out = self._wheel, {entry.name for entry in plan.left_out}
        places = {
            path.relative_to(self._package.parent).as_posix(): (path, wheel)
            for path in list_files(self._package)
            if path.parent.name != "__pycache__" and path.name not in left_out and path.is_file()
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

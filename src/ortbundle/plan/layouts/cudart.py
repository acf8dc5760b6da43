"""Keep a program, in which no code of ours runs, from a customer's cudart of another major."""

from dataclasses import replace
from pathlib import Path

from ortbundle._app.common.cudart import VARIABLE
from ortbundle.native.binary import stand_in
from ortbundle.plan.cudart import FrontEnd, report_unguarded
from ortbundle.plan.layouts.base import Folder
from ortbundle.plan.layouts.rpath import expand_origin
from ortbundle.plan.model import Plan, PlannedFile


def guard_program(plan: Plan, front_end: FrontEnd, folder: Folder, libraries: Path) -> Plan:
    """Guard the programs of `folder`, which find NVIDIA's libraries in `libraries`.

    A search ends at the first file of a name, even if that does not load. So a stand-in that cannot
    be loaded hides the customer's cudart, and no other program is affected.
    """
    target, name = plan.target, front_end.other
    obstacle = _explain_no_stand_in(plan, name, folder, libraries)
    if not obstacle:
        data = stand_in.make_unloadable(target.os, target.machine, name)
        reason = "a stand-in written by ortbundle, which does not load and so hides the customer's"
        path = folder.name(libraries / name)
        file = PlannedFile(Path(name), path, len(data), "", "", reason, False, stand_in=data)
        return replace(plan, files=(*plan.files, file))
    has_launcher = target.os == "linux"
    if front_end.takes_variable and has_launcher:
        return replace(plan, launcher_variables=((VARIABLE, front_end.own),))
    why = f"no stand-in can hide that library, because {obstacle}"
    return plan.with_findings(report_unguarded(front_end, why, can_set_variable=has_launcher))


def _explain_no_stand_in(plan: Plan, name: str, folder: Folder, libraries: Path) -> str:
    """Return why a stand-in cannot take that name, or "" if it can."""
    if plan.settings.stand_ins is False:
        return "stand-ins are turned off"
    if (plan.target.os, plan.target.machine) not in stand_in.TARGETS:
        return f"ortbundle writes none for {plan.target.machine}"
    for binary in folder.binaries:
        if name in (binary.path.name.lower(), binary.soname):
            return "the folder has the real one"
        if any(need.name.lower() == name for need in binary.needs):
            return f"{binary.path.name} links it"
    for program in (program for program in folder.programs if not program.runpath):
        # An RPATH is searched before all else, and may name a folder of the customer's machine.
        for entry in program.rpath:
            path = expand_origin(program, entry)
            if path == libraries:
                break
            if path is None or not path.is_relative_to(folder.top):
                return f"the RPATH of {program.path.name} has {entry} first"
    planned = (file for file in plan.files if file.name.lower() == name)
    return next((f"it is {file.reason}" for file in planned), "")

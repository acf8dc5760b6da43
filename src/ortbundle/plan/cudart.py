"""Find out whether a plan's CUDA provider would open a customer's cudart of another major."""

from typing import NamedTuple

from ortbundle._app.common.cudart import OTHER_MAJOR, VARIABLE, format_name
from ortbundle.catalog import ort, providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import read
from ortbundle.native.binary.strings import has_string
from ortbundle.plan.model import Plan


class FrontEnd(NamedTuple):
    """How cuDNN's front end inside a plan's CUDA providers looks for cudart."""

    own: str
    #: The library that it must not find.
    other: str
    #: Whether `VARIABLE` settles its choice.
    takes_variable: bool


def find_front_end(plan: Plan) -> FrontEnd | None:
    """Return None if no provider of the plan names the cudart of another major."""
    cuda, system = plan.stack.cuda, plan.target.os
    if cuda not in OTHER_MAJOR:
        return None
    own, other = format_name(system, cuda), format_name(system, OTHER_MAJOR[cuda])
    files = (file for file in plan.files if providers.find_by_file(file.name, "toolkit"))
    binaries = [binary for file in files if has_string(binary := read(file.source), other)]
    if not binaries:
        return None
    return FrontEnd(own, other, all(has_string(binary, VARIABLE) for binary in binaries))


def report_unguarded(front_end: FrontEnd, why: str, *, can_set_variable: bool) -> Finding:
    message = f"this CUDA provider fails on a machine where it finds {front_end.other} too"
    fix = f"use ONNX Runtime {ort.LAST_WITH_ONE_CUDART} or older"
    fix += f", or {ort.FIRST_WITH_CUDART_VARIABLE} or newer" if can_set_variable else ""
    condition = f"the program sets {VARIABLE}={front_end.own} itself"
    condition = condition if front_end.takes_variable else "that code never runs a model on CUDA"
    other = f"if {condition}, add --waive cudart-unguarded"
    return diagnose("cudart-unguarded", message, fix, [why], other)

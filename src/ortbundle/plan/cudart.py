"""Find out whether a plan's CUDA provider would open a customer's cudart of another major."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ortbundle._app.common.cudart import OTHER_MAJOR, VARIABLE, format_name
from ortbundle.catalog import nvidia, ort, providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary, read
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
    files = (file for file in plan.files if providers.find_by_file(file.name, "toolkit"))
    found = [each for file in files if (each := _read_front_end(read(file.source)))]
    return min(found, key=lambda front_end: front_end.takes_variable, default=None)


def _read_front_end(provider: Binary) -> FrontEnd | None:
    cuda = nvidia.detect_stack(*(need.name for need in provider.needs)).cuda
    if cuda not in OTHER_MAJOR:
        return None
    own, other = format_name(provider.os, cuda), format_name(provider.os, OTHER_MAJOR[cuda])
    is_open = has_string(provider, other)
    return FrontEnd(own, other, has_string(provider, VARIABLE)) if is_open else None


def find_cudart_variable_value(provider: Binary) -> str:
    """Return the value of `VARIABLE` that keeps this provider from another cudart, if any."""
    front_end = _read_front_end(provider)
    return front_end.own if front_end and front_end.takes_variable else ""


def check_c_api_user(provider: Binary, user: str, *, is_shared: bool) -> Iterator[Finding]:
    """Our runtime can patch a provider only once it is loaded, and it does not see that happen."""
    if (front_end := _read_front_end(provider)) and not front_end.takes_variable:
        why = f"{user} makes its sessions through the C library, which ortbundle cannot patch"
        finding = report_unguarded(front_end, why, can_set_variable=True)
        for_own_copy = str(finding.fix).replace("use ", "use a release of it that has ", 1)
        yield finding if is_shared else replace(finding, fix=for_own_copy)


def report_unguarded(front_end: FrontEnd, why: str, *, can_set_variable: bool) -> Finding:
    message = f"this CUDA provider fails on a machine where it finds {front_end.other} too"
    fix = f"use ONNX Runtime {ort.LAST_WITH_ONE_CUDART} or older"
    fix += f", or {ort.FIRST_WITH_CUDART_VARIABLE} or newer" if can_set_variable else ""
    condition = f"the program sets {VARIABLE}={front_end.own} itself"
    condition = condition if front_end.takes_variable else "that code never runs a model on CUDA"
    other = f"if {condition}, add --waive cudart-unguarded"
    return diagnose("cudart-unguarded", message, fix, [why], other)

"""Plan before it is known which of the installed users of CUDA the app has."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from ortbundle.catalog import consumers
from ortbundle.diagnostics.findings import BadInput, Fault
from ortbundle.env.environment import Environment
from ortbundle.plan.c_api import list_carriers
from ortbundle.plan.consumers import list_binaries

_Result = TypeVar("_Result")


def plan_for_likely_app(
    environment: Environment,
    plan: Callable[[Mapping[str, Path]], _Result],
    imports: Collection[str] | None = None,
) -> _Result:
    """Call `plan` with the binaries of the catalogued packages that the app probably has.

    A package with its own ONNX Runtime counts as catalogued. The likely ones are those among
    `imports`, or else all that are installed. A wrong guess must not stop a build, so its error is
    raised only if the other guesses fail too.
    """
    packages = [*(row.package for row in consumers.CONSUMERS), *list_carriers(environment.sources)]
    each = {package: list_binaries(environment.sources, [package]) for package in packages}
    likely = (binaries for name, binaries in each.items() if imports is None or name in imports)
    guesses = [{place: path for binaries in likely for place, path in binaries.items()}]
    for other in ({}, *each.values()):
        if other not in guesses:
            guesses.append(other)
    errors = []
    for binaries in guesses:
        try:
            return plan(binaries)
        except (Fault, BadInput) as error:
            errors.append(error)
    raise errors[0]

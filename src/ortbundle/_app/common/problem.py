"""A problem: why the customer's app cannot use the GPU, and what its user can do about it."""

from typing import Any, NamedTuple

UNPACK_AGAIN = "Unpack or install the app again, and check that your antivirus removes no file."


class Problem(NamedTuple):
    #: A stable word, with an entry in the manual.
    code: str
    message: str
    fix: str
    #: The values in the message, for an app that words it in its own language.
    facts: dict[str, Any]


def format_problem(problem: Problem, separator: str = " ") -> str:
    return separator.join((problem.message, problem.fix, f"({problem.code})"))

"""List each place in the source that depends on Windows, and whether the simulation ran it.

It needs the package `coverage`. Only what runs on the simulated machine counts.
"""

import ast
import re
import sys
import tempfile
from pathlib import Path

import coverage
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.environments import PROJECT
from support.simulated_windows import child

SOURCE = PROJECT / "src" / "ortbundle"
_ASKS = re.compile(r"(host\.)?(OS|may_be_held|is_in_use|is_link)")
_FALSE_ON_WINDOWS = re.compile(r"OS (!= 'windows'|== 'linux')|not host\.")


def asks(node):
    parts = (part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
    return any(_ASKS.fullmatch(ast.unparse(part)) for part in parts)


def windows_lines(block):
    """Yield each question's line, with those of the statements that Windows' answer leads to."""
    for index, statement in enumerate(block):
        parts = list(ast.iter_child_nodes(statement))
        if any(isinstance(part, ast.expr) and asks(part) for part in parts):
            taken = []
            if isinstance(statement, ast.If):
                leaves = isinstance(statement.body[-1], ast.Return | ast.Raise)
                otherwise = statement.orelse or block[index + 1 :] * leaves
                is_false = _FALSE_ON_WINDOWS.search(ast.unparse(statement.test))
                taken = otherwise if is_false else statement.body
            inner = (n.lineno for s in taken for n in ast.walk(s) if isinstance(n, ast.stmt))
            yield statement.lineno, {statement.lineno, *inner}
        for field in ("body", "orelse", "finalbody", "handlers"):
            yield from windows_lines(getattr(statement, field, []))


def measure(data_file):
    attempt = child.attempt

    def measured(function):
        meter = coverage.Coverage(data_file, data_suffix=True, include=f"{SOURCE}/*")
        with meter.collect():
            fault = attempt(function)
        meter.save()
        return fault

    child.attempt = measured
    if status := pytest.main(["-q", str(Path(__file__).parent)]):
        sys.exit(status)
    total = coverage.Coverage(data_file)
    total.combine()
    return total


def main():
    with tempfile.TemporaryDirectory() as scratch:
        total, gaps = measure(f"{scratch}/data"), 0
        for path in sorted(SOURCE.rglob("*.py")):
            places = list(windows_lines(ast.parse(path.read_bytes()).body))
            _, statements, _, missing, _ = total.analysis2(str(path))
            if path == SOURCE / "_app/boot/windows.py":
                places = [(1, set(statements))]
            for line, lines in places:
                left = sorted(lines.intersection(missing))
                gaps += bool(left)
                print(f"{path.relative_to(PROJECT)}:{line}", f"NOT RUN: {left}" if left else "ran")
    return int(gaps > 0)


if __name__ == "__main__":
    sys.exit(main())

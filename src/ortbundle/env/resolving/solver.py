"""Have uv choose releases for a target, where no lock file has chosen them."""

import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ortbundle._app.common.text import format_version
from ortbundle.env.installer import (
    UV_GLIBC_MINORS,
    InstallerFailed,
    format_uv_target,
    redirect_setuptools,
)
from ortbundle.env.resolving.declared import BUILD_TOOLS, Declared, write_lines
from ortbundle.env.resolving.packages import Package, find_needed_glibc, read_packages
from ortbundle.env.resolving.texts import parse_toml, read_text
from ortbundle.env.resolving.uv import NoSolution, run_uv
from ortbundle.env.target import Target

#: uv lists no wheel for a Python older than the one that it resolves for.
_OLDEST_PYTHON = "3.7"
_INDEX_VARIABLES = (
    ("--index-url", "UV_INDEX_URL", " "),
    ("--extra-index-url", "UV_EXTRA_INDEX_URL", " "),
    ("--find-links", "UV_FIND_LINKS", ","),
)


@dataclass(frozen=True)
class Solution:
    packages: list[Package]
    solver: "Solver"
    #: The options that gave this result.
    options: Sequence[str]

    def look_up_indexes(self) -> tuple[dict[str, str], dict[str, str]]:
        """Return each package's index, and the variables that give uv the indexes again.

        uv's `pylock.toml` has neither. Without the first, uv would not find a wheel in its cache,
        and without the second it would lack a password that a requirements file has.
        """
        annotated = ("--emit-index-url", "--emit-find-links", "--emit-index-annotation")
        text = self.solver.compile("pins.txt", *self.options, *annotated, "--no-annotate")
        indexes = dict(re.findall(r"^([\w.-]+)==.*\n\s+# from (\w+://\S+)$", text, re.MULTILINE))
        variables = {}
        if self.solver.declared.input.name == "requirements.txt":
            for option, name, separator in _INDEX_VARIABLES:
                if values := re.findall(rf"^{option} (.+)$", text, re.MULTILINE):
                    variables[name] = separator.join(values)
        return indexes, variables


@dataclass(frozen=True)
class Solver:
    declared: Declared
    scratch: Path
    #: More requirements and constraints than are declared.
    requirements: Sequence[str] = ()
    constraints: Sequence[str] = ()
    #: False to resolve only `requirements`, with the indexes and rules of the project.
    with_declared: bool = True

    def solve(self, target: Target) -> Solution:
        """Solve for the target's glibc, or else for the oldest one that has a solution."""
        try:
            return self._solve_with_wheels(target)
        except NoSolution:
            if target.is_windows:
                raise
        best = self._solve_with_wheels(replace(target, glibc=(2, UV_GLIBC_MINORS[-1])))
        with suppress(NoSolution):
            while True:
                needed = find_needed_glibc(best.packages, target)
                between = [m for m in UV_GLIBC_MINORS if target.glibc < (2, m) < needed]
                if not between:
                    break
                best = self._solve_with_wheels(replace(target, glibc=(2, between[-1])))
                if find_needed_glibc(best.packages, target) >= needed:
                    break
        return best

    def solve_once(self, target: Target, *more: str) -> Solution:
        options = [*format_uv_target(target), *more]
        return Solution(self._list_packages(target, *options), self, options)

    def _solve_with_wheels(self, target: Target) -> Solution:
        """uv takes the newest release even if that has to be compiled. An older one may not."""
        compiled: set[str] = set()
        while True:
            solution = self.solve_once(target, *(f"--only-binary={n}" for n in sorted(compiled)))
            found = {p.name for p in solution.packages if self.is_compiled(p, target)}
            if found <= compiled:
                return solution
            compiled |= found

    def is_compiled(self, package: Package, target: Target) -> bool:
        """Say whether an sdist's release has compiled wheels, for any system or Python.

        Solutions and locks omit those for other targets, and a build may take many minutes.
        """
        if "sdist" not in package.table or package.wheels:
            return False
        python = format_version(target.python)
        pin = f"{package.name}=={package.version}; python_version >= '{python}'"
        others = {entry.name for entry in self.declared.listed} - {package.name}
        options = ["--universal", "--no-deps", "--python-version", _OLDEST_PYTHON]
        options += ["--overrides", str(write_lines(self.scratch / "pin.txt", [pin]))]
        options += ["--excludes", str(write_lines(self.scratch / "others.txt", others))]
        options += [f"--only-binary={package.name}"]
        # uv fails if the release has no wheel at all. The wheel built from it is checked later.
        with suppress(InstallerFailed):
            listed = replace(self, requirements=[pin])._list_packages(target, *options)
            return any(each.name == package.name and each.has_compiled_wheels for each in listed)
        return False

    def _list_packages(self, target: Target, *options: str) -> list[Package]:
        lock = parse_toml(self.compile("pylock.toml", *options), "the output of uv")
        return read_packages(lock, self.scratch, target)

    def compile(self, output_name: str, *options: str) -> str:
        declared, scratch = self.declared, self.scratch
        constraints = (*declared.constraints, *self.constraints)
        files: list[str | Path] = [declared.input] if self.with_declared else []
        files += declared.extra_options if self.with_declared else []
        files.append(write_lines(scratch / "more.txt", self.requirements))
        files += ["--constraints", write_lines(scratch / "constraints.txt", constraints)]
        files += ["--excludes", write_lines(scratch / "excludes.txt", BUILD_TOOLS)]
        # uv does not notice a change to a file that the dependencies are read from. This option
        # implies `--refresh-package`, which uv refuses when it is offline.
        options += tuple(f"--upgrade-package={n}" for n in sorted(declared.dynamic_names) if n)
        command = ("pip", "compile", *files, "--python", sys.executable, *options)
        return run_on_metadata(*command, output=scratch / output_name, declared=declared)


def run_on_metadata(*command: str | Path, output: Path, declared: Declared) -> str:
    """Run a command of uv that may call the project's build back end, and return its output."""
    # uv would prefer the versions that it finds in this file.
    output.unlink(missing_ok=True)
    variables = {"DIST_EXTRA_CONFIG": str(redirect_setuptools(output.parent))}
    options = ("--quiet", "--no-header", "--output-file", output)
    run_uv(*command, *options, folder=declared.folder, variables=variables)
    return read_text(output)

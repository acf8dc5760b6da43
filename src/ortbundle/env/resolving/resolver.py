"""Resolve, select and install an app's dependencies, and reuse what an earlier build installed.

The releases are chosen anew at each build, which is quick. A site is named after the files that
were chosen, so one that is reused cannot differ from a new one.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ortbundle import __version__
from ortbundle._app.common.text import first_few
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.installer import InstallerFailed
from ortbundle.env.resolving.declared import (
    BUILD_TOOLS,
    Declared,
    expand_cuda_extras,
    has_dynamic_dependencies,
    list_project_requirements,
    read_declared,
)
from ortbundle.env.resolving.installing import CompiledHere, Installation
from ortbundle.env.resolving.locks import read_lock
from ortbundle.env.resolving.packages import Package, describe_target, get_address
from ortbundle.env.resolving.selection import Selection, report_no_wheel, select
from ortbundle.env.resolving.site import InstalledFile, Site
from ortbundle.env.resolving.solver import Solution, Solver
from ortbundle.env.resolving.uv import NoSolution
from ortbundle.env.target import DEFAULT_GLIBC, Target

#: Given an environment, returns requirements for the wheels that its binaries need and it lacks.
FindMissing = Callable[[Environment], Sequence[str]]

#: What an added wheel needs shows only once it is there.
_MAX_ROUNDS = 4
_COMPILED = "it has compiled code, so it cannot be built from source for a portable app"


@dataclass(frozen=True)
class Resolved:
    #: Its target has the glibc that the wheels need.
    environment: Environment
    #: The folders of workspace members and path dependencies. Only what they need is installed.
    local_projects: tuple[Path, ...]
    findings: tuple[Finding, ...]
    _site: Site = field(repr=False)

    def list_files(self) -> list[InstalledFile]:
        """Return all that ships. The files may be hard links into uv's cache: never change one."""
        return self._site.list_files()


def resolve(
    source: Path,
    target: Target,
    settings: Settings,
    work: Path,
    progress: Callable[[str], None],
    *,
    glibc_is_named: bool,
    find_missing: FindMissing | None = None,
) -> Resolved:
    """Install what a `pyproject.toml` or a script needs on `target`, in a folder under `work`.

    The caller holds the lock of `work`.
    """
    if not target.is_windows and not target.glibc:
        target = replace(target, glibc=DEFAULT_GLIBC)
    store = work.absolute() / "dependencies"
    store.mkdir(parents=True, exist_ok=True)
    progress(f"resolving the dependencies for {describe_target(target)}")
    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        try:
            declared = read_declared(source, target, scratch, settings)
            run = _Run(declared, target, settings, store, scratch, progress, glibc_is_named)
            return run.resolve(find_missing)
        except InstallerFailed as error:
            message = f"the dependencies cannot be installed for {describe_target(target)}"
            fix = "correct the cause above; uv's own settings apply, such as its indexes"
            if isinstance(error, NoSolution):
                fix = "require releases that fit together and have wheels for that system"
            raise Fault(diagnose("dependency-unavailable", message, fix, error.args)) from None


@dataclass
class _Run:
    declared: Declared
    target: Target
    settings: Settings
    store: Path
    scratch: Path
    progress: Callable[[str], None]
    glibc_is_named: bool
    #: The latest result of the solver, if it has chosen any of the packages.
    solution: Solution | None = None
    #: The names in `store` that this build needs.
    used: set[str] = field(default_factory=set)

    def resolve(self, find_missing: FindMissing | None) -> Resolved:
        extras = expand_cuda_extras(self.declared.listed, self.target)
        solver = Solver(self.declared, self.scratch, extras)
        packages = self._list_packages(solver)
        # Which local projects there are shows only now. uv took what they need from its cache.
        while (names := self._list_dynamic_names(packages)) != self.declared.dynamic_names:
            self.declared = replace(self.declared, dynamic_names=names)
            packages = self._list_packages(solver := replace(solver, declared=self.declared))
        listed = [*self.declared.listed]
        for folder in filter(None, (package.folder for package in packages)):
            listed += list_project_requirements(folder / "pyproject.toml")
        # A local project may name one of our extras too.
        if (extras := expand_cuda_extras(listed, self.target)) != solver.requirements:
            packages = self._list_packages(solver := replace(solver, requirements=extras))

        selection = first = self._select(packages)
        added: list[str] = []
        for _ in range(_MAX_ROUNDS):
            missing = self._find_missing_cached(selection, find_missing) if find_missing else []
            if not (new := [text for text in missing if text not in added]):
                break
            added += new
            selection = self._select(self._add_packages(packages, solver, added))

        site = self._install(selection)
        for path in self.store.iterdir():
            if path.name not in self.used:
                _remove(path)
        notes = (
            *self.declared.findings,
            *selection.findings,
            *self._report(first, selection, site),
        )
        environment = self._make_environment(selection, site)
        return Resolved(environment, selection.local_projects, notes, site)

    def _list_packages(self, solver: Solver) -> list[Package]:
        if (lock := self.declared.lock) is None:
            self.solution = solver.solve(self.target)
            return self.solution.packages
        return read_lock(lock, solver, self.target)

    def _list_dynamic_names(self, packages: list[Package]) -> frozenset[str]:
        files = {p.name: p.folder / "pyproject.toml" for p in packages if p.folder}
        names = (name for name, file in files.items() if has_dynamic_dependencies(file))
        return self.declared.dynamic_names.union(names)

    def _add_packages(
        self, packages: list[Package], solver: Solver, added: list[str]
    ) -> list[Package]:
        """Add wheels, and keep every release that has been chosen."""
        pins = [f"{p.name}=={p.version}" for p in packages if p.is_from_an_index]
        if self.declared.lock:
            solver = replace(solver, requirements=(), with_declared=False)
        solver = replace(solver, requirements=[*solver.requirements, *added], constraints=pins)
        self.solution = solver.solve(self.target)
        chosen = {package.name: package for package in (*self.solution.packages, *packages)}
        return [chosen[name] for name in sorted(chosen)]

    def _select(self, packages: list[Package]) -> Selection:
        cuda, is_named = self.settings.cuda, self.glibc_is_named
        return select(packages, self.declared, self.target, cuda=cuda, glibc_is_named=is_named)

    def _find_missing_cached(self, selection: Selection, find_missing: FindMissing) -> list[str]:
        """Remember the answer, since finding it takes a site of its own and a plan."""
        settings = self.settings
        file = self.store / f"{_hash(self._get_site_name(selection), settings.to_json())}.json"
        self.used.add(file.name)
        # The files that these two settings name may have changed.
        if not (settings.from_ or settings.roots):
            with suppress(OSError, ValueError):
                return list(json.loads(file.read_bytes()))
        site = self._install(selection, keep=bool(settings.from_ or settings.roots))
        missing = list(find_missing(self._make_environment(selection, site)))
        file.write_text(json.dumps(missing), "utf-8")
        return missing

    def _get_site_name(self, selection: Selection) -> str:
        files = [(package.name, _identify_file(package)) for package in selection.packages]
        preferred = sorted({entry.name for entry in self.declared.listed})
        return _hash(__version__, selection.target, files, preferred)

    def _install(self, selection: Selection, *, keep: bool = True) -> Site:
        prefix = self.store / self._get_site_name(selection)
        if keep:
            self.used.add(prefix.name)
        if site := Site.open(prefix):
            return site
        declared, target = self.declared, selection.target
        # Without a lock file, the solver has already avoided releases that must be compiled.
        solver, locked = Solver(declared, self.scratch), selection.packages if declared.lock else ()
        if compiled := [str(package) for package in locked if solver.is_compiled(package, target)]:
            raise Fault(report_no_wheel(compiled, [_COMPILED], declared, target))
        self.progress("installing the dependencies")
        indexes, variables = self.solution.look_up_indexes() if self.solution else ({}, {})
        packages = [
            Package({"index": indexes[p.name]} | p.table) if p.name in indexes else p
            for p in selection.packages
        ]
        preferred = {entry.name for entry in declared.listed}
        installation = Installation(target, declared.folder, variables, self.scratch, preferred)
        # The name is new each time, because the uv of a killed build may still be writing.
        staging = self.store / f"new-{os.urandom(4).hex()}"
        try:
            site = installation.install(packages, staging)
            site.save()
            if prefix.exists():
                prefix.rename(staging.with_suffix(".old"))
            staging.rename(prefix)
        except CompiledHere as error:
            raise Fault(report_no_wheel(error.args, [_COMPILED], declared, target)) from None
        finally:
            _remove(staging)
        return replace(site, prefix=prefix)

    def _make_environment(self, selection: Selection, site: Site) -> Environment:
        package = site.packages / "onnxruntime"
        return Environment(
            selection.target,
            Sources([site.packages]),
            package if (package / "__init__.py").is_file() else None,
            managed_by=self.declared.installer,
            title="the portable app, which gets only the dependencies that it declares",
        )

    def _report(self, first: Selection, last: Selection, site: Site) -> list[Finding]:
        notes: list[tuple[str, Sequence[str]]] = []
        if tools := sorted(
            {entry.name for entry in self.declared.listed}.intersection(BUILD_TOOLS)
        ):
            notes.append((f"{' and '.join(tools)} will not ship, as only the build needs that", ()))
        listed = {package.name for package in first.packages}
        if added := [f"{p.name}=={p.version}" for p in last.packages if p.name not in listed]:
            advice = f"to pin these releases, add them to {self.declared.title}"
            message = "NVIDIA's wheels that the app needs were not listed, and have been added"
            notes.append((message, (" ".join(added), advice)))
        if site.overlaps:
            message = "some packages install different files under the same path"
            advice = "the file of a direct dependency ships, or else that of the larger package"
            notes.append((message, (*first_few(site.overlaps), advice)))
        return [diagnose("dependencies-adjusted", text, details=lines) for text, lines in notes]


def _identify_file(package: Package) -> object:
    """A file on this machine may be replaced, whatever hash a lock has for it."""
    file = package.file
    address = urlsplit(get_address(file))
    if address.scheme == "file":
        with suppress(OSError):
            status = os.stat(url2pathname(address.path))
            return file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return file


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def _remove(path: Path) -> None:
    """What cannot be deleted now does no harm, and the next build tries again."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()

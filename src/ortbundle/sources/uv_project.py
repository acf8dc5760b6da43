"""A uv project, in which `uv run` undoes whatever `pyproject.toml` does not say."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement

from ortbundle.catalog import providers
from ortbundle.findings import BadInput
from ortbundle.remedies import Installer, Remedy
from ortbundle.settings import project_file, read_toml
from ortbundle.sources.index import Sources
from ortbundle.sources.requirements import applies, required_by, requirements

#: The lists of `[tool.uv]` that outrank every requirement. Only the workspace's root has them.
RULES = ("exclude-dependencies", "override-dependencies", "constraint-dependencies")
_EXTRAS = "optional-dependencies"


class _Section(NamedTuple):
    """One list of requirements of one member of the workspace."""

    folder: Path
    #: What selects it for `uv add`: nothing, or `--optional` or `--group` and a name.
    flags: tuple[str, ...]
    named: list[Requirement]

    def here(self, name: str) -> list[Requirement]:
        return [entry for entry in self.named if entry.name == name and applies(entry)]


@dataclass(frozen=True, kw_only=True)
class UvProject(Installer):
    """`python` is the folder of the project's environment."""

    root: Path
    sources: Sources

    @classmethod
    def managing(cls, sources: Sources) -> "UvProject | None":
        sites = [site.resolve() for site in sources.sites if site.name == "site-packages"]
        for root in (Path.cwd(), *Path.cwd().parents, *(p for s in sites for p in s.parents)):
            prefix = root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
            locked = all(os.path.isfile(root / name) for name in ("uv.lock", "pyproject.toml"))
            if locked and any(site.is_relative_to(prefix.resolve()) for site in sites):
                return cls(uv=True, python=_shown(prefix), root=root, sources=sources)
        return None

    @cached_property
    def lock(self) -> dict[str, Any]:
        return _toml(self.root / "uv.lock")

    def commands(self, remedy: Remedy) -> str:
        wanted = {entry.name: entry for entry in requirements(remedy.install)}
        again = list(wanted) if "--force-reinstall" in remedy.options else []
        spoiled = [*remedy.uninstall, *again]
        # To restore a locked release is no reason to pin it, or to replace the project's own pin.
        restored = [name for name in spoiled if name in wanted and self._is_locked(wanted[name])]
        new = {name: entry for name, entry in wanted.items() if name not in restored}
        gone = [name for name in remedy.uninstall if name not in wanted]
        home, steps = self._home(), []
        for section in self._sections:
            # Extras are how a project offers the CPU or the GPU.
            rival = section != home and {section.flags[:1], home.flags[:1]} == {("--optional",)}
            if not rival and (names := [name for name in gone if section.here(name)]):
                steps.append(self._uv("remove", section.folder, "--frozen", *section.flags, *names))
            stale = [name for name in new if _conflict(new[name], section.here(name))]
            if stale and section != home:
                entries = (text for name in stale for text in _like(new[name], section.here(name)))
                steps.append(self._uv("add", section.folder, "--frozen", *section.flags, *entries))
        rules = [*self._rules(gone, new.values())]
        rules += ["--required-environments", remedy.lock_for] if remedy.lock_for else []
        if rules:
            steps.append(self._ours("uv-set", *self._place(self.root), *rules))
        # `uv sync` would do it, but also remove all else that is not among the default groups.
        if spoiled:
            steps.append(self._command("uninstall", *spoiled))
        if new:
            gpu = home.here(providers.CUDA.distribution)
            added = [text for name in new for text in _like(new[name], home.here(name) or gpu)]
            upgraded = new if "--upgrade" in remedy.options else ()
            added += [word for name in upgraded for word in ("--upgrade-package", name)]
            steps.append(self._uv("add", home.folder, *home.flags, *added))
        else:
            flags = ("--extra" if flag == "--optional" else flag for flag in home.flags)
            steps.append(self._uv("sync", home.folder, "--inexact", *flags))
        return self._joined(steps, remedy)

    def _is_locked(self, entry: Requirement) -> bool:
        """Say whether the installed release meets `entry`, and is the one in the lock file."""
        wheel = self.sources.wheel(entry.name)
        locked = ((p["name"], p.get("version")) for p in self.lock.get("package", ()))
        if wheel is None or entry.extras or (wheel.name, wheel.version) not in locked:
            return False
        return entry.specifier.contains(wheel.version, prereleases=True)

    def _rules(self, gone: list[str], new: Iterable[Requirement]) -> Iterator[str]:
        """Yield the options of `uv-set` that overrule what other packages require."""
        others = [p for p in self.lock.get("package", ()) if p["name"] not in self.members]
        for name in (name for name in gone if any(name in _needs(p) for p in others)):
            named = [entry for s in self._sections for entry in s.named if entry.name == name]
            # A project may have the CPU wheel for macOS, and must keep it there.
            elsewhere = [written(entry) for entry in named if not applies(entry)]
            for text in elsewhere or [name]:
                yield from (f"--{'override' if elsewhere else 'exclude'}-dependencies", text)
        ruled = _toml(self.root / "pyproject.toml").get("tool", {}).get("uv", {})
        binding = [entry for key in RULES[1:] for entry in requirements(ruled.get(key, ()))]
        for package in others:
            if wheel := self.sources.wheel(package["name"]):
                binding += required_by(wheel, *package.get(_EXTRAS, ()))
        excluded = [entry.name for entry in requirements(ruled.get(RULES[0], ()))]
        for entry in new:
            rivals = [other for other in binding if other.name == entry.name]
            if entry.name in excluded or _conflict(entry, rivals):
                yield from ("--override-dependencies", str(entry))

    @cached_property
    def members(self) -> dict[str, Path]:
        listed, members = self.lock.get("manifest", {}).get("members", ()), {}
        for package in self.lock.get("package", ()):
            source = package.get("source", {})
            path = source.get("editable") or source.get("virtual")
            if path == "." or (path and package["name"] in listed):
                members[package["name"]] = self.root / path
        return members

    @cached_property
    def _sections(self) -> list[_Section]:
        """Those of the member that we are in come first."""
        sections = []
        folders = dict.fromkeys((self.root, *self.members.values()))
        for folder in sorted(folders, key=lambda folder: bool(self._place(folder))):
            document = _toml(folder / "pyproject.toml")
            project = document.get("project", {})
            if project:
                sections.append(_Section(folder, (), requirements(project.get("dependencies", ()))))
            flagged = {"--group": document.get("dependency-groups", {})}
            flagged["--optional"] = project.get(_EXTRAS, {})
            for flag, table in flagged.items():
                sections += [_Section(folder, (flag, n), requirements(table[n])) for n in table]
        return sections

    def _home(self) -> _Section:
        """Return where requirements go: beside what brings the GPU wheel, else the CPU one."""
        needs: dict[str, set[str]] = {}
        for package in self.lock.get("package", ()):
            extras = package["name"] not in self.members
            needs.setdefault(package["name"], set()).update(_needs(package, extras=extras))

        def brings(section: _Section, wheel: str) -> bool:
            reached = [entry.name for entry in section.named if applies(entry)]
            for name in reached:
                reached += needs.get(name, set()).difference(reached)
            return wheel in reached

        plain = [section for section in self._sections if not section.flags]
        for_gpus = [row.distribution for row in providers.PROVIDERS if row.runs_on]
        homes = [s for s in self._sections if any(brings(s, wheel) for wheel in for_gpus)]
        homes += [section for section in plain if brings(section, "onnxruntime")]
        return (*homes, *plain, _Section(self.root, ("--group", "dev"), []))[0]

    def _uv(self, verb: str, folder: Path, *arguments: str) -> str:
        return self._line("uv", verb, *self._place(folder), *arguments)

    def _ours(self, *arguments: str) -> str:
        ours, prefix = self.sources.wheel("ortbundle"), Path(self.python or "").resolve()
        if ours and not ours.root.resolve().is_relative_to(prefix):
            # As under `uv run --with`, which keeps it in an environment of its own.
            own = str(ours.root.parents[1 if self.windows else 2])
            start = ("--no-project", "--python", own, "python", "-m", "ortbundle")
            return self._line("uv", "run", *start, *arguments)
        inside = () if Path.cwd().is_relative_to(self.root) else self._place(self.root)
        return self._line("uv", "run", "--no-sync", *inside, "ortbundle", *arguments)

    def _place(self, folder: Path) -> tuple[str, ...]:
        found = project_file(Path.cwd()) == folder / "pyproject.toml"
        return () if found else ("--project", _shown(folder))


def lasting(remedy: Remedy, sources: Sources | None = None) -> str:
    """Spell it for the uv project of `sources`, or that we run in, and else for plain pip."""
    project = UvProject.managing(sources or Sources.running())
    return project.commands(remedy) if project else str(remedy)


def _needs(package: dict[str, Any], *, extras: bool = True) -> set[str]:
    optional = package.get(_EXTRAS, {}).values() if extras else ()
    return {edge["name"] for edge in chain(package.get("dependencies", ()), *optional)}


def _conflict(wanted: Requirement, others: list[Requirement]) -> bool:
    """Two ranges that overlap do so at, or just above, one of their bounds."""
    ranges = [wanted.specifier & other.specifier for other in others if other.specifier]
    for both in ranges:
        bounds = [clause.version.removesuffix(".*") for clause in both]
        with suppress(ValueError):
            if not any(both.filter(["0", *bounds, *(f"{bound}.0.0.1" for bound in bounds)])):
                return True
    return False


def _like(wanted: Requirement, entries: list[Requirement]) -> list[str]:
    """`uv add` replaces an entry only if the markers are equal, and else adds a second."""
    markers = dict.fromkeys(f"; {entry.marker}" if entry.marker else "" for entry in entries)
    return [written(f"{wanted}{marker}") for marker in markers or [""]]


def written(requirement: object) -> str:
    """Windows' shells have no common way to pass a double quote."""
    return str(requirement).replace('"', "'")


def _shown(path: Path) -> str:
    inside = path.is_relative_to(Path.cwd())
    return str(path.relative_to(Path.cwd()) if inside else path)


def _toml(path: Path) -> dict[str, Any]:
    """uv itself says what is wrong with a file that cannot be read."""
    with suppress(BadInput):
        return read_toml(path) if path.is_file() else {}
    return {}

"""Turn a remedy into commands for a uv project.

`uv run` undoes every change that `pyproject.toml` does not state, so the commands edit that file.
"""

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
from ortbundle.config.settings import find_pyproject, read_toml
from ortbundle.diagnostics.findings import BadInput
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env.contents import marker_applies, parse_requirement_list, read_requirements
from ortbundle.env.index import Sources

#: The lists of `[tool.uv]` that outrank every requirement. Only the workspace's root has them.
RULES = ("exclude-dependencies", "override-dependencies", "constraint-dependencies")
_EXTRAS = "optional-dependencies"


class _Section(NamedTuple):
    """One list of requirements of one member of the workspace."""

    folder: Path
    #: What selects it for `uv add`: nothing, or `--optional` or `--group` and a name.
    flags: tuple[str, ...]
    listed: list[Requirement]

    @property
    def is_extra(self) -> bool:
        return self.flags[:1] == ("--optional",)

    def find_applicable(self, name: str) -> list[Requirement]:
        return [entry for entry in self.listed if entry.name == name and marker_applies(entry)]


@dataclass(frozen=True, kw_only=True)
class UvProject(Installer):
    """The installer of a uv project. Here `python` is the folder of the project's environment."""

    root: Path
    sources: Sources

    @classmethod
    def detect(cls, sources: Sources) -> "UvProject | None":
        sites = [site.resolve() for site in sources.sites if site.name == "site-packages"]
        for root in (Path.cwd(), *Path.cwd().parents, *(p for s in sites for p in s.parents)):
            prefix = root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")
            locked = all(os.path.isfile(root / name) for name in ("uv.lock", "pyproject.toml"))
            if locked and any(site.is_relative_to(prefix.resolve()) for site in sites):
                return cls(uv=True, python=_shorten_path(prefix), root=root, sources=sources)
        return None

    @cached_property
    def lock(self) -> dict[str, Any]:
        return _read_toml_or_empty(self.root / "uv.lock")

    def commands(self, remedy: Remedy) -> str:
        wanted = {entry.name: entry for entry in parse_requirement_list(remedy.install)}
        to_reinstall = list(wanted) if "--force-reinstall" in remedy.options else []
        to_uninstall = [*remedy.uninstall, *to_reinstall]
        to_remove = [name for name in remedy.uninstall if name not in wanted]
        # A release that is only reinstalled from the lock file must not be pinned in the project.
        to_add = [
            entry
            for name, entry in wanted.items()
            if not (name in to_uninstall and self._is_locked(entry))
        ]
        target = self._choose_section()

        steps = list(self._iter_section_edits(target, to_remove, to_add))
        rules = list(self._iter_rule_options(to_remove, to_add))
        if remedy.lock_for:
            rules += ["--required-environments", remedy.lock_for]
        if rules:
            project = self._select_project(self.root)
            steps.append(self._format_ortbundle_command("uv-set", *project, *rules))
        # `uv sync` would do it, but also remove all else that is not among the default groups.
        if to_uninstall:
            steps.append(self._format_pip_command("uninstall", *to_uninstall))
        steps.append(self._format_install(target, to_add, upgrade="--upgrade" in remedy.options))
        return self._join_steps(steps, remedy)

    def _iter_section_edits(
        self, target: _Section, to_remove: list[str], to_add: list[Requirement]
    ) -> Iterator[str]:
        """Yield the commands that remove requirements, and replace those that would conflict."""
        for section in self._sections:
            options = ("--frozen", *section.flags)
            # Leave the other extras alone, because a project offers CPU or GPU through them.
            is_other_extra = section != target and section.is_extra and target.is_extra
            names = [name for name in to_remove if section.find_applicable(name)]
            if names and not is_other_extra:
                yield self._format_uv_command("remove", section.folder, *options, *names)
            replacements = []
            for entry in to_add:
                present = section.find_applicable(entry.name)
                if _conflicts_with(entry, present):
                    replacements += _copy_markers(entry, present)
            if replacements and section != target:
                yield self._format_uv_command("add", section.folder, *options, *replacements)

    def _format_install(self, target: _Section, to_add: list[Requirement], *, upgrade: bool) -> str:
        """Return the last step: `uv add`, or `uv sync` if there is nothing to add."""
        if not to_add:
            flags = ("--extra" if flag == "--optional" else flag for flag in target.flags)
            return self._format_uv_command("sync", target.folder, "--inexact", *flags)
        gpu_entries = target.find_applicable(providers.CUDA.distribution)
        arguments = list(target.flags)
        for entry in to_add:
            arguments += _copy_markers(entry, target.find_applicable(entry.name) or gpu_entries)
        if upgrade:
            for entry in to_add:
                arguments += ["--upgrade-package", entry.name]
        return self._format_uv_command("add", target.folder, *arguments)

    def _is_locked(self, entry: Requirement) -> bool:
        """Say whether the installed release meets `entry`, and is the one in the lock file."""
        wheel = self.sources.wheel(entry.name)
        locked = ((p["name"], p.get("version")) for p in self.lock.get("package", ()))
        if wheel is None or entry.extras or (wheel.name, wheel.version) not in locked:
            return False
        return entry.specifier.contains(wheel.version, prereleases=True)

    def _iter_rule_options(self, to_remove: list[str], new: Iterable[Requirement]) -> Iterator[str]:
        """Yield the options of `uv-set` that overrule what other packages require."""
        others = [p for p in self.lock.get("package", ()) if p["name"] not in self.members]
        for name in to_remove:
            if not any(name in _get_dependencies(package) for package in others):
                continue
            listed = [entry for s in self._sections for entry in s.listed if entry.name == name]
            # A project may have the CPU wheel for macOS, and must keep it there.
            elsewhere = [format_requirement(entry) for entry in listed if not marker_applies(entry)]
            for text in elsewhere or [name]:
                yield from (f"--{'override' if elsewhere else 'exclude'}-dependencies", text)
        document = _read_toml_or_empty(self.root / "pyproject.toml")
        uv_settings = document.get("tool", {}).get("uv", {})
        binding = []
        for key in RULES[1:]:
            binding += parse_requirement_list(uv_settings.get(key, ()))
        for package in others:
            if wheel := self.sources.wheel(package["name"]):
                binding += read_requirements(wheel, *package.get(_EXTRAS, ()))
        excluded = [entry.name for entry in parse_requirement_list(uv_settings.get(RULES[0], ()))]
        for entry in new:
            rivals = [other for other in binding if other.name == entry.name]
            if entry.name in excluded or _conflicts_with(entry, rivals):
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
        """The lists of requirements of all members, those of the current member first."""
        sections = []
        folders = dict.fromkeys((self.root, *self.members.values()))
        for folder in sorted(folders, key=lambda folder: bool(self._select_project(folder))):
            document = _read_toml_or_empty(folder / "pyproject.toml")
            project = document.get("project", {})
            if project:
                listed = parse_requirement_list(project.get("dependencies", ()))
                sections.append(_Section(folder, (), listed))
            for flag, table in (
                ("--group", document.get("dependency-groups", {})),
                ("--optional", project.get(_EXTRAS, {})),
            ):
                for name in table:
                    listed = parse_requirement_list(table[name])
                    sections.append(_Section(folder, (flag, name), listed))
        return sections

    def _choose_section(self) -> _Section:
        """Return the section to add to: the one that needs the GPU wheel, else the CPU one."""
        needs: dict[str, set[str]] = {}
        for package in self.lock.get("package", ()):
            extras = package["name"] not in self.members
            dependencies = _get_dependencies(package, extras=extras)
            needs.setdefault(package["name"], set()).update(dependencies)

        def leads_to(section: _Section, wheel: str) -> bool:
            reached = [entry.name for entry in section.listed if marker_applies(entry)]
            for name in reached:
                reached += needs.get(name, set()).difference(reached)
            return wheel in reached

        plain = [section for section in self._sections if not section.flags]
        for_gpus = [row.distribution for row in providers.PROVIDERS if row.runs_on]
        candidates = [s for s in self._sections if any(leads_to(s, wheel) for wheel in for_gpus)]
        candidates += [section for section in plain if leads_to(section, "onnxruntime")]
        return (*candidates, *plain, _Section(self.root, ("--group", "dev"), []))[0]

    def _format_uv_command(self, verb: str, folder: Path, *arguments: str) -> str:
        return self._join_words("uv", verb, *self._select_project(folder), *arguments)

    def _format_ortbundle_command(self, *arguments: str) -> str:
        own_wheel, prefix = self.sources.wheel("ortbundle"), Path(self.python or "").resolve()
        if own_wheel and not own_wheel.root.resolve().is_relative_to(prefix):
            # As under `uv run --with`, which keeps it in an environment of its own.
            own = str(own_wheel.root.parents[1 if self.windows else 2])
            start = ("--no-project", "--python", own, "python", "-m", "ortbundle")
            return self._join_words("uv", "run", *start, *arguments)
        inside = () if Path.cwd().is_relative_to(self.root) else self._select_project(self.root)
        return self._join_words("uv", "run", "--no-sync", *inside, "ortbundle", *arguments)

    def _select_project(self, folder: Path) -> tuple[str, ...]:
        """Return the `--project` option for `folder`, or nothing if uv finds it by itself."""
        found = find_pyproject(Path.cwd()) == folder / "pyproject.toml"
        return () if found else ("--project", _shorten_path(folder))


def format_lasting_remedy(remedy: Remedy, sources: Sources | None = None) -> str:
    """Return a remedy's commands for the uv project of `sources`, or else for plain pip."""
    project = UvProject.detect(sources or Sources.running())
    return project.commands(remedy) if project else str(remedy)


def _get_dependencies(package: dict[str, Any], *, extras: bool = True) -> set[str]:
    optional = package.get(_EXTRAS, {}).values() if extras else ()
    return {edge["name"] for edge in chain(package.get("dependencies", ()), *optional)}


def _conflicts_with(wanted: Requirement, others: list[Requirement]) -> bool:
    """Say whether a range in `others` has no version in common with `wanted`.

    Two ranges that overlap do so at, or just above, one of their bounds, so only those are tried.
    """
    ranges = [wanted.specifier & other.specifier for other in others if other.specifier]
    for both in ranges:
        bounds = [clause.version.removesuffix(".*") for clause in both]
        with suppress(ValueError):
            if not any(both.filter(["0", *bounds, *(f"{bound}.0.0.1" for bound in bounds)])):
                return True
    return False


def _copy_markers(wanted: Requirement, entries: list[Requirement]) -> list[str]:
    """Repeat `wanted` with each marker of `entries`, or `uv add` would add a second entry."""
    markers = dict.fromkeys(f"; {entry.marker}" if entry.marker else "" for entry in entries)
    return [format_requirement(f"{wanted}{marker}") for marker in markers or [""]]


def format_requirement(requirement: object) -> str:
    """Use single quotes, because Windows' shells have no common way to pass a double one."""
    return str(requirement).replace('"', "'")


def _shorten_path(path: Path) -> str:
    inside = path.is_relative_to(Path.cwd())
    return str(path.relative_to(Path.cwd()) if inside else path)


def _read_toml_or_empty(path: Path) -> dict[str, Any]:
    """uv itself says what is wrong with a file that cannot be read."""
    with suppress(BadInput):
        return read_toml(path) if path.is_file() else {}
    return {}

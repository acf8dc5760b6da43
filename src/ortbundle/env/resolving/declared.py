"""Find where a project or a script states its dependencies, and put them as uv takes them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from ortbundle.config.settings import Settings, read_toml
from ortbundle.diagnostics.findings import Finding
from ortbundle.diagnostics.remedies import Installer, Remedy
from ortbundle.env.contents import marker_applies, parse_requirement_list, read_requirements
from ortbundle.env.index import Sources
from ortbundle.env.resolving import running
from ortbundle.env.resolving.extras import Extras
from ortbundle.env.resolving.texts import (
    get_list,
    get_table,
    read_inline_metadata,
    read_requirement_lines,
)
from ortbundle.env.resolving.uv import run_uv
from ortbundle.env.target import Target

#: These make the app, and are no part of it. A build adds `ortbundle.runtime` by itself.
BUILD_TOOLS = ("ortbundle", "pyinstaller", "pyinstaller-hooks-contrib")
CUDA_EXTRAS = ("cu12", "cu13")


@dataclass(frozen=True, kw_only=True)
class Declared:
    source: Path
    #: The file that the author changes, as messages name it.
    title: str
    #: What `uv pip compile` reads, and the folder whose uv settings apply.
    input: Path
    folder: Path
    #: The direct dependencies, as far as they can be read without a build back end.
    listed: list[Requirement]
    lock: Path | None = None
    #: Versions to keep to, for whichever of these packages turn out to be needed.
    constraints: tuple[str, ...] = ()
    #: The hashes that a requirements file allows, by package.
    hashes: dict[str, set[str]] = field(default_factory=dict)
    #: The projects on this machine whose build back ends compute their dependencies.
    dynamic_names: frozenset[str] = frozenset()
    #: The chosen extras of a project. `listed` has their requirements too.
    extras: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    @property
    def extra_options(self) -> list[str]:
        return [f"--extra={name}" for name in self.extras]

    @property
    def is_project(self) -> bool:
        return self.source.suffix == ".toml"

    @property
    def relock(self) -> str:
        """How to bring the lock file up to date."""
        if self.lock and self.lock.name == "pylock.toml":
            return "write pylock.toml again with the tool that made it"
        return "uv lock" if self.is_project else f"uv lock --script {self.source.name}"

    @property
    def installer(self) -> Installer:
        extras = Extras(self.source) if self.is_project else None
        then = self.relock if self.lock else ""
        return _FileEditor(uv=True, title=self.title, extras=extras, chosen=self.extras, then=then)


@dataclass(frozen=True, kw_only=True)
class _FileEditor(Installer):
    """Words a remedy as a change to the file that lists the dependencies."""

    title: str
    #: Those to suggest, where one has what a remedy installs.
    extras: Extras | None
    chosen: tuple[str, ...]

    def commands(self, remedy: Remedy) -> str:
        if "--force-reinstall" in remedy.options:
            names = (entry.name for entry in parse_requirement_list(remedy.install))
            return f"uv cache clean {' '.join(names)}\nthen delete the build's work folder"
        wanted = {entry.name for entry in parse_requirement_list(remedy.install)}
        unwanted = [name for name in remedy.uninstall if name not in wanted]
        changes = [f"drop {', '.join(unwanted)}"] if unwanted else []
        if remedy.install:
            changes.append("require " + ", ".join(f'"{text}"' for text in remedy.install))
        edit = f"in {self.title}, {' and '.join(changes)}"
        steps = self._join_steps([edit] if changes else [], remedy)
        found = self.extras.find_with(wanted) if self.extras else []
        flags = " or ".join(f"--extra {name}" for name in found if name not in self.chosen)
        return f"build with {flags}\nor, {steps}" if flags else steps


def read_declared(source: Path, target: Target, scratch: Path, settings: Settings) -> Declared:
    """`scratch` takes the files that are written for uv."""
    if source.suffix == ".toml":
        return _read_project(source, scratch, settings.extras)
    if (metadata := read_inline_metadata(source)) is not None:
        return _read_inline_metadata(source, metadata, scratch)
    if (file := source.with_name("requirements.txt")).is_file():
        return _read_requirements_file(source, file)
    needed = running.find_requirements(source, target, BUILD_TOOLS, cuda=settings.cuda)
    return Declared(
        source=source,
        title=f"a requirements.txt beside {source.name}, with all else that it needs",
        input=write_lines(scratch / "imported.txt", needed.requirements),
        folder=source.parent,
        listed=parse_requirement_list(needed.requirements),
        constraints=needed.constraints,
        findings=(needed.note,),
    )


def list_project_requirements(pyproject: Path) -> list[Requirement]:
    """Return what a project lists. Dynamic dependencies mostly come from a requirements file."""
    document = read_toml(pyproject) if pyproject.is_file() else {}
    project = get_table(document, "project")
    if "dependencies" not in get_list(project, "dynamic"):
        return parse_requirement_list(get_list(project, "dependencies"))
    files = _list_setuptools_files(pyproject) or [pyproject.with_name("requirements.txt")]
    return _parse_lines(read_requirement_lines(files))


def has_dynamic_dependencies(pyproject: Path) -> bool:
    """A project with only a `setup.py` counts too."""
    project = get_table(read_toml(pyproject) if pyproject.is_file() else {}, "project")
    dynamic = get_list(project, "dynamic")
    return not project or "dependencies" in dynamic or "optional-dependencies" in dynamic


def _list_setuptools_files(pyproject: Path) -> list[Path]:
    table = get_table(read_toml(pyproject), "tool", "setuptools", "dynamic", "dependencies")
    return [pyproject.parent / str(name) for name in get_list(table, "file")]


def _has_uv_sources(folder: Path) -> bool:
    """A workspace above the project may have them too."""
    files = filter(Path.is_file, (each / "pyproject.toml" for each in (folder, *folder.parents)))
    return any(get_table(read_toml(file), "tool", "uv", "sources") for file in files)


def expand_cuda_extras(listed: Iterable[Requirement], target: Target) -> list[str]:
    """Return what `ortbundle[cu12]` or `[cu13]` stands for, without asking any index."""
    ours = (e for e in listed if e.name == "ortbundle" and marker_applies(e, target=target))
    extras = [extra for entry in ours for extra in entry.extras if extra.lower() in CUDA_EXTRAS]
    if not extras or not (wheel := Sources.running().wheel("ortbundle")):
        return []
    always = read_requirements(wheel, target=target)
    with_extras = read_requirements(wheel, *extras, target=target)
    return [f"{entry.name}{entry.specifier}" for entry in with_extras if entry not in always]


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def _read_project(pyproject: Path, scratch: Path, chosen: Sequence[str]) -> Declared:
    project = get_table(read_toml(pyproject, required=True), "project")
    extras = Extras(pyproject)
    names = extras.choose(chosen)
    is_dynamic = "dependencies" in get_list(project, "dynamic")
    for_uv, files = pyproject, _list_setuptools_files(pyproject) if is_dynamic and not names else []
    # Asking setuptools for the content of these files would cost seconds at every build.
    if files and all(map(Path.is_file, files)) and not _has_uv_sources(pyproject.parent):
        for_uv = write_lines(scratch / "dynamic.txt", read_requirement_lines(files))
    is_computed = is_dynamic or (names and extras.is_dynamic)
    return Declared(
        source=pyproject,
        title="the dependencies of pyproject.toml",
        input=for_uv,
        folder=pyproject.parent,
        listed=[*list_project_requirements(pyproject), *extras.list_requirements(names)],
        extras=names,
        lock=find_lock(pyproject.parent),
        dynamic_names=frozenset([str(project.get("name", ""))] if is_computed else []),
    )


def find_lock(folder: Path) -> Path | None:
    """A `uv.lock` further up counts only if the project is a member of that workspace."""
    root = folder
    if any((parent / "uv.lock").is_file() for parent in folder.parents):
        root = Path(run_uv("workspace", "dir", folder=folder).rstrip("\r\n"))
    return next(filter(Path.is_file, (root / "uv.lock", folder / "pylock.toml")), None)


def _read_requirements_file(script: Path, file: Path) -> Declared:
    lines, hashes = read_requirement_lines([file]), dict[str, set[str]]()
    for line in lines:
        if digests := re.findall(r"--hash[=\s]+sha256:(\w+)", line):
            for entry in _parse_lines([line]):
                hashes.setdefault(entry.name, set()).update(digests)
    return Declared(
        source=script,
        title=file.name,
        input=file,
        folder=file.parent,
        listed=_parse_lines(lines),
        hashes=hashes,
    )


def _parse_lines(lines: Iterable[str]) -> list[Requirement]:
    return parse_requirement_list(re.split(r"\s+--", line)[0] for line in lines)


def _read_inline_metadata(script: Path, metadata: dict[str, Any], scratch: Path) -> Declared:
    """Write it out as a project, because `uv pip` ignores a script's own sources and indexes."""
    dependencies, settings = metadata.get("dependencies", []), get_table(metadata, "tool", "uv")
    project = {"name": "inline-metadata", "version": "0", "dependencies": dependencies}
    document = {"project": project, "tool": {"uv": _make_paths_absolute(settings, script.parent)}}
    file = scratch / "script" / "pyproject.toml"
    file.parent.mkdir()
    file.write_text(tomlkit.dumps(document), "utf-8")
    lock = script.with_name(f"{script.name}.lock")
    return Declared(
        source=script,
        title=f"the inline metadata of {script.name}",
        input=file,
        folder=file.parent if settings else script.parent,
        listed=parse_requirement_list(get_list(metadata, "dependencies")),
        lock=lock if lock.is_file() else None,
    )


def _make_paths_absolute(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _make_paths_absolute(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_make_paths_absolute(item, folder, key) for item in value]
    is_place = key in ("path", "url", "find-links", "index-url", "extra-index-url")
    return str(folder / str(value)) if is_place and "://" not in str(value) else value

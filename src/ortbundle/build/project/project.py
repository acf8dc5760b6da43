"""Read an app's name, version and programs from the project's `pyproject.toml`."""

import difflib
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ortbundle.build.project.build_backend import has_backend
from ortbundle.build.project.credits import Credits
from ortbundle.config import settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.index import Sources
from ortbundle.env.source import Wheel

FILE = "pyproject.toml"
_GROUPS = {"scripts": "console_scripts", "gui-scripts": "gui_scripts"}
_KINDS: dict[type, str] = {str: "a string in quotes", list: "a list", dict: "a table"}
FILE_NAME = r"(?!_internal$)\w([\w .+-]{0,98}[\w+-])?"


class Program(NamedTuple):
    name: str
    module: str
    #: It may have dots, as in `App.run`.
    function: str
    windowed: bool


@dataclass(frozen=True)
class Project:
    path: Path
    name: str
    #: A dynamic value of this or a later field is provisional until `with_metadata` is called.
    version: Version
    description: str
    credits: Credits
    #: Those with a console come first.
    programs: tuple[Program, ...]
    #: By group and name, the programs included.
    entry_points: dict[str, dict[str, str]]
    installed: Wheel | None
    #: Whether the project configures how its wheel is built.
    has_backend: bool

    @classmethod
    def read(cls, path: Path, sources: Sources) -> "Project":
        document = settings.read_toml(path, required=True)
        try:
            return cls._from_table(path, _get_typed(document, "project", {}), sources)
        except BadInput as error:
            raise BadInput(f"{path} {error}") from error

    @classmethod
    def _from_table(cls, path: Path, table: dict[str, Any], sources: Sources) -> "Project":
        """The messages raised here continue a sentence that begins with the file's path."""
        if not table:
            raise BadInput(
                "has no [project] table; add one, with a name and a version, "
                "or build a spec or script"
            )
        for key in sorted(table.keys() - _GROUPS.keys()):
            if near := difflib.get_close_matches(key.lower(), _GROUPS, n=1, cutoff=0.8):
                raise BadInput(f"has [project.{key}]; did you mean [project.{near[0]}]?")
        if "name" not in table:
            raise BadInput('has no name; under [project], write one such as: name = "my-app"')
        name = _check_file_name(_get_typed(table, "name", ""), "the project's name")
        installed = sources.wheel(canonicalize_name(name))
        groups = {group: _get_typed(table, key, {}) for key, group in _GROUPS.items()}
        plugins = _get_typed(table, "entry-points", {})
        groups = {group: _get_typed(plugins, group, {}) for group in plugins} | groups
        builds_a_wheel = has_backend(path.parent)
        dynamic = _get_typed(table, "dynamic", [])
        dynamic_keys = [key for key in ("version", *_GROUPS) if key in dynamic]
        if dynamic_keys and not builds_a_wheel:
            raise BadInput(
                f"has {dynamic_keys[0]!r} in 'dynamic', and no [build-system] to fill it in; "
                f"add one, or take {dynamic_keys[0]!r} out of 'dynamic' and state it"
            )
        has_all_programs = _GROUPS.keys().isdisjoint(dynamic_keys)
        return cls(
            path,
            name,
            version=_read_version(table, installed),
            description=_get_typed(table, "description", ""),
            credits=Credits.from_table(table),
            programs=_read_programs(table, name) if has_all_programs else (),
            entry_points={
                group: {key: _get_typed(rows, key, "") for key in rows}
                for group, rows in groups.items()
            },
            installed=installed,
            has_backend=builds_a_wheel,
        )

    def with_metadata(self, wheel: Wheel) -> "Project":
        """Return the project as the wheel that was just built from it describes it."""
        from importlib.metadata import PathDistribution

        groups: dict[str, dict[str, str]] = {}
        for entry in PathDistribution(wheel.info).entry_points:
            groups.setdefault(entry.group, {})[entry.name] = entry.value
        table: dict[str, Any] = {key: groups.get(group, {}) for key, group in _GROUPS.items()}
        table["version"] = "".join(wheel.metadata("Version")[:1])
        # Some back ends sort the programs, and the first one is the app's main program.
        stated = {program.name: index for index, program in enumerate(self.programs)}
        try:
            programs = _read_programs(table, self.name)
            return replace(
                self,
                version=_read_version(table, None),
                description="".join(wheel.metadata("Summary")[:1]),
                credits=self.credits.with_defaults(Credits.from_wheel(wheel)),
                programs=tuple(sorted(programs, key=lambda p: stated.get(p.name, len(stated)))),
                entry_points=groups,
            )
        except BadInput as error:
            raise BadInput(f"the wheel of {self.path} {error}") from error

    @property
    def author(self) -> str:
        return self.credits.author

    @property
    def import_name(self) -> str:
        return _to_import_name(self.name)


def _to_import_name(name: str) -> str:
    return canonicalize_name(name).replace("-", "_")


def _get_typed(table: dict[str, Any], key: str, default: Any) -> Any:
    value = table.get(key, default)
    if not isinstance(value, type(default)):
        kind = _KINDS[type(default)]
        raise BadInput(f"has {key} = {value!r}, which must be {kind}")
    return value


def _check_file_name(name: str, what: str) -> str:
    if not re.fullmatch(FILE_NAME, name):
        raise BadInput(
            f"has {name!r} as {what}, which cannot name a file of the app; "
            "use up to 100 letters and digits, with - _ or . between them"
        )
    return name


def _read_version(table: dict[str, Any], installed: Wheel | None) -> Version:
    text = _get_typed(table, "version", "")
    if not text and "version" in _get_typed(table, "dynamic", []):
        text = installed.version if installed else "0"
    try:
        return Version(text)
    except InvalidVersion:
        problem = f"has {text!r} for a version" if text else "has no version"
        raise BadInput(f'{problem}; under [project], write one such as: version = "1.0"') from None


def _read_programs(table: dict[str, Any], project: str) -> tuple[Program, ...]:
    programs = tuple(_parse_entry_points(table))
    if not programs:
        raise BadInput(
            "names no program; add a table [project.scripts] with the function that starts the "
            f'app, as in: {project} = "{_to_import_name(project)}.main:main"'
        )
    # On Windows, names that differ only in case are the same file.
    names = [program.name.lower() for program in programs]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise BadInput(f"has two programs called {duplicate!r}; rename one")
    return programs


def _parse_entry_points(table: dict[str, Any]) -> Iterator[Program]:
    for key in _GROUPS:
        for name in _get_typed(table, key, {}):
            value = _get_typed(table[key], name, "")
            # Extras in brackets may follow, and mean nothing to a frozen app.
            module, _, function = map(str.strip, value.partition("[")[0].partition(":"))
            words = f"{module}.{function}".split(".")
            if not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
                raise BadInput(f"has {name} = {value!r}; write it as 'package.module:function'")
            name = _check_file_name(name, "a program's name")
            yield Program(name, module, function, windowed=key == "gui-scripts")

"""Find the extras under which a `uv.lock` has two builds of a package such as torch."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from ortbundle.catalog import consumers
from ortbundle.config.settings import read_toml
from ortbundle.env.resolving.declared import find_lock, list_project_requirements
from ortbundle.env.resolving.extras import Extras
from ortbundle.env.resolving.packages import Table
from ortbundle.env.resolving.texts import get_list, get_table, parse_toml, read_text
from ortbundle.env.source import normalise_name
from ortbundle.env.target import Target

_CPU_LABEL = "cpu"


class Builds(NamedTuple):
    #: The extra with the build for the CPU, and those with builds for CUDA.
    cpu: str
    cuda: tuple[str, ...]
    #: The chosen extras that have nothing to do with either.
    others: tuple[str, ...]


def find_builds(source: Path, target: Target, extras: Collection[str]) -> Builds | None:
    """Return None unless the app, with these `extras`, has a package that is locked both ways."""
    lock = find_lock(source.parent) if source.suffix == ".toml" else None
    if lock is None or "\nconflicts = " not in (text := read_text(lock)):
        return None
    document = parse_toml(text, lock)
    project = normalise_name(str(get_table(read_toml(source), "project").get("name", "")))
    own = next((t for t in _list_tables(document, "package") if t.get("name") == project), {})
    edges, chosen = get_table(own, "optional-dependencies"), Extras(source).choose([*extras])
    is_required = any(has_two_builds(entry.name) for entry in list_project_requirements(source))

    for rivals in _list_conflicting_extras(document, project):
        uses_gpu = {name: _uses_gpu(_list_tables(edges, name), target) for name in rivals}
        named = [name for name in rivals if name in chosen]
        cpu = [name for name in rivals if uses_gpu[name] is False]
        cuda = [name for name in rivals if uses_gpu[name]]
        if cpu and cuda and (set(named) <= {*cpu, *cuda} if named else is_required):
            others = (name for name in chosen if name not in rivals)
            wanted = [name for name in cuda if name in named] or cuda
            return Builds(min(cpu, key=lambda name: name not in named), (*wanted,), (*others,))
    return None


def has_two_builds(name: str) -> bool:
    row = consumers.find_by_package(normalise_name(name))
    return row is not None and row.differs


def _list_conflicting_extras(lock: Table, project: str) -> Iterator[list[str]]:
    for items in get_list(lock, "conflicts"):
        own = (item for item in _list_tables({"": items}, "") if item.get("package") == project)
        yield [str(item["extra"]) for item in own if "extra" in item]


def _uses_gpu(edges: list[Table], target: Target) -> bool | None:
    """Go by the label in a version such as `2.9.0+cu128`, and return None for another vendor's.

    The plans check the binaries later.
    """
    versions = [
        str(edge.get("version", "")) for edge in edges if has_two_builds(str(edge.get("name")))
    ]
    labels = {version.partition("+")[2] for version in versions}
    if labels == {""}:
        # The public index has no labels. Its build is for CUDA only on Linux.
        return not target.is_windows
    if any(label.startswith("cu") for label in labels):
        return True
    return False if _CPU_LABEL in labels else None


def _list_tables(table: Table, key: str) -> list[Table]:
    return [item for item in get_list(table, key) if isinstance(item, dict)]

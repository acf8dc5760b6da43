"""The extras of a project, of which the author may choose some for the app."""

from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from ortbundle.config.settings import read_toml
from ortbundle.config.values import suggest
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.contents import parse_requirement_list
from ortbundle.env.resolving.texts import get_list, get_table
from ortbundle.env.source import normalise_name

_KEY = "optional-dependencies"


class Extras:
    def __init__(self, pyproject: Path) -> None:
        project = get_table(read_toml(pyproject), "project")
        table = get_table(project, _KEY)
        self._project = normalise_name(str(project.get("name", "")))
        self.is_dynamic = _KEY in get_list(project, "dynamic")
        self._listed = {
            normalise_name(n): parse_requirement_list(get_list(table, n)) for n in table
        }

    def choose(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return `names`, and the extras that they take in, as `all = ["app[gpu]"]` does."""
        queue = list(map(normalise_name, names))
        for name in queue:
            # Only the build back end knows dynamic extras, so uv checks those.
            if name not in self._listed and not self.is_dynamic:
                known = list(self._listed)
                advice = suggest(name, known) if known else f"it has no [project.{_KEY}]"
                raise BadInput(f"the project has no extra {name!r}; {advice}")
            own = (entry for entry in self._listed.get(name, ()) if self._is_own(entry))
            queue += {normalise_name(n) for entry in own for n in entry.extras}.difference(queue)
        return tuple(sorted(set(queue)))

    def list_requirements(self, names: Sequence[str]) -> list[Requirement]:
        listed = (entry for name in names for entry in self._listed.get(name, ()))
        return [entry for entry in listed if entry.name != self._project]

    def find_with(self, packages: Collection[str]) -> list[str]:
        """Return the extras that list one of `packages`."""
        return [n for n, listed in self._listed.items() if any(e.name in packages for e in listed)]

    def _is_own(self, entry: Requirement) -> bool:
        """Say whether it requires the project itself. One with a marker is left for uv to judge."""
        return entry.name == self._project and not entry.marker

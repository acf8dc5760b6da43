"""Find the editable installs that an app uses, which include the members of a workspace."""

import json
import os
import sys
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from ortbundle.build.project.folders import find_installed
from ortbundle.env.contents import Contents
from ortbundle.env.index import Sources
from ortbundle.env.source import Wheel


class Editables:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        folders = ((wheel, _find_project_folder(wheel)) for wheel in sources.wheels)
        #: The project folder of each editable install.
        self.folders = {wheel: folder for wheel, folder in folders if folder}
        # ortbundle's own hook chooses which of its modules an app needs.
        self._wanted = [wheel for wheel in self.folders if wheel.name != "ortbundle"]

    def find_needed_by(self, package: str) -> list[Wheel]:
        """Return the editable installs that hold this top-level package, or that it requires."""
        if not self._wanted or package in sys.stdlib_module_names:
            return []
        owners = {self.find_owner(path) for path in find_installed(package)}
        return [w for w in self._wanted if w in owners or package in self._dependent_packages[w]]

    def find_owner(self, path: Path) -> Wheel | None:
        """Return the innermost project that holds `path`.

        A workspace's root also contains its members, and often the environment.
        """
        if not path.is_absolute() or "site-packages" in path.parts:
            return None
        path = path.resolve()
        above = [wheel for wheel, folder in self.folders.items() if path.is_relative_to(folder)]
        return max(above, key=lambda wheel: len(self.folders[wheel].parts), default=None)

    @cached_property
    def _dependent_packages(self) -> dict[Wheel, set[str]]:
        """For each editable install, its packages and those of the installs that depend on it."""
        ordinary = [Contents(w) for w in self._sources.wheels if w not in self.folders]
        packages = {}
        for editable in self._wanted:
            users = [Contents(editable)]
            for user in users:
                users += [c for c in ordinary if user.wheel.name in c.requires and c not in users]
            modules = (module for user in users for module in user.modules.values())
            packages[editable] = {module.partition(".")[0] for module in modules}
            packages[editable].update(editable.read("top_level.txt").split())
        return packages


def _find_project_folder(wheel: Wheel) -> Path | None:
    try:
        origin = json.loads(wheel.read("direct_url.json"))
        if not origin["dir_info"]["editable"]:
            return None
        address = urlsplit(origin["url"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    from urllib.request import url2pathname

    share = f"//{address.netloc}" if address.netloc not in ("", "localhost") else ""
    folder = Path(url2pathname(share + address.path))
    is_project = any(os.path.isfile(folder / name) for name in ("pyproject.toml", "setup.py"))
    return folder.resolve() if is_project else None

"""Check what `ortbundle build` is given, whichever collector is to build it."""

import glob
import os
from pathlib import Path

from ortbundle.build.project.project import FILE
from ortbundle.config.settings import Settings, find_pyproject
from ortbundle.diagnostics.findings import BadInput

_EXPECTED = f"give a folder with a {FILE}, a PyInstaller spec or a Python script"


def find_source(path: Path) -> Path:
    """Return the file that `path` stands for: a spec, a script or a project's `pyproject.toml`."""
    if path.is_dir() and not (path / FILE).is_file():
        above = find_pyproject(path)
        advice = f"did you mean {above.parent}?" if above else _EXPECTED
        raise BadInput(f"{path} has no {FILE}; {advice}")
    path = path / FILE if path.is_dir() else path
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise BadInput(f"{path} {problem}; {_EXPECTED}")
    return path


def check_named_files(settings: Settings, dist: Path) -> None:
    if settings.icon and not os.path.isfile(settings.icon):
        raise BadInput(f"the setting icon names {settings.icon}, which is not a file")
    for path in (entry.rpartition(":")[0] for entry in settings.add_data):
        if not (os.path.exists(path) or glob.glob(path)):
            raise BadInput(f"the setting add-data names {path}, which does not exist")
        if dist.is_relative_to(path):
            raise BadInput(
                f"the setting add-data names {path}, which holds the build's own output; "
                "name the files and folders in it that the app needs"
            )


def expand_folder(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))

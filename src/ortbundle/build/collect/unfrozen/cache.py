"""Cache the plan of `ortbundle run`. Every run imports this, so it must not import the planner."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ortbundle import __version__
from ortbundle._app.common import host
from ortbundle._app.common.stored import DAMAGED
from ortbundle.config.settings import Settings

#: Where each planned file lies, and the stamps of all that the plan was made from.
SOURCES = "sources.json"


def get_cache_variable() -> str:
    return "LOCALAPPDATA" if host.OS == "windows" else "XDG_CACHE_HOME"


def get_cache_folder() -> Path:
    base = os.environ.get(get_cache_variable()) or os.path.expanduser("~/.cache")
    return Path(base, "ortbundle").absolute()


def choose_folder(settings: Settings, *, hashed: bool) -> Path:
    key = ascii((__version__, sys.executable, sys.path, settings, hashed))
    return get_cache_folder() / "run" / hashlib.sha256(key.encode()).hexdigest()[:16]


def read_stamps(paths: Iterable[str | Path]) -> dict[str, str]:
    """A folder's time changes when a package is installed into it, or removed."""
    found = ((str(path), os.stat(path) if os.path.exists(path) else None) for path in paths)
    return {path: f"{s.st_mtime_ns} {s.st_size}" if s else "" for path, s in found}


def is_current(folder: Path) -> bool:
    try:
        recorded = json.loads((folder / SOURCES).read_bytes())["stamps"]
        return bool(recorded == read_stamps(recorded))
    except (OSError, *DAMAGED):
        return False

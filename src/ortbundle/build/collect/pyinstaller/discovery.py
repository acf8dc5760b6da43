"""PyInstaller's `hook-dirs` entry point. Every run of PyInstaller calls it, so it stays cheap."""

import os
import uuid
from pathlib import Path

from ortbundle.env.environment import Environment

DISABLE = "ORTBUNDLE_DISABLE"


def hook_dirs() -> list[str]:
    if os.environ.get(DISABLE, "").strip().lower() not in ("", "0", "false", "no"):
        return []
    package = Path(__file__).resolve().parents[3]
    hooks = package / "_hooks"
    if not hooks.is_dir():
        # An editable install: the hooks are at the top of the checkout.
        hooks = package.parent.parent / "hooks"
    if not Environment.running().has_gpu_provider:
        return [str(hooks)]
    # A cached analysis skips the hooks, and PyInstaller checks its cache only by file times and by
    # comparing these paths as strings. To invalidate the cache, add a path that is different in
    # each run and leads to a folder with no hooks.
    return [str(hooks), os.path.join(hooks, "rthooks", uuid.uuid4().hex, os.pardir)]

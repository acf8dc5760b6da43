"""Let `ctypes.util.find_library` find the libraries that an author has added to a portable app."""

import functools
import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from ortbundle._app.common import host, stored


def patch_find_library(folders: Sequence[str], util: ModuleType) -> None:
    """No loader searches `folders`, so the answer for a library there is its whole path."""
    original = util.find_library

    @functools.wraps(original)
    def find_library(name: str) -> Any:
        for folder in folders:
            for file in stored.list_folder(folder):
                if _is_library_file(file, name):
                    return os.path.join(folder, file)
        return original(name)

    vars(util)["find_library"] = find_library


def _is_library_file(file: str, name: str) -> bool:
    if host.OS == "windows":
        return file.lower() == f"{name.lower().removesuffix('.dll')}.dll"
    return f"{file}.".startswith(f"lib{name}.so.")

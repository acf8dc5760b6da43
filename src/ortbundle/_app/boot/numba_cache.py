"""Name Numba's caches after the program, and keep them out of the app's folder.

Numba writes beside a function's file if it can, and else names the cache after that file's path. In
a frozen app the path is relative to the current folder, or inside a one-file program's temporary
folder, so the cache would seldom be found again.
"""

import contextlib
import os
from types import ModuleType

from ortbundle._app.boot import program
from ortbundle._app.boot.imports import ImportWatcher


def relocate(root: str, watcher: ImportWatcher) -> None:
    """`root` is the contents folder."""
    watcher.after("numba.core.caching", lambda caching: _patch_locators(caching, root))


def _patch_locators(caching: ModuleType, root: str) -> None:
    # A release of Numba with other internals still works, and only compiles more often.
    with contextlib.suppress(AttributeError):
        name_cache_folder = caching._CacheLocator.get_suitable_cache_subpath

        def name_after_program(source: str) -> object:
            inside = os.path.join(root, source).removeprefix(os.path.join(root, ""))
            return name_cache_folder(os.path.join(program.get_path(), inside))

        caching._CacheLocator.get_suitable_cache_subpath = staticmethod(name_after_program)
        locators = caching.CacheImpl._locator_classes
        locators[:] = [locator for locator in locators if "InTree" not in locator.__name__]

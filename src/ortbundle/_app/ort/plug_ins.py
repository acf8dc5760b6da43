"""Load the bundle's own libraries for a provider other than CUDA, just before it needs them."""

import os
from collections.abc import Callable
from types import ModuleType

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import host
from ortbundle._app.common.integrity import BadFile
from ortbundle._app.common.manifest import Provider

_SEARCH_PATH = "LD_LIBRARY_PATH"


def find_bad_files(bundle: Libraries, provider: Provider) -> dict[str, BadFile]:
    known = {path: bad for path, bad in bundle.bad_files.items() if path in provider.files}
    return bundle.check(f for f in bundle.manifest.files if f.path in provider.files) | known


def load(bundle: Libraries, provider: Provider) -> str:
    """Load the provider's libraries so that no other copy is used. Return the error, if any."""
    try:
        with bundle.guard():
            for path in provider.load_order:
                host.load_by_path(bundle.path(path))
    except OSError as error:
        return str(error)
    return ""


def load_linked_providers(bundle: Libraries) -> None:
    """ONNX Runtime may load these at any call, and would find Windows' own old copies."""
    for provider in bundle.manifest.other_providers:
        if not provider.module and not find_bad_files(bundle, provider):
            load(bundle, provider)


def run_import(
    bundle: Libraries, module: ModuleType, execute: Callable[[ModuleType], None]
) -> None:
    """Import the package of a plug-in, after its libraries have been checked and loaded."""
    for provider in (p for p in bundle.manifest.providers if p.module == module.__name__):
        bundle.bad_files |= (bad_files := find_bad_files(bundle, provider))
        for path in (path for path, bad in bad_files.items() if not bad.missing):
            # The package would load it, and a file that is cut off ends the process.
            raise ImportError(f"{bundle.path(path)} cannot be used: {bad_files[path].cause}")
        if not bad_files:
            load(bundle, provider)
    before = os.environ.get(_SEARCH_PATH)
    try:
        execute(module)
    finally:
        # Undo the package's change. glibc read the variable at start, so it would only affect child
        # programs.
        if before is None:
            os.environ.pop(_SEARCH_PATH, None)
        else:
            os.environ[_SEARCH_PATH] = before

"""The libraries that an author adds to a portable app, in place of the customer's own.

A wheel's binaries search only their wheel and the system. But glibc reuses a loaded library whose
soname matches, so it is enough to load each added one by its path when the app starts.
"""

from collections.abc import Collection, Mapping

from ortbundle._app.common.folders import PYTHON_FOLDER
from ortbundle.catalog import nvidia, system
from ortbundle.native.binary import Binary

HOW_TO_ADD = 'to ship a library, build with --add-data "FILE:."'


def list_to_load_at_start(binaries: Mapping[str, Binary], added: Collection[str]) -> list[str]:
    """Return those of `added` that another of the app's `binaries` links, each after its needs."""
    by_soname = {b.soname: path for path, b in binaries.items() if path in added and b.soname}
    in_packages = {
        binary.soname or binary.path.name
        for path, binary in binaries.items()
        if not path.startswith(f"{PYTHON_FOLDER}/")
    }
    order: list[str] = []
    seen: set[str] = set()

    def visit(name: str) -> bool:
        """Say whether the library can be had at the start. Those of packages and CUDA cannot."""
        if name not in by_soname:
            is_for_gpu = nvidia.is_toolkit_library(name) or system.is_driver(name)
            return system.is_system(name) or not (name in in_packages or is_for_gpu)
        if (path := by_soname[name]) not in seen:
            seen.add(path)
            if all(visit(need.name) for need in binaries[path].needs):
                order.append(path)
        return path in order

    linked = {need.name for binary in binaries.values() for need in binary.needs}
    for name in sorted(linked & by_soname.keys()):
        visit(name)
    return order

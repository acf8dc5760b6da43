"""Name the libraries that a portable app looks for with `find_library`, and does not have."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from ortbundle._app.common.text import first_few, join_first_few
from ortbundle.build.collect.library_names import Lacking, has_library, list_wanted_libraries
from ortbundle.build.collect.portable.groups import FileGroup
from ortbundle.catalog import app_libraries
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import NATIVE, read_small_file
from ortbundle.plan.added_libraries import HOW_TO_ADD


def find_lacking_libraries(code: Sequence[FileGroup], data: FileGroup, target_os: str) -> Lacking:
    """`code` is that of the author and of the wheels, and `data` has the files of `add-data`."""
    added = [path for path in data.files if "/" not in path and NATIVE.fullmatch(path)]
    lacking: Lacking = {}
    for group in code:
        for module, names in _iter_wanted(group, target_os):
            own = [posixpath.basename(path) for path in group.files if NATIVE.fullmatch(path)]
            if not any(has_library([*own, *added], n) or _comes_with_the_desktop(n) for n in names):
                lacking.setdefault(tuple(names), set()).add(module)
    return lacking


def report_lacking_libraries(lacking: Lacking) -> Iterator[Finding]:
    users = {" or ".join(names): sorted(modules) for names, modules in lacking.items()}
    if wanted := sorted(users):
        lines = [f"{name}: by {join_first_few(users[name], 2)}" for name in wanted]
        message = f"the app looks for {join_first_few(wanted)}, which customers must install"
        other = "if they install it, or the app works without it, add --waive system-library-needed"
        yield diagnose("system-library-needed", message, HOW_TO_ADD, first_few(lines), other)


def _iter_wanted(group: FileGroup, target_os: str) -> Iterator[tuple[str, list[str]]]:
    for path, file in sorted(group.files.items()):
        if path.endswith((".py", ".pyw")) and not app_libraries.is_seldom_run(path):
            module = re.sub(r"(/__init__)?\.pyw?$", "", path).replace("/", ".")
            for names in list_wanted_libraries(module, read_small_file(file), target_os):
                yield module, names


def _comes_with_the_desktop(name: str) -> bool:
    return any(map(app_libraries.comes_with_the_desktop, (name, f"lib{name}.so", f"{name}.dll")))

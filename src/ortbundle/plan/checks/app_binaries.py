"""Find the libraries that the app's own binaries link and that the bundle lacks.

Packages load their libraries by path, or add folders to the search, in ways that no walk can see.
So a library counts as present if the bundle has it anywhere. For a portable Windows app, whose
code can be read, `verify.dll_search` also checks where it lies.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ortbundle._app.common.folders import PYTHON_FOLDER
from ortbundle._app.common.text import first_few, join_first_few
from ortbundle.catalog import app_libraries, nvidia, ort, system
from ortbundle.diagnostics.codes import Severity
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.native.loader.windows import is_in_system_folder
from ortbundle.plan.added_libraries import HOW_TO_ADD

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_MESSAGES = {
    "error": "the app needs {}, which the bundle lacks",
    "warning": "a part of the app needs {}, which the bundle lacks",
    "note": "optional parts of the app need {}, which the bundle lacks",
}
_MAX_LINES = 20


def check_app_binaries(
    contents: Path,
    binaries: Mapping[str, Binary],
    known: Collection[str],
    *,
    frozen: bool,
    portable: bool = False,
    imported: Collection[str] = (),
) -> Iterator[Finding]:
    """`binaries` are the bundle's for one platform, by their paths from `contents`.

    `known` has the names, in lower case, that another check reports. A folder that is not
    `frozen` holds whole packages, so only the modules that are surely `imported` give errors.
    """
    portable_linux = portable and any(binary.os == "linux" for binary in binaries.values())
    links = Links(contents, binaries, portable_linux=portable_linux)
    missing: dict[Severity, dict[str, list[str]]] = {level: {} for level in SEVERITIES}
    from_desktop: set[str] = set()
    for path, importance in links.rank(frozen=frozen, imported=imported).items():
        for name in links.absent[path]:
            if name.lower() in known or ort.is_own_file(name) or system.is_driver(name):
                continue
            if app_libraries.comes_with_the_desktop(name) or is_in_system_folder(name):
                if importance != "note":
                    from_desktop.add(name)
                continue
            # A package for the GPU usually runs on the CPU without NVIDIA's libraries.
            lenient = importance == "error" and nvidia.is_toolkit_library(name)
            # The most important users come first, and decide where a library is listed.
            listed_at = (level for level in SEVERITIES if name in missing[level])
            level = next(listed_at, "warning" if lenient else importance)
            missing[level].setdefault(name, []).append(path)
    for level, users in missing.items():
        if users and portable_linux and level != "note":
            yield _report_left_to_customers(level, users)
        elif users:
            yield _report_missing(level, users, frozen)
    if from_desktop:
        names = ", ".join(map(_append_package_name, sorted(from_desktop)))
        message = (
            f"the app needs these from the customer's machine, and a desktop has them: {names}"
        )
        yield diagnose("system-library-needed", message, severity="note")
    yield from _check_qt_plug_ins(binaries)


class Links:
    """For each binary, the bundle's files that it links and the names that the bundle lacks."""

    def __init__(
        self, contents: Path, binaries: Mapping[str, Binary], *, portable_linux: bool = False
    ) -> None:
        self._portable_linux = portable_linux
        by_name = defaultdict(list)
        for path, binary in binaries.items():
            for name in {binary.path.name, binary.soname or binary.path.name}:
                by_name[_fold_case(name, binary)].append(path)
        self.present: dict[str, list[str]] = {path: [] for path in binaries}
        self.absent: dict[str, list[str]] = {path: [] for path in binaries}
        for path, binary in binaries.items():
            for name in _iter_linked_names(binary):
                copies = by_name.get(_fold_case(name, binary), [])
                if portable_linux and not _belongs_to_python(path):
                    # Only Python's own modules search its libraries, such as zstd and expat.
                    copies = [copy for copy in copies if not _belongs_to_python(copy)]
                if copies:
                    self.present[path] += copies
                elif not (system.is_system(name) or _is_link(name, contents, binary.path.parent)):
                    self.absent[path].append(name)

    def rank(self, *, frozen: bool, imported: Collection[str] = ()) -> dict[str, Severity]:
        """Return how bad it is if each binary does not load, the worst first.

        A library matters as much as the most important binary that leads to it.
        """
        paths = sorted(self.present)
        linked = {path for targets in self.present.values() for path in targets}
        optional = [path for path in paths if app_libraries.is_optional(path)]
        others = [path for path in paths if not app_libraries.is_optional(path)]
        essential = [path for path in others if frozen and _is_essential(path)]
        essential += [path for path in paths if path in imported]
        if self._portable_linux:
            # What every window needs must not be lost among the needs of the rest of Qt.
            essential += filter(app_libraries.is_qt_platform, others)
        starts: list[tuple[Severity, list[str]]] = [
            ("error", essential),
            ("warning", [path for path in others if path not in linked]),
            ("note", optional),
            # Libraries that only link each other.
            ("warning", others),
        ]
        ranks: dict[str, Severity] = {}
        for severity, queue in starts:
            for path in queue:
                if path not in ranks:
                    ranks[path] = severity
                    queue += self.present[path]
        return dict(sorted(ranks.items(), key=lambda item: SEVERITIES.index(item[1])))


def _belongs_to_python(path: str) -> bool:
    return path.startswith(f"{PYTHON_FOLDER}/")


def _is_essential(path: str) -> bool:
    return app_libraries.is_extension_module(path) or app_libraries.is_qt_platform(path)


def _iter_linked_names(binary: Binary) -> Iterator[str]:
    """Yield the libraries needed to load a binary. Delay imports and system files are skipped."""
    if not system.is_system(binary.path.name):
        for need in binary.needs:
            if need.how == "linked":
                yield re.sub(r"^\$(ORIGIN|\{ORIGIN\})/(.*/)?", "", need.name)


def _fold_case(name: str, binary: Binary) -> str:
    return name.lower() if binary.os == "windows" else name


def _is_link(name: str, *folders: Path) -> bool:
    """Say whether one of `folders` has the library under this name, as a symbolic link."""
    paths = [folder / name for folder in folders] if name == os.path.basename(name) else []
    return any(os.path.islink(path) and os.path.isfile(path) for path in paths)


def _report_missing(severity: Severity, users: Mapping[str, list[str]], frozen: bool) -> Finding:
    message, details = _describe_missing(severity, users)
    if severity == "note":
        return diagnose("system-library-needed", message, details=details, severity=severity)
    fix = "install what is listed on the build machine, and build again so that it ships"
    if not frozen:
        # Only PyInstaller takes libraries from the build machine.
        fix = "add each listed library to the app, in a folder where the loader finds it"
    elif command := _format_apt_command(users):
        fix += f"\n{command}"
    other = "if customers install it, or the app never uses it, add --waive system-library-needed"
    return diagnose("system-library-needed", message, fix, details, other, severity=severity)


def _report_left_to_customers(level: Severity, users: Mapping[str, list[str]]) -> Finding:
    """For a portable Linux app. This is a warning at any `level`, as they may have the library."""
    message, details = _describe_missing(level, users)
    fix = "have customers install what is listed, and add --waive system-library-needed"
    if command := _format_apt_command(users):
        fix += f"\n{command}\nthe .deb of 'ortbundle pack --installer' depends on those packages"
    other = HOW_TO_ADD
    if all(any(map(_belongs_to_python, paths)) for paths in users.values()):
        other = "build with --python VERSION, not a folder, to get a Python that has them"
    return diagnose("system-library-needed", message, fix, details, other)


def _describe_missing(level: Severity, users: Mapping[str, list[str]]) -> tuple[str, Sequence[str]]:
    names, lines = sorted(users), []
    for name in names:
        paths = [path.rpartition("site-packages/")[2] for path in users[name]]
        lines.append(f"{_append_package_name(name)} is linked by {join_first_few(paths, 2)}")
    return _MESSAGES[level].format(join_first_few(names)), first_few(lines, _MAX_LINES)


def _format_apt_command(names: Collection[str]) -> str:
    packages = " ".join(sorted({*filter(None, map(app_libraries.debian_package, names))}))
    return packages and f"on Debian or Ubuntu: apt install {packages}"


def _append_package_name(name: str) -> str:
    package = app_libraries.debian_package(name)
    return f"{name} ({package})" if package else name


def _check_qt_plug_ins(paths: Collection[str]) -> Iterator[Finding]:
    opencv = next(filter(app_libraries.is_opencv_qt_platform, paths), None)
    other = next(filter(app_libraries.is_qt_platform, paths), None)
    if opencv and other:
        yield diagnose(
            "qt-plug-ins-clash",
            "importing cv2 points Qt to OpenCV's plug-ins, which the app's other Qt cannot use",
            "replace opencv-python with opencv-python-headless, which has no Qt, and build again",
            [posixpath.dirname(opencv), posixpath.dirname(other)],
        )

"""Find the packages that have the libraries which an app leaves to the customer's system."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from ortbundle._app.common.text import first_few, format_version, join_first_few
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import debian, nvidia, ort, providers, system
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.native.binary.symbols import find_needed_version
from ortbundle.plan.checks.app_binaries import Links

_FROM_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/.*|)")


class Relations(NamedTuple):
    """The entries of the control file's fields of these names."""

    depends: list[str]
    #: apt installs these too by default. The app may do without them, as by using the CPU.
    recommends: list[str]
    #: Only optional parts link these, such as Qt's plug-ins for printing and for databases.
    suggests: list[str]


def find_relations(bundle: Bundle, binaries: Sequence[Binary]) -> tuple[Relations, list[Finding]]:
    """`binaries` are those that ship, for the app's own processor."""
    by_path = {bundle.name(binary.path): binary for binary in binaries}
    links, search = Links(bundle.contents, by_path), bundle.search(())
    folders = [*search.folders, *filter(None, [search.bundle])]
    required: dict[str, list[Binary]] = {}
    optional: set[str] = set()
    linked_by: dict[str, list[str]] = {}
    for path, importance in links.rank(frozen=False).items():
        is_optional = importance == "note"
        for entry in _iter_dependencies(by_path[path], folders):
            if is_optional:
                optional.add(entry)
            else:
                required.setdefault(entry, []).append(by_path[path])
        for name in () if is_optional else links.absent[path]:
            if not (debian.find_dependency(name) or _is_for_the_gpu(name, bundle)):
                linked_by.setdefault(name, []).append(path)
    unknown = {name: f"linked by {join_first_few(paths, 2)}" for name, paths in linked_by.items()}

    recommended = set(_iter_recommended_for_gpu(bundle))
    for names in bundle.manifest.wanted_libraries:
        if known := next(filter(None, map(debian.find_wanted_dependency, names)), None):
            recommended.add(known)
        else:
            unknown.setdefault(" or ".join(names), "looked for with find_library")

    glibc = max((find_needed_version("GLIBC", binary) for binary in binaries), default=())
    floors = {
        debian.GLIBC: format_version(glibc),
        debian.LIBSTDCXX: _find_gcc_release(required.get(debian.LIBSTDCXX, [])),
    }
    entries = [debian.GLIBC, *sorted(required)]
    relations = Relations(
        depends=[f"{each} (>= {floors[each]})" if floors.get(each) else each for each in entries],
        recommends=sorted(recommended - required.keys()),
        suggests=sorted(optional - required.keys() - recommended),
    )
    return relations, [_report_unknown(unknown)] if unknown else []


def _iter_dependencies(binary: Binary, folders: Sequence[Path]) -> Iterator[str]:
    """Yield an entry for each known library that the loader does not find inside the app.

    A copy elsewhere in the app does not count. Qt cannot reach the X libraries of a portable
    Python, for example.
    """
    origins = (_FROM_ORIGIN.fullmatch(entry) for entry in binary.runpath or binary.rpath)
    searched = [*(Path(f"{binary.path.parent}{match[2]}") for match in origins if match), *folders]
    for need in binary.needs:
        entry = debian.find_dependency(need.name)
        if entry and not any(os.path.isfile(folder / need.name) for folder in searched):
            yield entry


def _is_for_the_gpu(name: str, bundle: Bundle) -> bool:
    """These come with the driver or with a GPU pack, or else the app runs on the CPU."""
    is_left_out = any(entry.name == name for entry in bundle.manifest.left_out)
    is_vendors = system.is_driver(name) or nvidia.is_toolkit_library(name) or ort.is_own_file(name)
    return is_left_out or is_vendors


def _find_gcc_release(users: Sequence[Binary]) -> str:
    releases = (
        debian.find_gcc_release(family, find_needed_version(family, binary))
        for family in debian.CXX_FAMILIES
        for binary in users
    )
    return max(filter(None, releases), key=Version, default="")


def _iter_recommended_for_gpu(bundle: Bundle) -> Iterator[str]:
    if bundle.packs:
        # The download of a pack trusts the system's authorities.
        yield "ca-certificates"
    titles = {row.title for row in bundle.manifest.providers}
    titles |= {title for pack in bundle.packs for title in pack.title.split(", ")}
    for row in providers.PROVIDERS:
        if row.title in titles and (entry := debian.find_dependency(row.opens_drivers)):
            yield entry


def _report_unknown(uses: dict[str, str]) -> Finding:
    names = sorted(uses)
    message = f"no package is known to have {join_first_few(names)}, so apt will not install it"
    fix = "ship it in the app, or tell customers to install it"
    lines = [f"{name} is {uses[name]}" for name in names]
    return diagnose("system-library-needed", message, fix, first_few(lines))

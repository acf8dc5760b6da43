"""Group a plan's files by the package that they came from, and find each one's licence."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ortbundle.catalog import licences, ort
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import LibrarySource, Licence, read_small_file
from ortbundle.plan.model import Plan, PlannedFile

_MSVC = "msvc-runtime"


class Origin(NamedTuple):
    """A wheel, a conda package, one component in a folder, or the Visual C++ runtime."""

    name: str
    version: str
    files: list[PlannedFile]
    licence: Licence
    #: The licence texts, by file names that are valid on every file system.
    texts: dict[str, bytes]

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


def group_by_origin(files: Iterable[PlannedFile]) -> Iterator[Origin]:
    groups: dict[tuple[str, str], list[PlannedFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        groups[file.wheel or _guess_origin_name(file), file.version].append(file)
    for (name, version), group in sorted(groups.items()):
        if name == _MSVC:
            licence = Licence(words=licences.MSVC.terms)
        else:
            source = group[0].origin or LibrarySource(name, version, group[0].source.parent)
            licence = source.licence(file.source for file in group)
        yield Origin(name, version, group, licence, _read_distinct_texts(licence.texts))


def check_licences(plan: Plan) -> Iterator[Finding]:
    found = list(group_by_origin(file for file in plan.files if not file.present))
    unknown = [
        f"{origin}: {', '.join(names)}"
        for origin in found
        if (names := [f.name for f in origin.files if licences.find_grant(f.name) is None])
    ]
    if unknown:
        message = "ortbundle does not know whether these libraries may be redistributed"
        fix = "read their licences, and if they allow it, build with: --waive licence-unknown"
        yield diagnose("licence-unknown", message, fix, unknown)
    if lacking := [str(origin) for origin in found if not origin.texts and origin.name != _MSVC]:
        code = "licence-text-missing"
        message = "no licence text came with these, so the bundle has none for them"
        fix = f"add the vendor's text to the app's data files, and build with: --waive {code}"
        yield diagnose(code, message, fix, lacking)


def make_unique_name(wanted: str, taken: Iterable[str]) -> str:
    base = re.sub(r"[^A-Za-z0-9._+-]", "_", wanted)[:100].strip(".") or "_"
    name, others, number = base, {other.lower() for other in taken}, 1
    while name.lower() in others:
        number += 1
        name = f"{number}-{base}"
    return name


def _guess_origin_name(file: PlannedFile) -> str:
    if licences.find_grant(file.name) is licences.MSVC:
        return _MSVC
    return "onnxruntime" if ort.is_own_file(file.name) else "files"


def _read_distinct_texts(paths: Iterable[Path]) -> dict[str, bytes]:
    texts: dict[str, bytes] = {}
    for path in paths:
        if (text := read_small_file(path)) and text not in texts.values():
            texts[make_unique_name(path.name, texts)] = text
    return texts

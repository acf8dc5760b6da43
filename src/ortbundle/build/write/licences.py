"""Describe each package of which an app has files, and find its licence."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.text import first_few
from ortbundle.catalog import licences, ort, standard_licences
from ortbundle.diagnostics.codes import Severity
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.source import LibrarySource, Licence, normalise_name, read_small_file
from ortbundle.plan.model import Plan, PlannedFile

LICENCES = "ortbundle-licences"
_MSVC = "msvc-runtime"
_UNNAMED = "files"
_SHOWN = 10
#: The suffixes of files that are only named like a licence, such as `license.key`.
_NO_TEXT = re.compile(r"(?i)\.(key|pem|lic|dat|db|env|ini|cfg|toml|ya?ml|so|pyd|dll|js|png|svg)")


class Origin(NamedTuple):
    """A package, one component in a folder or in a wheel, or the Visual C++ runtime."""

    name: str
    version: str
    #: Those of its files that are in the plan.
    files: list[PlannedFile]
    licence: Licence
    #: The licence texts, by file names that are valid on every file system.
    texts: dict[str, bytes]
    is_known: bool = True

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def declared(self) -> str:
        return self.licence.expression or self.licence.words

    @property
    def lacks_text(self) -> bool:
        return not self.texts and standard_licences.needs_text(self.declared)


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
        texts = _read_distinct_texts(licence.texts)
        yield Origin(name, version, group, licence, texts, is_known=name != _UNNAMED)


def describe_origins(sources: Iterable[LibrarySource]) -> list[Origin]:
    """Describe the packages that ship besides the plan's, and the libraries inside them."""
    origins: dict[tuple[str, str], Origin] = {}
    for source in sorted(sources, key=str):
        licence = source.licence(file.path for file in source.libraries)
        texts = _read_distinct_texts(p for p in licence.texts if not _NO_TEXT.fullmatch(p.suffix))
        own = Origin(source.name, source.version, [], licence, texts, source.is_known)
        for origin in (own, *_find_bundled_libraries(source)):
            origins.setdefault((origin.name, origin.version), _add_standard_texts(origin))
    return list(origins.values())


def merge_origins(files: Iterable[PlannedFile], others: Sequence[Origin]) -> list[Origin]:
    """Return the origins of a plan's `files` and the `others`, with each package once."""
    merged = {(origin.name, origin.version): origin for origin in others}
    for origin in group_by_origin(files):
        key = origin.name, origin.version
        same = merged.get(key, origin)
        merged[key] = same._replace(files=origin.files, texts=origin.texts | same.texts)
    return [merged[key] for key in sorted(merged)]


def check_origins(origins: Sequence[Origin], plan: Plan | None, own: str) -> Iterator[Finding]:
    """Note the packages with no text, but not the plan's, nor the author's `own` project."""
    exempt = {normalise_name(own), *(file.wheel for file in (plan.files if plan else ()))}
    lacking = [
        str(origin) if origin.is_known else f"{origin}, of unknown origin"
        for origin in origins
        if origin.lacks_text and origin.name not in exempt
    ]
    if lacking:
        yield _report_missing_texts(first_few(lacking, _SHOWN), "note")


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
    if lacking := [str(origin) for origin in found if origin.lacks_text and origin.name != _MSVC]:
        yield _report_missing_texts(lacking, "warning")


def make_unique_name(wanted: str, taken: Iterable[str]) -> str:
    base = re.sub(r"[^A-Za-z0-9._+-]", "_", wanted)[:100].strip(".") or "_"
    name, others, number = base, {other.lower() for other in taken}, 1
    while name.lower() in others:
        number += 1
        name = f"{number}-{base}"
    return name


def _report_missing_texts(packages: Iterable[str], severity: Severity) -> Finding:
    code = "licence-text-missing"
    message = "no licence text came with these, so the bundle has none for them"
    fix = f"add each licence text to the app's data files, and build with: --waive {code}"
    return diagnose(code, message, fix, packages, severity=severity)


def _find_bundled_libraries(source: LibrarySource) -> Iterator[Origin]:
    paths = [str(file.relative) for file in source.libraries]
    for row in standard_licences.BUNDLED:
        if match := next(filter(None, map(row.path.fullmatch, paths)), None):
            is_alike = re.fullmatch(row.versioned_like, source.name)
            version = source.version if is_alike else "".join(match.groups(""))
            yield Origin(row.name, version, [], Licence(expression=row.expression), {})


def _add_standard_texts(origin: Origin) -> Origin:
    texts = dict(origin.texts)
    for row in standard_licences.find_missing_texts(origin.declared, list(texts.values())):
        texts[make_unique_name(row.path.name, texts)] = row.path.read_bytes()
    return origin._replace(texts=texts)


def _guess_origin_name(file: PlannedFile) -> str:
    if licences.find_grant(file.name) is licences.MSVC:
        return _MSVC
    return "onnxruntime" if ort.is_own_file(file.name) else _UNNAMED


def _read_distinct_texts(paths: Iterable[Path]) -> dict[str, bytes]:
    texts: dict[str, bytes] = {}
    for path in paths:
        if (text := read_small_file(path)) and text not in texts.values():
            texts[make_unique_name(path.name, texts)] = text
    return texts

"""Read the addresses and the requirements that users write in the settings of GPU packs."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from ortbundle.catalog import consumers
from ortbundle.catalog.gpus import PRESETS
from ortbundle.diagnostics.findings import BadInput

EXAMPLE = "onnxruntime-gpu[cuda,cudnn]==1.26.0 nvidia-cudnn-cu12<9.11"
# Spaces before a name, other than in a list of extras or inside a marker.
_BETWEEN_REQUIREMENTS = re.compile(
    r"(?<![;@\s])(?<!\sand)(?<!\sor)(?<!\sin),?\s+(?!(?:and|or|not|in)\s)(?=[A-Za-z])(?![^\[]*\])"
)


def parse_url(text: str) -> str:
    """Return the address of a folder, without its last slash."""
    url = text.strip()
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    # The address is not repeated, as it may hold a password.
    if not valid or not url.isprintable() or " " in parts.netloc:
        raise BadInput("must be an address that begins with https:// or http://")
    if "@" in parts.netloc or re.search("[?#]", url):
        raise BadInput(
            "has a user name, a password, a ? or a #; it goes into every copy of the app, and "
            "a file's name is added to it, so give the plain address of a public folder"
        )
    return parts._replace(path=quote(parts.path.rstrip("/"), safe="/%:@+=,~")).geturl()


def parse_requirements(texts: Sequence[str]) -> str:
    """Return a preset's name, or the requirements joined by spaces."""
    words = [word for text in texts for word in _BETWEEN_REQUIREMENTS.split(text.strip())]
    if len(words) == 1 and (preset := words[0].lower().replace("_", "-")) in PRESETS:
        return preset
    wanted = []
    for word in words:
        if "://" in word:
            raise BadInput("takes no address; name a package's index in the installer's settings")
        try:
            wanted.append(str(Requirement(word)))
        except InvalidRequirement:
            raise BadInput(f"has {word!r}, which is no requirement; write {EXAMPLE!r}") from None
    if not _names_a_gpu_build(wanted):
        raise BadInput(
            f"has {' '.join(words)!r}, which names no ONNX Runtime; each entry is a whole pack, "
            f"as in {EXAMPLE!r}, or the preset {', '.join(PRESETS)}"
        )
    return " ".join(wanted)


def select_requirements(entry: str, marker_variables: Mapping[str, str]) -> str:
    """Return the part of a parsed entry that is for one system, or nothing if the pack is not."""
    if entry in PRESETS:
        return entry
    wanted = []
    for requirement in map(Requirement, _BETWEEN_REQUIREMENTS.split(entry)):
        marker, requirement.marker = requirement.marker, None
        if marker is None or marker.evaluate(dict(marker_variables)):
            wanted.append(str(requirement))
    return " ".join(wanted) if _names_a_gpu_build(wanted) else ""


def _names_a_gpu_build(requirements: Sequence[str]) -> bool:
    """Say whether one is ONNX Runtime, or another package whose GPU build goes into a pack."""
    names = [Requirement(requirement).name.lower() for requirement in requirements]
    rows = filter(None, map(consumers.find_by_package, names))
    return any(re.match("onnxruntime|ort[-_]", n) for n in names) or any(r.differs for r in rows)

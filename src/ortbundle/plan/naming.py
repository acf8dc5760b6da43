"""Match libraries against the names and patterns in the settings `keep` and `exclude`."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator

from ortbundle.catalog import consumers, nvidia, operators


def _list_names(file_name: str) -> list[str]:
    """A library also goes by its stem, which is the same on every platform and release."""
    library, part = nvidia.identify(file_name), operators.find_part(file_name)
    stem = (
        library.stem if library else re.sub(r"^lib|\.so[.\d]*$|(64_[\d_]+)?\.dll$", "", file_name)
    )
    return [file_name, stem, *([part.name] if part else [])]


def matches_patterns(file_name: str, patterns: tuple[str, ...]) -> bool:
    return any(consumers.matches(name, patterns) for name in _list_names(file_name))


def find_unmatched(
    patterns: Iterable[str], known: Collection[str], offered: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """Yield each pattern that names no `known` library, and a fix from among those `offered`."""
    names = [name for file_name in offered for name in _list_names(file_name)]
    for pattern in patterns:
        if not any(matches_patterns(name, (pattern,)) for name in known):
            near = difflib.get_close_matches(pattern, names, n=1)
            yield pattern, f"did you mean {near[0]!r}?" if near else "--dry-run lists the libraries"

"""Keep out of an app the files that may reveal its author's paths or credentials."""

import os
import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from ortbundle._app.common.text import first_few
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.plan.model import Collected

#: What installers note about an install. It can have paths, and an index's address with a token.
_INSTALL_RECORD = re.compile(
    r"(.*/)?[^/]+\.(dist|egg)-info/"
    r"(direct_url\.json|provenance_url\.json|uv_\w+\.json|installed-files\.txt|SOURCES\.txt)"
)
_SHOWN = 10


def remove_private_files(
    collected: Sequence[Collected], named: Collection[Path], installed: Collection[Path]
) -> tuple[list[Collected], list[Finding]]:
    """Return what may ship, and a note on the hidden files that do not.

    A hidden file, such as `.env` or `.git/config`, ships only if the author has `named` it or its
    hidden folder. Those in the folders of `installed` packages are theirs, as `.libs` is.
    """
    hidden = {
        item.path for item in collected if _is_unrequested_hidden_file(item, named, installed)
    }
    hidden |= {item.path for item in collected if _resolve_link(item) in hidden}
    kept = [i for i in collected if i.path not in hidden and not _INSTALL_RECORD.fullmatch(i.path)]
    if not hidden:
        return kept, []
    names = sorted({re.sub(r"((^|/)\.[^/]+)/.*", r"\1", path) for path in hidden})
    message = "hidden files in the app's data folders do not ship, as they often hold secrets"
    fix = "if the app needs one, name that file itself in add-data, or in a spec's datas"
    return kept, [diagnose("files-left-out", message, fix, first_few(names, _SHOWN))]


def _is_unrequested_hidden_file(
    item: Collected, named: Collection[Path], installed: Collection[Path]
) -> bool:
    if item.kind == "link" or not _has_hidden_part(PurePath(item.path)):
        return False
    source = Path(os.path.abspath(item.source))
    if any(map(source.is_relative_to, installed)):
        return False
    above = (path for path in named if source.is_relative_to(path))
    if not all(_has_hidden_part(source.relative_to(path)) for path in above):
        return False
    # An empty file, such as `.gitkeep`, holds no secret, and ships so that its folder exists.
    return source.is_file() and source.stat().st_size > 0


def _has_hidden_part(path: PurePath) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _resolve_link(item: Collected) -> str:
    if item.kind != "link":
        return ""
    return posixpath.normpath((PurePath(item.path).parent / item.source).as_posix())

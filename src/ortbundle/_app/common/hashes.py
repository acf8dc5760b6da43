"""`ortbundle-hashes.json`: the hash of each file of a build that the manifest does not list.

The app's doctor, `pack` and `verify` check it. An ordinary start does not import this module.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ortbundle._app.common import host, stored
from ortbundle._app.common.content import Content, hash_content
from ortbundle._app.common.integrity import BadFile, describe_difference, describe_unreadable
from ortbundle._app.common.manifest import LISTING, MAX_LISTING_BYTES

#: This file and the listing name each other, so the loss of either one is noticed.
NAME = "ortbundle-hashes.json"
SCHEMA = 1
#: The codes of the findings, by `BadFile.missing`.
CODES = {True: "app-file-missing", False: "app-file-changed"}
#: A file's size and hash, or a link's target.
Entry = Content | str


def dumps(entries: Mapping[str, Entry], contents: str) -> bytes:
    """Paths are relative to the top of the app. `contents` is this file's folder, or empty."""
    files = {
        path: {"link": entry} if isinstance(entry, str) else entry._asdict()
        for path, entry in sorted(entries.items())
    }
    return _dump_with_own_hash({"schema": SCHEMA, "contents": contents, "files": files})


def find_bad_files(
    root: str, each: Callable[..., Iterable[Any]] = map, only: Collection[str] | None = None
) -> dict[str, BadFile] | None:
    """Return the bad files of the app whose contents folder is `root`, by paths relative to it.

    Return None if the app was built without hashes. `each` may be a `map` that uses threads.
    With `only`, check just those paths from the top of the app.
    """
    try:
        text = stored.read_bytes(os.path.join(root, NAME), MAX_LISTING_BYTES)
    except FileNotFoundError as error:
        return {NAME: describe_unreadable(error)} if _is_listed(root) else None
    except OSError as error:
        return {NAME: describe_unreadable(error)}
    except ValueError as error:
        return {NAME: BadFile(False, str(error))}
    try:
        contents, entries = _parse(text)
    except stored.DAMAGED:
        return {NAME: BadFile(False, "it is damaged, or from a newer ortbundle")}
    if only is not None:
        entries = {path: entries[path] for path in only if path in entries}
    top = os.path.dirname(root) if contents else root
    found = each(lambda path: _check_entry(top, path, entries[path]), entries)
    paths = (f"../{p}".removeprefix(f"../{contents}/") if contents else p for p in entries)
    return {path: bad for path, bad in zip(paths, found, strict=True) if bad}


def find_unwaived_bad_files(root: str, waived: Collection[str]) -> dict[str, BadFile]:
    """Return the bad files, without the kinds that the author has waived."""
    found = find_bad_files(host.lift_path_limit(root)) or {}
    return {path: bad for path, bad in found.items() if CODES[bad.missing] not in waived}


def _dump_with_own_hash(fields: dict[str, Any]) -> bytes:
    """Include the file's own hash, so that damage to it is not blamed on a file that it lists."""
    seal = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
    return json.dumps({**fields, "sha256": seal}, indent=1).encode() + b"\n"


def _parse(text: bytes) -> tuple[str, dict[str, Entry]]:
    fields = json.loads(text)
    del fields["sha256"]
    if _dump_with_own_hash(fields) != text or fields["schema"] > SCHEMA:
        raise ValueError
    # On Linux a name may contain a colon or a backslash, which `stays_inside` refuses.
    plain = str.maketrans("", "") if host.OS == "windows" else str.maketrans(":\\", "__")
    stored.require_inside(*(path.translate(plain) for path in fields["files"]))
    return str(fields["contents"]), {
        path: str(entry["link"]) if "link" in entry else stored.parse_record(Content, entry)
        for path, entry in fields["files"].items()
    }


def _is_listed(root: str) -> bool:
    try:
        listing = stored.read_bytes(os.path.join(root, LISTING), MAX_LISTING_BYTES)
    except (OSError, ValueError):
        return False
    return f'{NAME}"'.encode() in listing


def _check_entry(top: str, relative: str, entry: Entry) -> BadFile | None:
    path = os.path.join(top, *relative.split("/"))
    try:
        os.lstat(path)
        cause = (
            _compare_link(path, entry)
            if isinstance(entry, str)
            else _compare_file(top, path, entry)
        )
    except OSError as error:
        return describe_unreadable(error)
    return BadFile(False, cause) if cause else None


def _compare_file(top: str, path: str, entry: Content) -> str:
    if not os.path.isfile(path):
        return "it is not a file"
    inside = os.path.join(os.path.realpath(top), "") if os.path.islink(path) else ""
    if inside and not os.path.realpath(path).startswith(inside):
        return "it is a link that leads outside the app"
    return describe_difference(path, entry, "hash")


def _compare_link(path: str, text: str) -> str:
    """Zip files and many copying tools replace a link with a copy of its target, which is fine."""
    target = os.path.join(os.path.dirname(path), text)
    if os.path.islink(path):
        same = os.readlink(path).replace(os.sep, "/") == text
    elif os.path.isfile(path) and os.path.isfile(target):
        same = hash_content(path) == hash_content(target)
    else:
        same = os.path.isdir(path) and os.path.isdir(target)
    return "" if same else f"it should lead to {text}"

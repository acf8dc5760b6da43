"""`ortbundle-hashes.json`: each file and link of a build that the manifest does not answer for.

The app's doctor, `pack` and `verify` ask here. An ordinary start does not import this.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ortbundle.runtime import host, stored, windows
from ortbundle.runtime.content import Content, content
from ortbundle.runtime.integrity import FileFault, difference, unreadable
from ortbundle.runtime.manifest import LISTING, MAX_LISTING_BYTES

#: This and the listing each have the other in them, so that neither can be lost unseen.
NAME = "ortbundle-hashes.json"
SCHEMA = 1
#: The codes of the findings, by `FileFault.missing`.
CODES = {True: "app-file-missing", False: "app-file-changed"}
#: A file's content, or what a link says.
Entry = Content | str


def dumps(entries: Mapping[str, Entry], contents: str) -> bytes:
    """Paths start from the top of the app. `contents` is this file's folder there, or empty."""
    files = {
        path: {"link": entry} if isinstance(entry, str) else entry._asdict()
        for path, entry in sorted(entries.items())
    }
    return _sealed({"schema": SCHEMA, "contents": contents, "files": files})


def faults(root: str, each: Callable[..., Iterable[Any]] = map) -> dict[str, FileFault] | None:
    """Return what is wrong with the app whose contents folder is `root`, by paths from there.

    None says that it never had hashes. `each` may be a `map` that uses several threads.
    """
    try:
        text = stored.read_bytes(os.path.join(root, NAME), MAX_LISTING_BYTES)
    except FileNotFoundError as error:
        return {NAME: unreadable(error)} if _is_listed(root) else None
    except OSError as error:
        return {NAME: unreadable(error)}
    except ValueError as error:
        return {NAME: FileFault(False, str(error))}
    try:
        contents, entries = _parse(text)
    except stored.DAMAGED:
        return {NAME: FileFault(False, "it is damaged, or from a newer ortbundle")}
    top = os.path.dirname(root) if contents else root
    found = each(lambda path: _fault(top, path, entries[path]), entries)
    paths = (f"../{p}".removeprefix(f"../{contents}/") if contents else p for p in entries)
    return {path: fault for path, fault in zip(paths, found, strict=True) if fault}


def for_doctor(root: str, waived: Collection[str]) -> dict[str, FileFault]:
    """As `faults`, less what the author has accepted."""
    found = faults(windows.unlimited(root) if host.OS == "windows" else root) or {}
    return {path: fault for path, fault in found.items() if CODES[fault.missing] not in waived}


def _sealed(fields: dict[str, Any]) -> bytes:
    """Its own hash is inside it, so that a change to it is not blamed on another file."""
    seal = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
    return json.dumps({**fields, "sha256": seal}, indent=1).encode() + b"\n"


def _parse(text: bytes) -> tuple[str, dict[str, Entry]]:
    fields = json.loads(text)
    del fields["sha256"]
    if _sealed(fields) != text or fields["schema"] > SCHEMA:
        raise ValueError
    # Linux has names with these two.
    plain = str.maketrans("", "") if host.OS == "windows" else str.maketrans(":\\", "__")
    stored.refuse_outside(*(path.translate(plain) for path in fields["files"]))
    return str(fields["contents"]), {
        path: str(entry["link"]) if "link" in entry else stored.record(Content, entry)
        for path, entry in fields["files"].items()
    }


def _is_listed(root: str) -> bool:
    try:
        listing = stored.read_bytes(os.path.join(root, LISTING), MAX_LISTING_BYTES)
    except (OSError, ValueError):
        return False
    return f'{NAME}"'.encode() in listing


def _fault(top: str, relative: str, entry: Entry) -> FileFault | None:
    path = os.path.join(top, *relative.split("/"))
    try:
        os.lstat(path)
        cause = _link_changed(path, entry) if isinstance(entry, str) else _changed(top, path, entry)
    except OSError as error:
        return unreadable(error)
    return FileFault(False, cause) if cause else None


def _changed(top: str, path: str, entry: Content) -> str:
    if not os.path.isfile(path):
        return "it is not a file"
    inside = os.path.join(os.path.realpath(top), "") if os.path.islink(path) else ""
    if inside and not os.path.realpath(path).startswith(inside):
        return "it is a link that leads outside the app"
    return difference(path, entry, "hash")


def _link_changed(path: str, text: str) -> str:
    """A zip, and many a tool that copies, put what a link leads to in its place."""
    target = os.path.join(os.path.dirname(path), text)
    if os.path.islink(path):
        same = os.readlink(path).replace(os.sep, "/") == text
    elif os.path.isfile(path) and os.path.isfile(target):
        same = content(path) == content(target)
    else:
        same = os.path.isdir(path) and os.path.isdir(target)
    return "" if same else f"it should lead to {text}"

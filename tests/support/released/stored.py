"""Folders that the released commit wrote, each kept as one text file.

A line `--- {...}` describes an entry, and a text file's content follows it word for word. A binary
is given by its SHA-256. Those of `inputs` come back with the very same bytes. The others, which are
Python, PyInstaller's program, the runtime's zip and archives, come back as stand-ins, and where a
stored text has the hash of one, it gets the stand-in's.
"""

import hashlib
import json
import os
import re
import stat

from support.environments import PROJECT
from support.released.inputs import BINARIES

FOLDER = PROJECT / "tests/compatibility/format_1"


def dump(top, parts=None):
    """`parts` says which archive each path came out of."""
    records = []
    for path in sorted(top.rglob("*")):
        entry, text = {"path": path.relative_to(top).as_posix()}, ""
        if path.is_symlink():
            entry["link"] = os.readlink(path)
        elif path.is_dir():
            continue
        else:
            data = path.read_bytes()
            entry["mode"] = f"{stat.S_IMODE(path.stat().st_mode):o}"
            if b"\0" in data or path.suffix == ".onnx":
                entry["sha256"] = hashlib.sha256(data).hexdigest()
            else:
                text = data.decode() + "\n"
        if parts:
            entry["part"] = parts[entry["path"]]
        records.append(f"--- {json.dumps(entry)}\n{text}")
    return "".join(records)


#: The time at which the restored files were built.
BUILT = 1_700_000_000


def entries(name):
    _, *pieces = re.split(r"(?m)^--- (\{.*)\n", (FOLDER / f"{name}.txt").read_text("utf-8"))
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [{**json.loads(entry), "text": text[:-1]} for entry, text in pairs]


def restore(name, top, stand_ins=None, only=lambda entry: True):
    """`stand_ins` has content for some of the binaries that are not kept, by path."""
    listed = list(filter(only, entries(name)))
    binaries = {
        e["path"]: BINARIES.get(e["sha256"]) or (stand_ins or {}).get(e["path"], b"\0")
        for e in listed
        if "sha256" in e
    }
    hashes = {
        e["sha256"]: hashlib.sha256(binaries[e["path"]]).hexdigest()
        for e in listed
        if "sha256" in e
    }
    for entry in listed:
        path = top / entry["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        else:
            text = re.sub("[0-9a-f]{64}", lambda m: hashes.get(m[0], m[0]), entry["text"])
            path.write_bytes(binaries.get(entry["path"], text.encode()))
            path.chmod(int(entry["mode"], 8))
            os.utime(path, (BUILT, BUILT))
    return top

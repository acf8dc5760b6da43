"""`ortbundle uv-set`."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import Requirement

from ortbundle.cli import console
from ortbundle.config.settings import find_pyproject
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.contents import parse_requirement_list
from ortbundle.env.uv_project import RULES, format_requirement

_KEYS = {
    "exclude-dependencies": (Requirement, "never install this, whoever requires it"),
    "override-dependencies": (Requirement, "use this, whatever others require"),
    "required-environments": (Marker, "lock only releases with a wheel for this"),
}


def run(argv: list[str]) -> int:
    about = "Add to the lists of [tool.uv] in pyproject.toml, and keep the rest of it."
    examples = "examples:\n  ortbundle uv-set --exclude-dependencies onnxruntime\n"
    parser = console.Parser("ortbundle uv-set", about, examples)
    parser.option("--project DIR", "the workspace's root", default=".")
    for key, (kind, text) in _KEYS.items():
        parser.repeated(f"--{key} {kind.__name__.upper()}", text, dest=key, type=kind)
    options = vars(parser.parse_args(argv))
    added = {key: [*map(format_requirement, options[key])] for key in _KEYS if options[key]}
    if not added:
        parser.error(f"give one of --{', --'.join(_KEYS)}")
    folder = Path(options["project"])
    if not folder.is_dir() or (path := find_pyproject(folder)) is None:
        raise BadInput(f"there is no pyproject.toml for {folder}; name its folder with --project")
    before = path.read_bytes()
    try:
        _replace_file(path.resolve(), _add_entries(before.decode(), added).encode())
    except (ValueError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        raise BadInput(f"{path} is left as it was; correct this first: {error}") from error
    if "required-environments" in added:
        _lock_or_restore(path, before)
    console.say(*(f"{path}: {key} has {', '.join(texts)}" for key, texts in added.items()))
    return 0


def _lock_or_restore(path: Path, before: bytes) -> None:
    """Some packages have no release for such machines, and then every `uv run` would fail."""
    locked = False
    try:
        # `uv run` names itself in this variable.
        command = [os.environ.get("UV") or "uv", "lock"]
        locked = subprocess.run(command, cwd=path.parent, check=False).returncode == 0
    finally:
        if not locked:
            _replace_file(path.resolve(), before)
    if not locked:
        raise BadInput(
            f"uv cannot lock for those machines, so {path} is left as it was; loosen the pin of "
            "the package that uv names, or give it a marker such as sys_platform == 'linux'"
        )


def _add_entries(text: str, added: dict[str, list[str]]) -> str:
    bom = "\ufeff" if text.startswith("\ufeff") else ""
    newline = "\r\n" if "\r\n" in text else "\n"
    document = tomlkit.parse(text.removeprefix(bom).replace("\r\n", "\n"))
    table: Any = document
    for name in ("tool", "uv"):
        if name not in table:
            table[name] = {}
        if not isinstance(table := table[name], dict):
            raise ValueError(f"{name} is not a table")
    # Remove older rules about the same packages, which would override or contradict the new ones.
    names = {entry.name for key in RULES for entry in parse_requirement_list(added.get(key, ()))}
    for key in dict.fromkeys((*RULES, *added)):
        if not isinstance(entries := table.get(key, []), list):
            raise ValueError(f"{key} is not a list")
        for index, entry in reversed([*enumerate(entries)]):
            is_same_package = any(r.name in names for r in parse_requirement_list([entry]))
            if is_same_package and entry not in added.get(key, ()):
                del entries[index]
        entries.extend([text for text in dict.fromkeys(added.get(key, ())) if text not in entries])
        if entries and key not in table:
            table[key] = entries
    return bom + tomlkit.dumps(document).replace("\n", newline)


def _replace_file(path: Path, content: bytes) -> None:
    """Replace the file in one step, so that a full disk leaves the old one."""
    # The temporary name is unique, because no lock keeps two runs apart.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, path.name)
        new.write_bytes(content)
        shutil.copymode(path, new)
        new.replace(path)

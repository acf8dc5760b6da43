"""Recognise a folder that has a Python installed in it, without running that."""

import json
import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ortbundle._app.common.stored import DAMAGED, list_folder
from ortbundle._app.common.text import format_version
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.source import filter_licence_texts, list_files, read_small_file
from ortbundle.native.binary import read, try_read

_FIX = "name the folder that has python.exe, or bin and lib, or give a version, as in 3.12"


class Installation:
    """A conda prefix, python-build-standalone, python.org's folders or a build from source."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.os, self.version = _identify(folder)
        if self.os == "windows":
            self.interpreter, self.stdlib = folder / "python.exe", folder / "Lib"
            # The embeddable folder has its modules and their DLLs at the top.
            self.extensions = folder / "DLLs" if (folder / "DLLs").is_dir() else folder
            self.library_folders = [self.extensions, folder, folder / "Library" / "bin"]
            self.tcl_folders = [folder / "tcl", folder / "Library" / "lib"]
        else:
            name = f"python{format_version(self.version)}"
            self.interpreter, self.stdlib = folder / "bin" / name, folder / "lib" / name
            self.extensions = self.stdlib / "lib-dynload"
            self.library_folders = self.tcl_folders = [folder / "lib"]

    def find_library(self, name: str) -> Path | None:
        """Return the file that this Python has for a library that is linked as `name`."""
        if self.os == "windows":
            return self._libraries.get(name.lower())
        # Where links cannot be made, as on Windows, only the file with the full version is there.
        stem = name.partition(".so")[0] + ".so."
        alike = (try_read(path) for file, path in self._libraries.items() if file.startswith(stem))
        by_soname = (binary.path for binary in alike if binary and binary.soname == name)
        return self._libraries.get(name) or next(by_soname, None)

    @cached_property
    def _libraries(self) -> dict[str, Path]:
        return {
            name.lower() if self.os == "windows" else name: folder / name
            for folder in reversed(self.library_folders)
            for name in list_folder(folder)
            if os.path.isfile(folder / name)
        }

    def find_owner(self, path: Path) -> dict[str, Any]:
        """Return the record of the conda package that has `path`, or else that of Python."""
        relative = path.relative_to(self.folder).as_posix()
        return self._owners.get(relative) or self._python_record

    def list_licence_texts(self, record: dict[str, Any]) -> dict[str, Path]:
        """Return a package's texts, by the names under which they are kept."""
        texts = {}
        if cached := record.get("extracted_package_dir"):
            top = Path(str(cached), "info", "licenses")
            texts = {path.relative_to(top).as_posix(): path for path in list_files(top)}
        if not texts and record["name"] == "python":
            nearby = (*sorted(self.stdlib.glob("*")), *sorted(self.folder.glob("*")))
            texts = {path.name: path for path in filter_licence_texts(nearby) if path.is_file()}
        return texts

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Those of conda's packages. Empty for any other Python."""
        records = []
        for path in sorted(self.folder.glob("conda-meta/*.json")):
            try:
                record = json.loads(path.read_bytes())
                record["files"] = [file.replace("\\", "/") for file in record["files"]]
                if not re.fullmatch(r"\w[\w.+-]*", record["name"]) or not record["version"]:
                    raise ValueError(record["name"])
            except DAMAGED as error:
                raise BadInput(f"{path} is damaged; create that environment again") from error
            records.append(record)
        return records

    @cached_property
    def _owners(self) -> dict[str, dict[str, Any]]:
        return {path: record for record in self.records for path in record["files"]}

    @cached_property
    def _python_record(self) -> dict[str, Any]:
        records = (record for record in self.records if record["name"] == "python")
        return next(records, None) or {"name": "python", "version": self._read_full_version()}

    def _read_full_version(self) -> str:
        short = format_version(self.version)
        if self.os == "windows":
            # The third number of a DLL's version is a thousand times the patch level, and a rest.
            numbers = read(self.folder / "python{}{}.dll".format(*self.version)).file_version
            return f"{short}.{numbers[2] // 1000}" if numbers else short
        with suppress(StopIteration):
            header = next(self.folder.glob(f"include/python{short}/patchlevel.h"))
            if match := re.search(rb'PY_VERSION\s+"([\w.+]+)"', read_small_file(header)):
                return match[1].decode()
        return short


def read_python_version(folder: Path) -> tuple[int, int]:
    return _identify(folder)[1]


def _identify(folder: Path) -> tuple[str, tuple[int, int]]:
    """Return the system and the version of the one Python in `folder`."""
    if not os.path.isdir(folder):
        raise BadInput(f"--python {folder} is not a folder; {_FIX}")
    if os.path.exists(folder / "pyvenv.cfg"):
        raise BadInput(
            f"--python {folder} is a virtual environment, which has no Python of its own; "
            "name the Python that it was made from (its sys.base_prefix), or give a version"
        )
    found = []
    if os.path.isfile(folder / "python.exe"):
        matches = (re.fullmatch(r"python(\d)(\d+)\.dll", name) for name in list_folder(folder))
        found += [("windows", (int(m[1]), int(m[2]))) for m in matches if m]
    for name in list_folder(folder / "lib"):
        stdlib, match = folder / "lib" / name, re.fullmatch(r"python(\d)\.(\d+)", name)
        # conda has a link `python3.1`, for tools that cut the version after three characters.
        is_whole = os.path.isfile(stdlib / "os.py") and os.path.isfile(folder / "bin" / name)
        if match and is_whole and name != "python3.1":
            found.append(("linux", (int(match[1]), int(match[2]))))
    if not found:
        raise BadInput(f"--python {folder} has no regular build of CPython; {_FIX}")
    if len(found) > 1:
        versions = " and ".join(format_version(version) for _, version in sorted(found))
        raise BadInput(f"--python {folder} has Python {versions}; name a folder with only one")
    return found[0]

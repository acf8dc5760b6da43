"""Keep prepared Pythons in the user's cache folder.

Each lies in a folder that is named after its content, and appears there in one step. A small file
for each request names the folder that answers it.
"""

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ortbundle._app.common.stored import DAMAGED
from ortbundle.build.collect.portable.python.base import FILES, INDEX, LICENCES, BasePython, Places
from ortbundle.build.collect.portable.python.contents import Contents
from ortbundle.build.collect.portable.python.installation import Installation
from ortbundle.build.collect.portable.python.relocation import Relocator
from ortbundle.build.collect.unfrozen.cache import get_cache_folder, get_cache_variable
from ortbundle.build.write import filesystem
from ortbundle.build.write.lock import lock_folder
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary import read
from ortbundle.native.binary.symbols import find_needed_version
from ortbundle.plan import cxx_runtime

_WORK = "work-"
#: The parts of a conda record that are kept. Its address could hold a credential.
_RECORD_FIELDS = ("name", "version", "build", "subdir", "license", "sha256")


class Entry:
    """The place in the cache for one request."""

    def __init__(self, *request: object) -> None:
        self._top = get_cache_folder() / "python"
        # The code that prepares a Python is a part of the request, so a new release starts afresh.
        digest = hashlib.sha256(ascii(request).encode())
        for source in sorted(Path(__file__).parent.glob("*.py")):
            digest.update(source.read_bytes())
        self.pointer = self._top / f"{digest.hexdigest()[:24]}.txt"

    def read(self) -> BasePython | None:
        with contextlib.suppress(OSError, *DAMAGED):
            return _open_if_whole(self._top / self.pointer.read_text("ascii"))
        return None

    @contextlib.contextmanager
    def lock(self, on_wait: Callable[[str], None]) -> Iterator[Path]:
        """Take the turn to write, and yield a temporary folder in the cache."""
        try:
            self._top.mkdir(parents=True, exist_ok=True)
            with lock_folder(self._top, on_wait):
                for abandoned in self._top.glob(f"{_WORK}*"):
                    filesystem.try_remove(abandoned)
                work = Path(tempfile.mkdtemp(prefix=_WORK, dir=self._top))
                try:
                    yield work
                finally:
                    filesystem.try_remove(work)
        except OSError as error:
            raise BadInput(
                f"cannot prepare Python in {self._top}: {error}; "
                f"put that right, or set {get_cache_variable()} to another folder"
            ) from error

    def write(self, python: Installation, contents: Contents, work: Path) -> BasePython:
        """Prepare `python` as the answer. `work` is the folder that `lock` yielded."""
        prepared = work / "prepared"
        _prepare(python, contents, prepared)
        folder = self._top / hashlib.sha256((prepared / INDEX).read_bytes()).hexdigest()[:24]
        # Another build may be copying from a folder that is whole.
        if not _open_if_whole(folder):
            filesystem.remove(folder)
            filesystem.rename(prepared, folder)
        (work / "pointer").write_text(folder.name, "ascii")
        filesystem.replace(work / "pointer", self.pointer)
        return BasePython(folder)


def _open_if_whole(folder: Path) -> BasePython | None:
    with contextlib.suppress(OSError, *DAMAGED):
        if (python := BasePython(folder)).is_whole():
            return python
    return None


def _prepare(python: Installation, contents: Contents, folder: Path) -> None:
    relocator = Relocator(python, contents)
    files, records = {}, {}
    for path, file in sorted(contents.files.items()):
        record = python.find_owner(file.source)
        records[record["name"]] = record
        stored = _store(folder / FILES / path, relocator.relocate(path, file.source.read_bytes()))
        files[path] = {**stored, "package": record["name"], "tk": file.tk}
    (folder / FILES / Places(python.os, python.version).interpreter).chmod(0o755)
    index = {
        "os": python.os,
        "machine": read(python.interpreter).machine,
        "version": python.version,
        "glibc": _find_glibc_floor(contents),
        "unshipped": contents.unshipped,
        "files": files,
        "packages": {name: _store_package(python, r, folder) for name, r in records.items()},
    }
    (folder / INDEX).write_text(json.dumps(index, sort_keys=True), "ascii")


def _find_glibc_floor(contents: Contents) -> tuple[int, ...]:
    binaries = [file.binary for file in contents.files.values() if file.binary]
    glibc = max(find_needed_version("GLIBC", binary) for binary in binaries)
    return max(glibc, cxx_runtime.find_oldest_glibc(binaries))


def _store_package(python: Installation, record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Copy a package's licence texts, to where conda has them, and return its entry."""
    top = folder / LICENCES / record["name"] / "info" / "licenses"
    texts = python.list_licence_texts(record)
    stored = {name: _store(top / name, path.read_bytes()) for name, path in texts.items()}
    return {field: record[field] for field in _RECORD_FIELDS if field in record} | {"texts": stored}


def _store(path: Path, data: bytes) -> dict[str, Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}

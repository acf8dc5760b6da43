"""Compile a portable app's bytecode in the background, and keep it for the next build.

Each group of files gets a new process, because the bytes of a `.pyc` file depend on what else the
process has compiled. They do not depend on its system, so a Python for this machine serves.
"""

import hashlib
import json
import os
import posixpath
import subprocess
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ortbundle.build.collect.portable.groups import FileGroup
from ortbundle.build.write import filesystem
from ortbundle.diagnostics.findings import Fault, diagnose

_COMPILER = """
import json, py_compile, sys, warnings

warnings.simplefilter("ignore")
name, jobs = json.load(sys.stdin)
mode = py_compile.PycInvalidationMode[name]
errors = {}
for number, (place, source) in enumerate(jobs):
    try:
        py_compile.compile(source, f"{number}.pyc", place, doraise=True, invalidation_mode=mode)
    except py_compile.PyCompileError as error:
        cause = error.exc_value
        errors[place] = f"{getattr(cause, 'lineno', 0) or 1}: {getattr(cause, 'msg', cause)}"
json.dump(errors, sys.stdout)
"""
#: A folder of the cache gets this file last.
_ERRORS = "errors.json"


class Compiled(NamedTuple):
    #: By their places in the contents folder.
    files: dict[str, Path]
    #: The line and the cause, by the place of each source that does not compile.
    errors: dict[str, str]


class Bytecode:
    def __init__(self, interpreter: Path, version: tuple[int, int], cache: Path) -> None:
        self._interpreter, self._cache = interpreter, cache
        self._tag = f"cpython-{version[0]}{version[1]}"
        self._pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        self._jobs: dict[Path, Future[Compiled]] = {}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def start(self, group: FileGroup) -> "Future[Compiled]":
        sources = {
            group.get_place(path): source
            for path, source in sorted(group.files.items())
            # An app that does import a dependency's tests compiles them as it runs.
            if path.endswith(".py") and not (group.key and "/tests/" in path)
        }
        contents = [group.key] if group.key else [_hash(s.read_bytes()) for s in sources.values()]
        identity = json.dumps([str(self._interpreter), self._tag, list(sources), contents])
        folder = self._cache / _hash(identity.encode())[:20]
        if folder not in self._jobs:
            # Nobody edits a dependency in the app, so Python need not read its source to check.
            mode = "UNCHECKED_HASH" if group.key else "CHECKED_HASH"
            self._jobs[folder] = self._pool.submit(self._compile, sources, mode, folder)
        return self._jobs[folder]

    def finish(self) -> dict[str, Path]:
        """Wait for every group, and return the compiled files by their places."""
        results = [job.result() for job in self._jobs.values()]
        for stale in set(self._cache.glob("*")) - self._jobs.keys():
            filesystem.try_remove(stale)
        return {place: path for result in results for place, path in result.files.items()}

    def _compile(self, sources: dict[str, Path], mode: str, folder: Path) -> Compiled:
        if not sources:
            return Compiled({}, {})
        if not (folder / _ERRORS).is_file():
            filesystem.remove(folder)
            folder.mkdir(parents=True)
            jobs = [(place, str(source)) for place, source in sources.items()]
            (folder / "errors.tmp").write_bytes(self._run_compiler([mode, jobs], folder))
            filesystem.replace(folder / "errors.tmp", folder / _ERRORS)
        errors = json.loads((folder / _ERRORS).read_bytes())
        numbered = ((number, place) for number, place in enumerate(sources) if place not in errors)
        return Compiled({self._get_pyc_path(p): folder / f"{n}.pyc" for n, p in numbered}, errors)

    def _run_compiler(self, request: Sequence[object], folder: Path) -> bytes:
        env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        result = subprocess.run(
            [self._interpreter, "-sSB", "-c", _COMPILER],
            input=json.dumps(request).encode(),
            capture_output=True,
            cwd=folder,
            # Python 3.10 writes a constant set in the order of its hashes.
            env=env | {"PYTHONHASHSEED": "0"},
            check=False,
        )
        if result.returncode:
            lines = result.stderr.decode(errors="replace").splitlines()[-3:]
            message = "the app's bytecode could not be compiled"
            raise Fault(diagnose("build-failed", message, "correct the cause above", lines))
        return result.stdout

    def _get_pyc_path(self, place: str) -> str:
        folder, name = posixpath.split(place)
        return posixpath.join(folder, "__pycache__", f"{name.removesuffix('.py')}.{self._tag}.pyc")


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

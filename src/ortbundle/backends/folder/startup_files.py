"""The small files that get the libraries loaded: Python's start-up code, and launchers."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import ortbundle
from ortbundle.install import filesystem
from ortbundle.install.copying import zipped
from ortbundle.plan import Plan
from ortbundle.plan.layouts import ProgramLayout, PythonLayout
from ortbundle.plan.layouts.base import alias_libraries
from ortbundle.runtime import host
from ortbundle.runtime.text import dotted

ARCHIVE = "ortbundle-runtime.zip"
_MODULE = "_ortbundle_start"
_START = """import os

from ortbundle.runtime.folder import start

root = os.path.realpath(os.path.dirname(os.path.dirname(__file__)))
for _ in range({depth}):
    root = os.path.dirname(root)
start(root)
"""
# ONNX Runtime imports `_ld_preload` before its native module, and a package hides a module.
_SHADOW = f"""# Written by 'ortbundle vendor', as this Python does not read .pth files here.
def _start():
    import os
    import sys

    capi = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    archive = os.path.join(os.path.dirname(os.path.dirname(capi)), "{ARCHIVE}")
    if os.path.isfile(archive):
        sys.path.append(archive)
        import {_MODULE}
    hidden = os.path.join(capi, "_ld_preload.py")
    if os.path.isfile(hidden):
        with open(hidden, "rb") as file:
            exec(compile(file.read(), hidden, "exec"), globals())


_start()
"""
# The loader expands $ORIGIN itself, so the folder's own path may hold any character, and another
# program that inherits the variable does not get these libraries.
_LAUNCHER = """#!/bin/sh
# Written by 'ortbundle vendor': the program has no RPATH that reaches the CUDA libraries.
launcher=$(readlink -f -- "$0") || exit
export LD_LIBRARY_PATH={libraries}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
exec "${{launcher%/*}}"/{program} "$@"
"""


def startup_files(layout: PythonLayout | ProgramLayout, plan: Plan) -> dict[str, bytes]:
    """Return the files by their paths. The last is the one that sets the others going."""
    if isinstance(layout, PythonLayout):
        files = _for_python(layout, plan)
    else:
        files = _launchers(layout, plan.launcher_path)
    return {layout.folder.name(path): data for path, data in files}


def _for_python(layout: PythonLayout, plan: Plan) -> Iterator[tuple[Path, bytes]]:
    top, site = layout.folder.top, layout.site
    yield from ((top / path, data) for path, data in alias_libraries(plan).items())
    yield site / ARCHIVE, _archive(len(site.relative_to(top).parts), layout.version)
    if _reads_pth(layout):
        yield site / "ortbundle-runtime.pth", f"{ARCHIVE}\nimport {_MODULE}\n".encode()
    else:
        yield layout.home / "_ld_preload" / "__init__.py", _SHADOW.encode()


def _reads_pth(layout: PythonLayout) -> bool:
    """A `._pth` file turns `site` off, unless it has the line `import site`."""
    beside, site = layout.interpreter.parent, layout.site
    prefix = beside.parent if beside.name in ("bin", "Scripts") else beside
    usual = (f"lib/python{dotted(layout.version)}/site-packages", "lib/site-packages")
    if not site.is_relative_to(prefix) or site.relative_to(prefix).as_posix().lower() not in usual:
        return False
    try:
        texts = [path.read_bytes() for path in beside.glob("python*._pth") if path.is_file()]
    except OSError:
        return False
    lines = ([line.partition(b"#")[0].strip() for line in text.splitlines()] for text in texts)
    return all(b"import site" in each for each in lines)


def _launchers(layout: ProgramLayout, search: Sequence[str]) -> Iterator[tuple[Path, bytes]]:
    for program in (binary.path for binary in layout.folder.programs if search):
        way = Path(os.path.relpath(layout.folder.top / search[0], program.parent)).as_posix()
        libraries, name = shlex.quote(f"$ORIGIN/{way}"), shlex.quote(program.name)
        yield launcher_of(program), os.fsencode(_LAUNCHER.format(libraries=libraries, program=name))


def launcher_of(program: Path) -> Path:
    return program.with_name(f"{program.name}.sh")


def may_run(launcher: Path) -> bool:
    """Windows has no modes, and `pack` makes every file executable from there."""
    return host.OS == "windows" or bool(launcher.stat().st_mode & stat.S_IXUSR)


def _archive(depth: int, version: tuple[int, ...]) -> bytes:
    """Stored, since a small Python may lack zlib."""
    package = Path(ortbundle.__file__).parent
    sources = [package / "__init__.py", *sorted((package / "runtime").glob("*.py"))]
    texts = {s.relative_to(package.parent).as_posix(): s.read_text("utf-8") for s in sources}
    texts[f"{_MODULE}.py"] = _START.format(depth=depth)
    members = {name: text.encode() for name, text in texts.items()}
    # Python keeps no cache for a zip, and passes over bytecode that is another version's.
    if version == sys.version_info[:2]:
        members |= _bytecode(members)
    return zipped(members, zipfile.ZIP_STORED)


def _bytecode(sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Compile in a new process, as the bytes depend on what else a process has imported."""
    with tempfile.TemporaryDirectory(prefix="ortbundle-") as scratch:
        for name, source in sources.items():
            filesystem.write(Path(scratch, name), source)
        options = ("-b", "-d", ARCHIVE, "--invalidation-mode", "unchecked-hash", scratch)
        # What fails to compile is imported from its source.
        subprocess.run(
            [sys.executable, "-IS", "-m", "compileall", *options], capture_output=True, check=False
        )
        files = sorted(Path(scratch).rglob("*.pyc"))
        return {file.relative_to(scratch).as_posix(): file.read_bytes() for file in files}

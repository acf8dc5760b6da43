"""The small files that get the libraries loaded: Python's start-up code, and launchers."""

import os
import shlex
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ortbundle._app.common import telemetry
from ortbundle._app.common.text import format_version
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import make_zip
from ortbundle.build.write.runtime_files import list_runtime_sources
from ortbundle.bundle.files import get_launcher_path
from ortbundle.catalog import ort
from ortbundle.diagnostics.findings import BadInput
from ortbundle.plan.layouts import ProgramLayout, PythonLayout
from ortbundle.plan.layouts.base import make_alias_libraries
from ortbundle.plan.model import Plan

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
{variables}exec "${{launcher%/*}}"/{program} "$@"
"""
_NO_TELEMETRY = f'export {telemetry.VARIABLE}="${{{telemetry.VARIABLE}:-1}}"\n'


def make_startup_files(layout: PythonLayout | ProgramLayout, plan: Plan) -> dict[str, bytes]:
    """Return the files by their paths. The last one activates the others, so write it last."""
    if isinstance(layout, PythonLayout):
        files = _make_python_files(layout, plan)
    else:
        files = _make_launchers(layout, plan)
    return {layout.folder.name(path): data for path, data in files}


def _make_python_files(layout: PythonLayout, plan: Plan) -> Iterator[tuple[Path, bytes]]:
    top, site = layout.folder.top, layout.site
    yield from ((top / path, data) for path, data in make_alias_libraries(plan).items())
    yield site / ARCHIVE, _zip_runtime(len(site.relative_to(top).parts), layout.version or ())
    if _reads_pth(layout):
        yield site / "ortbundle-runtime.pth", f"{ARCHIVE}\nimport {_MODULE}\n".encode()
    elif not ort.is_python_module(layout.runtime.path.name):
        raise BadInput(
            f"this Python does not read .pth files in {site}, so nothing would start ortbundle's "
            "runtime; use its usual site-packages, and have 'import site' in any ._pth file"
        )
    else:
        yield layout.runtime_folder / "_ld_preload" / "__init__.py", _SHADOW.encode()


def _reads_pth(layout: PythonLayout) -> bool:
    """A `._pth` file turns `site` off, unless it has the line `import site`."""
    beside, site = layout.interpreter.parent, layout.site
    prefix = beside.parent if beside.name in ("bin", "Scripts") else beside
    usual = (f"lib/python{format_version(layout.version or ())}/site-packages", "lib/site-packages")
    if not site.is_relative_to(prefix) or site.relative_to(prefix).as_posix().lower() not in usual:
        return False
    try:
        texts = [path.read_bytes() for path in beside.glob("python*._pth") if path.is_file()]
    except OSError:
        return False
    lines = ([line.partition(b"#")[0].strip() for line in text.splitlines()] for text in texts)
    return all(b"import site" in each for each in lines)


def _make_launchers(layout: ProgramLayout, plan: Plan) -> Iterator[tuple[Path, bytes]]:
    search, variables = plan.launch.launcher_path, "" if plan.settings.telemetry else _NO_TELEMETRY
    variables += "".join(f"export {name}={value}\n" for name, value in plan.launcher_variables)
    for program in (binary.path for binary in layout.folder.programs if search):
        relative = Path(os.path.relpath(layout.folder.top / search[0], program.parent)).as_posix()
        libraries, name = shlex.quote(f"$ORIGIN/{relative}"), shlex.quote(program.name)
        text = _LAUNCHER.format(libraries=libraries, variables=variables, program=name)
        yield get_launcher_path(program), os.fsencode(text)


def _zip_runtime(depth: int, version: tuple[int, ...]) -> bytes:
    """Zip the code that runs in the app, uncompressed because a small Python may lack zlib."""
    sources = list_runtime_sources(with_packs=False)
    texts = {name: path.read_text("utf-8") for name, path in sources.items()}
    texts[f"{_MODULE}.py"] = _START.format(depth=depth)
    members = {name: text.encode() for name, text in texts.items()}
    # Python does not cache what it compiles from a zip, and ignores another version's bytecode.
    if version == sys.version_info[:2]:
        members |= _compile_bytecode(members)
    return make_zip(members, zipfile.ZIP_STORED)


def _compile_bytecode(sources: Mapping[str, bytes]) -> dict[str, bytes]:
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

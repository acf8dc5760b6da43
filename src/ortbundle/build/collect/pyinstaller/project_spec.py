"""Generate the spec for a project, with its entry scripts, version resources and metadata.

PyInstaller writes the spec, so all of its options work. Its single `EXE` call is then replaced by
one call for each program.
"""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortbundle._app.common import host
from ortbundle.build.project.project import Program, Project
from ortbundle.build.project.stated_metadata import format_metadata, name_metadata_folder
from ortbundle.build.project.version_info import describe_program
from ortbundle.build.write import filesystem

_SCRIPT = """\
import multiprocessing
import sys

if __name__ == "__main__":
    multiprocessing.freeze_support()
    from {module} import {name} as entry

    sys.exit(entry{dot}{attributes}())
"""


def write_spec(
    project: Project,
    folder: Path,
    make_spec: Callable[..., str],
    options: dict[str, Any],
) -> str:
    """Call `make_spec` with `options`, and return the spec's path. Other files go in `folder`."""
    # A name with a dash cannot be imported, so the script never shadows a package of the same name.
    scripts = [_write(folder / f"{p.name}-script.py", _format_script(p)) for p in project.programs]
    info = name_metadata_folder(project)
    texts = {} if project.has_backend else format_metadata(project)
    metadata = [(_write(folder / name, text), info) for name, text in texts.items()]
    overrides = {
        "filenames": scripts,
        "name": options["name"] or project.name,
        "datas": [*options["datas"], *metadata],
    }
    spec = Path(make_spec(**options | overrides))

    statements = []
    for statement in ast.parse(spec.read_bytes()).body:
        text, call = ast.unparse(statement), getattr(statement, "value", None)
        if isinstance(call, ast.Call) and text.startswith("exe = EXE("):
            calls = (_format_exe_call(call, project, p, folder, options) for p in project.programs)
            text = "programs = [\n" + "".join(f"    {call},\n" for call in calls) + "]"
        statements.append(text.replace("coll = COLLECT(exe,", "coll = COLLECT(*programs,", 1))
    return _write(spec, "\n".join(statements) + "\n")


def _format_exe_call(
    call: ast.Call, project: Project, program: Program, folder: Path, options: dict[str, Any]
) -> str:
    others = [f"{other.name}-script" for other in project.programs if other != program]
    scripts = f"[script for script in a.scripts if script[0] not in {others!r}]"
    arguments = [scripts if text == "a.scripts" else text for text in map(ast.unparse, call.args)]
    keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    # `--name` names the folder. It names the program only in a one-file build of a single program.
    if others or not (options["onefile"] and options["name"]):
        keywords["name"] = repr(program.name)
    if options["console"] is None:
        keywords["console"] = repr(not program.windowed)
    resource = _format_version_resource(project, program)
    version = _write(folder / f"{program.name}-version.txt", resource)
    # On other systems PyInstaller would warn that it ignores the version resource.
    if host.OS == "windows":
        keywords.setdefault("version", repr(version))
    return f"EXE({', '.join([*arguments, *(f'{k}={value}' for k, value in keywords.items())])})"


def _format_script(program: Program) -> str:
    name, dot, attributes = program.function.partition(".")
    return _SCRIPT.format(module=program.module, name=name, dot=dot, attributes=attributes)


def _format_version_resource(project: Project, program: Program) -> str:
    """Return the text of a version file, as PyInstaller's `--version-file` takes it."""
    numbers, flags, strings = describe_program(program, project)
    rows = "".join(f"    StringStruct({key!r}, {text!a}),\n" for key, text in strings.items())
    return (
        f"VSVersionInfo(\n  FixedFileInfo({numbers}, {numbers}, flags={flags}),\n"
        f"  [StringFileInfo([StringTable('040904B0', [\n{rows}  ])]),\n"
        "  VarFileInfo([VarStruct('Translation', [0x0409, 1200])])],\n)\n"
    )


def _write(path: Path, text: str) -> str:
    filesystem.write(path, text.encode())
    return str(path)

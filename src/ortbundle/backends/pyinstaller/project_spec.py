"""The spec for a project, and the files that it names.

PyInstaller writes the spec, so all of its options work. Its one `EXE` then becomes one per program.
"""

import ast
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ortbundle.backends.pyinstaller.project import Program, Project
from ortbundle.backends.pyinstaller.project_files import ProjectFiles
from ortbundle.install import filesystem
from ortbundle.runtime import host

_SCRIPT = """\
import multiprocessing
import sys

if __name__ == "__main__":
    multiprocessing.freeze_support()
    from {module} import {name} as entry

    sys.exit(entry{dot}{attributes}())
"""
_PRERELEASE = 0x2
_LONGEST_TEXT = 1000


def write_spec(
    project: Project,
    own: ProjectFiles,
    folder: Path,
    make_spec: Callable[..., str],
    options: dict[str, Any],
) -> str:
    """Return the spec's path. `options` are those of `make_spec`, and the rest goes in `folder`."""
    # No import can mean a name with a dash, so a script never hides the package of its name.
    scripts = [_write(folder / f"{p.name}-script.py", _script(p)) for p in project.programs]
    info = f"{project.import_name}-{project.version}.dist-info"
    metadata = [(_write(folder / name, text), info) for name, text in _metadata(project).items()]
    more = {
        "filenames": scripts,
        "name": options["name"] or project.name,
        "pathex": [*options["pathex"], *own.search_path()],
        "hiddenimports": [*options["hiddenimports"], *own.modules()],
        "datas": [*options["datas"], *own.data(), *metadata],
    }
    _copy_renamed(own, folder)
    spec = Path(make_spec(**options | more))

    statements = []
    for statement in ast.parse(spec.read_bytes()).body:
        text, call = ast.unparse(statement), getattr(statement, "value", None)
        if isinstance(call, ast.Call) and text.startswith("exe = EXE("):
            calls = (_exe(call, project, p, folder, options) for p in project.programs)
            text = "programs = [\n" + "".join(f"    {call},\n" for call in calls) + "]"
        statements.append(text.replace("coll = COLLECT(exe,", "coll = COLLECT(*programs,", 1))
    return _write(spec, "\n".join(statements) + "\n")


def _exe(
    call: ast.Call, project: Project, program: Program, folder: Path, options: dict[str, Any]
) -> str:
    others = [f"{other.name}-script" for other in project.programs if other != program]
    scripts = f"[script for script in a.scripts if script[0] not in {others!r}]"
    arguments = [scripts if text == "a.scripts" else text for text in map(ast.unparse, call.args)]
    keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    # `--name` is for the folder, or else for the only file.
    if others or not (options["onefile"] and options["name"]):
        keywords["name"] = repr(program.name)
    if options["console"] is None:
        keywords["console"] = repr(not program.windowed)
    version = _write(folder / f"{program.name}-version.txt", version_resource(project, program))
    # Elsewhere PyInstaller would warn that it has no use for one.
    if host.OS == "windows":
        keywords.setdefault("version", repr(version))
    return f"EXE({', '.join([*arguments, *(f'{k}={value}' for k, value in keywords.items())])})"


def _script(program: Program) -> str:
    name, dot, attributes = program.function.partition(".")
    return _SCRIPT.format(module=program.module, name=name, dot=dot, attributes=attributes)


def version_resource(project: Project, program: Program) -> str:
    """Return the text of a version file, as PyInstaller's `--version-file` takes it."""
    numbers = tuple(min(number, 0xFFFF) for number in (*project.version.release, 0, 0, 0)[:4])
    flags = _PRERELEASE * project.version.is_prerelease
    strings = {
        "CompanyName": project.author,
        "FileDescription": project.description or program.name,
        "FileVersion": str(project.version),
        "InternalName": program.name,
        "OriginalFilename": f"{program.name}.exe",
        "ProductName": project.name,
        "ProductVersion": str(project.version),
    }
    # PyInstaller miscounts a character that takes two units of UTF-16, and spoils what follows.
    texts = {key: _line(re.sub("[^ -\uffff]", " ", text)) for key, text in strings.items()}
    rows = "".join(f"    StringStruct({k!r}, {text!a}),\n" for k, text in texts.items() if text)
    return (
        f"VSVersionInfo(\n  FixedFileInfo({numbers}, {numbers}, flags={flags}),\n"
        f"  [StringFileInfo([StringTable('040904B0', [\n{rows}  ])]),\n"
        "  VarFileInfo([VarStruct('Translation', [0x0409, 1200])])],\n)\n"
    )


def _metadata(project: Project) -> dict[str, str]:
    """An install's other files are left out, as they tell of the build machine's folders."""
    fields = {"Name": project.name, "Version": str(project.version), "Summary": project.description}
    stated = "Metadata-Version: 2.1\n" + "".join(f"{k}: {_line(v)}\n" for k, v in fields.items())
    wheel = project.installed
    installed = wheel.read("METADATA") if wheel and wheel.version == fields["Version"] else ""
    entry_points = "".join(
        f"[{_line(group)}]\n" + "".join(f"{_line(k)} = {_line(v)}\n" for k, v in rows.items())
        for group, rows in project.entry_points.items()
    )
    return {"METADATA": installed or stated, "entry_points.txt": entry_points}


def _copy_renamed(own: ProjectFiles, folder: Path) -> None:
    """No search path leads to a package whose folder has another name, as `package-dir` allows."""
    for name, path in own.packages.items():
        shutil.rmtree(folder / name, ignore_errors=True)
        if path.is_dir() and path.name != name:
            for place in (p for p in own.files if p.parts[0] == name and p.suffix == ".py"):
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(own.files[place], folder / place)


def _line(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_TEXT]


def _write(path: Path, text: str) -> str:
    filesystem.write(path, text.encode())
    return str(path)

"""Make the `.exe` of a portable app from one of distlib's launchers, which pip uses too.

The file is the launcher, a shebang line and a zip archive. The launcher finds the archive by its
end record, takes the line before it, and runs `"INTERPRETER" "ITS OWN PATH" ARGUMENTS`. Python then
runs the archive's `__main__.py`. Both search backwards for the end record, so a signature may
follow it.
"""

import io
import zipfile
from importlib import resources
from pathlib import Path

from ortbundle.build.project.icon import make_ico
from ortbundle.build.project.project import Program, Project
from ortbundle.build.project.version_info import describe_program
from ortbundle.diagnostics.findings import BadInput
from ortbundle.native.binary import pe_resources

_LAUNCHER_SUFFIXES = {"x86_64": "64", "aarch64": "64-arm"}


def make_exe(
    code: bytes,
    interpreter: str,
    program: Program,
    project: Project | None,
    icon: str,
    machine: str,
) -> bytes:
    """Return a program that runs `code` with `interpreter`, a path from the program's folder.

    Options for the interpreter may follow its `.exe`. Without `icon`, the launcher keeps its own.
    """
    if machine not in _LAUNCHER_SUFFIXES:
        raise BadInput(f"there is no launcher for Windows on {machine}; build for x86_64")
    name = f"{'w' if program.windowed else 't'}{_LAUNCHER_SUFFIXES[machine]}.exe"
    launcher = resources.files("distlib").joinpath(name).read_bytes()
    replacements = pe_resources.make_version_resource(describe_program(program, project))
    if icon:
        replacements |= pe_resources.make_icon_resources(make_ico(Path(icon)))
    # The launcher takes the path up to ".exe", and quotes it itself.
    shebang = "#!<launcher_dir>\\" + interpreter.replace("/", "\\") + "\r\n"
    return pe_resources.replace_resources(launcher, replacements) + shebang.encode() + _zip(code)


def _zip(code: bytes) -> bytes:
    """Its offsets count from its own start, which is how the launcher finds the shebang."""
    member = zipfile.ZipInfo("__main__.py")
    # By default this records the system that builds.
    member.create_system = 0
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(member, code)
    return archive.getvalue()

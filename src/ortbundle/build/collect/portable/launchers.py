"""The programs at the top of a portable app, and the file that starts our runtime in its Python."""

import posixpath
from collections.abc import Sequence

from ortbundle.build.collect.portable.python import BasePython
from ortbundle.build.project.project import Program, Project
from ortbundle.env.target import Target

CONTENTS = "_internal"
#: The interpreter's `._pth` file fixes the search path. This shuts out PYTHONOPTIMIZE too.
_OPTION = "-E"
# The shell runs the first lines, which Python takes for a string. So the file is a Python script
# too, as an installed entry point is, and `[sys.executable, *sys.argv]` starts the app again.
# PYTHONEXECUTABLE acts even under -E, and would make Python lose its `site-packages`.
_SHELL_PART = """\
#!/bin/sh
''':'
unset PYTHONEXECUTABLE
ortbundle_launcher=$(command -p readlink -f -- "$0") || exit
exec "${{ortbundle_launcher%/*}}/{interpreter}" {option} -- "$0" "$@"
'''
"""
_FOR_ENTRY_POINT = """\
if __name__ == "__main__":
    import sys

    from ortbundle._app.portable import begin_program

    begin_program({name!a})
    from {module} import {imported}

    sys.exit({function}())
"""
_FOR_SCRIPT = """\
if __name__ == "__main__":
    from ortbundle._app import portable as _ortbundle

    _ortbundle.begin_program({name!a})
    _ortbundle.run_script({script!a})
"""
# Python reads the files in the order of their names, and ours must come before a wheel's.
_PTH_NAME = "00-ortbundle.pth"
_PTH = (
    "import sys; sys.dont_write_bytecode = True; "
    "import ortbundle._app.portable as portable; portable.set_up({launcher!a})\n"
)


def make_launchers(
    programs: Sequence[Program],
    project: Project | None,
    python: BasePython,
    target: Target,
    icon: str,
) -> dict[str, bytes]:
    """Return the launchers by their names. Without a `project`, the program is a script."""
    launchers = {}
    for program in programs:
        code = _format_code(program, is_script=project is None).encode()
        interpreter = python.windowed_interpreter if program.windowed else python.interpreter
        path = f"{CONTENTS}/{interpreter}"
        if target.is_windows:
            # Pillow and the other tools for this are slow to import.
            from ortbundle.build.collect.portable.exe import make_exe

            content = make_exe(code, f"{path} {_OPTION}", program, project, icon, target.machine)
        else:
            content = _SHELL_PART.format(interpreter=path, option=_OPTION).encode() + code
        launchers[_name_launcher(program, target)] = content
    return launchers


def make_pth_file(main: Program, python: BasePython, target: Target) -> dict[str, bytes]:
    text = _PTH.format(launcher=_name_launcher(main, target))
    return {posixpath.join(python.site, _PTH_NAME): text.encode()}


def _name_launcher(program: Program, target: Target) -> str:
    return f"{program.name}.exe" if target.is_windows else program.name


def _format_code(program: Program, *, is_script: bool) -> str:
    if is_script:
        return _FOR_SCRIPT.format(name=program.name, script=program.module)
    imported = program.function.partition(".")[0]
    return _FOR_ENTRY_POINT.format(imported=imported, **program._asdict())

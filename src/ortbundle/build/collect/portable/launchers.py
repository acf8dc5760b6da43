"""The programs at the top of a portable app, and the file that starts our runtime in its Python."""

import posixpath
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path

from ortbundle.build.collect.portable.python import BasePython
from ortbundle.build.project.project import Program, Project
from ortbundle.catalog.standard_licences import LAUNCHER_NOTICE
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource, Licence
from ortbundle.env.target import Target

CONTENTS = "_internal"
#: The `._pth` file only fixes the search path. This makes Python ignore PYTHONOPTIMIZE too.
_OPTION = "-E"
# The shell runs the first lines, which Python takes for a string. So the file is a Python script
# too, as an installed entry point is, and `[sys.executable, *sys.argv]` starts the app again.
# The two variables act even under -E, and would make Python lose its `site-packages`.
_SHELL_PART = """\
#!/bin/sh
''':'
unset PYTHONEXECUTABLE __PYVENV_LAUNCHER__
ortbundle_launcher=$(command -p readlink -f -- "$0") || exit
exec "${{ortbundle_launcher%/*}}/{interpreter}" {option} -- "$0" "$@"
'''
"""
# On Windows no shell can unset those variables, so Python starts itself again without them.
_WINDOWS_PART = """\
import sys as _sys

if _sys.executable not in (_sys._base_executable, _sys.orig_argv[0]):
    import os, signal, subprocess

    for name in ("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"):
        os.environ.pop(name, None)
    signal.signal(signal.SIGINT, lambda *_: None)
    _sys.exit(subprocess.call(_sys.orig_argv))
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
_WITH_ERROR_BOX = """\
try:
{code}except Exception:
    from ortbundle._app.boot.crash import show_error

    show_error()
    raise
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
        code = _format_code(program, is_script=project is None)
        interpreter = python.windowed_interpreter if program.windowed else python.interpreter
        path = f"{CONTENTS}/{interpreter}"
        if target.is_windows:
            # Pillow and the other tools for this are slow to import.
            from ortbundle.build.collect.portable.exe import make_exe

            if program.windowed:
                code = _WITH_ERROR_BOX.format(code=textwrap.indent(code, "    "))
            main = (_WINDOWS_PART + code).encode()
            content = make_exe(main, f"{path} {_OPTION}", program, project, icon, target.machine)
        else:
            content = (_SHELL_PART.format(interpreter=path, option=_OPTION) + code).encode()
        launchers[_get_launcher_name(program, target)] = content
    return launchers


def list_launcher_origins(target: Target) -> list[LibrarySource]:
    distlib = Sources.running().wheel("distlib") if target.is_windows else None
    return [_Launcher("distlib-launcher", distlib.version, distlib.root)] if distlib else []


class _Launcher(LibrarySource):
    """The launchers have a licence of their own, which distlib's wheel does not mention."""

    def licence(self, libraries: Iterable[Path]) -> Licence:
        return Licence([LAUNCHER_NOTICE], "BSD-2-Clause", registry="generic")


def make_pth_file(main: Program, python: BasePython, target: Target) -> dict[str, bytes]:
    text = _PTH.format(launcher=_get_launcher_name(main, target))
    return {posixpath.join(python.site, _PTH_NAME): text.encode()}


def _get_launcher_name(program: Program, target: Target) -> str:
    return f"{program.name}.exe" if target.is_windows else program.name


def _format_code(program: Program, *, is_script: bool) -> str:
    if is_script:
        return _FOR_SCRIPT.format(name=program.name, script=program.module)
    imported = program.function.partition(".")[0]
    return _FOR_ENTRY_POINT.format(imported=imported, **program._asdict())

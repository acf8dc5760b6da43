"""Keep a frozen app's library search path from the other programs that it starts.

PyInstaller's bootloader puts the bundle on LD_LIBRARY_PATH, or names it with SetDllDirectory, and
children inherit both. The app's workers and the programs that it ships depend on that, also where
native code such as Qt's starts them. So the process keeps both, and each of Python's ways to start
a program leaves them out for a program that is not the bundle's.

Each public function takes the original call and its arguments.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ortbundle._app.boot import forks
from ortbundle._app.common import host

#: The bootloader, PyInstaller's hooks or OpenCV point these into the bundle.
_SEARCH_PATHS = (
    "LD_LIBRARY_PATH",
    "QT_PLUGIN_PATH",
    "QT_QPA_PLATFORM_PLUGIN_PATH",
    "QML2_IMPORT_PATH",
    "TCL_LIBRARY",
    "TK_LIBRARY",
    "GDK_PIXBUF_MODULE_FILE",
    "GI_TYPELIB_PATH",
    "GIO_MODULE_DIR",
    "GST_PLUGIN_PATH",
)
#: With these, a later start of the app would take itself for a worker and set no search path.
_BOOTLOADER_VARIABLES = ("_PYI_", "LD_LIBRARY_PATH_ORIG")
#: The places of `executable`, `cwd` and `env` among `Popen`'s arguments, after `self` and `args`.
_POPEN_POSITIONS = {"executable": 1, "cwd": 8, "env": 9}
_LONGEST_PATH = 32768

_Function = Callable[..., Any]
_Environment = Mapping[Any, Any]


def popen(original: _Function, process: Any, args: Any, *rest: Any, **options: Any) -> None:
    given = options | {name: rest[at] for name, at in _POPEN_POSITIONS.items() if at < len(rest)}
    if not isinstance(args, str | bytes | os.PathLike | list | tuple):
        args = list(args)
    words = [given.get("executable"), *(args if isinstance(args, list | tuple) else [args])]
    if _starts_bundled_program(words, given.get("env"), given.get("cwd")):
        original(process, args, *rest, **options)
        return
    env, at = _clean_environment(given.get("env")), _POPEN_POSITIONS["env"]
    if at < len(rest):
        rest = (*rest[:at], env, *rest[at + 1 :])
    else:
        options["env"] = env
    with _without_dll_directory():
        original(process, args, *rest, **options)


def system(original: _Function, command: Any) -> Any:
    """The C function takes no environment, and changing the process's would affect all threads."""
    if _starts_bundled_program([command]):
        return original(command)
    import subprocess

    with subprocess.Popen(command, shell=True, close_fds=False) as shell:
        while shell.returncode is None:
            # As with the C function, Ctrl+C is for the command alone.
            with contextlib.suppress(KeyboardInterrupt):
                shell.wait()
    if host.OS == "windows":
        return shell.returncode
    # Elsewhere the result is a wait status.
    return shell.returncode << 8 if shell.returncode >= 0 else -shell.returncode


def execv(original: _Function, path: Any, argv: Any) -> Any:
    return os.execve(path, argv, os.environ)


def execve(original: _Function, path: Any, argv: Any, env: _Environment, **options: Any) -> Any:
    """`posix_spawn` has the same arguments, and `os` builds its other such calls on these."""
    if _starts_bundled_program([path, *argv], env):
        return original(path, argv, env, **options)
    return original(path, argv, _clean_environment(env), **options)


def startfile(original: _Function, *args: Any, **options: Any) -> None:
    with _without_dll_directory():
        original(*args, **options)


def _clean_environment(given: _Environment | None) -> dict[Any, Any]:
    """Remove what the bundle has added. A value that the app sets for this child is kept."""
    env = dict(os.environ if given is None else given)
    for name in [name for name in env if str(name).startswith(_BOOTLOADER_VARIABLES)]:
        del env[name]
    for name in _SEARCH_PATHS:
        if name in env and env[name] == os.environ.get(name):
            entries = env.pop(name).split(os.pathsep)
            if others := [
                entry for entry in entries if not _is_within(entry, _get_contents_folder())
            ]:
                env[name] = os.pathsep.join(others)
    return env


def _starts_bundled_program(
    words: list[Any], env: _Environment | None = None, cwd: Any = None
) -> bool:
    """Any word counts, as a shell or a program such as `nice` may be the one to start it."""
    texts = [os.fsdecode(word) for word in words if isinstance(word, str | bytes | os.PathLike)]
    search = os.get_exec_path(env)
    folders = [os.fsdecode(cwd or ""), *(folder for folder in search if _is_bundled(folder))]
    names = {name for text in texts for name in (text, *_split_command(text))}
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    return any(_is_bundled(path) and _is_program(path) for path in paths)


def _split_command(text: str) -> list[str]:
    import shlex

    try:
        return [word.strip('"') for word in shlex.split(text[:_LONGEST_PATH], posix=os.sep == "/")]
    except ValueError:
        return []


def _get_contents_folder() -> str:
    return str(vars(sys)["_MEIPASS"])


def _is_bundled(path: str) -> bool:
    # A one-file program may lie in any folder, so the files beside it are not the bundle's.
    beside = os.path.dirname(sys.executable)
    is_folder = beside in (_get_contents_folder(), os.path.dirname(_get_contents_folder()))
    is_folder = is_folder and not os.path.basename(_get_contents_folder()).startswith("_MEI")
    homes = (_get_contents_folder(), beside if is_folder else sys.executable)
    try:
        return any(_is_within(os.path.abspath(path), home) for home in homes)
    except (OSError, ValueError):
        # The current folder has been deleted, or the word is no path.
        return False


def _is_within(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(folder + os.sep))


def _is_program(path: str) -> bool:
    if host.OS == "windows":
        return os.path.isfile(path if path.lower().endswith(".exe") else f"{path}.exe")
    return os.path.isfile(path) and os.access(path, os.X_OK)


@contextlib.contextmanager
def _without_dll_directory() -> Iterator[None]:
    if host.OS != "windows":
        yield
        return
    import ctypes

    from ortbundle._app.common import win32

    folder = ctypes.create_unicode_buffer(_LONGEST_PATH)
    # The lock keeps other threads from loading a library or starting a program meanwhile.
    with forks.lock:
        win32.call("GetDllDirectoryW", len(folder), folder)
        if folder.value:
            win32.call("SetDllDirectoryW", None)
        try:
            yield
        finally:
            if folder.value:
                win32.call("SetDllDirectoryW", folder.value)

"""Find NSIS's compiler, and run it."""

import hashlib
import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common import host
from ortbundle.build.collect.portable.python import conda
from ortbundle.build.collect.unfrozen.cache import get_cache_folder, get_cache_variable
from ortbundle.build.write import filesystem
from ortbundle.build.write.lock import lock_folder
from ortbundle.build.write.staging import staging
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target

#: The first release that can hand out the uninstaller as a file.
_OLDEST = (3, 8)
_NEEDED = "a setup is made by makensis, of NSIS 3.08 or newer"
#: After the cause of an error, makensis lists the files and macros that led to it.
_NO_CAUSE = re.compile(r"(?i)\s*$|(!include: )?error in (script|macro)")
_LINES_SHOWN = 2
_CONDA_SPEC, _SECONDS_PER_REQUEST = "nsis >=3.11,<4", 900


class Makensis(NamedTuple):
    program: str
    #: NSIS's own folder, with its headers and plug-ins.
    home: Path

    def compile(
        self, script: Path, defines: Mapping[str, str], on_line: Callable[[str], None]
    ) -> None:
        """Compile in the script's folder. Every path is relative, since NSIS reads `$` in any."""
        options = ["-V4", "-NOCONFIG", "-NOCD", "-INPUTCHARSET", "UTF8"]
        options += [f"-D{name}={value}" for name, value in defines.items()]
        last: deque[str] = deque(maxlen=_LINES_SHOWN)
        with subprocess.Popen(
            [self.program, *options, script.name],
            cwd=script.parent,
            env=_make_environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    on_line(line)
                    if not _NO_CAUSE.match(line):
                        last.append(line)
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise BadInput(
                f"{self.program} ended with status {process.returncode}: "
                f"{' '.join(''.join(last).split())}; check that the disk has room, and that NSIS "
                "is fully installed"
            )


def find_makensis(progress: Callable[[str], None]) -> Makensis:
    for program in filter(None, _iter_installed()):
        if found := _open(program):
            return found
    missing, command = f"{_NEEDED}, which is not on PATH", _get_install_command()
    if (host.OS, host.get_machine()) != ("linux", "x86_64"):
        raise BadInput(f"{missing}; install it with: {command}")
    try:
        return _get_from_conda(f"or install it with: {command}", progress)
    except BadInput as error:
        raise BadInput(f"{missing}, and {error}") from None


def _get_from_conda(otherwise: str, progress: Callable[[str], None]) -> Makensis:
    """One that is in the cache needs no network. conda-forge's runs wherever it is moved to."""
    top, request = get_cache_folder() / "nsis", ascii((conda.get_channel(), _CONDA_SPEC))
    folder = top / hashlib.sha256(request.encode()).hexdigest()[:16]
    program = str(folder / "bin" / "makensis")
    if found := _open(program):
        return found
    package = conda.Package(_CONDA_SPEC, "NSIS", otherwise)
    try:
        top.mkdir(parents=True, exist_ok=True)
        with lock_folder(top, progress), staging(top / "work") as work:
            if not _open(program):
                progress("getting NSIS from conda-forge")
                work.mkdir()
                new = conda.install_package(package, Target.of_host(), work, _SECONDS_PER_REQUEST)
                filesystem.remove(folder)
                filesystem.rename(new, folder)
    except OSError as error:
        fix = f"set {get_cache_variable()} to another folder, {otherwise}"
        raise BadInput(f"{top} cannot be written: {error.strerror}; {fix}") from None
    if found := _open(program):
        return found
    raise BadInput(f"{program} does not run; delete {folder}, {otherwise}")


def _iter_installed() -> Iterator[str | None]:
    yield shutil.which("makensis")
    # NSIS's own installer does not put it on PATH.
    if host.OS == "windows" and (folder := os.environ.get("PROGRAMFILES(X86)")):
        yield shutil.which(os.path.join(folder, "NSIS", "makensis.exe"))


def _open(program: str) -> Makensis | None:
    """Return None for one that is too old, or does not run."""
    try:
        result = subprocess.run(
            [program, "-HDRINFO"],
            env=_make_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return None
    text = os.fsdecode(result.stdout)
    version = re.search(r"NSIS_VERSION=v(\d+)\.(\d+)", text)
    home = re.search(r"NSISDIR=(.*?)(,[A-Z_]+[=,]|\r?$)", text, re.MULTILINE)
    if not (version and home) or (int(version[1]), int(version[2])) < _OLDEST:
        return None
    return Makensis(os.path.abspath(program), Path(home[1]))


def _make_environment() -> dict[str, str]:
    # In another locale, makensis cannot convert every letter of a name.
    return os.environ | {"LC_ALL": "C.UTF-8"}


def _get_install_command() -> str:
    if host.OS == "windows":
        return "winget install NSIS.NSIS"
    return "apt install nsis (on Fedora: dnf install mingw32-nsis)"

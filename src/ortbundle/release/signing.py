"""Sign copies of an app's Windows programs with the author's command.

The app's folder is never changed. The command may hold a password, so it is never shown.
"""

import os
import re
import shutil
import subprocess
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pefile

from ortbundle._app.common.content import hash_content
from ortbundle._app.common.folders import PYTHON_FOLDER
from ortbundle._app.common.manifest import Program
from ortbundle.build.write import filesystem
from ortbundle.bundle.model import Bundle
from ortbundle.config import settings
from ortbundle.config.sign_command import FILE, OUTPUT
from ortbundle.diagnostics.findings import BadInput, Fault, diagnose
from ortbundle.release import tree
from ortbundle.release.checks import CheckedApp
from ortbundle.release.tree import Entry

_VARIABLE = r"\$\{(\w+)\}"
_PLACEHOLDER = re.compile(f"{_VARIABLE}|{re.escape(FILE)}|{re.escape(OUTPUT)}")
#: A variable as we or a shell would read it, and what separates the words of a shell's script.
_ANY_VARIABLE, _SEPARATOR = r"(?:\$\{|\$env:|\$|%)(\w+)", r"""[\s"'=:;]+"""
_INTERPRETERS = ("python.exe", "pythonw.exe")
_SECURITY_DIRECTORY = 4
#: A zip's end record, and how far from the end of a file Python looks for it.
_ZIP_END, _ZIP_END_WINDOW = b"PK\x05\x06", 22 + 0xFFFF
_LINES_SHOWN, _LONGEST_LINE = 12, 300


class Signer:
    def __init__(self, words: Sequence[str], folder: Path, progress: Callable[[str], None]) -> None:
        """The command runs in `folder`, without a shell. `${NAME}` is a variable's value."""
        self._words, self._folder, self._progress = words, folder, progress
        names = [name for word in words for name in re.findall(_VARIABLE, word)]
        if unset := [name for name in names if not os.environ.get(name)]:
            raise BadInput(
                f"the sign command needs the variable {unset[0]}, which is not set; "
                "set it, or add --sign= to release without a signature"
            )
        name = self._expand(words[0], {})
        program = shutil.which(folder / name if os.path.dirname(name) else name)
        if program is None:
            # The first word is a password if the author has begun with NAME=VALUE, as in a shell.
            shown = "its first word" if "=" in words[0] else words[0]
            raise BadInput(
                f"the sign command cannot be run, because {shown} is no program on PATH; "
                "install it, give its full path, or add --sign= to release without a signature"
            )
        self._program = os.path.abspath(program)

    def sign_programs(
        self, bundle: Bundle, entries: Iterable[Entry], programs: Iterable[Program], scratch: Path
    ) -> list[Entry]:
        """Return the entries, with those of the programs now taken from signed copies.

        Those go into `scratch`, which is made here.
        """
        names = {f"{program.name}.exe" for program in programs}
        names.update(_iter_unsigned_interpreters(bundle))

        def sign_copy(entry: Entry) -> Entry:
            copy = scratch / entry.path_in_app
            copy.parent.mkdir(parents=True, exist_ok=True)
            tree.copy_entry(entry, copy)
            self.sign(copy)
            return replace(tree.make_entry(str(copy), entry.name), mode=entry.mode)

        return [sign_copy(entry) if entry.path_in_app in names else entry for entry in entries]

    def sign(self, path: Path) -> None:
        """Sign the file in place, and check that it is signed and otherwise the same."""
        self._progress(f"signing {path.name}")
        content, had_zip = hash_content(path), _find_zip_end(path)
        output = path.with_name(f"signed-{path.name}")
        paths = {FILE: str(path.absolute()), OUTPUT: str(output.absolute())}
        command = [self._program, *(self._expand(word, paths) for word in self._words[1:])]
        try:
            result = subprocess.run(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError as error:
            raise BadInput(f"{self._program} cannot be run: {error.strerror}") from None
        if output.exists():
            filesystem.replace(output, path)

        fix = "correct the setting sign, or add --sign= to release without a signature"
        if result.returncode:
            problem = f"ended with status {result.returncode} for {path.name}"
        elif not path.is_file() or hash_content(path) != content:
            problem = f"changed more of {path.name} than its signature"
        elif not _has_signature(path):
            problem = f"left {path.name} without a signature"
            fix = f"if the tool writes a new file, put {OUTPUT} where it takes that file's name"
        elif had_zip is not None and _find_zip_end(path) != had_zip:
            problem = f"gave {path.name} a signature that keeps it from finding its script"
            fix = "sign it again, with fewer certificates; the signature must be under 64 KiB"
        else:
            return
        lines = self._hide_secrets(result.stdout.decode(errors="replace")).splitlines()
        details = [line[:_LONGEST_LINE] for line in lines if line.strip()][-_LINES_SHOWN:]
        raise Fault(diagnose("signing-failed", f"the sign command {problem}", fix, details))

    def _expand(self, word: str, paths: dict[str, str]) -> str:
        def find_value(match: re.Match[str]) -> str:
            return os.environ[match[1]] if match[1] else paths.get(match[0], match[0])

        return _PLACEHOLDER.sub(find_value, word)

    def _hide_secrets(self, text: str) -> str:
        """A tool may repeat its arguments, and any of them but a file's name may be a secret."""

        def may_be_secret(word: str) -> bool:
            return word not in ("", "sign") and not os.path.exists(self._folder / word)

        names = re.findall(_ANY_VARIABLE, " ".join(self._words))
        for value in sorted(filter(None, map(os.environ.get, names)), key=len, reverse=True):
            text = text.replace(value, "***")
        words = list(filter(may_be_secret, self._words[1:]))
        # A secret may be only a part of a word, as in --password=VALUE or in the script of sh -c.
        parts = (part for word in words for part in re.split(_SEPARATOR, word))
        secrets = {*words, *filter(may_be_secret, parts)}
        for secret in sorted(secrets, key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def find_signer(
    app: CheckedApp, command: tuple[str, ...] | None, progress: Callable[[str], None]
) -> Signer | None:
    """Without a `command`, take the setting of the project that the current folder belongs to."""
    if app.system != "windows":
        if command:
            raise BadInput("--sign is for Windows apps; on Linux, sign the checksum file instead")
        return None
    folder = Path.cwd()
    if command is None:
        # A file of the app itself must not choose what runs here.
        start = app.bundle.top.parent if folder.is_relative_to(app.bundle.top) else folder
        if pyproject := settings.find_pyproject(start):
            command, folder = settings.read_project_settings(start).sign, pyproject.parent
        if not command and app.bundle.manifest.to_be_signed:
            raise BadInput(
                f"{app.bundle.top} was built with the setting sign, which is not set for "
                f"{Path.cwd()}; run this command in the project's folder, or give --sign COMMAND, "
                "or add --sign= to release without a signature"
            )
    return Signer(command, folder, progress) if command else None


def _iter_unsigned_interpreters(bundle: Bundle) -> Iterator[str]:
    """A portable app's programs only start these, so these are the processes that Windows sees."""
    for name in _INTERPRETERS if bundle.is_portable else ():
        path = bundle.contents / PYTHON_FOLDER / name
        if path.is_file() and not _has_signature(path):
            yield path.relative_to(bundle.top).as_posix()


def _has_signature(path: Path) -> bool:
    with pefile.PE(path, fast_load=True) as image:
        return bool(image.OPTIONAL_HEADER.DATA_DIRECTORY[_SECURITY_DIRECTORY].Size)


def _find_zip_end(path: Path) -> int | None:
    """Return where Python and a portable app's launcher find the end of a script's archive."""
    if not zipfile.is_zipfile(path):
        return None
    with path.open("rb") as file:
        start = file.seek(max(0, path.stat().st_size - _ZIP_END_WINDOW))
        return start + file.read().rfind(_ZIP_END)

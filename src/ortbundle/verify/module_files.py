"""Find the file of a module in a portable Windows app, as its Python would, without running it."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from ortbundle._app.common.folders import PYTHON_FOLDER, SCRIPT_FOLDER
from ortbundle.bundle.model import Bundle
from ortbundle.env.source import list_files, parse_record, read_small_file

#: From CPython's `PC/config.c`. The others begin with an underscore.
_BUILT_IN = """
    array atexit audioop binascii builtins cmath errno faulthandler gc itertools marshal math mmap
    msvcrt nt sys time winreg xxsubtype zlib
"""
#: Python for Windows has the first of each pair, which imports the second.
_UNIX_WRAPPERS = {"crypt": "_crypt", "curses": "_curses", "pty": "termios", "tty": "termios"}
#: After these, any name may be a namespace of .NET or Java.
_BRIDGES = ("clr", "jpype")
_CHANGE = rb"\s*(\.(insert|append|extend|update|setdefault)\b|(\[.*\])?\s*\+?=(?!=))"
_CHANGES_IMPORTS = re.compile(
    rb"(sys\.(path|modules|meta_path|path_hooks)|__path__)%s" % _CHANGE
    + rb"|addsitedir|\.dict\(.?sys\.modules|from sys import .*\b(path|modules|meta_path)\b"
)
#: Many packages replace only themselves, and name other modules for other reasons.
_ADDS_MODULES = re.compile(rb"sys\.(modules|meta_path)(?!\[__name__\])" + _CHANGE)


class Module(NamedTuple):
    #: None for a namespace package.
    file: Path | None
    #: Where its submodules are. Empty unless it is a package.
    folders: tuple[Path, ...] = ()


def changes_imports(file: Path) -> bool:
    """Say whether any of a file's code may let an import find what the folders do not show."""
    return file.suffix != ".pyd" and _CHANGES_IMPORTS.search(read_small_file(file)) is not None


class ModuleFiles:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._home = bundle, bundle.contents / PYTHON_FOLDER
        self._site = bundle.contents / bundle.manifest.site
        self._beside_script = bundle.contents / SCRIPT_FOLDER
        self._search = [self._beside_script, self._home / "Lib", self._home / "DLLs", self._site]
        for file in sorted(self._site.glob("*.pth")):
            lines = _read_text(file).replace("\\", "/").splitlines()
            folders = (self._site / line.strip() for line in lines if ".." not in line)
            self._search += [folder for folder in folders if folder.is_relative_to(self._site)]
        versions = (re.sub(r"\D", "", path.name) for path in self._home.glob("python*._pth"))
        self._tag = f".cp{next(versions, '')}-win_amd64.pyd"
        self._list_folder = cache(_list_folder)

    def find(self, name: str, folders: Sequence[Path] | None = None) -> Module | None:
        """`name` has no dots. `folders` are those of its package, if it is in one."""
        portions = []
        for folder in self._search if folders is None else folders:
            if name in self._list_folder(folder) and (folder / name).is_dir():
                if file := self._find_file(folder / name, "__init__"):
                    return Module(file, (folder / name,))
                portions.append(folder / name)
            if file := self._find_file(folder, name):
                return Module(file)
        return Module(None, tuple(portions)) if portions else None

    def is_pythons(self, file: Path) -> bool:
        return file.is_relative_to(self._home)

    @cached_property
    def own(self) -> set[Path]:
        """The author's Python files: those beside the script, or those of the project's wheel."""
        if self._beside_script.is_dir():
            return set(_select_code(list_files(self._beside_script)))
        others = {"ortbundle"}
        # Of the wheels, only the dependencies keep this file.
        for file in self._site.glob("*.dist-info/WHEEL"):
            rows = parse_record(_read_text(file.with_name("RECORD")))
            others |= {re.split(r"[./]", row[0])[0] for row in rows if row}
            # Those that ortbundle adds have no RECORD.
            others.add(file.parent.name.partition("-")[0])
        paths = (path for path in self._site.iterdir() if path.name.split(".")[0] not in others)
        return {file for path in paths for file in _select_code([path, *list_files(path)])}

    def lacks(self, name: str) -> bool:
        """Say whether nothing in the app can provide the top-level module `name`."""
        module = self.find(name)
        if module and not (module.file and self.is_pythons(module.file)):
            return False
        if needed := _UNIX_WRAPPERS.get(name):
            return not (self.find(needed) or self.may_make_up(name))
        in_packs = (top for pack in self._bundle.packs for top in (*pack.modules, *pack.packages))
        if module or name.startswith("_") or name in (*_BUILT_IN.split(), *in_packs):
            return False
        return not (name in self._zipped or any(map(self.find, _BRIDGES)) or self.may_make_up(name))

    def may_make_up(self, name: str) -> bool:
        """Say whether a package may put a module of this name on the path, or in `sys.modules`."""
        quoted = re.compile(rb"""["']([\w.]*\.)?%s["']""" % re.escape(name.encode()))
        for file in self._code:
            parts = file.relative_to(self._bundle.contents).parts
            for depth in (n for n, part in enumerate(parts) if part.split(".")[0] == name):
                if self._may_be_searched(self._bundle.contents.joinpath(*parts[:depth])):
                    return True
        sources = (read_small_file(file) for file in self._code if file.suffix in (".py", ".pth"))
        naming = (text for text in sources if name.encode() in text and quoted.search(text))
        return any(map(_ADDS_MODULES.search, naming))

    def _may_be_searched(self, folder: Path) -> bool:
        is_package = self._find_file(folder, "__init__")
        return not is_package or any(map(changes_imports, folder.glob("*.py")))

    @cached_property
    def _code(self) -> list[Path]:
        files = (*list_files(self._beside_script), *list_files(self._site))
        return [file for file in files if file.suffix in (".py", ".pyd", ".pyx", ".pth")]

    @cached_property
    def _zipped(self) -> set[str]:
        """The top-level names in the standard library of python.org's embeddable folder."""
        names = set()
        for path in self._home.glob("python*.zip"):
            with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
                names |= {re.split(r"[./]", name)[0] for name in archive.namelist()}
        return names

    def _find_file(self, folder: Path, stem: str) -> Path | None:
        files = self._list_folder(folder)
        names = (stem + suffix for suffix in (self._tag, ".pyd", ".py", ".pyw", ".pyc"))
        return next((folder / files[name] for name in names if name in files), None)


def _list_folder(folder: Path) -> dict[str, str]:
    """Return its entries by the names that Python compares, whose suffixes are in lower case."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {re.sub(r"\..*", lambda suffix: suffix[0].lower(), name): name for name in names}


def _select_code(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix in (".py", ".pyw")]


def _read_text(file: Path) -> str:
    return read_small_file(file).decode("utf-8", "replace")

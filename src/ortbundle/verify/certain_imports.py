"""Read what a portable Windows app surely imports, where it cannot be started to see.

Only the import statements at the very top level of a file count. The author's must all find their
modules. Those of dependencies are followed only to the extension modules that they load.
"""

import ast
import contextlib
import re
import zipfile
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from ortbundle._app.common.folders import SCRIPT_FOLDER
from ortbundle._app.common.text import first_few, join_first_few
from ortbundle.bundle.model import Bundle
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.python_code import may_define, walk_source
from ortbundle.env.source import read_small_file
from ortbundle.verify.module_files import Module, ModuleFiles, changes_imports

_EXIT = re.compile(rb"(exit|quit|exec[lv]p?e?)\(|\bSystemExit\b")


class CertainImports:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._files = bundle, ModuleFiles(bundle)
        #: The extension modules, by the bundle's names for them.
        self.extensions: set[str] = set()
        #: For each module that the app lacks, a place that imports it.
        self._missing: dict[str, str] = {}
        self._queue: list[tuple[Path, str]] = []
        self._seen: set[Path] = set()
        #: The author's code that changes how imports work.
        self._tricks = [read_small_file(f) for f in self._files.own if changes_imports(f)]

        for launcher, row in zip(bundle.list_launchers(), bundle.manifest.imports, strict=False):
            if not (bundle.contents / SCRIPT_FOLDER).is_dir():
                for target in row.required:
                    self._import(target.partition(":")[0], launcher.name, is_entry=True)
            elif script := _find_script(launcher):
                self._queue.append((bundle.contents / SCRIPT_FOLDER / script, ""))
        # The queue grows meanwhile.
        for file, package in self._queue:
            self._follow(file, package)

    def check(self) -> Iterator[Finding]:
        if self._missing:
            names = sorted(self._missing)
            yield diagnose(
                "import-failed",
                f"the app imports {join_first_few(names)}, which it would not find on Windows",
                "correct the name, or add the package that has it to the dependencies for Windows",
                first_few([f"{name} is imported by {self._missing[name]}" for name in names]),
                "if only other systems have it, import it under an 'if' or a 'try'\n"
                "if customers supply it, add --waive import-failed",
            )

    def _follow(self, file: Path, package: str) -> None:
        is_own = file in self._files.own
        for node in _iter_top_level_imports(file):
            place = f"{self._bundle.name(file)}, line {node.lineno}" if is_own else ""
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, place)
                continue
            with contextlib.suppress(ImportError):
                name = resolve_name("." * node.level + (node.module or ""), package)
                module = self._import(name, place)
                for alias in node.names if module and module.folders else ():
                    if module and self._is_submodule(module, alias.name, file):
                        self._import(f"{name}.{alias.name}", "")

    def _is_submodule(self, package: Module, name: str, importer: Path) -> bool:
        """`from package import name` loads a submodule only if the package has no such name."""
        if not self._files.find(name, package.folders):
            return False
        if package.file == importer:
            return not re.search(rb"\b%s\s*=" % name.encode(), read_small_file(importer))
        return not (package.file and may_define(package.file, name))

    def _import(self, name: str, place: str, *, is_entry: bool = False) -> Module | None:
        """Import `name` and its parents. If one is missing, that counts only with a `place`."""
        parts = name.split(".")
        if place and not self._tricks and self._files.lacks(parts[0]):
            self._missing.setdefault(parts[0], place)
        parent = None
        for depth, part in enumerate(parts, 1):
            dotted = ".".join(parts[:depth])
            if self._may_be_replaced(dotted) or (parent and not _has_fixed_submodules(parent)):
                return None
            module = self._files.find(part, parent.folders if parent else None)
            if module is None:
                is_held = place and parent and (is_entry or parent.file in self._files.own)
                if is_held and not (self._tricks or self._files.may_make_up(part)):
                    self._missing.setdefault(dotted, place)
                return None
            if module.file and self._files.is_pythons(module.file):
                return None
            if module.file and module.file not in self._seen:
                self._load(module.file, dotted if module.folders else dotted.rpartition(".")[0])
            parent = module
        return parent

    def _load(self, file: Path, package: str) -> None:
        self._seen.add(file)
        if file.suffix.lower() == ".pyd":
            self.extensions.add(self._bundle.name(file))
        elif file in self._files.own or not changes_imports(file):
            self._queue.append((file, package))

    def _may_be_replaced(self, name: str) -> bool:
        quoted = (f"{quote}{name}{quote}".encode() for quote in "'\"")
        return any(text in code for text in quoted for code in self._tricks)


def _has_fixed_submodules(package: Module) -> bool:
    file = package.file
    return bool(package.folders) and not (file and (file.suffix != ".py" or changes_imports(file)))


def _iter_top_level_imports(file: Path) -> Iterator[ast.Import | ast.ImportFrom]:
    """Stop at a statement that may end the program, as it may do so only on Windows."""
    source = read_small_file(file)
    tree, lines = next(walk_source(source), None), source.splitlines()
    for node in tree.body if isinstance(tree, ast.Module) else ():
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield node
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if not is_text and any(map(_EXIT.search, lines[node.lineno - 1 : node.end_lineno])):
                return


def _find_script(launcher: Path) -> str:
    """Return the name of the script that a launcher runs."""
    unreadable = (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile)
    with contextlib.suppress(*unreadable), zipfile.ZipFile(launcher) as archive:
        if call := re.search(r"run_script\((.*)\)", archive.read("__main__.py").decode()):
            return Path(str(ast.literal_eval(call[1]))).name
    return ""

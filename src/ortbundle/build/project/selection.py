"""Choose the app's own files: those of its script or project, and of its editable dependencies.

The candidates are the files of a project's wheel, or the packages beside a script that it imports.
Hidden files never ship. A file that git ignores ships only if it is a compiled library, or a module
that the app imports, such as a generated `_version.py`.
"""

import functools
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from ortbundle._app.common.text import format_megabytes, join_first_few
from ortbundle.build.project import build_backend, folders
from ortbundle.build.project.editable import Editables
from ortbundle.build.project.folders import LeftOut, OwnFile
from ortbundle.build.project.ignored import IgnoredFiles
from ortbundle.build.project.project import FILE, Program, Project
from ortbundle.build.project.wheel import ProjectWheel
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.environment import Environment
from ortbundle.env.python_code import may_define, read_imports
from ortbundle.env.source import NATIVE, Wheel, normalise_name


class AppFiles:
    """Call `add_scripts` or `add_project` once, and then read the result."""

    def __init__(
        self,
        environment: Environment,
        staging: Path | None,
        outputs: Collection[Path],
        *,
        excluded_modules: Collection[str] = (),
        skipped_distributions: Collection[str] = (),
        progress: Callable[[str], None] = lambda _: None,
        find_installed: folders.Finder = folders.find_installed,
    ) -> None:
        """Wheels are unpacked in `staging`, which is emptied. `outputs` are where builds write.

        Without `staging` no wheel is built, and only the packages in the usual places are found.
        `find_installed` looks among the app's dependencies. By default those are the running ones.
        """
        self._find_installed = find_installed
        if staging:
            shutil.rmtree(staging, ignore_errors=True)
        self._environment, self._staging, self._outputs = environment, staging, set(outputs)
        self._excluded, self._progress = excluded_modules, progress
        self._editables = Editables(environment.sources)
        self._done_distributions = set(map(normalise_name, skipped_distributions))
        self._done_packages: set[str] = set()
        self._candidates: dict[PurePosixPath, OwnFile] = {}
        self._by_module: dict[str, OwnFile] = {}
        self._not_in_wheels: list[LeftOut] = []
        self._prefix_files: list[tuple[str, OwnFile]] = []
        self._imports_of = functools.cache(_read_module_imports)
        self._ignored_beside = functools.cache(IgnoredFiles)
        #: For an app without a wheel: its main file, and the folders that imports search.
        self._main_file = Path()
        self._import_roots: list[Path] = []
        #: The modules that import statements lead to from the app's start.
        self._reached: set[str] = set()
        #: The modules to freeze. The app may import any of them by a name that it computes.
        self.modules: set[str] = set()
        #: The folders in which they are found.
        self.search_path: list[Path] = []
        #: The metadata of the distributions that the files belong to.
        self.distributions: list[Wheel] = []

    def add_dependency(self, folder: Path) -> None:
        """Add a project that the app depends on, and that is not installed. Call this first."""
        self._add_wheel(folder.name, folder, staged_as=f"{len(self.distributions)}-dependency")

    def add_scripts(self, scripts: Sequence[Path], more_imports: Iterable[str] = ()) -> None:
        self._set_import_roots(scripts[0], [script.parent for script in scripts])
        imports = (name for script in scripts for name in read_imports(script) or ())
        self._choose_modules([*imports, *more_imports])

    def add_project(self, project: Project, more_imports: Iterable[str] = ()) -> Project:
        """Return the project with the version and the entry points that its wheel has."""
        folder = project.path.parent
        self._done_distributions.add(normalise_name(project.name))
        if project.has_backend and self._staging:
            project = project.with_metadata(self._add_wheel(project.name, folder))
        else:
            self._set_import_roots(project.path, [folder / "src", folder])
            self._add_package(project.import_name)
        values = (value for group in project.entry_points.values() for value in group.values())
        entry_modules = (re.split(r"[^\w.]", value.strip())[0] for value in values)
        self._choose_modules([*entry_modules, *more_imports])
        for program in project.programs:
            self._check_program(project, program)
        return project

    @property
    def packages(self) -> list[str]:
        """The top-level packages and modules."""
        return sorted({module.partition(".")[0] for module in self.modules})

    def list_files(self) -> list[OwnFile]:
        """Return all that ships, the modules included."""
        return [
            file
            for file in self._candidates.values()
            if not (self._explain_omission(file) or self._is_excluded(_to_module_name(file.place)))
        ]

    def list_prefix_files(self) -> list[tuple[str, OwnFile]]:
        """Return the wheels' files of the schemes `data` and `scripts`, each with its scheme."""
        return [row for row in self._prefix_files if not self._explain_omission(row[1])]

    def get_module_files(self) -> dict[str, OwnFile]:
        return {module: self._by_module[module] for module in sorted(self.modules)}

    def list_data_files(self) -> list[OwnFile]:
        """Return what ships as a file.

        That includes the Python files that no import statement leads to. The app may read such a
        file as a template, or find it by listing a folder of plug-ins.
        """
        return [f for f in self.list_files() if _to_module_name(f.place) not in self._reached]

    def list_left_out(self) -> list[LeftOut]:
        """Return the files of the packages that do not ship, and the other folders beside them."""
        files = (*self._candidates.values(), *(file for _, file in self._prefix_files))
        reasons = ((file, self._explain_omission(file)) for file in files)
        rows = [LeftOut(file.origin, file.place, reason) for file, reason in reasons if reason]
        taken = {place.parts[0] for place in self._candidates}
        others = [
            LeftOut(path, PurePosixPath(path.name), "not imported")
            for root in self._import_roots
            for path in folders.list_folder(root, self._outputs)
            if path.is_dir() and not path.name.startswith(".")
            if path.name not in taken and not self._contains_own_code(path)
        ]
        return [*others, *sorted([*rows, *self._not_in_wheels])]

    def list_shipped_folders(self) -> set[PurePosixPath]:
        kept = (p for p, file in self._candidates.items() if not self._explain_omission(file))
        return {folder for place in kept for folder in place.parents}

    def find_origin(self, path: Path) -> Path | None:
        """Return the author's file behind `path`, or None if that is not one of the app's own."""
        return self._origins.get(path)

    def __str__(self) -> str:
        data = self.list_data_files()
        size = format_megabytes(sum(file.path.stat().st_size for file in data))
        return f"{join_first_few(self.packages)}; data files: {len(data)}, {size}"

    @functools.cached_property
    def _origins(self) -> dict[Path, Path]:
        return {file.path: file.origin for file in self._candidates.values()}

    def _contains_own_code(self, folder: Path) -> bool:
        return any(file.origin.is_relative_to(folder) for file in self._by_module.values())

    def _set_import_roots(self, main_file: Path, roots: list[Path]) -> None:
        self._main_file, self._import_roots = main_file, list(dict.fromkeys(roots))
        self._outputs |= {main_file.parent / "build", main_file.parent / "dist"}

    def _choose_modules(self, start: Iterable[str]) -> None:
        self._follow_imports(start)
        self._reached = set(self.modules)
        # Their imports may bring further packages.
        while others := [name for name in self._by_module if self._may_be_imported_by_name(name)]:
            self._follow_imports(others)

    def _follow_imports(self, names: Iterable[str]) -> None:
        pending = sorted(names)
        for name in pending:
            parts = name.split(".")
            self._add_package(parts[0])
            for module in (".".join(parts[: end + 1]) for end in range(len(parts))):
                file = self._by_module.get(module)
                if file and module not in self.modules and not self._is_excluded(module):
                    self.modules.add(module)
                    pending += sorted(self._imports_of(file) or ())

    def _may_be_imported_by_name(self, module: str) -> bool:
        file = self._by_module[module]
        if module in self.modules or file.is_ignored or self._is_excluded(module):
            return False
        imports = self._imports_of(file)
        if imports is None:
            return False
        # Tests ship if the wheel has them, but must not bring the tools that run them.
        uses_pytest = any(name.partition(".")[0] == "pytest" for name in imports)
        return not (uses_pytest or "tests" in file.place.parts)

    def _is_excluded(self, module: str) -> bool:
        return any(f"{module}.".startswith(f"{name}.") for name in self._excluded)

    def _explain_omission(self, file: OwnFile) -> str:
        """Return why a file does not ship, or an empty string if it does."""
        if folders.is_hidden(file.place):
            return "hidden"
        is_needed = NATIVE.fullmatch(file.place.name) or _to_module_name(file.place) in self.modules
        return "git ignores it" if file.is_ignored and not is_needed else ""

    def _add_package(self, name: str) -> None:
        """Find the files of a top-level package that the app imports, if they are its own."""
        if name in self._done_packages or not name.isidentifier() or name == "__main__":
            return
        self._done_packages.add(name)
        if self._is_excluded(name):
            return
        if self._add_from_folders(self._import_roots, name, self._main_file):
            return
        for installed in self._editables.find_needed_by(name):
            if installed.name not in self._done_distributions:
                self._done_distributions.add(installed.name)
                self._add_editable(installed, name)

    def _add_editable(self, installed: Wheel, imported: str) -> None:
        folder = self._editables.folders[installed]
        if self._staging and build_backend.has_backend(folder):
            fix = f"ship only the modules that are imported: --skip-package-data {installed.name}"
            self._add_wheel(installed.name, folder, fix)
            return
        self.distributions.append(installed)
        for name in sorted({imported, *installed.read("top_level.txt").split()}):
            self._add_from_folders([folder / "src", folder], name, folder / FILE)

    def _add_from_folders(self, roots: Sequence[Path], name: str, main_file: Path) -> bool:
        """Add the package from the first of `roots` that has it, and say whether one does."""
        found = (folders.find_package(root, name, self._find_installed) for root in roots)
        package = next((path for path in found if path and path not in self._outputs), None)
        if package is None:
            return False
        root, ignored = package.parent, self._ignored_beside(main_file)
        files = (
            OwnFile(PurePosixPath(*path.relative_to(root).parts), path, path, path in ignored)
            for path in folders.walk_files(package, self._outputs)
        )
        self._add_candidates(files, root)
        return True

    def _add_wheel(
        self, name: str, folder: Path, other_fix: str = "", staged_as: str = ""
    ) -> Wheel:
        assert self._staging is not None
        self._progress(f"building the wheel of {name}")
        unpacked = self._staging / (staged_as or normalise_name(name))
        build_backend.unpack_wheel(folder, unpacked, self._environment, other_fix)
        wheel = ProjectWheel(folder, unpacked, self._outputs)
        self._add_candidates(wheel.files, unpacked)
        self._prefix_files += wheel.prefix_files
        self._not_in_wheels += wheel.left_out
        self.distributions.append(wheel.metadata)
        return wheel.metadata

    def _add_candidates(self, files: Iterable[OwnFile], root: Path) -> None:
        if root not in self.search_path:
            self.search_path.append(root)
        for file in files:
            self._candidates.setdefault(file.place, file)
            if module := _to_module_name(file.place):
                self._by_module.setdefault(module, file)

    def _check_program(self, project: Project, program: Program) -> None:
        entry = f"{project.path}: the program {program.name} starts in {program.module}"
        function = program.function.partition(".")[0]
        if file := self._by_module.get(program.module):
            if not may_define(file.path, function):
                raise BadInput(f"{entry}, but {file.origin} has no {function!r}; correct the name")
            return
        stem = program.module.replace(".", "/")
        if any(folders.is_extension_module(str(place), stem) for place in self._candidates):
            return
        # The back end that was not run may find it elsewhere.
        if project.has_backend and not self._staging:
            return
        # It may be a program of one of the project's dependencies.
        package = program.module.partition(".")[0]
        if package in self.packages or not self._find_installed(package):
            where, fix = "project's wheel", "have the build back end include it"
            if not project.has_backend:
                where, fix = "project's folder or its src", "add a [build-system] that finds it"
            raise BadInput(
                f"{entry}, which is neither in the {where} nor in a dependency; "
                f"correct the name, or {fix}"
            )


def iter_metadata_files(distribution: Wheel) -> Iterator[tuple[PurePosixPath, Path]]:
    """Yield the place and path of each metadata file that ships.

    The rest of `.dist-info` names the build machine, or files that were left out.
    """
    for pattern in ("METADATA", "entry_points.txt", "top_level.txt", "licenses/**/*", "LICEN*"):
        for path in filter(Path.is_file, sorted(distribution.info.glob(pattern))):
            yield PurePosixPath(*path.relative_to(distribution.root).parts), path


def _to_module_name(place: PurePosixPath) -> str:
    """Return the name under which a Python file can be imported, or nothing."""
    parts = (*place.parent.parts, place.stem)
    if place.suffix != ".py" or any("." in part for part in parts):
        return ""
    return ".".join(parts).removesuffix(".__init__")


def _read_module_imports(file: OwnFile) -> set[str] | None:
    return read_imports(file.path, ".".join(file.place.parent.parts))

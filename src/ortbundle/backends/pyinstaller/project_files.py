"""Where a project's own packages are, and what lies in them. None of its code is run."""

import ast
import os
import re
import sys
from collections.abc import Collection, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from ortbundle.backends.pyinstaller.project import Program, Project
from ortbundle.backends.pyinstaller.spec import Spec
from ortbundle.findings import BadInput
from ortbundle.runtime.text import listed, megabytes

_UNWANTED = re.compile(r"\..*|__pycache__|tests|(conftest|test_.*)\.py|.*\.(pyc|egg-info)")
#: A folder with one of these is an environment or a cache.
_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
#: An import statement, or a string such as "plugins.{name}".
_MENTION = re.compile(r"""(?m)^\s*(?:import|from(?=.* import)) +(\w+)|["'](\w+)\.(?!py\b)""")


class ProjectFiles:
    def __init__(self, project: Project, outputs: Collection[Path]) -> None:
        """`outputs` are the folders that the build writes to."""
        self._project, self._root = project, project.path.parent
        self._outputs = {*outputs, self._root / "build", self._root / "dist"}
        #: The folder of each top-level package, or the file of such a module.
        self.packages: dict[str, Path] = {}
        #: Each file in them, by its place in the app.
        self.files: dict[PurePosixPath, Path] = {}
        for program in project.programs:
            self._add_program(program)
        plugins = (value for group in project.entry_points.values() for value in group.values())
        names = [project.import_name, *(re.split(r"\W", value.strip())[0] for value in plugins)]
        if project.installed:
            names += project.installed.read("top_level.txt").split()
        homes = dict.fromkeys(path.parent for path in self.packages.values() if self._is_own(path))
        if self._root / "src" in homes:
            names += sorted(path.stem for path in self._root.glob("src/*") if self._wanted(path))
        for name in filter(str.isidentifier, names):
            places = (*(_in(home, name) for home in homes), _importable(name))
            self._add(name, next(filter(self._is_own, places), None))

    def _add_program(self, program: Program) -> None:
        top, *rest = program.module.split(".")
        source, installed = self._in_sources(top, *rest), _importable(top, *rest)
        wheel = self._project.installed
        ours = wheel and installed and re.search(rf"(?m)^{top}[/.]", wheel.read("RECORD"))
        # What the build backend compiled is in the installed copy alone.
        compiled = ours and wheel and any(f.relative.parts[0] == top for f in wheel.libraries)
        place = installed if compiled else source or installed
        entry = f"{self._project.path}: the program {program.name} starts in {program.module}"
        if place is None:
            raise BadInput(
                f"{entry}, which is neither in the project nor installed; correct the name, "
                "or install the project here, with 'pip install -e .' or 'uv sync'"
            )
        file, function = _module(place, *rest), program.function.partition(".")[0]
        if file and file.suffix == ".py" and not _may_define(file, function):
            raise BadInput(f"{entry}, but {file} has no {function!r}; correct the name")
        # Otherwise it is a program of one of the project's dependencies.
        if source or ours:
            self._add(top, place)

    def _in_sources(self, top: str, *rest: str) -> Path | None:
        usual = (_in(folder, top, *rest) for folder in (self._root / "src", self._root))
        if found := next(filter(self._is_own, (*usual, _importable(top, *rest))), None):
            return found
        others = (
            _in(folder, top, *rest) for folder in self._root.glob("*") if self._wanted(folder)
        )
        packages = [path for path in others if path and path.is_dir()]
        return packages[0] if len(packages) == 1 else None

    def _is_own(self, path: Path | None) -> bool:
        return bool(path and path.is_relative_to(self._root) and "site-packages" not in path.parts)

    def _add(self, name: str, place: Path | None) -> None:
        """Take a package, and those beside it that it mentions: a flat layout lists none."""
        if place is None or name in self.packages or place in self._outputs or name == "tests":
            return
        self.packages[name] = place
        files = dict(self._walk(place, PurePosixPath(name if place.is_dir() else place.name), ()))
        self.files |= files
        if "site-packages" in place.parts:
            return
        texts = (file.read_text("utf-8", "replace") for file in files.values() if _is_code(file))
        for imported, named in sorted({pair for text in texts for pair in _MENTION.findall(text)}):
            other = imported or named
            is_package = os.path.isfile(place.parent / other / "__init__.py")
            found = _in(place.parent, other) if imported or is_package else None
            # A plain folder gives way to an installed package of its name.
            if found and (is_package or found.is_file() or _importable(other) is None):
                self._add(other, found)

    def _walk(
        self, path: Path, place: PurePosixPath, above: tuple[Path, ...]
    ) -> Iterator[tuple[PurePosixPath, Path]]:
        if path.is_file():
            yield place, path
        # A link may lead back up.
        elif path.is_dir() and not any(p.is_relative_to(path.resolve()) for p in above):
            for child in filter(self._wanted, sorted(path.iterdir())):
                yield from self._walk(child, place / child.name, (*above, path.resolve()))

    def _wanted(self, path: Path) -> bool:
        marked = any(os.path.exists(path / mark) for mark in _MARKS)
        return not (marked or path in self._outputs or _UNWANTED.fullmatch(path.name))

    def modules(self) -> list[str]:
        """Name them all, as the app may import any by a name that it computes."""
        stems = (place.with_suffix("").parts for place in self.files if _is_code(place))
        names = (".".join(parts) for parts in stems if "." not in "".join(parts))
        return [name.removesuffix(".__init__") for name in names]

    def data(self) -> list[tuple[str, str]]:
        """A Python file that no statement could import, such as a template, is data too."""
        return [
            (str(file), str(place.parent))
            for place, file in self.files.items()
            if not (_is_code(place) and all(map(str.isidentifier, place.with_suffix("").parts)))
        ]

    def search_path(self) -> list[str]:
        """Return the folders that PyInstaller would not look in. It asks no import hook."""
        hooks = (module for name, module in sys.modules.items() if name.startswith("__editable__"))
        mapped = [item for hook in hooks for item in getattr(hook, "MAPPING", {}).items()]
        places = [
            *self.packages.items(),
            *(item for item in mapped if item[0] not in self.packages),
        ]
        named = (row for row in places if Path(row[1]).stem == row[0].rpartition(".")[2])
        folders = (str(Path(path).parents[name.count(".")]) for name, path in named)
        return [folder for folder in dict.fromkeys(folders) if folder not in sys.path]

    def __str__(self) -> str:
        data = [file for file, _ in self.data()]
        size = megabytes(sum(map(os.path.getsize, data)))
        places = [
            os.path.relpath(p, self._root) if self._is_own(p) else str(p)
            for p in self.packages.values()
        ]
        return f"{listed(places)}; data files: {len(data)}, {size}"


def _is_code(path: Path | PurePosixPath) -> bool:
    return path.suffix == ".py"


def _module(place: Path, *rest: str) -> Path | None:
    """Return the file of the module `rest` in a package, or that of `place` itself."""
    stem = place.joinpath(*rest)
    files = (stem / "__init__.py", *(Path(f"{stem}{end}") for end in (".py", *EXTENSION_SUFFIXES)))
    return next(filter(os.path.isfile, (*files, stem)), None)


def _in(folder: Path, top: str, *rest: str) -> Path | None:
    """Return the package or module `top` in `folder`, if it has the module `rest`."""
    file, package = _module(folder / top, *rest), folder / top
    if file is None or file == package:
        is_namespace = not rest and os.path.isdir(package) and any(package.rglob("*.py"))
        return package if is_namespace else None
    return file if file.parent == folder else package


def _importable(top: str, *rest: str) -> Path | None:
    """As `_in`, for what an import would find, through the hook of an editable install too."""
    spec = find_spec(top) if top != "__main__" else None
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return next((Path(place) for place in places if _module(Path(place), *rest)), None)


def _may_define(file: Path, name: str) -> bool:
    nodes = ast.walk(Spec.read(file).tree)
    names = {getattr(node, field, "") for node in nodes for field in ("name", "asname", "id")}
    return not names.isdisjoint((name, "*", "__getattr__"))

"""Guess which installed packages a frozen app will have, without PyInstaller's slow analysis."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.env.contents import Contents
from ortbundle.env.index import Sources
from ortbundle.env.python_code import read_imports


def guess_packages(source: Source, installed: Sources) -> set[str]:
    """Return the top-level packages that the app's own code imports, and all that those require."""
    scripts = [Path(name).absolute() for name in source.options.filenames if name.endswith(".py")]
    modules, excluded = list(source.options.hiddenimports), list(source.options.excludes or ())
    if source.spec:
        scripts = [source.folder / name for name in source.spec.list_scripts()]
        modules += source.spec.list_names("hiddenimports")
        excluded += source.spec.list_names("excludes")
    elif source.project:
        modules += [program.module for program in source.project.programs]
    for script in scripts:
        modules += read_imports(script) or ()
    folders = [*(script.parent for script in scripts), source.folder, source.folder / "src"]
    imported = {name.partition(".")[0] for name in _follow_own_modules(modules, folders)}
    return _add_required(imported, installed, set(excluded))


def _follow_own_modules(modules: Iterable[str], folders: Sequence[Path]) -> list[str]:
    names = list(dict.fromkeys(modules))
    for name in names:
        found = {name.rpartition(".")[0]}
        for file, package in _find_files(name, folders):
            found |= read_imports(file, package) or set()
        names += sorted(found.difference(names, [""]))
    return names


def _find_files(module: str, folders: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Yield the files that a module may be, each with the package of its relative imports."""
    relative = module.replace(".", "/")
    for folder in folders:
        yield folder / f"{relative}.py", module.rpartition(".")[0]
        yield folder / relative / "__init__.py", module


def _add_required(imported: set[str], installed: Sources, excluded: set[str]) -> set[str]:
    tops = {
        wheel.name: {row[0].partition("/")[0].removesuffix(".py") for row in wheel.record()}
        for wheel in installed.wheels
    }
    wheels = [wheel for wheel in installed.wheels if tops[wheel.name] & imported - excluded]
    for wheel in wheels:
        required = filter(None, map(installed.wheel, Contents(wheel).requires))
        wheels += [w for w in required if w not in wheels and not tops[w.name] & excluded]
    return {top for wheel in wheels for top in tops[wheel.name]}

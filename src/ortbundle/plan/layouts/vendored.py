"""The layouts of `vendor`: the folder is there, and may have some of the files."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ortbundle.binary import Binary, read, try_read
from ortbundle.binary.fingerprint import same_build
from ortbundle.catalog import ort, providers
from ortbundle.checks.msvc import release, spell
from ortbundle.checks.portability import unguarded_crash
from ortbundle.findings import Finding, diagnose
from ortbundle.loader import SearchContext
from ortbundle.plan import msvc
from ortbundle.plan.layouts.base import Folder, Layout, lies_inside
from ortbundle.plan.model import Plan, PlannedFile
from ortbundle.runtime import packages
from ortbundle.runtime.folder import PROBE_CODE
from ortbundle.runtime.manifest import PROBE, Link, Manifest
from ortbundle.runtime.stored import names_in


class VendoredLayout(Layout):
    def __init__(self, folder: Folder, application: Path, imports_from: Path) -> None:
        """The folder ignores what `vendor` has added. Windows searches `application` first."""
        self.folder, self.application = folder, application
        self.runtime = runtime = folder.runtimes[0]
        #: ONNX Runtime looks for its providers here, and nowhere else.
        self.home = runtime.path.parent
        self.fixed = frozenset(n for b in folder.binaries for n in (b.path.name, b.soname) if n)
        target = runtime.os, runtime.machine
        fit = (binary.path for binary in folder.binaries if (binary.os, binary.machine) == target)
        inside = (path for path in fit if path.is_relative_to(imports_from))
        super().__init__({path.relative_to(imports_from).as_posix(): path for path in inside})

    def _moved(self, plan: Plan, place_of: Callable[[PlannedFile], Path]) -> Plan:
        """`place_of` is asked about all but ONNX Runtime's own files and the Visual C++ runtime."""
        folder = self.folder
        files, places, links = {}, {}, []
        for file in plan.files:
            if msvc.is_member(file.path):
                path = self._spelled(self.application / file.name)
            else:
                own = ort.is_own_file(file.name) and not providers.plug_in(file.wheel)
                own = own or providers.of_file(file.name, "linked") is not None
                path = self._spelled(self.home / file.name if own else place_of(file))
            name = places[file.path] = folder.name(path)
            if name not in folder.ignored and lies_inside(folder.top, name) and _serves(path, file):
                files[file.path] = self._as_present(file, path)
            elif twin := self._twin(file):
                links.append(Link(name, folder.name(twin)))
                files[file.path] = self._as_present(file, twin)
            else:
                files[file.path] = replace(file, path=name)
        for link in plan.links:
            # It goes where its library is looked for: the top of this folder is on no search path.
            beside, alias = posixpath.dirname(places[link.target]), posixpath.basename(link.path)
            links.append(Link(posixpath.join(beside, alias), files[link.target].path))
        moved = plan.with_paths({old: file.path for old, file in files.items()})
        return replace(
            moved.judged(*_mixed_msvc(plan, files.values())),
            layout=self.name,
            files=tuple(files.values()),
            links=tuple(dict.fromkeys(links)),
        )

    def _twin(self, file: PlannedFile) -> Path | None:
        """Return a copy elsewhere in the folder, if a link to it will do."""
        return None

    def _spelled(self, path: Path) -> Path:
        """Windows takes `VCRUNTIME140.dll` for `vcruntime140.dll`, though this host may not."""
        if self.runtime.os != "windows":
            return path
        spelled = self.folder.top
        for part in path.relative_to(spelled).parts:
            names = () if (spelled / part).exists() else names_in(spelled)
            spelled /= next((name for name in names if name.lower() == part.lower()), part)
        return spelled

    def _as_present(self, file: PlannedFile, path: Path) -> PlannedFile:
        version = spell(release(read(path))) if msvc.is_member(file.path) else file.version
        name, size = self.folder.name(path), path.stat().st_size
        return replace(file, source=path, path=name, size=size, version=version, present=True)


def _serves(path: Path, file: PlannedFile) -> bool:
    if not path.is_file():
        return False
    if path == file.source or same_build(path, file.source):
        return True
    if not (msvc.is_member(file.path) and (copy := try_read(path))):
        return False
    chosen = read(file.source)
    # Every Python has a vcruntime140 of its own. It is an old msvcp140 that crashes ONNX Runtime.
    new_enough = (release(copy) or ())[:2] >= (release(chosen) or ())[:2]
    return copy.machine == chosen.machine and (new_enough or file.name.startswith("vcruntime"))


def _mixed_msvc(plan: Plan, files: Iterable[PlannedFile]) -> list[Finding]:
    chosen = spell(plan.msvc_runtime.version) if plan.msvc_runtime else ""
    others = [f for f in files if f.present and msvc.is_member(f.path) and f.version != chosen]
    message = f"the folder has parts of another Visual C++ runtime than {chosen}"
    fix = "delete them and vendor again, to ship one release"
    kept = [f"{file.path} {file.version} stays" for file in others]
    return [diagnose("msvc-runtime-mixed", message, fix, kept)] if kept else []


class PythonLayout(VendoredLayout):
    name = "python"
    # With -B, Python leaves no compiled files in the folder.
    probe = ("-B", "-c", PROBE_CODE, PROBE)

    def __init__(self, folder: Folder, interpreter: Path, version: tuple[int, ...]) -> None:
        self.interpreter, self.version = interpreter, version
        #: The folder that `onnxruntime` is imported from.
        self.site = folder.runtimes[0].path.parents[2]
        super().__init__(folder, interpreter.parent, self.site)

    def place(self, plan: Plan) -> Plan:
        plan = self._moved(plan, self._place_of)
        used = {file.wheel for file in plan.files}
        infos = {w.info for w in plan.sources.wheels if w.root == self.site and w.name in used}
        infos |= {self.site / name for name in packages.watched(self.site)}
        interpreter = self.folder.name(self.interpreter)
        virtual = (self.interpreter.parents[1] / "pyvenv.cfg").is_file()
        if virtual or not self.interpreter.resolve().is_relative_to(self.folder.top):
            message = f"{interpreter} depends on a Python that is somewhere else"
            fix = "to ship the folder, make it from an embedded or standalone Python"
            plan = plan.judged(diagnose("python-not-portable", message, fix))
        watched = tuple(sorted(map(self.folder.name, infos)))
        return replace(plan, interpreter=interpreter, packages=watched)

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        interpreter = folder.contents / manifest.interpreter
        return replace(super().search(folder, manifest), application=interpreter.parent)

    def _place_of(self, file: PlannedFile) -> Path:
        inside = file.source.is_relative_to(self.folder.top)
        return file.source.with_name(file.name) if inside else self.site / file.path


class ProgramLayout(VendoredLayout):
    name = "program"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, folder.programs[0].path.parent, folder.top)

    def place(self, plan: Plan) -> Plan:
        # Only CUDA's libraries need a place on the search path there.
        linux = self.runtime.os == "linux" and plan.target.cuda is not None
        linked = _linked_by_provider(plan)
        searched = self._on_search_path(plan.provider.source) if linux else None
        libraries = searched or self.folder.top / "nvidia" / "lib"

        def place_of(file: PlannedFile) -> Path:
            if file.source.is_relative_to(self.folder.top) and not file.preload:
                return file.source.with_name(file.name)
            if linux:
                return libraries / file.name
            # The folder of a DLL that is loaded by path serves for what it links, and no more.
            return (self.home if file.name.lower() in linked else self.application) / file.name

        plan = self._moved(plan, place_of)
        return replace(
            plan.judged(*self._unguarded(plan)),
            files=(*plan.files, *self._msvc_for_provider(plan, linked)),
            load_order=(),
            load_at_start=(),
            activate_before=(),
            probe="",
            providers=tuple(provider._replace(load_order=()) for provider in plan.providers),
            launcher_path=(self.folder.name(libraries),) if linux and not searched else (),
        )

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        application = folder.programs[0].path.parent if folder.programs else folder.top
        by_launcher = tuple(folder.contents / path for path in manifest.launcher_path)
        return SearchContext(folders=by_launcher, application=application)

    @classmethod
    def as_loaded(cls, folder: Folder, library: Binary) -> Binary:
        ways = (os.path.relpath(path, library.path.parent) for path in _inherited_rpath(folder))
        inherited = (f"$ORIGIN/{Path(way).as_posix()}" for way in ways)
        return replace(library, rpath=(*library.rpath, *inherited))

    def _on_search_path(self, source: Path) -> Path | None:
        """Return a folder inside that glibc searches for the provider's libraries."""
        path = self.home / source.name
        there = (binary for binary in self.folder.binaries if binary.path == path)
        provider = next(there, None) or replace(read(source), path=path)
        searched = _own_search_path(provider)
        searched += [] if provider.runpath else _inherited_rpath(self.folder)
        return next((path for path in searched if path.is_relative_to(self.folder.top)), None)

    def _twin(self, file: PlannedFile) -> Path | None:
        """A freezer may have put one where the loader does not look."""
        if self.runtime.os != "linux" or not file.preload:
            return None
        copies = (b.path for b in self.folder.binaries if b.path.name == file.name)
        return next((p for p in copies if not p.is_symlink() and same_build(p, file.source)), None)

    def _msvc_for_provider(self, plan: Plan, linked: set[str]) -> Iterator[PlannedFile]:
        """The program's folder is not searched for the provider, so its runtime goes beside it."""
        there = {b.path.name.lower() for b in self.folder.binaries if b.path.parent == self.home}
        there |= {need.name.lower() for need in self.runtime.needs}
        for file in plan.files if self.home != self.application else ():
            if msvc.is_member(file.path) and file.name.lower() in linked - there:
                yield replace(file, path=self.folder.name(self.home / file.name), present=False)

    def _unguarded(self, plan: Plan) -> Iterator[Finding]:
        if plan.needs_guard:
            yield diagnose(
                "trimming-unguarded",
                "nothing in this program keeps ONNX Runtime from asking for what would be left out",
                "vendor without --model and --exclude",
                plan.needs_guard,
                "if it runs no other models, and without cuDNN gives the provider enable_cudnn=0, "
                "add --waive trimming-unguarded",
            )
        if plan.target.cuda is not None:
            yield from unguarded_crash(self.folder.binaries, plan.provider.version)


def _linked_by_provider(plan: Plan) -> set[str]:
    sources = {file.name.lower(): file.source for file in plan.files}
    names = [name for name in sources if ort.is_own_file(name) and not ort.is_c_library(name)]
    for name in names:
        needs = (need.name.lower() for need in read(sources[name]).needs if need.how == "linked")
        names += [other for other in needs if other in sources and other not in names]
    return set(names)


def _inherited_rpath(folder: Folder) -> list[Path]:
    """Return the folders that glibc searches for every library that has no RUNPATH of its own.

    A program hands down its RPATH, and keeps its RUNPATH to itself.
    """
    each = [[] if program.runpath else _own_search_path(program) for program in folder.programs]
    return [path for path in each[0] if all(path in other for other in each)] if each else []


def _own_search_path(binary: Binary) -> list[Path]:
    """Return the entries of the RUNPATH, or else of the RPATH, that move with the file."""
    entries = binary.runpath or binary.rpath
    matches = (re.fullmatch(r"\$(?:ORIGIN|\{ORIGIN\})(/[^$]*)?", entry) for entry in entries)
    return [Path(os.path.normpath(f"{binary.path.parent}{m[1] or ''}")) for m in matches if m]

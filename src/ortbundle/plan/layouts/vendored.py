"""The layouts of `vendor`, for an existing folder that may already have some of the files."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbundle._app.common import packages
from ortbundle._app.common.manifest import PROBE, Link, Manifest
from ortbundle._app.common.probing import PROBE_CODE
from ortbundle._app.common.stored import list_folder
from ortbundle.catalog import consumers, ort, providers
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.env.environment import Environment
from ortbundle.native.binary import Binary, read, try_read
from ortbundle.native.binary.fingerprint import same_build
from ortbundle.native.loader import SearchContext
from ortbundle.plan import msvc
from ortbundle.plan.c_api import CApi
from ortbundle.plan.checks.msvc import describe_version, get_release
from ortbundle.plan.checks.portability import check_crash_without_driver
from ortbundle.plan.cudart import find_front_end
from ortbundle.plan.layouts.base import Folder, Layout, lies_inside
from ortbundle.plan.layouts.cudart import guard_program
from ortbundle.plan.layouts.rpath import find_inherited_rpath, list_origin_paths
from ortbundle.plan.model import Launch, Plan, PlannedFile


class VendoredLayout(Layout):
    def __init__(self, folder: Folder, application: Path, imports_from: Path) -> None:
        """The folder ignores what `vendor` has added. Windows searches `application` first."""
        self.folder, self.application = folder, application
        self.runtime = runtime = folder.runtimes[0]
        #: ONNX Runtime looks for its providers here, and nowhere else.
        self.runtime_folder = runtime.path.parent
        self.fixed = frozenset(n for b in folder.binaries for n in (b.path.name, b.soname) if n)
        target = runtime.os, runtime.machine
        fit = (binary.path for binary in folder.binaries if (binary.os, binary.machine) == target)
        inside = (path for path in fit if path.is_relative_to(imports_from))
        self._imports_from = imports_from
        #: Where the providers for its copies of ONNX Runtime may be.
        self.provider_folders: Sequence[Path] = ()
        super().__init__({path.relative_to(imports_from).as_posix(): path for path in inside})

    def find_c_api(self, binaries: Mapping[str, Path], environment: Environment) -> CApi:
        main = self.runtime_folder if environment.runtime else None
        return CApi(binaries, self.read, environment, main, self.provider_folders, bool(self.probe))

    def _place_files(self, plan: Plan, place_of: Callable[[PlannedFile], Path]) -> Plan:
        """Move each file to `place_of(file)`, except ONNX Runtime's and the MSVC runtime's."""
        folder = self.folder
        files, places, links = {}, {}, []
        for file in plan.files:
            if msvc.is_runtime_dll(file.path):
                path = self._match_existing_case(self.application / file.name)
            elif file.in_place:
                path = self._match_existing_case(self._imports_from / file.path)
            else:
                own = ort.is_own_file(file.name) and not providers.find_plug_in(file.wheel)
                own = own or providers.find_by_file(file.name, "linked") is not None
                path = self._match_existing_case(
                    self.runtime_folder / file.name if own else place_of(file)
                )
            name = places[file.path] = folder.name(path)
            is_foreign = name not in folder.ignored and lies_inside(folder.top, name)
            if is_foreign and _is_usable_copy(path, file):
                files[file.path] = self._mark_present(file, path)
            elif copy := self._find_linkable_copy(file):
                links.append(Link(name, folder.name(copy)))
                files[file.path] = self._mark_present(file, copy)
            else:
                files[file.path] = replace(file, path=name)
        for link in plan.links:
            # It goes where its library is looked for: the top of this folder is on no search path.
            beside, alias = posixpath.dirname(places[link.target]), posixpath.basename(link.path)
            links.append(Link(posixpath.join(beside, alias), files[link.target].path))
        moved = plan.with_paths({old: file.path for old, file in files.items()})
        return replace(
            moved.with_findings(*_check_mixed_msvc(plan, files.values())),
            files=tuple(files.values()),
            links=tuple(dict.fromkeys(links)),
        )

    def _find_linkable_copy(self, file: PlannedFile) -> Path | None:
        """Return a copy elsewhere in the folder, if a link to it will do."""
        return None

    def _match_existing_case(self, path: Path) -> Path:
        """Reuse an existing name that differs only in case, which on Windows is the same file."""
        if self.runtime.os != "windows":
            return path
        matched = self.folder.top
        for part in path.relative_to(matched).parts:
            names = () if (matched / part).exists() else list_folder(matched)
            matched /= next((name for name in names if name.lower() == part.lower()), part)
        return matched

    def _mark_present(self, file: PlannedFile, path: Path) -> PlannedFile:
        version = file.version
        if msvc.is_runtime_dll(file.path):
            version = describe_version(get_release(read(path)))
        name, size = self.folder.name(path), path.stat().st_size
        return replace(file, source=path, path=name, size=size, version=version, present=True)


def _is_usable_copy(path: Path, file: PlannedFile) -> bool:
    if not path.is_file():
        return False
    if path == file.source or same_build(path, file.source):
        return True
    if not (msvc.is_runtime_dll(file.path) and (copy := try_read(path))):
        return False
    chosen = read(file.source)
    # Every Python has a vcruntime140 of its own. It is an old msvcp140 that crashes ONNX Runtime.
    new_enough = (get_release(copy) or ())[:2] >= (get_release(chosen) or ())[:2]
    return copy.machine == chosen.machine and (new_enough or file.name.startswith("vcruntime"))


def _check_mixed_msvc(plan: Plan, files: Iterable[PlannedFile]) -> list[Finding]:
    chosen = describe_version(plan.msvc_runtime.version) if plan.msvc_runtime else ""
    others = [f for f in files if f.present and msvc.is_runtime_dll(f.path) and f.version != chosen]
    message = f"the folder has parts of another Visual C++ runtime than {chosen}"
    fix = "delete them and vendor again, to ship one release"
    kept = [f"{file.path} {file.version} stays" for file in others]
    return [diagnose("msvc-runtime-mixed", message, fix, kept)] if kept else []


class PythonLayout(VendoredLayout):
    name = "python"
    # With -B, Python leaves no compiled files in the folder.
    probe = ("-B", "-c", PROBE_CODE, PROBE)

    def __init__(
        self, folder: Folder, site: Path, interpreter: Path, version: tuple[int, int] | None
    ) -> None:
        self.interpreter, self.version = interpreter, version
        #: The folder that `onnxruntime`, or else a package with its own copy, is imported from.
        self.site = site
        super().__init__(folder, interpreter.parent, self.site)

    def place(self, plan: Plan) -> Plan:
        plan = self._place_files(plan, self._choose_place)
        used = {file.wheel for file in plan.files}
        infos = {w.info for w in plan.sources.wheels if w.root == self.site and w.name in used}
        infos |= {self.site / name for name in packages.list_watched(self.site)}
        interpreter = self.folder.name(self.interpreter)
        virtual = (self.interpreter.parents[1] / "pyvenv.cfg").is_file()
        if virtual or not self.interpreter.resolve().is_relative_to(self.folder.top):
            message = f"{interpreter} depends on a Python that is somewhere else"
            fix = "to ship the folder, make it from an embedded or standalone Python"
            plan = plan.with_findings(diagnose("python-not-portable", message, fix))
        watched = tuple(sorted(map(self.folder.name, infos)))
        return replace(plan, launch=Launch(self.name, interpreter=interpreter, packages=watched))

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        interpreter = folder.contents / manifest.interpreter
        return replace(super().search(folder, manifest), application=interpreter.parent)

    def _choose_place(self, file: PlannedFile) -> Path:
        inside = file.source.is_relative_to(self.folder.top)
        return file.source.with_name(file.name) if inside else self.site / file.path


class ProgramLayout(VendoredLayout):
    name = "program"

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, folder.programs[0].path.parent, folder.top)

    def place(self, plan: Plan) -> Plan:
        # Only CUDA's libraries need a place on the search path there.
        linux = self.runtime.os == "linux" and plan.stack.cuda is not None
        linked = _list_linked_by_provider(plan)
        searched = self._find_searched_folder(plan) if linux else None
        libraries = searched or self.folder.top / "nvidia" / "lib"

        def place_of(file: PlannedFile) -> Path:
            if file.source.is_relative_to(self.folder.top) and not file.preload:
                return file.source.with_name(file.name)
            if linux:
                return libraries / file.name
            # The folder of a DLL that is loaded by path serves for what it links, and no more.
            return (
                self.runtime_folder if file.name.lower() in linked else self.application
            ) / file.name

        plan = self._place_files(plan, place_of)
        needs_launcher = linux and not searched
        if front_end := find_front_end(plan):
            first_searched = libraries if linux else self.application
            plan = guard_program(plan, front_end, self.folder, first_searched)
            # The customer's LD_LIBRARY_PATH comes before a RUNPATH, and so before the stand-in.
            needs_launcher |= bool(plan.launcher_variables or read(plan.provider.source).runpath)
        launcher_path = (self.folder.name(libraries),) if needs_launcher else ()
        return replace(
            plan.with_findings(*self._check_unguarded(plan)),
            files=(*plan.files, *self._copy_msvc_beside_provider(plan, linked)),
            load_order=(),
            load_at_start=(),
            activate_before=(),
            consumers=tuple(
                row for row in plan.consumers if consumers.find_by_package(row.package)
            ),
            c_api_users=(),
            providers=tuple(provider._replace(load_order=()) for provider in plan.providers),
            launch=Launch(self.name, probe="", launcher_path=launcher_path),
        )

    @classmethod
    def search(cls, folder: Folder, manifest: Manifest) -> SearchContext:
        application = folder.programs[0].path.parent if folder.programs else folder.top
        by_launcher = tuple(folder.contents / path for path in manifest.launcher_path)
        return SearchContext(folders=by_launcher, application=application)

    @classmethod
    def add_inherited_rpath(cls, folder: Folder, library: Binary) -> Binary:
        inherited = []
        for path in find_inherited_rpath(folder):
            relative = Path(os.path.relpath(path, library.path.parent))
            inherited.append(f"$ORIGIN/{relative.as_posix()}")
        return replace(library, rpath=(*library.rpath, *inherited))

    def _find_searched_folder(self, plan: Plan) -> Path | None:
        """Return a folder inside that glibc searches for the libraries of each CUDA provider."""
        files = (file for file in plan.files if providers.find_by_file(file.name, "toolkit"))
        first, *others = map(self._list_searched_folders, files)
        common = (path for path in first if all(path in other for other in others))
        return next((path for path in common if path.is_relative_to(self.folder.top)), None)

    def _list_searched_folders(self, file: PlannedFile) -> list[Path]:
        path = self.folder.top / file.path if file.in_place else self.runtime_folder / file.name
        there = (binary for binary in self.folder.binaries if binary.path == path)
        provider = next(there, None) or replace(read(file.source), path=path)
        inherited = [] if provider.runpath else find_inherited_rpath(self.folder)
        return [*list_origin_paths(provider), *inherited]

    def _find_linkable_copy(self, file: PlannedFile) -> Path | None:
        """A freezer may have put one where the loader does not look."""
        if self.runtime.os != "linux" or not file.preload:
            return None
        copies = (b.path for b in self.folder.binaries if b.path.name == file.name)
        return next((p for p in copies if not p.is_symlink() and same_build(p, file.source)), None)

    def _copy_msvc_beside_provider(self, plan: Plan, linked: set[str]) -> Iterator[PlannedFile]:
        """The program's folder is not searched for the provider, so its runtime goes beside it."""
        there = {
            b.path.name.lower()
            for b in self.folder.binaries
            if b.path.parent == self.runtime_folder
        }
        there |= {need.name.lower() for need in self.runtime.needs}
        for file in plan.files if self.runtime_folder != self.application else ():
            if msvc.is_runtime_dll(file.path) and file.name.lower() in linked - there:
                yield replace(
                    file, path=self.folder.name(self.runtime_folder / file.name), present=False
                )

    def _check_unguarded(self, plan: Plan) -> Iterator[Finding]:
        if plan.trimming.needs_guard:
            yield diagnose(
                "trimming-unguarded",
                "nothing in this program keeps ONNX Runtime from asking for what would be left out",
                "vendor without --model and --exclude",
                plan.trimming.needs_guard,
                "if it runs no other models, and without cuDNN gives the provider enable_cudnn=0, "
                "add --waive trimming-unguarded",
            )
        if plan.stack.cuda is not None:
            yield from check_crash_without_driver(self.folder.binaries, plan.provider.version)


def _list_linked_by_provider(plan: Plan) -> set[str]:
    sources = {file.name.lower(): file.source for file in plan.files}
    names = [name for name in sources if ort.is_own_file(name) and not ort.is_c_library(name)]
    for name in names:
        needs = (need.name.lower() for need in read(sources[name]).needs if need.how == "linked")
        names += [other for other in needs if other in sources and other not in names]
    return set(names)

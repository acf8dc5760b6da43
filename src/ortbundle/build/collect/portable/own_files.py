"""The author's part of a portable app: its code, its metadata and its `add-data`."""

import functools
import glob
import os
import posixpath
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from packaging.tags import parse_tag

from ortbundle._app.common.folders import SCRIPT_FOLDER
from ortbundle._app.common.manifest import ScriptImports
from ortbundle._app.common.text import format_version
from ortbundle.build.collect.portable.groups import FileGroup
from ortbundle.build.collect.portable.python.base import Places
from ortbundle.build.collect.portable.source import PortableSource
from ortbundle.build.project import folders
from ortbundle.build.project.left_out import report_left_out
from ortbundle.build.project.project import Program
from ortbundle.build.project.script_imports import find_script_imports
from ortbundle.build.project.selection import AppFiles, iter_metadata_files
from ortbundle.build.project.stated_metadata import format_metadata, name_metadata_folder
from ortbundle.config.settings import find_pyproject
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.env.contents import format_record_hash
from ortbundle.env.python_code import read_imports
from ortbundle.env.resolving import Resolved
from ortbundle.env.source import Wheel, list_files
from ortbundle.plan.model import Collected
from ortbundle.plan.private_files import remove_private_files


class OwnFiles:
    """A project is installed in `site-packages`. A script keeps its own files beside it."""

    def __init__(
        self,
        source: PortableSource,
        resolved: Resolved,
        places: Places,
        progress: Callable[[str], None],
    ) -> None:
        """This builds the wheels of the project, and of the dependencies that lie beside it."""
        self._source, self._staging = source, source.work / "own-wheels"
        self._site, self._scripts = places.site, places.scripts
        self._folder = places.site if source.project else SCRIPT_FOLDER
        environment, hidden = resolved.environment, source.options.hidden_import
        self._files = files = AppFiles(
            environment,
            self._staging,
            source.outputs,
            progress=progress,
            find_installed=functools.partial(folders.find_in_site, environment.sources.sites[0]),
        )
        for folder in resolved.local_projects:
            files.add_dependency(folder)
        self.project = source.project and files.add_project(source.project, hidden)
        if not source.project:
            files.add_scripts([source.path], hidden)
        self.distributions = files.distributions
        for wheel in self.distributions:
            _require_fitting_wheel(wheel, resolved)

        patterns = [entry.rpartition(":")[0] for entry in source.settings.add_data]
        self.findings = report_left_out(files, patterns, find_pyproject(source.folder))
        self.code = self._group_code()
        self.data = self._group_data()

    @property
    def programs(self) -> tuple[Program, ...]:
        """The program of a script has the script's place for its `module`."""
        source = self._source
        if self.project:
            rows = self.project.programs
            return tuple(p._replace(windowed=p.windowed or source.options.windowed) for p in rows)
        windowed = source.options.windowed or source.path.suffix.lower() == ".pyw"
        return (Program(source.name, f"{SCRIPT_FOLDER}/{source.path.name}", "", windowed),)

    def list_imports(self) -> tuple[ScriptImports, ...]:
        if self.project:
            entries = ((p.name, p.module, p.function.partition(".")[0]) for p in self.programs)
            return tuple(ScriptImports(name, (f"{m}:{f}",)) for name, m, f in entries)
        own = {module: file.path for module, file in self._files.get_module_files().items()}
        return (find_script_imports(self._source.name, self._source.path, own),)

    def make_metadata(self) -> dict[str, bytes]:
        """Return the files of `.dist-info` that no wheel has, by their places."""
        texts = {}
        if self.project and not self.project.has_backend:
            info = name_metadata_folder(self.project)
            texts = {f"{info}/{name}": text for name, text in format_metadata(self.project).items()}
        shipped = {path for group in self.code for path in group.files}
        for wheel in self.distributions:
            # The wheel's own RECORD also names the files that were left out.
            lines = wheel.read("RECORD").splitlines(keepends=True)
            rows = {line.rsplit(",", 2)[0].strip('"'): line for line in lines}
            # Its hash is that of the METADATA with addresses.
            if (name := f"{wheel.info.name}/METADATA") in shipped:
                content = (wheel.root / name).read_bytes()
                rows[name] = f"{name},{format_record_hash(content)},{len(content)}\n"
            texts[f"{wheel.info.name}/RECORD"] = "".join(rows[p] for p in rows if p in shipped)
        return {f"{self._site}/{path}": text.encode() for path, text in texts.items()}

    def list_modules(self) -> dict[str, Path]:
        """Return the author's files of the script and its modules, by their places in the app."""
        files = self._files.get_module_files().values()
        modules = {f"{self._choose_folder(f.path)}/{f.place}": f.origin for f in files}
        return modules if self.project else {self.programs[0].module: self._source.path, **modules}

    def check_syntax(self, errors: Mapping[str, str]) -> Iterator[Finding]:
        """`errors` are those of the app's Python, by the places of the files."""
        modules = self.list_modules()
        if lines := [
            f"{file}:{errors[place]}" for place, file in modules.items() if place in errors
        ]:
            message = "the app imports a module that has a syntax error"
            yield diagnose("import-failed", message, "correct it, and build again", lines)
        elif (version := self._source.target.python) > sys.version_info[:2]:
            # The imports of such a file were not followed, so the app might lack its own packages.
            for file in (file for file in modules.values() if read_imports(file) is None):
                raise BadInput(
                    f"{file} has syntax that is too new for the Python that runs ortbundle; "
                    f"run ortbundle with Python {format_version(version)}"
                )

    def _choose_folder(self, path: Path) -> str:
        return self._site if path.is_relative_to(self._staging) else self._folder

    def _group_code(self) -> list[FileGroup]:
        tops = (self._site, self._folder, self._scripts, "")
        groups = {folder: FileGroup(folder, {}) for folder in tops}
        for scheme, file in self._files.list_prefix_files():
            groups[self._scripts if scheme == "scripts" else ""].files[str(file.place)] = file.path
        for file in self._files.list_files():
            groups[self._choose_folder(file.path)].files[str(file.place)] = file.path
        for wheel in self.distributions:
            groups[self._site].files.update((str(p), f) for p, f in iter_metadata_files(wheel))
        if not self.project:
            groups[self._folder].files[self._source.path.name] = self._source.path
        return list(groups.values())

    def _group_data(self) -> FileGroup:
        """Place `add-data` as PyInstaller does: a file goes into DEST, and a folder becomes it."""
        named, collected = set(), []
        for entry in self._source.settings.add_data:
            pattern, _, place = entry.rpartition(":")
            for path in map(Path, [pattern] if os.path.exists(pattern) else glob.glob(pattern)):
                named.add(path)
                top, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path])
                for file in files:
                    relative = file.relative_to(top)
                    if file.is_file() and "__pycache__" not in relative.parts:
                        inside = posixpath.normpath(f"{place}/{relative.as_posix()}")
                        collected.append(Collected(inside, file, "data"))
        public, notes = remove_private_files(collected, named, ())
        self.findings += notes
        ordered = sorted(public, key=lambda item: item.path)
        return FileGroup(self._folder, {item.path: item.source for item in ordered}, named=True)


def _require_fitting_wheel(wheel: Wheel, resolved: Resolved) -> None:
    """A wheel with compiled code was built for this machine, whatever the target is."""
    target = resolved.environment.target
    lines = (line.partition(":") for line in wheel.read("WHEEL").splitlines())
    tags = {tag for key, _, value in lines if key == "Tag" for tag in parse_tag(value.strip())}
    if all(tag.platform == "any" for tag in tags) or not tags.isdisjoint(target.wheel_tags()):
        return
    wanted = f"{target.os.title()} with Python {format_version(target.python)}"
    message = f"{wheel.name} has compiled code, and its wheel was built here, not for {wanted}"
    fix = f"run the build on {wanted}, or move that code into a dependency that has a wheel for it"
    raise Fault(diagnose("build-failed", message, fix, sorted(map(str, tags))))

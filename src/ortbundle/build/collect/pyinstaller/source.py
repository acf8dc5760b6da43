"""What `ortbundle build` is given: a spec, a script or a project, with its settings."""

import contextlib
import re
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from ortbundle._app.common import host
from ortbundle.build.collect.pyinstaller import internals
from ortbundle.build.collect.pyinstaller.internals import Config, Entry
from ortbundle.build.collect.pyinstaller.project_spec import write_spec
from ortbundle.build.collect.pyinstaller.spec import Spec
from ortbundle.build.project.icon import make_ico
from ortbundle.build.project.inputs import check_named_files, expand_folder, find_source
from ortbundle.build.project.left_out import report_left_out
from ortbundle.build.project.project import FILE, Project
from ortbundle.build.project.selection import AppFiles, iter_metadata_files
from ortbundle.build.write import filesystem
from ortbundle.config import settings
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Fault, Finding, diagnose
from ortbundle.env.environment import Environment
from ortbundle.env.source import normalise_name
from ortbundle.native.loader.files import absolute_path
from ortbundle.plan.checks.ignored_settings import refuse_ignored_flags


class Source:
    def __init__(
        self,
        path: Path,
        arguments: Sequence[str],
        flags: Mapping[str, object],
        environment: Environment,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """This writes nothing and runs none of the app's code. `make_spec` builds the wheels."""
        self.path = path = find_source(path)
        self.folder = absolute_path(path).parent
        #: PyInstaller's command line, and what that says.
        self.arguments = [str(absolute_path(path)), *arguments]
        self.options = internals.parse_arguments(self.arguments)
        self._flags, self._started_in = flags, Path.cwd()
        self.kind: Literal["spec", "script", "project"] = "project"
        self.spec: Spec | None = None
        self.project: Project | None = None
        if path.name.lower() == FILE:
            self.project = Project.read(absolute_path(path), environment.sources)
        else:
            # A script is read too, so that a wrong file is refused before the slow part.
            text = Spec.read(path)
            self.kind, self.spec = ("spec", text) if path.suffix == ".spec" else ("script", None)
        self.name: str = self.options.name or (self.project.name if self.project else path.stem)
        workpath, distpath = map(expand_folder, (self.options.workpath, self.options.distpath))
        #: PyInstaller's work folder for the spec. `--clean` empties it, so ours lie beside it.
        self.work, self._generated = workpath / self.name, workpath / internals.SPECS / self.name
        self.dist = distpath
        self._project_settings = settings.read_project_settings(self.folder)
        self._outputs, self._environment = (workpath, distpath), environment
        self._progress = progress
        #: The app's own files, and what there is to say of them, once `make_spec` has run.
        self.files: AppFiles | None = None
        self.findings: list[Finding] = []
        if self.project and (others := self.options.filenames[1:]):
            raise BadInput(f"{others[0]} cannot be added to a project; see [project.scripts]")
        self._check_files(distpath)

    def settings(self, *configs: Config) -> Settings:
        merged = self._project_settings
        if self.project:
            merged = replace(merged, app=f"{self.project.name} {self.project.version}")
        for config in configs:
            line = self.spec.find_settings_line(config.get("ortbundle")) if self.spec else ""
            where = f"hooksconfig in {self.path}{line}"
            before, merged = merged, merged.with_hooksconfig(config, where, self.folder)
            if (before.icon, before.add_data) != (merged.icon, merged.add_data):
                raise BadInput(f"{where}: a spec has EXE(icon=...) and Analysis(datas=...) instead")
            if merged.is_portable and not before.is_portable:
                raise BadInput(f"{where}: a spec cannot be built as a portable app")
        merged = merged.updated(self._flags, "the command line", self._started_in)
        # A spec collects no package data unless it is asked to.
        refuse_ignored_flags(self._flags, merged, package_data_by_default=self.spec is None)
        return merged

    @property
    def computes_settings(self) -> bool:
        """Whether the spec's settings are known only once it runs."""
        return self.spec is not None and self.spec.read_literal_configs() is None

    def read_literal_settings(self) -> list[Settings]:
        """Return the settings of each analysis, as far as they are known before the spec runs."""
        configs = self.spec.read_literal_configs() if self.spec else None
        return list(dict.fromkeys(self.settings(config) for config in configs or [{}]))

    def make_spec(self, original: Callable[..., str], options: dict[str, Any]) -> str:
        """Wrap PyInstaller's `run_makespec`, and add the app's own files to its `options`."""
        merged = self.settings()
        options["datas"] = [*options["datas"], *(e.rpartition(":")[::2] for e in merged.add_data)]
        if merged.icon and host.OS == "windows":
            options["icon_file"] = options["icon_file"] or [self._write_icon(merged.icon)]
        self.files = files = self._choose_files(merged)
        added = (path for path, _ in (*options["datas"], *options["binaries"]))
        self.findings = report_left_out(files, added, settings.find_pyproject(self.folder))
        own = [(file.place, file.path) for file in files.list_data_files()]
        own += [row for wheel in files.distributions for row in iter_metadata_files(wheel)]
        options["datas"] += [(str(path), str(place.parent)) for place, path in own]
        options["pathex"] = [*map(str, files.search_path), *options["pathex"]]
        options["hiddenimports"] = [*options["hiddenimports"], *sorted(files.modules)]
        if self.project is None:
            return original(**options)
        return write_spec(self.project, self._generated, original, options)

    def _write_icon(self, icon: str) -> str:
        """Return the path of a file that PyInstaller takes an icon from as it is."""
        if icon.lower().endswith(".exe"):
            return icon
        data = make_ico(Path(icon))
        # PyInstaller tells a changed icon by its path.
        path = self._generated / f"icon-{zlib.crc32(data):08x}.ico"
        filesystem.write(path, data)
        return str(path)

    def find_origin(self, path: Path) -> Path | None:
        """Return the author's file behind a module, or None if that is not the app's own code."""
        if origin := self.files and self.files.find_origin(path):
            return origin
        # An environment inside the project's folder is not the app's own code.
        is_own = path.is_relative_to(self.folder) and "site-packages" not in path.parts
        return path if is_own else None

    def is_superseded(self, entry: Entry) -> bool:
        """PyInstaller also collects the installed metadata of a project, which may be outdated."""
        metadata = re.match(r"(?i)([^/\\]+?)(-\d[^/\\]*)?\.(dist|egg)-info[/\\]", entry[0])
        if not metadata or Path(entry[1]).is_relative_to(self._generated):
            return False
        wheels = self.files.distributions if self.files else []
        built = [wheel.name for wheel in wheels if wheel.root.is_relative_to(self._generated)]
        own = [normalise_name(self.project.name)] if self.project else []
        return normalise_name(metadata[1]) in (*built, *own)

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """Turn an exception of the spec or of PyInstaller into a finding."""
        try:
            yield
        except (Fault, BadInput):
            raise
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            if stop.code not in (0, None):
                cause = stop.code if isinstance(stop.code, str) else f"exit status {stop.code}"
                raise self._make_fault(cause.removeprefix("ERROR: "), stop) from None
        except Exception as error:
            if self.options.loglevel in ("DEBUG", "TRACE"):
                raise
            raise self._make_fault(f"{type(error).__name__}: {error}", error) from None

    def _make_fault(self, cause: str, error: BaseException) -> Fault:
        first, *rest = cause.strip().splitlines() or [""]
        in_spec = [
            f"{self.path}:{frame.lineno}: {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) == absolute_path(self.path)
        ]
        fix = "correct the cause above; for PyInstaller's full log, add: -- --log-level DEBUG"
        return Fault(diagnose("build-failed", first, fix, (*rest, *in_spec[-1:])))

    def _choose_files(self, merged: Settings) -> AppFiles:
        files = AppFiles(
            self._environment,
            self._generated / "own-wheels",
            self._outputs,
            excluded_modules=self.options.excludes or (),
            skipped_distributions=merged.skip_package_data,
            progress=self._progress,
        )
        if self.project:
            self.project = files.add_project(self.project, self.options.hiddenimports)
        else:
            scripts = [absolute_path(Path(name)) for name in self.options.filenames]
            files.add_scripts(scripts, self.options.hiddenimports)
        return files

    def _check_files(self, distpath: Path) -> None:
        if self.spec:
            for name in sorted({"icon", "add_data"} & self._flags.keys()):
                flag = name.replace("_", "-")
                raise BadInput(f"--{flag} cannot be used with a spec; put it in the spec instead")
            return
        check_named_files(self.settings(), distpath)

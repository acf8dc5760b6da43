"""The collector of `ortbundle build --portable`. It analyses no imports: what is declared ships."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ortbundle._app.common import manifest
from ortbundle._app.common.folders import PYTHON_FOLDER, SCRIPT_FOLDER
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.collect.portable.bytecode import Bytecode
from ortbundle.build.collect.portable.dependencies import install_dependencies
from ortbundle.build.collect.portable.groups import FileGroup, remove_overwritten
from ortbundle.build.collect.portable.launchers import (
    list_launcher_origins,
    make_launchers,
    make_pth_file,
)
from ortbundle.build.collect.portable.own_files import OwnFiles
from ortbundle.build.collect.portable.python import (
    BasePython,
    find_host_interpreter,
    get_python,
    open_python_folder,
)
from ortbundle.build.collect.portable.scripts import make_scripts
from ortbundle.build.collect.portable.source import PortableSource
from ortbundle.build.collect.portable.system_libraries import (
    find_lacking_libraries,
    report_lacking_libraries,
)
from ortbundle.build.collect.portable.wheel_files import WheelFiles, imports_tk
from ortbundle.build.collect.portable.writer import PortableWriter
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.project.product import describe_product
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.workspace import Workspace
from ortbundle.config.settings import Settings, find_pyproject
from ortbundle.diagnostics.findings import Finding, Findings
from ortbundle.env.environment import Environment
from ortbundle.env.origins import OwnDistribution
from ortbundle.env.resolving import Resolved
from ortbundle.plan.checks.models import find_named_models
from ortbundle.plan.layouts import PortableLayout
from ortbundle.plan.model import Role
from ortbundle.verify import BuiltFrom, Request, Smoke


class PortableCollector(Collector):
    def __init__(self, source: PortableSource, workspace: Workspace, reporter: Reporter) -> None:
        """`workspace` has been entered, and stays so until the build has ended."""
        self._source, self._workspace, self._reporter = source, workspace, reporter

    @cached_property
    def environment(self) -> Environment:  # type: ignore[override]
        return replace(self._resolved.environment, dll_folders=self._python.dll_folders)

    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        source, python, target = self._source, self._python, self.environment.target
        own = OwnFiles(source, self._resolved, python, self._reporter.progress)
        self._report(*own.findings)
        settings = source.settings
        if own.project:
            settings = replace(settings, app=f"{own.project.name} {own.project.version}")
        packs = early_plans.resolve_packs(settings, self._workspace)

        wheels = WheelFiles(self._resolved, python, settings)
        with_tk = imports_tk([*own.code, own.data], wheels.groups)
        groups = remove_overwritten(
            [*self._group_python(with_tk), *wheels.groups, *own.code, own.data]
        )
        bytecode = self._start_compiling(groups, own)
        lacking = find_lacking_libraries([*own.code, *wheels.groups], own.data, target.os)
        self._report(*report_lacking_libraries(lacking))

        launchers = make_launchers(own.programs, own.project, python, target, settings.icon)
        launchers |= make_scripts(groups, python)
        generated = python.make_isolation_files([] if own.project else [SCRIPT_FOLDER])
        generated |= make_pth_file(own.programs[0], python, target) | own.make_metadata()
        folders = {item: group.folder for group in groups for item in group.list_collected()}
        app = App(
            source.output,
            settings,
            PortableLayout(folders, python.site),
            PortableWriter(source.output, launchers, generated, bytecode.finish, self._workspace),
            request=self._make_verify_request(settings, own),
            packs=packs,
            imports=own.list_imports(),
            role=Role.APP_WITH_PACKS if settings.makes_packs else Role.WHOLE_APP,
            programs=tuple(manifest.Program(p.name, p.windowed) for p in own.programs),
            name=source.name,
            product=describe_product(own.project, settings),
            wanted_libraries=tuple(sorted(lacking)),
            origins=(
                *python.list_origins(with_tk=with_tk),
                *wheels.wheels,
                *(OwnDistribution(wheel.info) for wheel in own.distributions),
                *list_launcher_origins(target),
            ),
        )
        build_app(app)

    @cached_property
    def _python(self) -> BasePython:
        source = self._source
        if source.python_folder:
            # A floor that the author has not named may rise, which the plan reports.
            glibc = source.target.glibc if source.settings.glibc else ()
            return open_python_folder(source.python_folder, replace(source.target, glibc=glibc))
        return get_python(source.target, self._reporter.progress)

    @cached_property
    def _resolved(self) -> Resolved:
        source, target, progress = self._source, self._source.target, self._reporter.progress
        resolved = install_dependencies(
            source.path,
            target,
            source.settings,
            source.work,
            progress,
            glibc_is_named=bool(source.settings.glibc),
        )
        self._report(*resolved.findings)
        return resolved

    def _group_python(self, with_tk: bool) -> list[FileGroup]:
        """Python's own folder is a group by itself, as the plan puts a Visual C++ runtime there."""
        groups = {folder: FileGroup(folder, {}, self._python.key) for folder in (PYTHON_FOLDER, "")}
        for place, path in self._python.list_files(with_tk=with_tk).items():
            folder = PYTHON_FOLDER if place.startswith(f"{PYTHON_FOLDER}/") else ""
            groups[folder].files[place.removeprefix(f"{PYTHON_FOLDER}/")] = path
        return list(groups.values())

    def _start_compiling(self, groups: list[FileGroup], own: OwnFiles) -> Bytecode:
        """Compile the author's files first, so that a syntax error stops the build at once."""
        version, workspace = self._python.version, self._workspace
        interpreter = find_host_interpreter(version, workspace.progress)
        bytecode = Bytecode(interpreter, version, workspace.own / "bytecode")
        workspace.callback(bytecode.close)
        authors = [bytecode.start(group) for group in groups if not group.key]
        for group in sorted(groups, key=lambda group: -len(group.files)):
            bytecode.start(group)
        errors = {place: text for job in authors for place, text in job.result().errors.items()}
        Findings(self._source.settings.waive).stop_at_errors(*own.check_syntax(errors))
        return bytecode

    def _make_verify_request(self, settings: Settings, own: OwnFiles) -> Request:
        source = self._source
        pyproject = find_pyproject(source.folder)
        own_folders = (Path(), source.folder, *([pyproject.parent] if pyproject else []))
        smoke = None if settings.smoke is None else Smoke(settings.smoke, settings.smoke_env)
        return Request(
            source.output,
            project=source.folder,
            named_models=tuple(find_named_models(sorted(own.list_modules().values()))),
            # A project's smoke test is for those of its builds that can run here.
            smoke=smoke if source.runs_here else None,
            built_from=BuiltFrom("project" if own.project else "script", own_folders),
        )

    def _report(self, *findings: Finding) -> None:
        self._reporter.report(*Findings(self._source.settings.waive, *findings))

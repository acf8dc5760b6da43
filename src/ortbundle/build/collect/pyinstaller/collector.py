"""The collector of `ortbundle build`: run PyInstaller, and hand over each output's files."""

import contextlib
import glob
import hashlib
import os
import sysconfig
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Literal

from ortbundle._app.common import telemetry
from ortbundle._app.common.manifest import ScriptImports
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.collect.pyinstaller import (
    discovery,
    internals,
    package_data,
    patches,
    system_libraries,
)
from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.build.collect.pyinstaller.hook import MANAGED, list_runtime_modules
from ortbundle.build.collect.pyinstaller.internals import Config, Entry
from ortbundle.build.collect.pyinstaller.likely_imports import guess_packages
from ortbundle.build.collect.pyinstaller.patches import AnalysisResult, PendingOutput
from ortbundle.build.collect.pyinstaller.script_imports import find_imports, merge_by_script_name
from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.build.collect.pyinstaller.syntax_errors import check_syntax
from ortbundle.build.collect.pyinstaller.writer import FrozenWriter
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.project.product import describe_product
from ortbundle.build.reporter import Reporter
from ortbundle.build.write import filesystem
from ortbundle.build.write.staging import explaining_write_errors
from ortbundle.build.write.workspace import ELSEWHERE, Workspace
from ortbundle.catalog import ort
from ortbundle.config.settings import Settings, find_pyproject
from ortbundle.diagnostics.findings import BadInput, Finding, Findings, diagnose
from ortbundle.env.contents import remove_addresses
from ortbundle.env.environment import Environment
from ortbundle.env.origins import OwnDistribution
from ortbundle.env.source import normalise_name
from ortbundle.plan.c_api import list_carriers
from ortbundle.plan.checks.models import find_named_models
from ortbundle.plan.layouts import PyInstallerLayout
from ortbundle.plan.model import Collected, Role
from ortbundle.plan.private_files import remove_private_files
from ortbundle.verify import BuiltFrom, Request, Smoke

_KINDS: dict[str, Literal["binary", "data", "link"]] = {
    "BINARY": "binary",
    "EXTENSION": "binary",
    "DATA": "data",
    "SYMLINK": "link",
}


class PyInstallerCollector(Collector):
    """The methods after `collect` are called back while the spec runs."""

    def __init__(
        self,
        source: Source,
        environment: Environment,
        reporter: Reporter,
        *,
        onedir: bool,
        hardlink: bool,
    ) -> None:
        self.environment, self.onedir = environment, onedir
        self._source, self._spec, self._reporter = source, source.spec, reporter
        self._workspace = Workspace(
            source.work,
            source.dist,
            source.folder,
            reporter.progress,
            hardlink=hardlink,
            overwrite=source.options.noconfirm,
        )
        self._waived = source.read_literal_settings()[0].waive
        self._installed = _list_installed_folders(environment, source.folder)
        #: What was collected for each distribution that the app imports.
        self.package_data: dict[str, package_data.Added] = {}
        #: The files that an analysis found without being asked to, by destination and source.
        self._found: set[tuple[str, str]] = set()
        #: The files and folders that the author has asked for by name.
        hidden = self._spec.find_hidden_paths() if self._spec else []
        self._named = _expand_patterns(hidden, source.folder)
        self._own_code: set[Path] = set()
        #: What the scripts of each analysis import, by the identity of its `hooksconfig`.
        self._imports: dict[int, list[ScriptImports]] = {}
        self._apps: list[App] = []
        #: The C libraries of the imported packages that have their own ONNX Runtime.
        self._carried: set[Path] = set()
        #: What the analyses so far ask `find_library` for, and this machine lacks.
        self._wanted_libraries: set[tuple[str, ...]] = set()

    def known_settings(self) -> list[Settings]:
        return [] if self._source.computes_settings else self._source.read_literal_settings()

    def guess_packages(self) -> set[str]:
        return guess_packages(self._source, self.environment.sources)

    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        self._early_plans, self._build_app, source = early_plans, build_app, self._source
        # The variable turns the hook off for plain PyInstaller only. This command needs the hook.
        os.environ.pop(discovery.DISABLE, None)
        # PyInstaller's child processes import the app's packages.
        telemetry.disable_by_default()

        if changed := patches.find_missing_internals():
            self._report(_report_unknown_pyinstaller(changed))
            with source.explaining_failures():
                patches.run_unpatched(source.arguments, source.make_spec)
            return

        quiet = not (source.options.loglevel or os.environ.get("PYI_LOG_LEVEL"))
        arguments = ["--noconfirm", *(["--log-level", "WARN"] if quiet else []), *source.arguments]
        with (
            source.explaining_failures(),
            explaining_write_errors(source.folder, ELSEWHERE),
            self._workspace,
        ):
            internals.invalidate_cache(source.work)
            patches.run(arguments, source.make_spec, self)

        if not self._apps:
            raise BadInput(f"{source.path} builds nothing: it needs a one-file EXE or a COLLECT")
        if not any(app.layout for app in self._apps):
            message = "no program of this build imports onnxruntime, so nothing was vendored"
            how = "add it to hiddenimports" if self._spec else "add: -- --hidden-import onnxruntime"
            fix = f"if the app imports it by name at run time, {how}"
            self._report(diagnose("onnxruntime-not-collected", message, fix))

    def before_analysis(self, hooksconfig: Config) -> Config:
        source, settings = self._source, self._source.settings(hooksconfig)
        preview = self._early_plans.preview(settings)
        packs = self._early_plans.resolve_packs(settings, self._workspace)

        # The libraries are copied while the analysis runs. A wrong guess costs only time.
        makes_folder = self._spec.makes_a_folder if self._spec else not source.options.onefile
        if packs:
            self._workspace.cache.start(packs.files, copy=True)
        else:
            self._workspace.cache.start(preview.files, copy=makes_folder or self.onedir)

        if source.files and source.files.packages:
            self._reporter.progress(f"taking the app's own {source.files}")
        self._report(*source.findings)
        self._reporter.progress("analysing the app with PyInstaller")
        hook_config = {
            "gpu_pack": packs is not None,
            "packages": packs.other_packages if packs else [],
            "plug_ins": [] if packs else [provider.module for provider in preview.providers],
        }
        return {**hooksconfig, MANAGED: hook_config}

    def after_hooks(self, graph: Graph, hooksconfig: Config) -> None:
        source, settings = self._source, self._source.settings(hooksconfig)
        installed = self.environment.sources
        if settings.package_data or (settings.package_data is None and not self._spec):
            for name in settings.skip_package_data:
                if not installed.wheel(normalise_name(name)):
                    self._reporter.progress(
                        f"skip-package-data names {name}, which is not installed"
                    )
            own = [source.project.name] if source.project else []
            added = package_data.collect(graph, installed, [*settings.skip_package_data, *own])
            self.package_data |= {row.name: row for row in added}
        lacking = system_libraries.collect(graph, installed)
        self._wanted_libraries.update(lacking)
        self._report(*system_libraries.report_lacking_libraries(lacking))

        # Our hook is that of `onnxruntime`, which such an app need not import.
        imported = graph.list_modules()
        if carried := [path for name, path in list_carriers(installed).items() if name in imported]:
            self._carried.update(carried)
            graph.add_imports(list_runtime_modules(hooksconfig))

    def after_analysis(self, analysis: AnalysisResult) -> None:
        source = self._source
        errors = check_syntax(analysis.module_graph, self._installed, source.find_origin)
        Findings(self._waived).stop_at_errors(*errors)
        self._found |= {entry[:2] for entry in analysis.found}
        self._named |= _expand_patterns(analysis.patterns, internals.get_folder("spec"))
        origins = (source.find_origin(Path(entry[1])) for entry in analysis.code)
        self._own_code.update(filter(None, origins))
        script_folders = () if source.project else (source.folder, source.work.parent)
        self._imports[id(analysis.hooksconfig)] = find_imports(analysis.code, script_folders)

    def before_output(self, output: PendingOutput) -> None:
        entries = [entry for entry in output.entries if not self._source.is_superseded(entry)]
        entries = [_hide_addresses(entry, self._workspace.own / "metadata") for entry in entries]
        collected = {self._to_collected(entry): entry for entry in entries if entry[2] in _KINDS}
        public, notes = remove_private_files(list(collected), self._named, self._installed)
        self._report(*notes)

        has_module = any(ort.is_python_module(item.name) for item in public)
        uses_onnxruntime = has_module or any(item.source in self._carried for item in public)
        if uses_onnxruntime:
            self._refuse_differing_settings(output)
        settings = self._source.settings(*output.configs)
        writer = FrozenWriter(
            output,
            {item: collected[item] for item in public},
            [entry for entry in entries if entry[2] not in _KINDS],
            self._workspace,
        )
        scripts = (script for config in output.configs for script in self._imports[id(config)])
        layout = PyInstallerLayout(public, self._spec.report_hand_collected if self._spec else None)
        own = self._source.files.distributions if self._source.files else ()
        app = App(
            output.path,
            settings,
            layout if uses_onnxruntime else None,
            writer,
            request=self._make_verify_request(output.path, settings),
            packs=self._early_plans.resolve_packs(settings, self._workspace),
            imports=merge_by_script_name(scripts),
            role=Role.APP_WITH_PACKS if settings.makes_packs else Role.WHOLE_APP,
            programs=output.programs,
            origins=tuple(OwnDistribution(wheel.info) for wheel in own),
            product=describe_product(self._source.project, settings),
            has_onnxruntime=has_module,
            wanted_libraries=tuple(sorted(self._wanted_libraries)),
        )
        self._apps.append(app)
        self._build_app(app)

    def pausing_spec(self) -> contextlib.AbstractContextManager[None]:
        return self._workspace.pausing_spec()

    def report_ignored_merge(self) -> None:
        message = "MERGE is ignored: its programs would unpack the CUDA libraries at every start"
        fix = "to share one copy, pass all the programs to one COLLECT"
        self._report(diagnose("merge-ignored", message, fix))

    def _to_collected(self, entry: Entry) -> Collected:
        destination, source, kind = entry
        named = (destination, source) not in self._found
        return Collected(PurePath(destination).as_posix(), Path(source), _KINDS[kind], named)

    def _refuse_differing_settings(self, output: PendingOutput) -> None:
        program_settings = [self._source.settings(config) for config in output.configs]
        for name, values in (
            ("cuda", {settings.cuda for settings in program_settings}),
            ("gpu-pack", {settings.makes_packs for settings in program_settings}),
        ):
            if len(values) > 1:
                raise BadInput(
                    f"the programs in {output.path.name} share their libraries, but differ in the "
                    f"setting {name}; give them the same, or a COLLECT each"
                )

    def _make_verify_request(self, path: Path, settings: Settings) -> Request:
        folder = self._source.folder
        pyproject = find_pyproject(folder)
        own_folders = (Path(), folder, *([pyproject.parent] if pyproject else []))
        return Request(
            path,
            project=folder,
            named_models=tuple(find_named_models(sorted(self._own_code))),
            smoke=None if settings.smoke is None else Smoke(settings.smoke, settings.smoke_env),
            built_from=BuiltFrom(self._source.kind, own_folders),
        )

    def _report(self, *findings: Finding) -> None:
        """Report findings that concern the whole spec rather than one plan."""
        self._reporter.report(*Findings(self._waived, *findings))


def _hide_addresses(entry: Entry, scratch: Path) -> Entry:
    """Swap a METADATA file for a copy in `scratch`, if one of its requirements has an address."""
    destination, source, kind = entry
    if kind != "DATA" or not PurePath(destination).match("*.dist-info/METADATA"):
        return entry
    content = Path(source).read_bytes()
    if (public := remove_addresses(content)) == content:
        return entry
    copy = scratch / hashlib.sha256(public).hexdigest()
    filesystem.write(copy, public)
    return destination, str(copy), kind


def _list_installed_folders(environment: Environment, project: Path) -> set[Path]:
    """Return the folders of Python's own modules and of the installed wheels."""
    sites = {wheel.root for wheel in environment.sources.wheels}
    folders = {Path(sysconfig.get_path("stdlib")), *sites}
    # With `pip install --target .`, the author's own files are there too.
    return {folder for folder in folders if not project.is_relative_to(folder)}


def _expand_patterns(patterns: Iterable[str], folder: Path) -> set[Path]:
    paths = (path for pattern in patterns for path in glob.glob(pattern, root_dir=folder))
    return {Path(os.path.abspath(folder / path)) for path in paths}


def _report_unknown_pyinstaller(parts: Sequence[str]) -> Finding:
    return diagnose(
        "pyinstaller-changed",
        "this PyInstaller differs inside from those that ortbundle knows, so the result is that "
        "of plain pyinstaller with the hook: our flags do not apply, and nothing is verified",
        "upgrade ortbundle or pin an older PyInstaller; until then, run 'ortbundle verify', "
        "and add '-- --noconfirm' to replace an earlier output",
        (f"not found: {name}" for name in parts),
    )

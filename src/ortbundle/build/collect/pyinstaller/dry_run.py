"""Refuse what a frozen build would, without running the spec, a back end or the analysis."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ortbundle.build.collect.pyinstaller.likely_imports import guess_packages
from ortbundle.build.collect.pyinstaller.source import Source
from ortbundle.build.collect.pyinstaller.syntax_errors import report_syntax_errors
from ortbundle.build.collect.pyinstaller.writer import refuse_hosted_packs
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.project.selection import AppFiles
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.staging import explaining_write_errors
from ortbundle.build.write.workspace import ELSEWHERE, Workspace
from ortbundle.diagnostics.findings import Findings
from ortbundle.env.environment import Environment
from ortbundle.env.python_code import has_syntax_error, iter_import_statements
from ortbundle.native.loader.files import absolute_path
from ortbundle.plan.checks.sizes import check_size
from ortbundle.plan.model import Plan


def predict_plans(
    source: Source, environment: Environment, reporter: Reporter, *, onedir: bool
) -> list[Plan]:
    """Nothing is written but the wheels of `gpu-pack-extra`, which the build then reuses."""
    all_settings = source.read_literal_settings()
    is_onefile = not onedir and _makes_one_file(source)
    if not source.spec:
        errors = report_syntax_errors(_find_broken_modules(source, environment))
        Findings(all_settings[0].waive).stop_at_errors(*errors)

    early_plans = EarlyPlans(environment, reporter, guess_packages(source, environment.sources))
    folders = (source.work, source.dist, source.folder)
    workspace = Workspace(*folders, reporter.progress, hardlink=False, overwrite=False)
    installs = any(each.makes_packs and each.gpu_pack_extra for each in all_settings)
    plans = []
    with (
        explaining_write_errors(source.folder, ELSEWHERE),
        workspace if installs else contextlib.nullcontext(),
    ):
        for settings in all_settings:
            if is_onefile:
                refuse_hosted_packs(settings)
            for plan in early_plans.predict(settings, workspace):
                if is_onefile and not settings.makes_packs:
                    size = sum(file.size for file in plan.files)
                    plan = plan.with_findings(*check_size(size, plan.target.os, onefile=True))
                plans.append(plan)
    return plans


def _makes_one_file(source: Source) -> bool:
    return source.spec.makes_only_one_file if source.spec else bool(source.options.onefile)


def _find_broken_modules(source: Source, environment: Environment) -> Iterator[Path]:
    """Yield the app's own files that do not compile, and that it has an import statement for."""
    scripts = [] if source.project else [absolute_path(Path(n)) for n in source.options.filenames]
    modules = _choose_own_files(source, scripts, environment).get_module_files()
    imported = {program.module for program in source.project.programs} if source.project else set()
    importers = [(script, "") for script in scripts]
    importers += [(file.path, ".".join(file.place.parent.parts)) for file in modules.values()]
    for path, package in importers:
        imported.update(iter_import_statements(path, package))
    for module, file in modules.items():
        is_imported = any(f"{name}.".startswith(f"{module}.") for name in imported)
        if is_imported and has_syntax_error(file.path):
            yield file.origin


def _choose_own_files(source: Source, scripts: list[Path], environment: Environment) -> AppFiles:
    """Choose as the build does, which also checks the entry points, but build no wheel."""
    outputs, excluded = (source.work.parent, source.dist), source.options.excludes or ()
    files = AppFiles(environment, None, outputs, excluded_modules=excluded)
    if source.project:
        files.add_project(source.project, source.options.hiddenimports)
    else:
        files.add_scripts(scripts, source.options.hiddenimports)
    return files

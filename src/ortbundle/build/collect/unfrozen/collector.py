"""The collector of `ortbundle run`, and the few small files that the runtime needs for it."""

import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import ortbundle
from ortbundle._app.common.content import Content
from ortbundle._app.common.manifest import NAME
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.collect.unfrozen import cache
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.reporter import Reporter
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import Hashes, copy_and_hash
from ortbundle.build.write.lock import lock_folder
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.staging import replacing
from ortbundle.build.write.writer import Writer
from ortbundle.bundle.files import map_files
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, Findings
from ortbundle.env.environment import Environment
from ortbundle.plan.checks.operators import expand_model_path
from ortbundle.plan.layouts import RunLayout
from ortbundle.plan.layouts.base import make_alias_libraries
from ortbundle.plan.model import Plan, PlannedFile, Role

_START = Path(ortbundle.__file__).parent / "_app" / "unfrozen.py"
_SITECUSTOMIZE = b"import _ortbundle_start\n\n_ortbundle_start.in_program()\n"


class UnfrozenCollector(Collector):
    """Only a freezer learns what the app imports, so every installed package counts as imported."""

    def __init__(
        self, folder: Path, settings: Settings, reporter: Reporter, *, hashed: bool
    ) -> None:
        """Only the app's doctor needs the files `hashed`."""
        self.environment = Environment.running()
        self._folder, self._reporter = folder, reporter
        self._settings = settings
        self._writer = _RunWriter(folder, reporter.progress, hashed)

    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        files = (file for wheel in self.environment.sources.wheels for file in wheel.libraries)
        installed = {str(file.relative): file.path for file in files if file.path.is_file()}
        # In a project with GPU packs, this environment is that of one pack.
        role = Role.PACK if self._settings.makes_packs else Role.WHOLE_APP
        app = App(self._folder, self._settings, RunLayout(installed), self._writer, role=role)
        try:
            build_app(app)
        except Fault as fault:
            # The fault may be that of a package which the app never imports.
            build_app(replace(app, layout=RunLayout(None)))
            warnings = (replace(finding, severity="warning") for finding in fault.findings)
            self._reporter.report(*Findings(self._settings.waive, *warnings))


class _RunWriter(Writer):
    """Leaves each library where it is installed, and records that path beside the manifest."""

    redistributes = False

    def __init__(self, folder: Path, on_wait: Callable[[str], None], hashed: bool) -> None:
        self._folder, self._on_wait, self._hashed = folder, on_wait, hashed

    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> dict[PlannedFile, Hashes]:
        results = map_files(_hash_file if self._hashed else _measure_file, plan.files)
        return dict(zip(plan.files, results, strict=True))

    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        assert plan is not None
        folder, settings = self._folder, plan.settings
        places = {file.path: file.source for file in plan.files}
        files = {file.path: file.stand_in for file in plan.stand_ins}
        files |= make_alias_libraries(plan)
        files |= {NAME: generated[NAME], "sitecustomize.py": _SITECUSTOMIZE}
        files["_ortbundle_start.py"] = _START.read_bytes()
        links = {link.path: places.get(link.target, folder / link.target) for link in plan.links}

        # Each file is swapped in whole, as an earlier run may be starting a worker.
        with lock_folder(folder, self._on_wait):
            for path, content in (files | links).items():
                with replacing(folder / path) as new:
                    if isinstance(content, Path):
                        filesystem.link(new, content)
                    else:
                        filesystem.write(new, content)
            models = _iter_model_paths(settings)
            inputs = (*sys.path, *settings.from_, *models, *settings.roots, _START)
            sources = (*places.values(), *(source.parent for source in places.values()))
            written = (folder / path for path in (*files, *links))
            stamps = cache.read_stamps((*inputs, *sources, *written))
            with replacing(folder / cache.SOURCES) as new:
                new.write_text(json.dumps({"places": places, "stamps": stamps}, default=str))


def _iter_model_paths(settings: Settings) -> Iterator[str | Path]:
    """Yield each model that decides what is left out, and each folder where another may appear."""
    for path in map(Path, settings.models if settings.cuda else ()):
        yield from expand_model_path(path)
        if path.exists():
            yield from (folder for folder, _, _ in os.walk(path))
        else:
            yield path.parent


def _hash_file(file: PlannedFile) -> Hashes:
    return copy_and_hash(file.source, None)


def _measure_file(file: PlannedFile) -> Hashes:
    return Hashes(Content(file.size, ""), "")

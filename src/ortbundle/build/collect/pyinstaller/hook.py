"""What our hook does inside an analysis. It only adds: it cannot remove, and it patches nothing."""

import contextlib
import glob
import posixpath
import shutil
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ortbundle._app.common import telemetry
from ortbundle._app.common.text import format_megabytes, join_first_few
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.collect.pyinstaller import imports, internals, origins, package_data
from ortbundle.build.collect.pyinstaller.graph import Graph
from ortbundle.build.collect.pyinstaller.hook_layout import HookLayout
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.reporter import Reporter
from ortbundle.build.write import filesystem
from ortbundle.build.write.cache import CopyCache
from ortbundle.build.write.copying import Hashes, format_link_target
from ortbundle.build.write.metadata import write_for_freezer
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.writer import Writer
from ortbundle.bundle.files import link_or_copy
from ortbundle.catalog import consumers
from ortbundle.config import settings
from ortbundle.diagnostics.findings import BadInput, diagnose
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource
from ortbundle.plan import providers
from ortbundle.plan.model import Plan, PlannedFile

#: In `hooksconfig` when `ortbundle build` is in charge, and adds the files itself later.
MANAGED = "ortbundle.build"
_RUNTIME, _GPU_PACK = "ortbundle.runtime", "ortbundle._app.packs.startup"


def add_imports_for_build(hook_api: Any, environment: Environment) -> None:
    """Under `ortbundle build`, add only the Python modules that the libraries come with."""
    wanted = hook_api.analysis.hooksconfig[MANAGED]
    _add_plug_ins(hook_api, environment, wanted["plug_ins"])
    hook_api.add_imports(*list_runtime_modules(hook_api.analysis.hooksconfig))
    own, graph = Path(hook_api.__file__).parents[1], hook_api.module_graph
    for package in wanted["packages"]:
        hook_api.add_imports(*imports.find_extra_imports(Path(package), own, graph.find_node))


def list_runtime_modules(hooksconfig: Mapping[str, Any]) -> list[str]:
    """Return the modules of ours whose import gives an app its runtime hooks."""
    return [_RUNTIME, *([_GPU_PACK] if hooksconfig[MANAGED]["gpu_pack"] else [])]


class HookCollector(Collector):
    """The app as plain `pyinstaller` has analysed it so far."""

    def __init__(self, hook_api: Any, environment: Environment, reporter: Reporter) -> None:
        self._hook_api, self.environment, self._reporter = hook_api, environment, reporter

    def collect(self, early_plans: EarlyPlans, build_app: Callable[[App], None]) -> None:
        hook_api, environment = self._hook_api, self.environment
        # PyInstaller's child processes import the app's packages.
        telemetry.disable_by_default()
        internals.invalidate_cache(internals.get_folder("work"))

        folder, config = internals.get_folder("spec"), hook_api.analysis.hooksconfig
        app_settings = settings.read_project_settings(folder)
        app_settings = app_settings.with_hooksconfig(config, "the spec's hooksconfig", folder)
        if app_settings.makes_packs:
            message = "only 'ortbundle build' makes GPU packs, so CUDA goes into the app"
            fix = "build with: ortbundle build SPEC"
            self._reporter.report(diagnose("needs-ortbundle-build", message, fix))
        if app_settings.package_data:
            self._add_package_data(app_settings.skip_package_data)

        has_plug_ins = providers.select_providers(environment, app_settings)
        if has_plug_ins or (app_settings.cuda and environment.has_cuda):
            layout = HookLayout(hook_api, environment.sources)
            writer = _HookWriter(hook_api, environment, self._reporter)
            build_app(App(internals.get_folder("dist"), app_settings, layout, writer))

    def _add_package_data(self, skip: Iterable[str]) -> None:
        graph = Graph(self._hook_api.analysis)
        for row in package_data.collect(graph, self.environment.sources, skip):
            if size := row.data + row.modules:
                added = f"{format_megabytes(size)} of data and modules"
                self._reporter.progress(f"adding {added} for {row.name}")


class _HookWriter(Writer):
    """Hands the files to PyInstaller, which copies them."""

    # Other hooks run after ours, and the libraries that binaries link are found later still.
    sees_every_file = False

    def __init__(self, hook_api: Any, environment: Environment, reporter: Reporter) -> None:
        self._hook_api, self._environment, self._reporter = hook_api, environment, reporter
        self._work = internals.get_folder("work") / "ortbundle"

    def find_origins(self, plan: Plan | None, installed: Sources) -> list[LibrarySource]:
        analysis = self._hook_api.analysis
        modules = [(*row, "PYMODULE") for row in Graph(analysis).list_modules().items()]
        entries = [*modules, *analysis.binaries, *analysis.datas]
        found = origins.find_origins(entries, installed, self._work.parent)
        # `write` adds our runtime, and the plug-ins that it imports.
        planned = {row.module for row in plan.providers} if plan else ()
        plug_ins = (row.wheel for row in self._environment.plug_ins if row.module in planned)
        return [*found, *filter(None, [installed.wheel("ortbundle")]), *plug_ins]

    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> dict[PlannedFile, Hashes]:
        cache = CopyCache(self._work / "copies.json", self._work / "staging")
        with contextlib.closing(cache):
            cache.start(plan.files, copy=False)
            return cache.hashes(plan.files)

    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        assert plan is not None
        hook_api, work = self._hook_api, self._work
        try:
            binaries = list(_stage_libraries(plan, work / "libraries"))
            binaries += _stage_links(plan, work / "links")
            datas = [(file, path) for path, file in write_for_freezer(generated, work).items()]
        except OSError as error:
            message = f"cannot write to {work}: {error.strerror}; choose another --workpath"
            raise BadInput(message) from error
        binaries += [(item.source, item.path) for item in plan.kept]
        hook_api.add_binaries(_to_hook_entries(binaries))
        hook_api.add_datas(_to_hook_entries(datas))
        hook_api.add_imports(_RUNTIME)
        _add_plug_ins(hook_api, self._environment, [row.module for row in plan.providers])
        for file in plan.files + plan.stand_ins:
            # Loaded through a link at the top, cuDNN would look for its parts in the wrong folder.
            hook_api.add_bindepend_symlink_suppression_pattern(glob.escape(file.path))
        for name in (name for row in consumers.CONSUMERS if row.beside for name in row.files):
            hook_api.add_bindepend_symlink_suppression_pattern(f"**/{name}")

        titles = [f"CUDA {plan.stack.cuda}"] if plan.stack.cuda else []
        titles += [row.title for row in plan.providers if row.files]
        size = format_megabytes(sum(file.size for file in plan.files))
        self._reporter.progress(
            f"adding {len(plan.files)} libraries for {join_first_few(titles)}, {size}"
        )


def _add_plug_ins(hook_api: Any, environment: Environment, modules: Container[str]) -> None:
    """Add all but their libraries. The runtime imports them, whether or not the app does."""
    for plug_in in (plug_in for plug_in in environment.plug_ins if plug_in.module in modules):
        hook_api.add_imports(plug_in.module)
        data = (
            (path, place) for place, path in plug_in.package_files.items() if path.suffix != ".py"
        )
        hook_api.add_datas(_to_hook_entries(data))


def _to_hook_entries(files: Iterable[tuple[Path, str]]) -> list[tuple[str, str]]:
    """Return each file with its destination folder, which is the form that a hook gives."""
    return [(str(source), posixpath.dirname(path) or ".") for source, path in files]


def _stage_libraries(plan: Plan, work: Path) -> Iterator[tuple[Path, str]]:
    """Yield the source and place of each library, linking into `work` those that need it.

    A hook cannot rename a file, and a toolkit may have a library under its full version only.
    Libraries for the top of the bundle are linked too, or the analysis would add their neighbours
    in the wheel.
    """
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    for file in plan.files:
        if gather := file.source.name != file.name or (file.preload and file.path == file.name):
            link_or_copy(file.source, work / file.name)
        yield work / file.name if gather else file.source, file.path


def _stage_links(plan: Plan, work: Path) -> Iterator[tuple[Path, str]]:
    """A hook can only name files, but PyInstaller keeps a relative link to a collected file.

    Each link gets a folder of its own, or the analysis would take its neighbours for libraries.
    """
    shutil.rmtree(work, ignore_errors=True)
    sources = {file.path: file.source for file in plan.files}
    stand_ins = {file.path: file.stand_in for file in plan.stand_ins}
    for index, link in enumerate(plan.links):
        staged, target = work / str(index) / link.path, work / str(index) / link.target
        if link.target in stand_ins:
            filesystem.write(target, stand_ins[link.target])
        else:
            filesystem.link(target, sources[link.target])
        filesystem.link(staged, format_link_target(link))
        yield staged, link.path

"""The hook that PyInstaller discovers. It only adds: it cannot remove, and it patches nothing."""

import contextlib
import glob
import logging
import posixpath
import shutil
import sys
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortbundle import settings
from ortbundle.backends.pyinstaller import imports, package_data, private
from ortbundle.backends.pyinstaller.discovery import DISABLE
from ortbundle.backends.pyinstaller.graph import Graph
from ortbundle.backends.pyinstaller.hook_layout import HookLayout
from ortbundle.findings import BadInput, Fault
from ortbundle.install import filesystem
from ortbundle.install.cache import CopyCache
from ortbundle.install.copying import link_or_copy, link_text
from ortbundle.install.licences import check_licences
from ortbundle.install.metadata import check_records, metadata, write_for_freezer
from ortbundle.plan import Plan, make_plan, providers
from ortbundle.runtime.text import listed, megabytes, printable
from ortbundle.sources.environment import Environment

#: In `hooksconfig` when `ortbundle build` is in charge, and adds the files itself later.
MANAGED = "ortbundle.build"
_RUNTIME, _GPU_PACK = "ortbundle.runtime", "ortbundle.gpu_pack.startup"
_logger = logging.getLogger("PyInstaller.ortbundle")


def hook(hook_api: Any) -> None:
    config = hook_api.analysis.hooksconfig
    site_folder = Path(hook_api.__file__).parents[2]
    environment = Environment.of([site_folder, *(Path(entry).absolute() for entry in sys.path)])
    if managed := config.get(MANAGED):
        _add_plug_ins(hook_api, environment, managed["plug_ins"])
        hook_api.add_imports(_RUNTIME, *[_GPU_PACK] * managed["gpu_pack"])
        own, graph = Path(hook_api.__file__).parents[1], hook_api.module_graph
        for package in managed["packages"]:
            hook_api.add_imports(*imports.only_of(Path(package), own, graph.find_node))
        return
    if not environment.has_gpu_provider:
        return
    try:
        folder = private.folder("spec")
        chosen = settings.from_project(folder)
        chosen = chosen.with_hooksconfig(config, "the spec's hooksconfig", folder)
        if chosen.cuda and chosen.gpu_pack:
            _logger.warning("ortbundle: only 'ortbundle build' makes GPU packs; bundling CUDA")
        if chosen.package_data:
            graph = Graph(hook_api.analysis)
            package_data.collect(graph, environment.sources, chosen.skip_package_data)
            for row in (row for row in package_data.added_to(graph) if row.data or row.modules):
                size = megabytes(row.data + row.modules)
                _logger.info("ortbundle: adding %s of data and modules for %s", size, row.name)
        chosen = replace(chosen, gpu_pack=False)
        if providers.chosen(environment, chosen) or (chosen.cuda and environment.has_cuda):
            plan = make_plan(environment, chosen, HookLayout(hook_api, environment.sources))
            _add(hook_api, plan)
            _add_plug_ins(hook_api, environment, [row.module for row in plan.providers])
    except (Fault, BadInput) as error:
        cause = error if isinstance(error, Fault) else f"error: {printable(str(error))}"
        raise SystemExit(
            f"ortbundle's hook stopped the build.\n{cause}\n"
            f"To build without the hook, set the environment variable {DISABLE}=1."
        ) from None


def import_onnxruntime(hook_api: Any) -> None:
    """The hook of a package that looks for ONNX Runtime's files without importing it."""
    if Environment.running().provider:
        hook_api.add_imports("onnxruntime")


def _add_plug_ins(hook_api: Any, environment: Environment, modules: Container[str]) -> None:
    """Add all but their libraries. The runtime imports them, whether or not the app does."""
    for plug_in in (plug_in for plug_in in environment.plug_ins if plug_in.module in modules):
        hook_api.add_imports(plug_in.module)
        data = ((path, place) for place, path in plug_in.rest.items() if path.suffix != ".py")
        hook_api.add_datas([(str(path), posixpath.dirname(place)) for path, place in data])


def _add(hook_api: Any, plan: Plan) -> None:
    work = private.folder("work") / "ortbundle"
    try:
        sources = [*_named_sources(plan, work / "libraries"), *_staged_links(plan, work / "links")]
    except OSError as error:
        message = f"cannot write to {work}: {error.strerror}; choose another --workpath"
        raise BadInput(message) from error
    sources += [(item.source, item.path) for item in plan.kept]
    hook_api.add_binaries([(str(s), posixpath.dirname(path) or ".") for s, path in sources])
    with contextlib.closing(CopyCache(work / "copies.json", work / "staging")) as cache:
        cache.start(plan.files, copy=False)
        hashes = cache.hashes(plan.files)
    described = write_for_freezer(metadata(plan, hashes), work)
    hook_api.add_datas([(str(s), posixpath.dirname(path) or ".") for path, s in described.items()])
    hook_api.add_imports(_RUNTIME)
    for file in plan.files + plan.stand_ins:
        # Loaded through a link at the top, cuDNN would look for its parts in the wrong folder.
        hook_api.add_bindepend_symlink_suppression_pattern(glob.escape(file.path))

    size, cuda = megabytes(sum(file.size for file in plan.files)), plan.target.cuda
    titles = [*[f"CUDA {cuda}"] * bool(cuda), *(row.title for row in plan.providers if row.files)]
    _logger.info("ortbundle: adding %d libraries for %s, %s", len(plan.files), listed(titles), size)
    for finding in plan.judge(*plan.findings, *check_records(plan, hashes), *check_licences(plan)):
        _logger.warning("ortbundle: %s", finding)


def _named_sources(plan: Plan, work: Path) -> Iterator[tuple[Path, str]]:
    """A hook cannot rename a file, and a toolkit may have one under its full version only.

    Those for the top are gathered too, or the analysis would add their neighbours in the wheel.
    """
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True, exist_ok=True)
    for file in plan.files:
        if gather := file.source.name != file.name or (file.preload and file.path == file.name):
            link_or_copy(file.source, work / file.name)
        yield work / file.name if gather else file.source, file.path


def _staged_links(plan: Plan, work: Path) -> Iterator[tuple[Path, str]]:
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
        filesystem.link(staged, link_text(link))
        yield staged, link.path

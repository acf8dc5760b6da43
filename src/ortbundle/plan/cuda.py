"""The CUDA provider's part of a plan: its closure from NVIDIA's wheels, and what that demands."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ortbundle.binary import Binary, read
from ortbundle.catalog import nvidia
from ortbundle.checks.environment import examine
from ortbundle.checks.requirements import check_targets, requirements_of
from ortbundle.closure import Edge
from ortbundle.findings import Fault
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, PlannedFile
from ortbundle.plan.trimming import trim
from ortbundle.plan.vendoring import Vendoring, dependencies_first
from ortbundle.runtime.manifest import Link, Target
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment


def plan_cuda(environment: Environment, settings: Settings, layout: Layout) -> Plan:
    closure, faults = examine(environment, settings)
    if closure is None:
        raise Fault(*faults)
    provider, stack = closure.roots[0], closure.stack
    target = Target(provider.os, provider.machine, stack.cuda, stack.cudnn)
    plan = Plan(target, settings).judged(*faults)
    app = Consumers(layout.app_binaries or {}, environment, settings)
    vendoring = Vendoring(closure, app)
    plan = trim(vendoring.applied_to(plan), vendoring.edges, app, layout.fixed)

    assert environment.runtime is not None
    runtime = read(environment.runtime)
    vendored = {file.name.lower(): file for file in plan.files if file.preload}
    binaries = {name: read(file.source) for name, file in vendored.items()}
    links_cuda = any(need.name.lower() in vendored for need in runtime.needs)
    cudnn = nvidia.cudnn_version(plan.files)
    needs = requirements_of(provider, stack, cudnn, [provider, runtime, *binaries.values()])
    gpus, driver = settings.gpu, settings.min_driver
    return replace(
        plan.judged(*check_targets(needs, gpus, driver, provider.os)),
        load_order=tuple(vendored[name].path for name in dependencies_first(binaries)),
        activate_before=(*["onnxruntime"] * links_cuda, *sorted(vendoring.packages)),
        links=tuple(_full_version_links(vendoring.edges, vendored, binaries)),
        requirements=needs,
    )


def _full_version_links(
    edges: Mapping[str, list[Edge]], vendored: dict[str, PlannedFile], binaries: dict[str, Binary]
) -> Iterator[Link]:
    """Answer for the names that cuDNN tries first, or the end user's own cuDNN would.

    A link beside the library is enough for an importer with an RPATH, which is searched before
    LD_LIBRARY_PATH. A RUNPATH is searched after it, so then a link goes at the top as well: the
    folder that PyInstaller's bootloader puts first on LD_LIBRARY_PATH.
    """
    for name, file in vendored.items():
        importers = [
            binaries[edge.library.lower()]
            for edge in edges.get(name, ())
            if edge.how == "by-name" and edge.library.lower() in binaries
        ]
        beside_wins = importers and all(i.rpath and not i.runpath for i in importers)
        for alias in nvidia.full_version_names(file.name, file.version):
            if alias.lower() not in vendored:
                yield Link(posixpath.join(posixpath.dirname(file.path), alias), file.path)
                if not beside_wins:
                    yield Link(alias, file.path)

"""Plan the CUDA provider: its closure from NVIDIA's wheels, and what that needs of a machine."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ortbundle._app.common.manifest import Link
from ortbundle.catalog import nvidia
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.native.binary import Binary, read
from ortbundle.native.closure import Edge
from ortbundle.plan.checks.environment import check_environment
from ortbundle.plan.checks.ignored_settings import check_loads
from ortbundle.plan.checks.requirements import compute_requirements
from ortbundle.plan.checks.wanted_gpus import WantedGpus, check_wanted_gpus
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, PlannedFile
from ortbundle.plan.trimming import trim
from ortbundle.plan.vendoring import Vendoring, sort_dependencies_first


def plan_cuda(plan: Plan, environment: Environment, layout: Layout, wanted: WantedGpus) -> Plan:
    settings = plan.settings
    closure, findings = check_environment(environment, wanted)
    if closure is None:
        raise Fault(*findings)
    provider, stack = closure.roots[0], closure.stack
    plan = replace(plan, stack=stack).with_findings(*findings)
    app = Consumers(layout.app_binaries or {}, layout.read, environment, settings)
    app.add_roots()
    vendoring = Vendoring(closure, app)
    plan = trim(vendoring.add_to(plan), vendoring.edges, app, layout)
    if layout.app_binaries is not None:
        plan = plan.with_findings(*check_loads(settings, app.used_loads))

    assert environment.runtime is not None
    runtime = read(environment.runtime)
    vendored = {file.name.lower(): file for file in plan.files if file.preload}
    binaries = {name: read(file.source) for name, file in vendored.items()}
    links_cuda = any(need.name.lower() in vendored for need in runtime.needs)
    own_import = ["onnxruntime"] if links_cuda else []
    cudnn = nvidia.find_cudnn_version(plan.files)
    needs = compute_requirements(provider, stack, cudnn, [provider, runtime, *binaries.values()])
    return replace(
        plan.with_findings(*check_wanted_gpus(needs, wanted)),
        load_order=tuple(vendored[name].path for name in sort_dependencies_first(binaries)),
        activate_before=(*own_import, *sorted(vendoring.packages)),
        links=tuple(_link_full_version_names(vendoring.edges, vendored, binaries)),
        requirements=needs,
    )


def _link_full_version_names(
    edges: Mapping[str, list[Edge]], vendored: dict[str, PlannedFile], binaries: dict[str, Binary]
) -> Iterator[Link]:
    """Link the full-version names that cuDNN tries first, or it would find the customer's own.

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

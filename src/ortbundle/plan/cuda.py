"""Plan CUDA for all its users: their libraries, and what those need of a machine."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ortbundle._app.common.manifest import Consumer, Link
from ortbundle.catalog import nvidia, ort
from ortbundle.diagnostics.findings import Fault, Finding, has_errors
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.native.binary import Binary, read
from ortbundle.native.closure import Closure, Edge
from ortbundle.plan.checks import consumers as checks
from ortbundle.plan.checks import repair
from ortbundle.plan.checks.environment import check_environment
from ortbundle.plan.checks.ignored_settings import check_cuda_settings, check_loads
from ortbundle.plan.checks.requirements import Requirements, compute_requirements
from ortbundle.plan.checks.wanted_gpus import WantedGpus, check_wanted_gpus
from ortbundle.plan.consumers import Consumers, CudaUser
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, PlannedFile, Role
from ortbundle.plan.trimming import trim
from ortbundle.plan.vendoring import Vendoring, sort_dependencies_first


def plan_provider(plan: Plan, app: Consumers, layout: Layout, wanted: WantedGpus) -> Plan:
    """Plan ONNX Runtime's CUDA provider, and what the app's other users of CUDA need besides."""
    environment = app.environment
    wanted = replace(wanted, cuda=next((user.stack.cuda for user in app.users), None))
    closure, findings = check_environment(environment, wanted)
    majors = _list_majors(app, closure)
    # The fix for a fault of the environment would install the major that the others cannot use.
    if has_errors(plan.apply_waivers(*findings)):
        plan = plan.with_findings(*_check_majors(majors, app, closure, is_complete=False))
    if closure is None:
        raise Fault(*findings)
    provider, stack = closure.roots[0], closure.stack
    plan = replace(plan, stack=stack).with_findings(*findings)
    vendoring = Vendoring(closure, app)
    plan = trim(_add_files(plan, vendoring, app, majors), vendoring.edges, app, layout)

    assert environment.runtime is not None
    runtime = read(environment.runtime)
    plan, binaries = _add_loading(plan, vendoring, app, layout)
    if any(need.name.lower() in binaries for need in runtime.needs):
        plan = replace(plan, activate_before=("onnxruntime", *plan.activate_before))
    cudnn = nvidia.find_cudnn_version(plan.files)
    needs = compute_requirements(provider, stack, cudnn, [provider, runtime, *binaries.values()])
    plan = replace(plan.with_findings(*check_wanted_gpus(needs, wanted)), requirements=needs)
    return _add_consumers(plan, app.users, binaries, wanted)


def plan_without_provider(
    plan: Plan, app: Consumers, layout: Layout, wanted: WantedGpus, *, required: bool
) -> Plan:
    """Plan CUDA for the app's other users of it, beside an ONNX Runtime that has no CUDA.

    It is not `required` where ONNX Runtime has another provider for the GPU.
    """
    users, vendoring = app.independent_users, Vendoring(None, app)
    titles, majors = [user.row.title for user in users], _list_majors(app, None)
    missing = _install_missing_wheels(app, None)
    if required and missing.install and len(set(majors.values())) == 1:
        lines = (f"{name} is {reason}" for name, (reason, _) in vendoring.absent.items())
        plan = plan.with_findings(checks.report_missing_wheels(titles, lines, missing))
        vendoring.absent.clear()
    plan = _add_files(plan, vendoring, app, majors)
    plan, binaries = _add_loading(plan, vendoring, app, layout)
    plan = _add_consumers(plan, users, binaries, wanted)
    if not binaries:
        return plan
    # These settings choose among the libraries of ONNX Runtime's provider.
    plan = plan.with_findings(*check_cuda_settings(replace(plan.settings, roots=(), loads=())))
    if required and app.environment.runtime:
        plan = plan.with_findings(checks.report_onnxruntime_on_cpu(titles))
    return replace(plan, requirements=_compute_needs(users[0], plan, binaries))


def _list_majors(app: Consumers, provider: Closure | None) -> dict[str, int]:
    """Return the CUDA major of each user by its name, that of ONNX Runtime's provider first."""
    wheel, majors = app.environment.gpu_wheel, {}
    if provider:
        majors[str(wheel or "ONNX Runtime")] = provider.stack.cuda
    elif wheel:
        majors[str(wheel)] = ort.cuda_on_pypi(wheel.version)
    majors |= {
        user.row.title: user.stack.cuda for user in (app.users if majors else app.independent_users)
    }
    return {name: cuda for name, cuda in majors.items() if cuda}


def _check_majors(
    majors: dict[str, int], app: Consumers, provider: Closure | None, *, is_complete: bool
) -> Iterator[Finding]:
    if len(set(majors.values())) > 1:
        missing = _install_missing_wheels(app, provider)
        is_complete = is_complete and not missing.install
        yield checks.report_two_majors(majors, app.environment, missing, is_complete=is_complete)


def _install_missing_wheels(app: Consumers, provider: Closure | None) -> Remedy:
    """Return the remedy for all the libraries that the users of CUDA lack."""
    environment = app.environment
    shipped = {source.name.lower() for _, source in app.find_private_copies()}
    needs = [
        ([r.name for r in user.requests if r.name.lower() not in shipped], user.stack)
        for user in (app.users if environment.has_cuda else app.independent_users)
    ]
    if provider:
        needs.append(([lib.name for lib in provider.libraries if lib.is_lacking], provider.stack))
    return repair.install_libraries(environment, needs)


def _add_files(plan: Plan, vendoring: Vendoring, app: Consumers, majors: dict[str, int]) -> Plan:
    plan = vendoring.add_to(plan)
    if mixed := list(_check_majors(majors, app, None, is_complete=True)):
        # The fix for libraries that are not vendored would install the second major.
        rest = (finding for finding in plan.findings if finding.code != "not-vendored")
        plan = replace(plan, findings=tuple(rest)) if has_errors(mixed) else plan
    return plan.with_findings(*mixed)


def _add_loading(
    plan: Plan, vendoring: Vendoring, app: Consumers, layout: Layout
) -> tuple[Plan, dict[str, Binary]]:
    """Say how the runtime loads the libraries. Return those too, by their names in lower case."""
    if layout.app_binaries is not None:
        plan = plan.with_findings(*check_loads(plan.settings, app.used_loads))
    vendored = {file.name.lower(): file for file in plan.files if file.preload}
    binaries = {name: read(file.source) for name, file in vendored.items()}
    plan = replace(
        plan,
        load_order=tuple(vendored[name].path for name in sort_dependencies_first(binaries)),
        activate_before=tuple(sorted(vendoring.packages)),
        links=tuple(_link_full_version_names(vendoring.edges, vendored, binaries)),
    )
    return plan, binaries


def _add_consumers(
    plan: Plan, users: list[CudaUser], binaries: dict[str, Binary], wanted: WantedGpus
) -> Plan:
    rows: list[Consumer] = []
    for user in users:
        opens = tuple(dict.fromkeys(r.name for r in user.requests if not r.is_linked))
        if plan.role is Role.PACK and not all(name.lower() in binaries for name in opens):
            continue
        needs, row = _compute_needs(user, plan, binaries), user.to_manifest()
        row = row._replace(cuda=user.stack.cuda or 0, opens=opens)
        rows.append(row._replace(oldest_driver=needs.oldest_driver, gpus=needs.gpus))
    plan = plan.with_findings(*checks.check_consumers_serve(rows, wanted))
    return replace(plan, consumers=tuple(rows))


def _compute_needs(user: CudaUser, plan: Plan, binaries: dict[str, Binary]) -> Requirements:
    """A cuDNN that only another user calls does not limit this one's GPUs."""
    cudnn = nvidia.find_cudnn_version(plan.files) if user.stack.cudnn else ""
    own = [b for b in binaries.values() if cudnn or nvidia.find_component(b.path.name) != "cudnn"]
    return compute_requirements(user.binary, user.stack, cudnn, own)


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

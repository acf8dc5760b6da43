"""A build from start to end: resolve, collect, plan, check, write, verify.

`ortbundle build`, `vendor`, `run` and the PyInstaller hook all come through here. They differ only
in their collector.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ortbundle._app.common.pack import Pack
from ortbundle.build.collect.base import App, Collector
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.packs import WrittenPacks
from ortbundle.build.reporter import Reporter
from ortbundle.build.write import filesystem
from ortbundle.build.write.licences import Origin, check_licences, check_origins, describe_origins
from ortbundle.build.write.metadata import check_records, generate_metadata
from ortbundle.build.write.sbom import generate_notices
from ortbundle.bundle import failure
from ortbundle.diagnostics.findings import Findings
from ortbundle.env.environment import Environment
from ortbundle.plan.checks.operators import report_unconfirmed_trimming
from ortbundle.plan.consumers import select_for_packs
from ortbundle.plan.model import Plan
from ortbundle.plan.planner import make_plan
from ortbundle.verify import Verdict, run_smoke, verify


@dataclass
class Output:
    app: App
    #: None for a program that does not use ONNX Runtime.
    plan: Plan | None = None
    #: The packages that ship besides the plan's.
    origins: Sequence[Origin] = ()
    #: The GPU packs as the manifest has them, once they are written.
    packs: tuple[Pack, ...] = ()
    #: None where nothing was verified.
    verdict: Verdict | None = None

    @property
    def plans(self) -> list[Plan]:
        """The plans of the app's GPU packs, and its own."""
        if self.plan is None:
            return []
        return [*self.app.packs.plans, self.plan] if self.app.packs else [self.plan]


def build(
    collector: Collector, reporter: Reporter, *, write: bool = True, prove: bool = True
) -> list[Output]:
    """Build each app that `collector` finds. Without `write`, stop after the checks."""
    # Resolve: a fault of the environment stops the build before its slow part.
    early_plans = EarlyPlans(collector.environment, reporter, collector.guess_packages())
    for settings in collector.known_settings():
        early_plans.preview(settings)

    outputs = []

    def build_app(app: App) -> None:
        output = _plan(app, collector.environment)
        _check(output, reporter, will_verify=write and prove and app.request is not None)
        if write:
            _write(output, reporter)
        outputs.append(output)

    # Collect. This is a callback because a spec expects each output to exist before it goes on.
    collector.collect(early_plans, build_app)

    for output in outputs if write else ():
        _verify(output, reporter, prove=prove)
        _record_failure(output)
    return outputs


def _plan(app: App, environment: Environment) -> Output:
    if app.layout and not app.has_onnxruntime:
        environment = environment.without_onnxruntime()
    plan = make_plan(environment, app.settings, app.layout, app.role) if app.layout else None
    if plan and app.layout and app.packs:
        binaries = select_for_packs(app.layout.app_binaries or {}, plan)
        app = replace(app, packs=app.packs.for_app(binaries, environment))
    sources = [*app.origins, *app.writer.find_origins(plan, environment.sources)]
    return Output(app, plan, describe_origins(sources))


def _check(output: Output, reporter: Reporter, *, will_verify: bool) -> None:
    settings = output.app.settings
    notes = check_origins(output.origins, output.plan, settings.project)
    reporter.report(*Findings(settings.waive, *notes))
    if (plan := output.plan) is None:
        return
    packs = output.app.packs
    findings = plan.apply_waivers(*(packs.findings if packs else ()), *plan.findings)
    if output.app.writer.redistributes:
        for each in output.plans:
            findings.add(*check_licences(each))
    findings.stop_at_errors(*output.app.writer.check(plan))
    # Only `verify` can tell whether the trimming is confirmed, so leave that finding to it.
    repeated = report_unconfirmed_trimming().code if will_verify else None
    reporter.report(*(finding for finding in findings if finding.code != repeated))


def _write(output: Output, reporter: Reporter) -> None:
    app, plan, packs = output.app, output.plan, output.app.packs
    complete = bool(output.origins) and app.writer.sees_every_file
    if plan is None:
        app.writer.write(None, generate_notices(output.origins, None, complete=complete), ())
        return

    hashes = app.writer.stage(plan, packs.files if packs else ())
    for each in output.plans:
        reporter.report(*plan.apply_waivers(*check_records(each, hashes)))

    name = app.name or app.path.name
    written = packs.describe(app.settings, name, hashes) if packs else WrittenPacks()
    generated = generate_metadata(
        plan,
        hashes,
        app.imports,
        written.packs,
        written.data_folder,
        app.programs,
        app.product,
        wanted_libraries=app.wanted_libraries,
        origins=output.origins,
        complete=complete,
    )
    app.writer.write(plan, generated | written.in_the_app, written.folders)
    output.packs = written.packs


def _verify(output: Output, reporter: Reporter, *, prove: bool) -> None:
    app, request = output.app, output.app.request
    check_levels = prove and output.plan is not None
    if request is None or not (check_levels or request.smoke):
        return
    if not app.path.exists():
        reporter.progress(f"the spec has moved {app.path}; run 'ortbundle verify' where it is now")
        return

    with app.writer.while_verifying():
        if check_levels:
            output.verdict = verify(request, reporter.progress)
        else:
            output.verdict = Verdict(Findings(app.settings.waive), stopped="")
            run_smoke(request, output.verdict, reporter.progress)
    reporter.report(*output.verdict.findings)


def _record_failure(output: Output) -> None:
    """An app that has failed its checks stays, so that the author can look into it."""
    top, findings = output.app.path, output.verdict.findings if output.verdict else ()
    codes = sorted({finding.code for finding in findings if finding.severity == "error"})
    if codes and (record := failure.format_record(top, codes)):
        filesystem.write(failure.get_record_path(top), record)
    else:
        filesystem.try_remove(failure.get_record_path(top))

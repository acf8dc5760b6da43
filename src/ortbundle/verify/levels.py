"""Prove a bundle level by level (closure, load, compute), and say where and why that stopped."""

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ortbundle._app.common.manifest import PROBE, Consumer, Provider
from ortbundle._app.common.pack import Pack
from ortbundle.bundle import gpu_packs, integrity
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import nvidia, providers
from ortbundle.diagnostics.findings import Finding, Findings, diagnose, format_remedies, has_errors
from ortbundle.diagnostics.remedies import Installer
from ortbundle.env.index import Sources
from ortbundle.env.target import Target, find_python_version
from ortbundle.env.uv_project import UvProject
from ortbundle.native.closure import Closure
from ortbundle.plan.checks.consumers import check_consumers_serve
from ortbundle.plan.checks.gpu_packs import check_packs_serve
from ortbundle.plan.checks.models import check_models
from ortbundle.plan.checks.operators import report_unconfirmed_trimming
from ortbundle.plan.checks.portability import check_portability
from ortbundle.plan.checks.providers import check_providers_serve
from ortbundle.plan.checks.requirements import (
    Requirements,
    compute_glibc_requirement,
    compute_requirements,
)
from ortbundle.plan.checks.wanted_gpus import WantedGpus, check_wanted_gpus
from ortbundle.verify import dependencies, models, smoke
from ortbundle.verify.imports import check_imports
from ortbundle.verify.probe import Probe, check_compute, check_user_models, why_not_computed
from ortbundle.verify.smoke import Outcome, Smoke
from ortbundle.verify.tracebacks import UNKNOWN_SOURCE, BuiltFrom

LEVELS = ("none", "closure", "load", "compute")
_HAS_ERRORS = "the bundle has errors"


@dataclass(frozen=True)
class Request:
    path: Path
    #: What the end user is expected to have on the library search path.
    folders: tuple[Path, ...] = ()
    models: tuple[Path, ...] = ()
    gpus: tuple[str, ...] = ()
    min_driver: str = ""
    waive: tuple[str, ...] = ()
    #: For the probe and for the smoke test, in seconds.
    timeout: float = 300
    #: After a build: the spec's folder, and the model files that the app's code mentions.
    project: Path | None = None
    named_models: tuple[str, ...] = ()
    #: For each of `models`, the result of `models.parse_inputs`.
    given: tuple[dict[str, Any], ...] = ()
    smoke: Smoke | None = None
    built_from: BuiltFrom = UNKNOWN_SOURCE


@dataclass
class Verdict:
    findings: Findings
    level: str = "none"
    #: Why the next level was not reached.
    stopped: str = _HAS_ERRORS
    #: The system that the bundle is for.
    target: Target = field(default_factory=Target.of_host)
    requirements: Requirements | None = None
    providers: tuple[Provider, ...] = ()
    consumers: tuple[Consumer, ...] = ()
    #: The app's GPU packs, and the level that each reached. None if its files were not found.
    packs: dict[Pack, str | None] = field(default_factory=dict)
    #: None where the app's own code was not run.
    smoke: Outcome | None = None


def verify(request: Request, progress: Callable[[str], None]) -> Verdict:
    models.require_readable(request.models)
    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        progress(f"verifying the files and the closure of {request.path}")
        bundle = Bundle.open(request.path, "verify", scratch / "unpacked")
        waived = (*request.waive, *bundle.manifest.waived)
        verdict = _prove(request, bundle, Findings(waived), scratch, progress)
        if bundle.packs:
            _prove_packs(request, bundle, verdict, scratch, progress)
        if not has_errors(verdict.findings):
            failures = check_imports(
                bundle, request.folders, request.timeout, progress, request.built_from
            )
            verdict.findings.add(*failures)
    run_smoke(request, verdict, progress)
    return verdict


def run_smoke(request: Request, verdict: Verdict, progress: Callable[[str], None]) -> None:
    """Add the smoke test to `verdict`, if one is asked for. It does not change the level."""
    if request.smoke:
        verdict.smoke, found = smoke.run(
            request.smoke,
            request.path,
            request.folders,
            request.timeout,
            progress,
            request.built_from,
        )
        verdict.findings.add(*found)


def _find_target(bundle: Bundle) -> Target:
    if not bundle.runtimes:
        return Target.of_host()
    runtime = bundle.runtimes[0]
    python = find_python_version(runtime, (binary.path.name for binary in bundle.binaries))
    return Target.of_runtime(runtime, python)


def _parse_wanted_gpus(request: Request, target: Target) -> WantedGpus:
    return WantedGpus.parse(target, request.gpus, request.min_driver)


def _prove(
    request: Request,
    bundle: Bundle,
    findings: Findings,
    scratch: Path,
    progress: Callable[[str], None],
) -> Verdict:
    verdict = Verdict(findings, target=_find_target(bundle))
    closure = _prove_closure(request, bundle, verdict)
    if verdict.stopped == _HAS_ERRORS and closure is None and not has_errors(findings):
        verdict.stopped = "it lacks ONNX Runtime or its provider, which was waived"
    if closure and (program := _find_program_to_probe(bundle, closure, verdict)):
        progress(f"running the probe in {program.name}")
        probe = Probe(bundle, closure, request.folders, scratch)
        _prove_load_and_compute(request, probe, program, verdict)
    all_ran = all(finding.code != "model-not-run" for finding in verdict.findings)
    confirmed = verdict.level == "compute" and request.models and all_ran
    if any(entry.trimmed for entry in bundle.manifest.left_out) and not confirmed:
        verdict.findings.add(report_unconfirmed_trimming())
    return verdict


def _prove_packs(
    request: Request, app: Bundle, verdict: Verdict, scratch: Path, progress: Callable[[str], None]
) -> None:
    """Verify the app with each of its GPU packs, and add the results to `verdict`.

    The app reaches the compute level if it does so with one pack and loads with all the others.
    """
    findings, results = verdict.findings, [replace(verdict)]
    findings.add(*check_packs_serve(app.packs, _parse_wanted_gpus(request, verdict.target)))
    for_each = replace(request, gpus=(), min_driver="", project=None)
    verdict.packs = dict.fromkeys(app.packs)
    for pack in () if has_errors(findings) else app.packs:
        if (folder := gpu_packs.find_folder(pack, app)) is None:
            absent = f"the GPU pack {pack.id} is neither installed nor where the build left it"
            results.append(Verdict(findings, "closure", absent))
            continue
        progress(f"verifying it with the GPU pack {pack.id}")
        bundle = gpu_packs.PackBundle(folder, app)
        # The libraries are checked later, against the pack's own manifest, which is checked here.
        libraries = {file.path for file in bundle.manifest.files}
        rest = (member for member in pack.members if member.path not in libraries)
        found = Findings(findings.waived, *gpu_packs.check_members(rest, folder))
        (own := scratch / pack.id).mkdir()
        result = Verdict(found) if found else _prove(for_each, bundle, found, own, progress)
        findings.add(*(replace(f, message=f"with {pack.id}: {f.message}") for f in found))
        verdict.packs[pack] = result.level
        if verdict.requirements:
            verdict.requirements = verdict.requirements.with_binaries(bundle.binaries)
        results.append(result)
    results.sort(key=lambda result: LEVELS.index(result.level))
    decisive = results[-1] if results[0].level == "load" else results[0]
    verdict.level, verdict.stopped = decisive.level, decisive.stopped


def _prove_closure(request: Request, bundle: Bundle, verdict: Verdict) -> Closure | None:
    """Return the closure if the bundle reaches that level."""
    findings, manifest = verdict.findings, bundle.manifest
    verdict.providers, verdict.consumers = manifest.providers, manifest.consumers
    only_other_providers = bool(manifest.providers) and manifest.target.cuda is None
    without_cuda = only_other_providers or manifest.settings.get("cuda") is False
    if "no-cuda-provider" in findings.waived and not (without_cuda or bundle.provider):
        # The user has accepted the CPU, so the folder is proved as an app for the CPU.
        findings.add(dependencies.report_missing_provider(bundle))
        without_cuda = manifest.target.cuda is None

    damage, faulty = integrity.check_integrity(bundle, "hash")
    if not _report_damage(damage, verdict):
        return None
    findings.add(*dependencies.check_unwanted_libraries(bundle))
    findings.add(*dependencies.check_links_to_onnxruntime(bundle, request.folders, faulty))

    root = next(iter(bundle.runtimes), None) if without_cuda else bundle.provider
    if root is None:
        if without_cuda:
            findings.add(*dependencies.check_can_start(bundle))
        elif not any(providers.find_by_file(path.rpartition("/")[2], "toolkit") for path in faulty):
            findings.add(dependencies.report_missing_provider(bundle))
        return None

    closure = dependencies.walk_bundle(bundle, root, request.folders)
    source = request.built_from.kind
    findings.add(
        *dependencies.check_closure(bundle, closure, faulty, findings.waived),
        *dependencies.check_can_start(bundle),
        *check_portability(bundle.contents, bundle.binaries),
        *check_models(bundle.contents, request.named_models, request.project, source),
        *models.check_left_out_libraries(request.models, manifest),
    )
    if not isinstance(bundle, gpu_packs.PackBundle):
        findings.add(*dependencies.check_rest_of_app(bundle, closure, request.folders, faulty))
    _check_requirements(request, bundle, None if without_cuda else closure, verdict)

    if has_errors(findings):
        return None
    if not dependencies.is_complete(bundle, closure):
        verdict.stopped = "the end user is to supply libraries; verify with --path FOLDER"
        return None
    verdict.level = "closure"
    return closure


def _report_damage(damage: Sequence[Finding], verdict: Verdict) -> bool:
    """Add `damage` to `verdict`, and say whether the other checks still make sense."""
    findings = verdict.findings
    findings.add(*(finding for finding in damage if finding.code == "part-missing"))
    if any(f.code == "part-missing" and f.severity == "error" for f in findings):
        # Stop here, or each file of the missing archive would be reported with a misleading fix.
        return False
    findings.add(*damage)
    if any(finding.code == "packages-changed" for finding in damage):
        verdict.stopped = "the manifest is for other packages"
        return False
    return True


def _check_requirements(
    request: Request, bundle: Bundle, cuda: Closure | None, verdict: Verdict
) -> None:
    """Record what the bundle needs of a machine, and check that against the wanted GPUs.

    `cuda` is the closure of the CUDA provider, or None for a bundle without CUDA.
    """
    manifest, wanted = bundle.manifest, _parse_wanted_gpus(request, verdict.target)
    verdict.findings.add(*check_consumers_serve(manifest.consumers, wanted))
    if cuda is None:
        verdict.requirements = compute_glibc_requirement(bundle.binaries)
        if user := next((row for row in manifest.consumers if row.cuda), None):
            needs = Requirements(user.oldest_driver, user.gpus, "", cuda=user.cuda)
            verdict.requirements = needs.with_binaries(bundle.binaries)
        if not bundle.packs:
            verdict.findings.add(*check_providers_serve(manifest.providers, wanted))
        return
    provider, cudnn = cuda.roots[0], nvidia.find_cudnn_version(manifest.files)
    verdict.requirements = compute_requirements(provider, cuda.stack, cudnn, bundle.binaries)
    # Outside a uv project, the environment that the bundle was built from is not known.
    uv_project = UvProject.detect(Sources.running())
    installer = uv_project or Installer(uv=False, windows=provider.os == "windows")
    unserved = check_wanted_gpus(verdict.requirements, wanted)
    verdict.findings.add(*(format_remedies(finding, installer.commands) for finding in unserved))


def _find_program_to_probe(bundle: Bundle, closure: Closure, verdict: Verdict) -> Path | None:
    provider, fix = closure.roots[0], "verify the app's whole folder, with its program in it"
    if not (bundle.manifest.probe == PROBE and bundle.layout.probe):
        verdict.stopped = "the folder has no probe of ortbundle's, and nothing else is executed"
    elif not (bundle.provider or bundle.manifest.providers):
        verdict.stopped = "it was built by an older ortbundle, whose probe can only load CUDA"
    elif (program := bundle.probe_program()) is None:
        message = "no program here has ortbundle's runtime hook, which loads the libraries"
        verdict.findings.add(diagnose("probe-failed", message, fix))
    elif not os.path.isfile(program):
        message = f"the folder's Python, {bundle.name(program)}, is missing"
        verdict.findings.add(diagnose("probe-failed", message, fix))
    elif not provider.runs_here:
        verdict.stopped = f"loading it needs {provider.os.title()} on {provider.machine}"
    else:
        return program
    return None


def _prove_load_and_compute(request: Request, probe: Probe, exe: Path, verdict: Verdict) -> None:
    run = probe.run(exe, request.models, request.given, request.timeout)
    if failures := list(probe.check_load(run)):
        verdict.findings.add(*failures)
        return
    verdict.level = "load"
    if reason := why_not_computed(run, probe.bundle.manifest.consumers):
        # Without a provider for a GPU, the user's models have run on the CPU.
        ran = (
            check_user_models(run, request.models, request.given) if "compute" in run.answer else ()
        )
        verdict.findings.add(*ran)
        verdict.stopped = reason
        return
    failures = list(check_compute(run, request.models))
    verdict.findings.add(*failures, *check_user_models(run, request.models, request.given))
    if not failures:
        verdict.level, verdict.stopped = "compute", ""

"""Go from one level of proof to the next, and say where and why that ended."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ortbundle.bundle import gpu_packs, integrity
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import nvidia, providers
from ortbundle.checks.gpu_packs import check_packs_serve
from ortbundle.checks.models import check_models
from ortbundle.checks.operators import not_confirmed
from ortbundle.checks.portability import check_portability
from ortbundle.checks.providers import check_providers_serve
from ortbundle.checks.requirements import Requirements, check_targets, requirements_of
from ortbundle.closure import Closure
from ortbundle.findings import Findings, diagnose, has_errors, spelled
from ortbundle.gpu_pack.model import Pack
from ortbundle.remedies import Installer
from ortbundle.runtime.manifest import PROBE, Provider
from ortbundle.sources.index import Sources
from ortbundle.sources.uv_project import UvProject
from ortbundle.verify import dependencies, models, smoke
from ortbundle.verify.probe import Probe, judge_compute, not_compared, why_not_computed
from ortbundle.verify.smoke import Outcome, Smoke

LEVELS = ("none", "closure", "load", "compute")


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
    #: For each of `models`, what `models.given` has returned.
    given: tuple[dict[str, Any], ...] = ()
    smoke: Smoke | None = None


@dataclass
class Verdict:
    findings: Findings
    level: str = "none"
    #: Why the next level was not reached.
    stopped: str = "the bundle has errors"
    requirements: Requirements | None = None
    providers: tuple[Provider, ...] = ()
    #: The app's GPU packs, and the level that each has reached, where its files were at hand.
    packs: dict[Pack, str | None] = field(default_factory=dict)
    #: None where the app's own code was not run.
    smoke: Outcome | None = None


def verify(request: Request, progress: Callable[[str], None]) -> Verdict:
    models.refuse_unreadable(request.models)
    with tempfile.TemporaryDirectory(prefix="ortbundle-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        progress(f"verifying the files and the closure of {request.path}")
        bundle = Bundle.open(request.path, "verify", scratch / "unpacked")
        waived = (*request.waive, *bundle.manifest.waived)
        verdict = _prove(request, bundle, Findings(waived), scratch, progress)
        if bundle.packs:
            _prove_packs(request, bundle, verdict, scratch, progress)
    run_smoke(request, verdict, progress)
    return verdict


def run_smoke(request: Request, verdict: Verdict, progress: Callable[[str], None]) -> None:
    """Add the smoke test to `verdict`, if one is asked for. It does not change the level."""
    if request.smoke:
        where = request.path, request.folders, request.timeout
        verdict.smoke, found = smoke.run(request.smoke, *where, progress)
        verdict.findings.add(*found)


def _prove(
    request: Request,
    bundle: Bundle,
    findings: Findings,
    scratch: Path,
    progress: Callable[[str], None],
) -> Verdict:
    verdict = Verdict(findings)
    closure = _prove_closure(request, bundle, verdict)
    if closure and (program := _program_to_probe(bundle, closure, verdict)):
        progress(f"running the probe in {program.name}")
        probe = Probe(bundle, closure, request.folders, scratch)
        _prove_load_and_compute(request, probe, program, verdict)
    all_ran = all(finding.code != "model-not-run" for finding in verdict.findings)
    confirmed = verdict.level == "compute" and request.models and all_ran
    if any(entry.trimmed for entry in bundle.manifest.left_out) and not confirmed:
        verdict.findings.add(not_confirmed())
    return verdict


def _prove_packs(
    request: Request, app: Bundle, verdict: Verdict, scratch: Path, progress: Callable[[str], None]
) -> None:
    """Add to the verdict on the app alone. It computes if one pack does, and all the rest load."""
    findings, results = verdict.findings, [replace(verdict)]
    targets = request.gpus, request.min_driver, app.manifest.target.os
    findings.add(*check_packs_serve(app.packs, *targets))
    for_each = replace(request, gpus=(), min_driver="", project=None)
    verdict.packs = dict.fromkeys(app.packs)
    for pack in () if has_errors(findings) else app.packs:
        if (folder := gpu_packs.folder_of(pack, app)) is None:
            absent = f"the GPU pack {pack.id} is neither installed nor where the build left it"
            results.append(Verdict(findings, "closure", absent))
            continue
        progress(f"verifying it with the GPU pack {pack.id}")
        bundle = gpu_packs.PackBundle(folder, app)
        # The pack's own manifest is among the rest, and answers for these.
        libraries = {file.path for file in bundle.manifest.files}
        rest = (member for member in pack.members if member.path not in libraries)
        found = Findings(findings.waived, *gpu_packs.check_members(rest, folder))
        (own := scratch / pack.id).mkdir()
        result = Verdict(found) if found else _prove(for_each, bundle, found, own, progress)
        findings.add(*(replace(f, message=f"with {pack.id}: {f.message}") for f in found))
        verdict.packs[pack] = result.level
        results.append(result)
    results.sort(key=lambda result: LEVELS.index(result.level))
    decisive = results[-1] if results[0].level == "load" else results[0]
    verdict.level, verdict.stopped = decisive.level, decisive.stopped


def _prove_closure(request: Request, bundle: Bundle, verdict: Verdict) -> Closure | None:
    findings = verdict.findings
    manifest = bundle.manifest
    verdict.providers = manifest.providers
    listed = manifest.providers and manifest.target.cuda is None
    without_cuda = listed or manifest.settings.get("cuda") is False
    root = next(iter(bundle.runtimes), None) if without_cuda else bundle.provider
    damage, faulty = integrity.check(bundle, "hash")
    findings.add(*(finding for finding in damage if finding.code == "part-missing"))
    if any(f.code == "part-missing" and f.severity == "error" for f in findings):
        # All that the archive holds would be reported as well, with fixes that mislead.
        return None
    findings.add(*damage)
    if any(finding.code == "packages-changed" for finding in damage):
        verdict.stopped = "the manifest is for other packages"
        return None
    findings.add(*dependencies.unwanted(bundle))
    findings.add(*dependencies.lacked_by_app(bundle, request.folders, faulty))
    if root is None:
        if without_cuda:
            findings.add(*dependencies.cannot_start(bundle))
        elif not any(providers.of_file(path.rpartition("/")[2], "toolkit") for path in faulty):
            findings.add(dependencies.no_provider(bundle))
        return None

    closure = dependencies.closure_of(bundle, root, request.folders)
    findings.add(
        *dependencies.judge(bundle, closure, faulty, findings.waived),
        *dependencies.cannot_start(bundle),
        *check_portability(bundle.contents, bundle.binaries),
        *check_models(bundle.contents, request.named_models, request.project),
        *models.refused(request.models, bundle.manifest),
    )
    if without_cuda and not bundle.packs:
        targets = request.gpus, request.min_driver, root.os
        findings.add(*check_providers_serve(manifest.providers, *targets))
    elif not without_cuda:
        cudnn = nvidia.cudnn_version(manifest.files)
        needs = verdict.requirements = requirements_of(root, closure.stack, cudnn, bundle.binaries)
        # Outside a uv project, the environment that the bundle was built from is not known.
        pip = UvProject.managing(Sources.running()) or Installer(
            False, windows=root.os == "windows"
        )
        unserved = check_targets(needs, request.gpus, request.min_driver, root.os)
        findings.add(*(spelled(finding, pip.commands) for finding in unserved))
    if has_errors(findings):
        return None
    if not dependencies.is_whole(bundle, closure):
        verdict.stopped = "the end user is to supply libraries; verify with --path FOLDER"
        return None
    verdict.level = "closure"
    return closure


def _program_to_probe(bundle: Bundle, closure: Closure, verdict: Verdict) -> Path | None:
    provider, fix = closure.roots[0], "verify the app's whole folder, with its program in it"
    if not (bundle.manifest.probe == PROBE and bundle.layout.probe):
        verdict.stopped = "the folder has no probe of ortbundle's, and nothing else is executed"
    elif not (bundle.provider or bundle.manifest.providers):
        verdict.stopped = "its probe is of a release of ortbundle that could only load CUDA"
    elif (program := bundle.probe_program()) is None:
        message = "no program here has ortbundle's runtime hook, which loads the libraries"
        verdict.findings.add(diagnose("probe-failed", message, fix))
    elif not os.path.isfile(program):
        message = f"the folder's Python, {bundle.name(program)}, is missing"
        verdict.findings.add(diagnose("probe-failed", message, fix))
    elif not provider.runs_here:
        verdict.stopped = f"loading it takes {provider.os.title()} on {provider.machine}"
    else:
        return program
    return None


def _prove_load_and_compute(request: Request, probe: Probe, exe: Path, verdict: Verdict) -> None:
    run = probe.run(exe, request.models, request.given, request.timeout)
    if failures := list(probe.judge_load(run)):
        verdict.findings.add(*failures)
        return
    verdict.level = "load"
    if reason := why_not_computed(run):
        # Without a provider for a GPU, the user's models have run on the CPU.
        ran = not_compared(run, request.models, request.given) if "compute" in run.answer else ()
        verdict.findings.add(*ran)
        verdict.stopped = reason
        return
    failures = list(judge_compute(run, request.models))
    verdict.findings.add(*failures, *not_compared(run, request.models, request.given))
    if not failures:
        verdict.level, verdict.stopped = "compute", ""

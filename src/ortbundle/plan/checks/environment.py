"""Check that an environment has all that the CUDA provider needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortbundle.catalog import nvidia, system
from ortbundle.catalog.nvidia import Stack
from ortbundle.catalog.providers import CUDA
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.contents import read_requirements
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource, SourceFile, Wheel
from ortbundle.native.binary import UnreadableBinary, read
from ortbundle.native.closure import Closure, Library, source_closure
from ortbundle.native.closure.model import FAILING
from ortbundle.plan.checks import repair
from ortbundle.plan.checks.dependencies import check_ort_release, find_other_majors
from ortbundle.plan.checks.wanted_gpus import WantedGpus


class EnvironmentCheck(NamedTuple):
    #: Of the CUDA provider. None where there is no provider to read.
    closure: Closure | None
    findings: tuple[Finding, ...]


def check_environment(environment: Environment, gpus: WantedGpus) -> EnvironmentCheck:
    """Check the environment. All errors share one fix, which also serves the wanted GPUs."""
    if not environment.has_cuda:
        return EnvironmentCheck(None, (_report_no_provider(environment, gpus),))
    release = str(environment.gpu_wheel or "onnxruntime")
    try:
        closure = _walk_provider(environment)
    except UnreadableBinary as error:
        message, fix = f"{release} is damaged", repair.install_gpu_wheel(environment, gpus)
        return EnvironmentCheck(None, (diagnose("wheel-damaged", message, fix, [str(error)]),))
    if old := tuple(check_ort_release(closure, release, repair.upgrade_release(environment, gpus))):
        return EnvironmentCheck(None, old)
    return EnvironmentCheck(closure, tuple(_check_wheels(environment, gpus, closure, release)))


def _walk_provider(environment: Environment) -> Closure:
    provider = environment.provider
    if provider is None or environment.runtime is None:
        # Uninstalling the CPU wheel takes the shared files of the GPU wheel with it.
        wheel = environment.gpu_wheel
        place = environment.runtime_folder or environment.package
        place = place or (wheel.root / "onnxruntime" if wheel else None)
        assert place is not None
        raise UnreadableBinary(place, "its Python module or its CUDA provider is gone")
    read(environment.runtime)
    return source_closure([read(provider)], environment.sources)


def _report_no_provider(environment: Environment, gpus: WantedGpus) -> Finding:
    if environment.package is None:
        message = f"ONNX Runtime is not installed in {environment.title}"
    else:
        flavour = " and ".join(map(str, environment.onnxruntime_wheels)) or environment.package
        message = f"{flavour} has no CUDA provider, so the app would run on the CPU"
    details = [f"{CUDA.distribution} is the wheel with the provider; to do without, use --no-cuda"]
    if hidden := environment.sources.wheel(CUDA.distribution):
        details.append(f"{hidden} is in {hidden.root}, but comes later on the module search path")
    fix = repair.install_gpu_wheel(environment, gpus)
    return diagnose("no-cuda-provider", message, fix, details)


def _check_wheels(
    environment: Environment, gpus: WantedGpus, closure: Closure, release: str
) -> Iterator[Finding]:
    stack, sources = closure.stack, environment.sources
    causes, broken = _explain_missing(closure, sources)
    fix = repair.repair_in_place(environment, gpus, closure, broken)
    if len(environment.onnxruntime_wheels) > 1:
        why = "they write the same folder, and the last one installed wins file by file"
        details = [why, *_describe_dependents(environment)]
        yield diagnose(
            "mixed-onnxruntime", _describe_overlap(environment.onnxruntime_wheels), fix, details
        )

    cudnn = repair.list_cudnn_wheels(sources)
    right = next((wheel for wheel in cudnn if wheel.cuda == stack.cuda), None)
    if right and any(wheel.root == right.root for wheel in cudnn if wheel.cuda != stack.cuda):
        intact = all(file.matches_record() for file in right.libraries)
        state = "are still those of" if intact else "are no longer those of"
        details = [
            f"{release} needs cuDNN for CUDA {stack.cuda}",
            f"the files in nvidia/cudnn {state} {right.name}",
        ]
        yield diagnose(
            "cudnn-conflict",
            _describe_overlap(cudnn),
            fix,
            details,
            severity="warning" if intact else None,
        )

    others = [major for major in repair.list_installed_cuda(sources) if major != stack.cuda]
    obtainable = repair.filter_installable_majors(others, environment.target)
    damaged = ", ".join(sorted(set(map(str, broken))))
    messages = {
        "wrong-cuda-major": f"{release} needs CUDA {stack.cuda}, "
        f"but the installed wheels are CUDA {' and '.join(map(str, others))}",
        "wrong-cudnn-major": f"{release} needs cuDNN {stack.cudnn}, but another major is installed",
        "wheels-missing": f"{release} needs NVIDIA wheels that are not installed",
        "wheel-damaged": f"files of {damaged} are gone or damaged",
        "no-wheel-known": f"{release} needs a library that no known wheel has",
    }
    for code, lines in causes.items():
        alternative: Remedy | str = ""
        if code == "wrong-cuda-major" and gpus.is_empty and obtainable and not gpus.cuda:
            alternative = repair.switch_release(environment, obtainable[-1])
        own = "name its folder with --from DIR" if code == "no-wheel-known" else fix
        yield diagnose(code, messages[code], own, lines, alternative)

    if numpy := repair.find_incompatible_numpy(environment):
        message = f"{release} was built for NumPy 1, and fails to import with {numpy}"
        yield diagnose("numpy-too-new", message, fix)


def _describe_overlap(wheels: Iterable[Wheel]) -> str:
    return f"{' and '.join(map(str, wheels))} are installed over each other"


def _describe_dependents(environment: Environment) -> Iterator[str]:
    """Name the packages that require the CPU wheel, as installing them would bring it back."""
    others = {wheel.name for wheel in environment.onnxruntime_wheels} - {CUDA.distribution}
    for wheel in environment.sources.wheels:
        required = {entry.name for entry in read_requirements(wheel, target=environment.target)}
        for name in sorted(others & required):
            yield (
                f"{wheel.name} requires {name} by name, though {CUDA.distribution} has the same "
                "module; installing or upgrading it brings the clash back"
            )


def _explain_missing(
    closure: Closure, sources: Sources
) -> tuple[dict[str, list[str]], list[LibrarySource]]:
    """Return a line for each absent library under its finding's code, and what to reinstall."""
    causes, broken = defaultdict(list), []
    for library in closure.libraries:
        if library.status in FAILING and not system.is_msvc_runtime(library.name):
            edge, listed = library.needed_by[0], sources.listing(library.name, closure.stack.cuda)
            link = f"{edge.library} {'loads' if edge.how == 'by-name' else 'links'} {library.name}"
            if isinstance(file := library.source_file or next(iter(listed), None), SourceFile):
                gone = f"{file.source.name} lists it, but it is gone"
                cause = library.problem if library.source_file else gone
                causes["wheel-damaged"].append(f"{link}; {cause}")
                broken.append(file.source)
            elif library.required:
                code, cause = _explain_not_installed(library, closure.stack)
                causes[code].append(f"{link}; {cause}")
    return causes, broken


def _explain_not_installed(library: Library, stack: Stack) -> tuple[str, str]:
    if library.name.lower() == nvidia.ZLIB_FOR_CUDNN:
        return "no-wheel-known", "conda-forge's libzlib-wapi has it; cuDNN 8.9.5 does without"
    if (requirement := nvidia.find_requirement(library.name, stack)) is None:
        return "no-wheel-known", "it is not part of the system or the driver either"
    for code, file in find_other_majors(library, stack.cuda):
        source = file.source.name if code == "wrong-cuda-major" else file.source
        return code, f"{source} has {file.name}"
    return "wheels-missing", f"it comes with {requirement.partition('==')[0]}"

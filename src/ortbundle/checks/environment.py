"""Is this environment fit to build a CUDA app from?"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortbundle.binary import UnreadableBinary, read
from ortbundle.catalog import nvidia, system
from ortbundle.catalog.nvidia import Stack
from ortbundle.catalog.providers import CUDA
from ortbundle.checks import repair
from ortbundle.checks.dependencies import other_majors, too_old
from ortbundle.closure import Closure, Library, source_closure
from ortbundle.closure.model import FAILING
from ortbundle.findings import Finding, diagnose
from ortbundle.remedies import Remedy
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment
from ortbundle.sources.index import Sources
from ortbundle.sources.requirements import required_by
from ortbundle.sources.source import LibrarySource, Wheel


class Examination(NamedTuple):
    #: Of the CUDA provider. None where there is no provider to read.
    closure: Closure | None
    findings: tuple[Finding, ...]


def examine(environment: Environment, settings: Settings) -> Examination:
    """Every error's fix is the same command, which cures them all and serves the chosen GPUs."""
    if not environment.has_cuda:
        return Examination(None, (_no_provider(environment, settings),))
    release = str(environment.gpu_wheel or "onnxruntime")
    try:
        closure = _closure(environment)
    except UnreadableBinary as error:
        message, fix = f"{release} is damaged", repair.putting_in_gpu_wheel(environment, settings)
        return Examination(None, (diagnose("wheel-damaged", message, fix, [str(error)]),))
    if old := tuple(too_old(closure, release, repair.upgrading(environment, settings))):
        return Examination(None, old)
    return Examination(closure, tuple(_faults(environment, settings, closure, release)))


def _closure(environment: Environment) -> Closure:
    provider = environment.provider
    if provider is None or environment.runtime is None:
        # Uninstalling the CPU wheel takes the shared files of the GPU wheel with it.
        wheel = environment.gpu_wheel
        place = environment.home or environment.package
        place = place or (wheel.root / "onnxruntime" if wheel else None)
        assert place is not None
        raise UnreadableBinary(place, "its Python module or its CUDA provider is gone")
    read(environment.runtime)
    return source_closure([read(provider)], environment.sources)


def _no_provider(environment: Environment, settings: Settings) -> Finding:
    if environment.package is None:
        message = "ONNX Runtime is not installed in the environment that runs ortbundle"
    else:
        flavour = " and ".join(map(str, environment.flavours)) or environment.package
        message = f"{flavour} has no CUDA provider, so the app would run on the CPU"
    details = [f"{CUDA.distribution} is the wheel with the provider; to do without, use --no-cuda"]
    if hidden := environment.sources.wheel(CUDA.distribution):
        details.append(f"{hidden} is in {hidden.root}, but comes later on the module search path")
    fix = repair.putting_in_gpu_wheel(environment, settings)
    return diagnose("no-cuda-provider", message, fix, details)


def _faults(
    environment: Environment, settings: Settings, closure: Closure, release: str
) -> Iterator[Finding]:
    stack, sources = closure.stack, environment.sources
    causes, spoiled = _absences(closure, sources)
    fix = repair.keeping_release(environment, settings, closure, spoiled)
    if len(environment.flavours) > 1:
        why = "they write the same folder, and the last one installed wins file by file"
        details = [why, *_who_brings_it_back(environment)]
        yield diagnose("mixed-onnxruntime", _overlap(environment.flavours), fix, details)

    cudnn = repair.cudnn_wheels(sources)
    right = next((wheel for wheel in cudnn if wheel.cuda == stack.cuda), None)
    if right and any(wheel.root == right.root for wheel in cudnn if wheel.cuda != stack.cuda):
        intact = all(file.matches_record() for file in right.libraries)
        state = "are still those of" if intact else "are no longer those of"
        details = [
            f"{release} needs cuDNN for CUDA {stack.cuda}",
            f"the files in nvidia/cudnn {state} {right.name}",
        ]
        yield diagnose(
            "cudnn-conflict", _overlap(cudnn), fix, details, severity="warning" if intact else None
        )

    others = [major for major in repair.installed_cuda(sources) if major != stack.cuda]
    damaged = ", ".join(sorted(set(map(str, spoiled))))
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
        free = not (settings.gpu or settings.min_driver)
        if code == "wrong-cuda-major" and free and (majors := repair.obtainable(others)):
            windows = closure.roots[0].os == "windows"
            alternative = repair.changing_release(environment, majors[-1], windows)
        own = "name its folder with --from DIR" if code == "no-wheel-known" else fix
        yield diagnose(code, messages[code], own, lines, alternative)

    if numpy := repair.numpy_too_new(environment):
        message = f"{release} was built for NumPy 1, and fails to import with {numpy}"
        yield diagnose("numpy-too-new", message, fix)


def _overlap(wheels: Iterable[Wheel]) -> str:
    return f"{' and '.join(map(str, wheels))} are installed over each other"


def _who_brings_it_back(environment: Environment) -> Iterator[str]:
    """Name the packages whose requirement the cure leaves unmet, as installers will complain."""
    others = {wheel.name for wheel in environment.flavours} - {CUDA.distribution}
    for wheel in environment.sources.wheels:
        for name in sorted(others & {entry.name for entry in required_by(wheel)}):
            yield (
                f"{wheel.name} requires {name} by name, though {CUDA.distribution} has the same "
                "module; installing or upgrading it brings the clash back"
            )


def _absences(
    closure: Closure, sources: Sources
) -> tuple[dict[str, list[str]], list[LibrarySource]]:
    """Return a line for each absent library under its finding's code, and what to reinstall."""
    causes, spoiled = defaultdict(list), []
    for library in closure.libraries:
        if library.status in FAILING and not system.is_msvc_runtime(library.name):
            edge, listed = library.needed_by[0], sources.listing(library.name, closure.stack.cuda)
            link = f"{edge.library} {'loads' if edge.how == 'by-name' else 'links'} {library.name}"
            if file := library.source_file or next(iter(listed), None):
                gone = f"{file.source.name} lists it, but it is gone"
                cause = library.problem if library.source_file else gone
                causes["wheel-damaged"].append(f"{link}; {cause}")
                spoiled.append(file.source)
            elif library.required:
                code, cause = _why_not_installed(library, closure.stack)
                causes[code].append(f"{link}; {cause}")
    return causes, spoiled


def _why_not_installed(library: Library, stack: Stack) -> tuple[str, str]:
    if library.name.lower() == nvidia.ZLIB_FOR_CUDNN:
        return "no-wheel-known", "conda-forge's libzlib-wapi has it; cuDNN 8.9.5 does without"
    if (requirement := nvidia.requirement(library.name, stack)) is None:
        return "no-wheel-known", "it is not part of the system or the driver either"
    for code, file in other_majors(library, stack.cuda):
        source = file.source.name if code == "wrong-cuda-major" else file.source
        return code, f"{source} has {file.name}"
    return "wheels-missing", f"it comes with {requirement.partition('==')[0]}"

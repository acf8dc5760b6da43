"""Work out what to uninstall and install so that one step cures all of an environment's faults."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement

from ortbundle.catalog import nvidia, ort
from ortbundle.catalog.gpus import RELEASES
from ortbundle.catalog.nvidia import Stack
from ortbundle.catalog.providers import CUDA
from ortbundle.checks.requirements import releases_for
from ortbundle.closure import Closure
from ortbundle.remedies import Remedy
from ortbundle.runtime.text import dotted
from ortbundle.settings import Settings
from ortbundle.sources.environment import Environment
from ortbundle.sources.index import Sources
from ortbundle.sources.source import LibrarySource, Wheel


def keeping_release(
    environment: Environment, settings: Settings, closure: Closure, spoiled: Iterable[LibrarySource]
) -> Remedy:
    """Cure the environment and stay on the installed release of ONNX Runtime.

    `spoiled` are wheels whose files are damaged or overwritten. They are uninstalled first, as an
    installer does nothing for a wheel that it believes to be there.
    """
    stack = closure.stack
    installed = environment.sources.wheels
    spoiled = {*(wheel for wheel in spoiled if wheel in installed), *_clashing(environment, stack)}
    if len(environment.flavours) > 1:
        spoiled |= set(environment.flavours)
    wanted = [library.name for library in closure.libraries if library.is_lacking]
    install = {
        wheel.name: f"{wheel.name}=={wheel.version}"
        for wheel in sorted(spoiled, key=str)
        if wheel == environment.gpu_wheel or (wheel.cuda is not None and wheel.cuda == stack.cuda)
    }
    for requirement in _requirements(wanted, stack, environment.sources):
        name = requirement.partition("==")[0]
        install[name] = requirement
        # No edge led to this one, as what loads it is gone too.
        spoiled |= {w for w in installed if w.name == name and _has_lost_files(w)}
    if numpy_too_new(environment):
        install["numpy"] = "numpy<2"
    cure = Remedy(tuple(sorted(wheel.name for wheel in spoiled)), tuple(install.values()))
    gpu = environment.gpu_wheel
    return _serving(cure, environment, settings, stack.cuda, gpu.version) if gpu else cure


def putting_in_gpu_wheel(environment: Environment, settings: Settings) -> Remedy:
    """Cure an environment with no provider to read, staying as near to its release as can be."""
    gpu = environment.gpu_wheel
    wheel = gpu or next(iter(environment.flavours), None)
    if wheel is None or ort.release_of(wheel.version) < ort.OLDEST:
        return upgrading(environment, settings)
    # Not every patch release of the CPU wheel has a GPU one.
    near = f"{CUDA.distribution}=={dotted(ort.release_of(wheel.version))}.*"
    wanted, cuda = f"{gpu.name}=={gpu.version}" if gpu else near, ort.cuda_on_pypi(wheel.version)
    cure = changing_release(environment, cuda, environment.for_windows, wanted)
    return _serving(cure, environment, settings, cuda, wheel.version)


def upgrading(environment: Environment, settings: Settings) -> Remedy:
    """Put in a current release, for the CUDA of the installed wheels if there is one."""
    cuda = max([12, *obtainable(installed_cuda(environment.sources))])
    cure = changing_release(environment, cuda, environment.for_windows)
    return _serving(cure, environment, settings, cuda, "")


def _serving(
    cure: Remedy, environment: Environment, settings: Settings, cuda: int | None, version: str
) -> Remedy:
    """Amend a cure that leads to this release, so that the result serves the chosen targets."""
    if not (settings.gpu or settings.min_driver):
        return cure
    windows = environment.for_windows
    serving = releases_for(settings.gpu, settings.min_driver, "windows" if windows else "linux")
    # The table has only the last releases of their kinds. With no version, it is the newest.
    own = ort.release_of(version) or (sys.maxsize,)
    known = [release for release in RELEASES if release.cuda == cuda]
    like = [release for release in known if ort.release_of(release.version) >= own] or known[:1]
    pins = next((pins for release, pins in serving if release in like[-1:]), None)
    if pins is None and serving:
        release, pins = serving[0]
        wanted = f"{CUDA.distribution}=={release.version}"
        cure = changing_release(environment, release.cuda, windows, wanted)
    # After ONNX Runtime's own come those that hold cuDNN or NumPy back.
    install = {Requirement(text).name: text for text in (*cure.install, *(pins or ())[1:])}
    return replace(cure, install=tuple(install.values()))


def obtainable(majors: Iterable[int]) -> list[int]:
    """Return the CUDA majors for which PyPI has a release that this Python can install."""
    absent = {13} if sys.version_info < (3, 11) else {11} if sys.version_info >= (3, 13) else set()
    return [cuda for cuda in majors if cuda in ort.RELEASES_FOR_CUDA and cuda not in absent]


def changing_release(
    environment: Environment, cuda: int, windows: bool, wanted: str = ""
) -> Remedy:
    """Put in `wanted`, or else any release of onnxruntime-gpu for this CUDA major.

    The nvidia wheels are named, since old releases have no extras and 1.27.0's do not resolve.
    """
    uninstall = [wheel.name for wheel in environment.flavours]
    stack = Stack(cuda, 8 if cuda == 11 else 9)
    stems = ("cudart", "cublas", "cudnn", "cufft", *(() if windows else ("curand",)))
    names = [nvidia.file_name(stem, stack, windows=windows) or "" for stem in stems]
    clashing = _clashing(environment, stack)
    install = [
        wanted or CUDA.distribution + ort.RELEASES_FOR_CUDA[cuda],
        *(f"{wheel.name}=={wheel.version}" for wheel in clashing if wheel.cuda == cuda),
        *_requirements(names, stack, environment.sources),
    ]
    return Remedy((*uninstall, *(wheel.name for wheel in clashing)), tuple(install))


def numpy_too_new(environment: Environment) -> Wheel | None:
    """Return the NumPy that keeps `import onnxruntime` from working, if that is so."""
    numpy, gpu = environment.sources.wheel("numpy"), environment.gpu_wheel
    old = environment.package and gpu and ort.release_of(gpu.version) < ort.FIRST_FOR_NUMPY_2
    return numpy if old and numpy and ort.release_of(numpy.version) >= (2,) else None


def _has_lost_files(wheel: Wheel) -> bool:
    return not all(file.path.exists() for file in wheel.libraries)


def installed_cuda(sources: Sources) -> list[int]:
    """Return the CUDA majors of the installed nvidia wheels."""
    return sorted({file.source.cuda for file in sources.vendor_files if file.source.cuda})


def cudnn_wheels(sources: Sources) -> list[Wheel]:
    return [wheel for wheel in sources.wheels if wheel.name.startswith("nvidia-cudnn-cu")]


def _clashing(environment: Environment, stack: Stack) -> list[Wheel]:
    """All cuDNN wheels write the same files, so removing a wrong one breaks the right one too."""
    cudnn = cudnn_wheels(environment.sources)
    return cudnn if any(wheel.cuda != stack.cuda for wheel in cudnn) else []


def _requirements(names: list[str], stack: Stack, sources: Sources) -> list[str]:
    """Return the wheels of the absent ones among `names` and among all that those would load."""
    reached = list(names)
    for name in reached:
        loads = (edge.name for edge in nvidia.loaded_by_name(name, stack) if edge.required)
        reached += [target for target in loads if target not in reached]
    absent = (name for name in reached if sources.find(name, stack.cuda) is None)
    return sorted({wheel for name in absent if (wheel := nvidia.requirement(name, stack))})

"""Work out one remedy that fixes all of an environment's errors at once."""

import sys
from collections.abc import Iterable
from dataclasses import replace

from packaging.requirements import Requirement

from ortbundle._app.common.text import format_version
from ortbundle.catalog import nvidia, ort
from ortbundle.catalog.gpus import RELEASES
from ortbundle.catalog.nvidia import Stack
from ortbundle.catalog.providers import CUDA
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import LibrarySource, Wheel
from ortbundle.env.target import Target
from ortbundle.native.closure import Closure
from ortbundle.plan.checks.wanted_gpus import WantedGpus, find_installable_releases


def repair_in_place(
    environment: Environment, gpus: WantedGpus, closure: Closure, broken: Iterable[LibrarySource]
) -> Remedy:
    """Repair the environment and stay on the installed release of ONNX Runtime.

    `broken` are wheels whose files are damaged or overwritten. They are uninstalled first, as an
    installer does nothing for a wheel that it believes to be there.
    """
    stack = closure.stack
    installed = environment.sources.wheels
    broken = {
        *(wheel for wheel in broken if wheel in installed),
        *_find_clashing_cudnn(environment, stack),
    }
    if len(environment.onnxruntime_wheels) > 1:
        broken |= set(environment.onnxruntime_wheels)
    wanted = [library.name for library in closure.libraries if library.is_lacking]
    install = {
        wheel.name: f"{wheel.name}=={wheel.version}"
        for wheel in sorted(broken, key=str)
        if wheel == environment.gpu_wheel or (wheel.cuda is not None and wheel.cuda == stack.cuda)
    }
    for requirement in _list_missing_wheels(wanted, stack, environment.sources):
        name = requirement.partition("==")[0]
        install[name] = requirement
        # No edge led to this one, as what loads it is gone too.
        broken |= {w for w in installed if w.name == name and _has_lost_files(w)}
    if find_incompatible_numpy(environment):
        install["numpy"] = "numpy<2"
    remedy = Remedy(tuple(sorted(wheel.name for wheel in broken)), tuple(install.values()))
    gpu = environment.gpu_wheel
    return _adjust_for_gpus(remedy, environment, gpus, stack.cuda, gpu.version) if gpu else remedy


def install_gpu_wheel(environment: Environment, gpus: WantedGpus) -> Remedy:
    """Repair an environment with no readable provider, staying close to its release."""
    gpu = environment.gpu_wheel
    wheel = gpu or next(iter(environment.onnxruntime_wheels), None)
    if wheel is None or ort.parse_release(wheel.version) < ort.OLDEST:
        return upgrade_release(environment, gpus)
    # Not every patch release of the CPU wheel has a GPU one.
    near = f"{CUDA.distribution}=={format_version(ort.parse_release(wheel.version))}.*"
    wanted, cuda = f"{gpu.name}=={gpu.version}" if gpu else near, ort.cuda_on_pypi(wheel.version)
    if gpus.cuda not in (None, cuda):
        return upgrade_release(environment, gpus)
    remedy = switch_release(environment, cuda, wanted)
    return _adjust_for_gpus(remedy, environment, gpus, cuda, wheel.version)


def upgrade_release(environment: Environment, gpus: WantedGpus) -> Remedy:
    """Install a current release, for the CUDA major of the installed wheels if possible."""
    preferred = [gpus.cuda] if gpus.cuda else list_installed_cuda(environment.sources)
    cuda = max([12, *filter_installable_majors(preferred, environment.target)])
    remedy = switch_release(environment, cuda)
    return _adjust_for_gpus(remedy, environment, gpus, cuda, "")


def _adjust_for_gpus(
    remedy: Remedy, environment: Environment, gpus: WantedGpus, cuda: int | None, version: str
) -> Remedy:
    """Amend a remedy that installs this release, so that the result serves the wanted GPUs."""
    if gpus.is_empty:
        return remedy
    serving = find_installable_releases(gpus)
    # The table has only the last releases of their kinds. With no version, it is the newest.
    own = ort.parse_release(version) or (sys.maxsize,)
    known = [release for release in RELEASES if release.cuda == cuda]
    like = [release for release in known if ort.parse_release(release.version) >= own] or known[:1]
    pins = next((pins for release, pins in serving if release in like[-1:]), None)
    if pins is None and serving:
        release, pins = serving[0]
        wanted = f"{CUDA.distribution}=={release.version}"
        remedy = switch_release(environment, release.cuda, wanted)
    # The first pin is ONNX Runtime's. The others hold cuDNN or NumPy back.
    install = {Requirement(text).name: text for text in (*remedy.install, *(pins or ())[1:])}
    return replace(remedy, install=tuple(install.values()))


def filter_installable_majors(majors: Iterable[int], target: Target) -> list[int]:
    """Return the CUDA majors for which PyPI has a release that the target can install."""
    absent = set()
    if target.python < (3, 11):
        absent.add(13)
    if target.python >= (3, 13):
        absent.add(11)
    return [cuda for cuda in majors if cuda in ort.RELEASES_FOR_CUDA and cuda not in absent]


def switch_release(environment: Environment, cuda: int, wanted: str = "") -> Remedy:
    """Install `wanted`, or else any release of onnxruntime-gpu for this CUDA major.

    The nvidia wheels are named, since old releases have no extras and 1.27.0's do not resolve.
    """
    uninstall = [wheel.name for wheel in environment.onnxruntime_wheels]
    stack = Stack(cuda, 8 if cuda == 11 else 9)
    windows = environment.target.is_windows
    stems = ("cudart", "cublas", "cudnn", "cufft", *(() if windows else ("curand",)))
    names = [nvidia.format_file_name(stem, stack, windows=windows) or "" for stem in stems]
    clashing = _find_clashing_cudnn(environment, stack)
    install = [
        wanted or CUDA.distribution + ort.RELEASES_FOR_CUDA[cuda],
        *(f"{wheel.name}=={wheel.version}" for wheel in clashing if wheel.cuda == cuda),
        *_list_missing_wheels(names, stack, environment.sources),
    ]
    return Remedy((*uninstall, *(wheel.name for wheel in clashing)), tuple(install))


def install_libraries(environment: Environment, needs: Iterable[tuple[list[str], Stack]]) -> Remedy:
    """Install the wheels of the absent ones among these libraries, each list for its own stack."""
    sources = environment.sources
    wanted = {w for names, stack in needs for w in _list_missing_wheels(names, stack, sources)}
    installed = filter(None, (sources.wheel(Requirement(text).name) for text in wanted))
    damaged = {wheel.name for wheel in installed if _has_lost_files(wheel)}
    return Remedy(tuple(sorted(damaged)), tuple(sorted(wanted)))


def find_incompatible_numpy(environment: Environment) -> Wheel | None:
    """Return the NumPy that keeps `import onnxruntime` from working, if that is so."""
    numpy, gpu = environment.sources.wheel("numpy"), environment.gpu_wheel
    old = environment.package and gpu and ort.parse_release(gpu.version) < ort.FIRST_FOR_NUMPY_2
    return numpy if old and numpy and ort.parse_release(numpy.version) >= (2,) else None


def _has_lost_files(wheel: Wheel) -> bool:
    return not all(file.path.exists() for file in wheel.libraries)


def list_installed_cuda(sources: Sources) -> list[int]:
    """Return the CUDA majors of the installed nvidia wheels."""
    return sorted({file.source.cuda for file in sources.vendor_files if file.source.cuda})


def list_cudnn_wheels(sources: Sources) -> list[Wheel]:
    return [wheel for wheel in sources.wheels if wheel.name.startswith("nvidia-cudnn-cu")]


def _find_clashing_cudnn(environment: Environment, stack: Stack) -> list[Wheel]:
    """All cuDNN wheels write the same files, so removing a wrong one breaks the right one too."""
    cudnn = list_cudnn_wheels(environment.sources)
    return cudnn if any(wheel.cuda != stack.cuda for wheel in cudnn) else []


def _list_missing_wheels(names: list[str], stack: Stack, sources: Sources) -> list[str]:
    """Return the wheels of the absent ones among `names` and among all that those would load."""
    reached = list(names)
    for name in reached:
        loads = (edge.name for edge in nvidia.list_loaded_by_name(name, stack) if edge.required)
        reached += [target for target in loads if target not in reached]
    absent = (name for name in reached if sources.find(name, stack.cuda) is None)
    return sorted({wheel for name in absent if (wheel := nvidia.find_requirement(name, stack))})

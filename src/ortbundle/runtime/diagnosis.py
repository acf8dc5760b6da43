"""Why this app cannot use the GPU on this machine, in words for its user."""

import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ortbundle.runtime import driver, host, parts
from ortbundle.runtime.integrity import FileFault
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.manifest import GpuSupport, Manifest
from ortbundle.runtime.providers import VARIABLE, override

UNPACK_AGAIN = "Unpack or install the app again, in full, and check your antivirus's quarantine."
_NO_DEVICE = 100
_UPDATE = "from https://www.nvidia.com/drivers"
#: Says whether the model has one of the given operators.
_OperatorTest = Callable[[tuple[str, ...]], bool]


class Problem(NamedTuple):
    #: A stable word, with an entry in the manual.
    code: str
    message: str
    fix: str
    #: What the message was made from, for an app that words it in its own language.
    facts: dict[str, Any]


def text_of(problem: Problem, separator: str = " ") -> str:
    return separator.join((problem.message, problem.fix, f"({problem.code})"))


def of_files(bundle: Libraries, faults: dict[str, FileFault] | None = None) -> Problem | None:
    """Name the first of `faults`, or else of those that the bundle met as it loaded."""
    faults = faults or bundle.faults
    if bundle.no_pack and not faults:
        reason: Problem = bundle.no_pack()
        return reason
    if faults and (problem := of_parts(bundle.root)):
        return problem
    for path, (missing, cause, refused) in faults.items():
        facts = {"file": bundle.path(path), "cause": cause}
        fix = bundle.repair() if bundle.repair else UNPACK_AGAIN
        if missing:
            return Problem("file-missing", f"Its file {path} is missing.", fix, facts)
        if refused:
            fix = "Another program may hold it, or this user may not read it. Start the app again."
        return Problem("file-damaged", f"Its file {path} cannot be used: {cause}.", fix, facts)
    return None


def of_supplied(bundle: Libraries) -> Problem | None:
    """Look for the libraries that the end user is to have, by their names, and load them."""
    manifest, absent = bundle.manifest, []
    # Ours come first, since theirs may link them.
    if manifest.supplied and not bundle.load():
        return of_files(bundle)
    for name in (name for name in manifest.supplied if "*" not in name):
        try:
            host.load_by_name(name)
        except OSError:
            absent.append(name)
    if not absent:
        return None
    cuda, cudnn = manifest.target.cuda, manifest.target.cudnn
    path = "PATH" if host.OS == "windows" else "LD_LIBRARY_PATH"
    return Problem(
        "library-missing",
        f"It needs {', '.join(absent)}, which it does not bring and cannot load.",
        f"Install NVIDIA's CUDA {cuda} and cuDNN {cudnn}, and put their libraries on {path}.",
        {"libraries": absent, "cuda": cuda, "cudnn": cudnn},
    )


def of_parts(root: str) -> Problem | None:
    """Name the archives of the download that were not unpacked into the contents folder `root`."""
    if not (archives := parts.missing(root)):
        return None
    message = f"The app comes in several archives, and lacks {', '.join(archives)}."
    fix = "Download all the archives, and unpack them into the same folder."
    return Problem("part-missing", message, fix, {"archives": archives})


def changed(bundle: Libraries) -> Problem:
    return Problem(
        "packages-changed",
        f"Its packages have changed ({', '.join(bundle.changes)}), "
        "so the libraries that came with it for the GPU are not loaded.",
        "Install the earlier packages again, or have 'ortbundle vendor' run on its folder.",
        {"changes": list(bundle.changes)},
    )


def of_machine(
    manifest: Manifest | None, device: int = 0, model_has: _OperatorTest = bool
) -> Problem | None:
    """Without a manifest, nothing is known of what the app needs. Without a model, it needs all."""
    if override() == "off":
        return turned_off()
    return of_driver(manifest, device) or of_gpu(manifest, device, model_has)


def turned_off() -> Problem:
    facts = {"device": 0, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
    return Problem("no-device", f"The variable {VARIABLE} is set to off.", "Remove it.", facts)


def of_driver(manifest: Manifest | None, device: int) -> Problem | None:
    """Ask the driver whether CUDA can start on a device."""
    oldest, cuda = (manifest.oldest_driver, manifest.target.cuda) if manifest else ("", None)
    return of_answer(driver.query(), oldest, cuda, device)


def of_answer(
    found: driver.Driver | None, oldest: str, cuda: int | None = None, device: int = 0
) -> Problem | None:
    """Judge what the driver has answered. `oldest` is the driver that the app needs."""
    wanted = f"version {oldest} or newer" if oldest else "the newest version"
    if found is None:
        fix = f"If it has an NVIDIA GPU, install the driver, {wanted}, {_UPDATE}"
        message = "This computer has no NVIDIA driver."
        return Problem("no-driver", message, fix, {"needed_driver": oldest})

    facts: dict[str, Any] = {"driver": found.version, "driver_cuda": found.cuda}
    if cuda and 0 < found.cuda < cuda * 1000:
        return too_old(found, oldest, facts)
    if found.error not in (0, _NO_DEVICE):
        message = f"The NVIDIA driver does not start (CUDA error {found.error})."
        if found == driver.STUCK:
            message = "The NVIDIA driver does not answer."
        fix = "Restart the computer. If that does not help, install the driver again."
        return Problem("driver-error", message, fix, {**facts, "error": found.error})
    if not 0 <= device < len(found.gpus):
        return _no_device(len(found.gpus), device, facts)
    return None


def of_gpu(manifest: Manifest | None, device: int, model_has: _OperatorTest) -> Problem | None:
    """Say why the CUDA provider's code cannot run on a device that `of_driver` has accepted."""
    found = driver.query()
    if not (manifest and found and (support := _support(manifest.gpus, found.gpus[device].sm))):
        return None
    gpu = found.gpus[device]
    facts = {"driver": found.version, "driver_cuda": found.cuda, "gpu": gpu.name, "sm": gpu.sm}
    if 0 < found.cuda < support.driver_cuda:
        return too_old(found, support.driver, facts)
    operators = support.cudnn_operators
    if support.code != "none" or (operators and not model_has(operators)):
        return None
    part = "This build's cuDNN, which some models need," if operators else "This build"
    return no_code(gpu, manifest.gpus, facts, part)


def no_code(
    gpu: driver.Gpu, rows: Iterable[GpuSupport], facts: dict[str, Any], part: str = "This build"
) -> Problem:
    is_old = any(row.sm > gpu.sm or row.sm == 0 for row in rows if row.code != "none")
    message = f"{part} has no code for the {gpu.name} (compute capability {gpu.sm / 10})."
    fix = f"Ask the app's author for a build for {'this' if is_old else 'a newer'} GPU."
    return Problem("gpu-not-supported", message, _or_force(fix), facts)


def _or_force(fix: str) -> str:
    """Add the way round a judgement that is ours, and not the driver's."""
    return fix if override() == "force" else f"{fix} (To try anyway, set {VARIABLE}=force.)"


def unexplained(error: str) -> Problem:
    """The files and the machine look fine, and yet ONNX Runtime did not use CUDA."""
    message = "ONNX Runtime could not use CUDA, although the driver and the GPU seem fit."
    fix = "Run the app with --ortbundle-doctor and send the report to its author."
    return Problem("cuda-failed", message, fix, {"error": error})


def refused(error: str) -> Problem:
    """The app's `providers` or their options are malformed, such as a string for a list."""
    message = "ONNX Runtime refused the providers that the app asks for."
    fix = f"Send this to the app's author: {error.strip()}"
    return Problem("providers-refused", message, fix, {"error": error})


def _support(gpus: tuple[GpuSupport, ...], sm: int) -> GpuSupport | None:
    """Return nothing for a GPU that lies between the listed ones: better to try than to guess."""
    by_sm = {entry.sm: entry for entry in gpus}
    if sm > max(by_sm, default=0):
        return by_sm.get(0)
    return by_sm.get(sm)


def too_old(found: driver.Driver, needed: str, facts: dict[str, Any]) -> Problem:
    which = found.version or f"for CUDA {found.cuda // 1000}.{found.cuda % 1000 // 10}"
    wanted = f"version {needed} or newer" if needed else "the newest version"
    return Problem(
        "driver-too-old",
        f"The NVIDIA driver ({which}) is too old.",
        _or_force(f"Update it to {wanted} {_UPDATE}"),
        {**facts, "needed_driver": needed},
    )


def _no_device(count: int, device: int, facts: dict[str, Any]) -> Problem:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    message = "The NVIDIA driver sees no GPU."
    fix = "Check that the GPU is connected and enabled. In a container, pass it in."
    if count:
        message = f"The app asks for GPU number {device}, and the last one is number {count - 1}."
        fix = "Choose another GPU in the app's settings."
    if hidden is not None:
        fix = f"The variable CUDA_VISIBLE_DEVICES is set to {hidden!r}: remove or correct it."
    return Problem("no-device", message, fix, {**facts, "device": device, "visible": hidden})

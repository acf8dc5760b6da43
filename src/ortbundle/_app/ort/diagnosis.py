"""Find the problem that keeps this app from using the GPU, and word it for the app's user."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.boot.output import warn
from ortbundle._app.common import driver, gpu_support, host, parts
from ortbundle._app.common.integrity import BadFile
from ortbundle._app.common.manifest import GpuSupport, Manifest
from ortbundle._app.common.problem import UNPACK_AGAIN, Problem
from ortbundle._app.common.providers import VARIABLE

_NO_DEVICE = 100
_UPDATE = "from https://www.nvidia.com/drivers"
#: Says whether the model has one of the given operators.
OperatorTest = Callable[[tuple[str, ...]], bool]


def check_files(bundle: Libraries, bad_files: dict[str, BadFile] | None = None) -> Problem | None:
    """Return the problem of the first of `bad_files`, which default to those that CUDA needs."""
    bad_files = bad_files or bundle.cuda_bad_files
    if bundle.explain_no_pack and not bad_files:
        return bundle.explain_no_pack()
    if bad_files and (problem := parts.check_parts(bundle.root)):
        return problem
    for path, (missing, cause, refused) in bad_files.items():
        facts = {"file": bundle.path(path), "cause": cause}
        fix = bundle.describe_repair() if bundle.describe_repair else UNPACK_AGAIN
        if missing:
            return Problem("file-missing", f"Its file {path} is missing.", fix, facts)
        if refused:
            fix = (
                "Another program may be using that file, or you may lack permission to read it. "
                "Start the app again."
            )
        return Problem("file-damaged", f"Its file {path} cannot be used: {cause}.", fix, facts)
    return None


def check_supplied_libraries(bundle: Libraries) -> Problem | None:
    """Load by name the libraries that the end user has to install, and report any that fail."""
    manifest = bundle.manifest
    # Load the bundle's libraries first, since the end user's may link them.
    if manifest.supplied and not bundle.load():
        return check_files(bundle)
    return check_libraries_by_name(manifest.supplied, manifest.target.cuda, manifest.target.cudnn)


def check_libraries_by_name(
    names: Sequence[str], cuda: int | None, cudnn: int | None
) -> Problem | None:
    absent = []
    for name in (name for name in names if "*" not in name):
        try:
            host.load_by_name(name)
        except OSError:
            absent.append(name)
    if not absent:
        return None
    needed = f"CUDA {cuda} and cuDNN {cudnn}" if cudnn else f"CUDA {cuda}"
    path = "PATH" if host.OS == "windows" else "LD_LIBRARY_PATH"
    return Problem(
        "library-missing",
        f"It needs {', '.join(absent)}, which it does not include and cannot load.",
        f"Install NVIDIA's {needed}, and put {'their' if cudnn else 'its'} libraries on {path}.",
        {"libraries": absent, "cuda": cuda, "cudnn": cudnn},
    )


def explain_not_in_pack(title: str) -> Problem:
    message = f"Its GPU libraries do not include what {title} needs."
    return Problem("pack-not-in-use", message, "Send this to the app's author.", {"package": title})


def explain_changed_packages(bundle: Libraries) -> Problem:
    return Problem(
        "packages-changed",
        f"Its packages have changed ({', '.join(bundle.changes)}), "
        "so the libraries that came with it for the GPU are not loaded.",
        "Install the earlier packages again, or have 'ortbundle vendor' run on its folder.",
        {"changes": list(bundle.changes)},
    )


def check_machine(
    manifest: Manifest | None, device: int = 0, model_has: OperatorTest = bool
) -> Problem | None:
    """Check the driver and the GPU against what the manifest requires, if there is one.

    By default the model is taken to have every operator.
    """
    if get_override() == "off":
        return explain_turned_off()
    return check_driver(manifest, device, model_has) or check_gpu(manifest, device, model_has)


def explain_turned_off() -> Problem:
    facts = {"device": 0, "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
    return Problem("no-device", f"The variable {VARIABLE} is set to off.", "Remove it.", facts)


def check_driver(manifest: Manifest | None, device: int, model_has: OperatorTest) -> Problem | None:
    """Ask the driver whether CUDA can start on a device."""
    found = driver.query()
    oldest, cuda = (manifest.oldest_driver, manifest.target.cuda) if manifest else ("", None)
    if manifest and found and gpu_support.is_driver_too_old(found.cuda, (cuda or 0) * 1000):
        # No update helps a GPU that the build has no code for.
        no_code = _check_code(manifest, found, device, model_has)
        return no_code or explain_old_driver(found, oldest, _describe_driver(found))
    return check_driver_answer(found, oldest, device)


def check_driver_answer(
    found: driver.Driver | None, oldest: str, device: int = 0
) -> Problem | None:
    """Check that there is a driver, that it starts, and that it has the device.

    `oldest` is the version of the driver to advise where there is none.
    """
    wanted = f"version {oldest} or newer" if oldest else "the newest version"
    if found is None:
        fix = f"If it has an NVIDIA GPU, install the driver, {wanted}, {_UPDATE}"
        message = "This computer has no NVIDIA driver."
        return Problem("no-driver", message, fix, {"needed_driver": oldest})

    facts = _describe_driver(found)
    if found.error not in (0, _NO_DEVICE):
        message = f"The NVIDIA driver does not start (CUDA error {found.error})."
        if found == driver.STUCK:
            message = "The NVIDIA driver does not answer."
        fix = "Restart the computer. If that does not help, install the driver again."
        return Problem("driver-error", message, fix, {**facts, "error": found.error})
    if not 0 <= device < len(found.gpus):
        return _explain_no_device(len(found.gpus), device, facts)
    return None


def check_gpu(manifest: Manifest | None, device: int, model_has: OperatorTest) -> Problem | None:
    """Say why the provider's code cannot run on a device that `check_driver` has accepted."""
    found = driver.query()
    if not (manifest and found):
        return None
    gpu = found.gpus[device]
    row = gpu_support.find_support(manifest.gpus, gpu.sm, manifest.target.cuda)
    if row and gpu_support.is_driver_too_old(found.cuda, row.driver_cuda):
        return explain_old_driver(found, row.driver, describe_gpu(found, gpu))
    return _check_code(manifest, found, device, model_has)


def _check_code(
    manifest: Manifest, found: driver.Driver, device: int, model_has: OperatorTest
) -> Problem | None:
    """A GPU that the build's table does not cover is tried."""
    if not 0 <= device < len(found.gpus):
        return None
    gpu = found.gpus[device]
    row = gpu_support.find_support(manifest.gpus, gpu.sm, manifest.target.cuda)
    if row is None or gpu_support.has_code(row):
        return None
    if row.cudnn_operators and not model_has(row.cudnn_operators):
        return None
    part = "This build's cuDNN, which some models need," if row.cudnn_operators else "This build"
    return explain_no_code(gpu, manifest.gpus, describe_gpu(found, gpu), part)


def _describe_driver(found: driver.Driver) -> dict[str, Any]:
    return {"driver": found.version, "driver_cuda": found.cuda}


def describe_gpu(found: driver.Driver, gpu: driver.Gpu) -> dict[str, Any]:
    """Return the facts of a problem that is about one GPU."""
    return {**_describe_driver(found), "gpu": gpu.name, "sm": gpu.sm}


def explain_no_code(
    gpu: driver.Gpu, rows: Sequence[GpuSupport], facts: dict[str, Any], part: str = "This build"
) -> Problem:
    served = [row.sm for row in rows if gpu_support.has_code(row)]
    is_old = not rows or any(sm > gpu.sm or sm == gpu_support.NEWER_GPUS for sm in served)
    message = f"{part} does not support the {gpu.name} (compute capability {gpu.sm / 10})."
    fix = f"Ask the app's author for a build for {'this' if is_old else 'a newer'} GPU."
    return Problem("gpu-not-supported", message, _mention_force(fix), facts)


def _mention_force(fix: str) -> str:
    """Add how to overrule us. This is only for a refusal that is ours, and not the driver's."""
    return fix if get_override() == "force" else f"{fix} (To try anyway, set {VARIABLE}=force.)"


def explain_unknown_failure(error: str) -> Problem:
    """The files and the machine look fine, and yet ONNX Runtime did not use CUDA."""
    message = "ONNX Runtime could not use CUDA, although the driver and the GPU look fine."
    fix = "Run the app with --ortbundle-doctor and send the report to its author."
    return Problem("cuda-failed", message, fix, {"error": error})


def explain_refused_providers(error: str) -> Problem:
    """The app's `providers` or their options are malformed, such as a string for a list."""
    message = "ONNX Runtime refused the providers that the app asks for."
    fix = f"Send this to the app's author: {error.strip()}"
    return Problem("providers-refused", message, fix, {"error": error})


def explain_old_driver(found: driver.Driver, needed: str, facts: dict[str, Any]) -> Problem:
    which = found.version or f"for CUDA {found.cuda // 1000}.{found.cuda % 1000 // 10}"
    wanted = f"version {needed} or newer" if needed else "the newest version"
    return Problem(
        "driver-too-old",
        f"The NVIDIA driver ({which}) is too old.",
        _mention_force(f"Update it to {wanted} {_UPDATE}"),
        {**facts, "needed_driver": needed},
    )


def _explain_no_device(count: int, device: int, facts: dict[str, Any]) -> Problem:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    message = "The NVIDIA driver sees no GPU."
    fix = "Check that the GPU is connected and enabled. A container needs access to it."
    if count:
        message = f"The app asks for GPU number {device}, and the last one is number {count - 1}."
        fix = "Choose another GPU in the app's settings."
    if hidden is not None:
        fix = f"The variable CUDA_VISIBLE_DEVICES is set to {hidden!r}: remove or correct it."
    return Problem("no-device", message, fix, {**facts, "device": device, "visible": hidden})


def get_override() -> str:
    """Return `force`, `off` or nothing. It is read each time, so that an app can offer a switch."""
    return _validate_override(os.environ.get(VARIABLE, "").strip().lower())


@functools.cache
def _validate_override(value: str) -> str:
    if value in ("force", "off", ""):
        return value
    warn(f"{VARIABLE}={value} is ignored: set it to force or off, or remove it")
    return ""

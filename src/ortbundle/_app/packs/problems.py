"""Explain to the app's user why no GPU pack is in use."""

import os
from collections.abc import Sequence

from ortbundle._app.boot import program
from ortbundle._app.common import choice, gpu_support, host
from ortbundle._app.common.driver import Driver
from ortbundle._app.common.pack import FLAG, Pack
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.text import format_megabytes
from ortbundle._app.ort import diagnosis


def format_install_command() -> str:
    """Return the line that installs the pack, from any folder."""
    import shlex

    path = os.path.abspath(program.get_path())
    if host.OS == "windows":
        return f'"{path}" {FLAG} install' if " " in path else f"{path} {FLAG} install"
    return f"{shlex.quote(path)} {FLAG} install"


def explain_unserved(packs: Sequence[Pack], found: Driver | None) -> Problem:
    """Say why none of the packs serves this machine."""
    gpus = found.gpus if found else ()
    if any(pack.any_gpu for pack in packs):
        fix = "If it has a graphics card, install the driver. A container needs access to the GPU."
        facts: dict[str, object] = {"device": 0, "visible": None}
        return Problem("no-device", "This computer has no GPU that the app can use.", fix, facts)
    rows = [row for pack in packs for row in pack.gpus if gpu_support.has_code(row)]
    candidates = (choice.find_pack_support(pack, gpu.sm) for pack in packs for gpu in gpus)
    with_code = list(filter(None, candidates))
    least = min(with_code or rows, key=lambda row: row.driver_cuda, default=None)
    oldest = least.driver if least else ""
    if problem := diagnosis.check_driver_answer(found, oldest):
        return problem
    assert found is not None
    facts = diagnosis.describe_gpu(found, gpus[0])
    if with_code:
        return diagnosis.explain_old_driver(found, oldest, facts)
    return diagnosis.explain_no_code(gpus[0], rows, facts)


def explain_not_installed(pack: Pack, download_bytes: int) -> Problem:
    return Problem(
        "pack-not-installed",
        f"Its GPU libraries are not installed (a download of {format_megabytes(download_bytes)}).",
        f"To install them, run: {format_install_command()}",
        {"pack": pack.id, "download_bytes": download_bytes, "command": format_install_command()},
    )


def explain_set_aside(pack: Pack, cause: str) -> Problem:
    return Problem(
        "pack-set-aside",
        f"Its GPU libraries are not used, because they failed to load: {cause}.",
        describe_repair(),
        {"pack": pack.id, "cause": cause, "command": format_install_command()},
    )


def describe_repair() -> str:
    return f"To repair them and try again, run: {format_install_command()}"


def explain_not_in_use(pack: Pack, too_late: bool) -> Problem:
    message = "Its GPU libraries are installed, but ONNX Runtime was imported without them."
    fix = "Send this to the app's author: a runtime hook of the spec imports onnxruntime."
    facts = {"pack": pack.id}
    return Problem("pack-not-in-use", message, fix if too_late else "Start the app again.", facts)


def explain_unexpected(error: Exception) -> Problem:
    message = f"Its GPU libraries could not be set up: {error!r}."
    return diagnosis.explain_unknown_failure(repr(error))._replace(message=message)

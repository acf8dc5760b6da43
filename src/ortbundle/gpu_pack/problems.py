"""Why an app with GPU packs goes without one, in words for its user."""

import os
import sys
from collections.abc import Sequence

from ortbundle.gpu_pack import choice
from ortbundle.gpu_pack.model import FLAG, Pack
from ortbundle.runtime import diagnosis, host
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.driver import Driver
from ortbundle.runtime.text import megabytes


def command() -> str:
    """Return the line that installs the pack, from any folder."""
    import shlex

    path = os.path.abspath(sys.executable)
    if host.OS == "windows":
        return f'"{path}" {FLAG} install' if " " in path else f"{path} {FLAG} install"
    return f"{shlex.quote(path)} {FLAG} install"


def unserved(packs: Sequence[Pack], found: Driver | None) -> Problem:
    """Say why none of the packs serves this machine."""
    gpus = found.gpus if found else ()
    if any(pack.any_gpu for pack in packs):
        fix = "If it has one, install its graphics driver. In a container, pass it in."
        facts: dict[str, object] = {"device": 0, "visible": None}
        return Problem("no-device", "This computer has no GPU that the app can use.", fix, facts)
    rows = [row for pack in packs for row in pack.gpus if row.code != "none"]
    own = [row for pack in packs for gpu in gpus for row in choice.rows_for(pack, gpu.sm)]
    least = min(own or rows, key=lambda row: row.driver_cuda, default=None)
    oldest = least.driver if least else ""
    if problem := diagnosis.of_answer(found, oldest):
        return problem
    assert found is not None
    gpu = gpus[0]
    facts = {"driver": found.version, "driver_cuda": found.cuda, "gpu": gpu.name, "sm": gpu.sm}
    return diagnosis.too_old(found, oldest, facts) if own else diagnosis.no_code(gpu, rows, facts)


def not_installed(pack: Pack, download_bytes: int) -> Problem:
    return Problem(
        "pack-not-installed",
        f"Its GPU libraries are not installed (a download of {megabytes(download_bytes)}).",
        f"To install them, run: {command()}",
        {"pack": pack.id, "download_bytes": download_bytes, "command": command()},
    )


def set_aside(pack: Pack, cause: str) -> Problem:
    return Problem(
        "pack-set-aside",
        f"Its GPU libraries have been set aside, since they failed to load: {cause}.",
        repair(),
        {"pack": pack.id, "cause": cause, "command": command()},
    )


def repair() -> str:
    return f"To repair them and try again, run: {command()}"


def not_in_use(pack: Pack, too_late: bool) -> Problem:
    message = "Its GPU libraries are installed, but ONNX Runtime was imported without them."
    fix = "Send this to the app's author: a runtime hook of the spec imports onnxruntime."
    facts = {"pack": pack.id}
    return Problem("pack-not-in-use", message, fix if too_late else "Start the app again.", facts)


def unexpected(error: Exception) -> Problem:
    message = f"Its GPU libraries could not be set up: {error!r}."
    return diagnosis.unexplained(repr(error))._replace(message=message)

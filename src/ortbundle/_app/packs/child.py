"""Run a task in a second process of the same program, where it may crash or initialise CUDA."""

import contextlib
import importlib
import json
import os
from typing import Any, NoReturn

from ortbundle._app.boot import libraries, program
from ortbundle._app.boot.libraries import PackManager
from ortbundle._app.common import host, providers

#: `APP --ortbundle-child TASK FILE` writes its answer to the file, as a windowed app has no output.
FLAG = "--ortbundle-child"
#: The task that queries the driver. Any other task is the folder of a pack to try.
DRIVER = "driver"
# An ONNX model of one Identity node.
_MODEL = bytes.fromhex(
    "0807 3a37 0a10 0a0178 120179 2208 4964656e74697479 120167"
    "5a0f 0a0178 120a 0a08 0801 1204 0a020801 620f 0a0179 120a 0a08 0801 1204 0a020801 4202100d"
)


def run_task(task: str, seconds: float) -> tuple[int, Any]:
    """Return the child's exit status and its answer. Raise `TimeoutError` if it takes too long."""
    import subprocess
    import tempfile

    # With `force`, even an intact ONNX Runtime can crash on a machine with no GPU.
    env = {name: value for name, value in os.environ.items() if name != providers.VARIABLE}
    null = subprocess.DEVNULL
    # A worker of a windowed program starts the main launcher, which may open a console.
    flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "answer.json")
        command = [program.get_path(), FLAG, task, path]
        child = subprocess.Popen(
            command, env=env, stdin=null, stdout=null, stderr=null, creationflags=flags
        )
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
        finally:
            # One that hangs in the driver may never end, so it is not waited for.
            child.kill()
        if status:
            return status, None
        with open(path, encoding="utf-8") as file:
            return status, json.load(file)


def serve_task(packs: PackManager, task: str, path: str) -> NoReturn:
    from ortbundle._app.common import driver

    with host.without_error_dialogs():
        result = driver.query() if task == DRIVER else _try_pack(packs, task)
    with open(path, "w", encoding="utf-8") as file:
        json.dump(result, file)
    # Skip the libraries' exit handlers, as a crash there says nothing about the pack.
    os._exit(0)


def _try_pack(packs: PackManager, folder: str) -> str:
    """Go as far as an app's first session, and return what keeps the pack from loading."""
    from ortbundle._app.ort import trials

    try:
        packs.force_pack(folder)
        ort = importlib.import_module("onnxruntime") if libraries.has_onnxruntime() else None
        for row in libraries.current.manifest.consumers if libraries.current else ():
            if os.path.isdir(os.path.join(folder, row.package)):
                importlib.import_module(row.package)
    except Exception as error:
        return repr(error)
    if not libraries.activate() and libraries.current:
        bad_files = libraries.current.bad_files.items()
        return next((f"{path}: {bad.cause}" for path, bad in bad_files if not bad.refused), "")
    if ort is None:
        return ""
    # An app survives an exception here. Only a crash counts against the pack.
    with contextlib.suppress(Exception):
        bundle = libraries.current
        other = (
            bundle and bundle.manifest.other_providers and trials.find_best_provider(ort, bundle)[0]
        )
        ort.InferenceSession(_MODEL, providers=[other or providers.CUDA])
    return ""

"""Run a bundle's program in a child process that inherits as little as it can."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ortbundle._app.common import host, telemetry
from ortbundle.catalog import providers, system
from ortbundle.native.binary import try_read
from ortbundle.verify import driver_stand_in

_LOG_BYTES, _MAX_LOG_BYTES = 32_000, 256 << 20
# The variables that a process needs to start, and those that choose which GPUs it may use.
_INHERITED = ("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
_DEVICE_VARIABLES = [name for provider in providers.PROVIDERS for name in provider.variables]
# The variables that an app needs to open a window, and the user's language.
_DESKTOP = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR", "LANG", "LC_ALL")
_SCRATCH = ("TMPDIR", "TEMP", "TMP", "HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA")


@dataclass(frozen=True)
class ProbeResult:
    answer: dict[str, Any]
    #: How the program ended, if that was before its last step. Otherwise empty.
    failure: str
    #: The last lines that it printed.
    log: tuple[str, ...]
    #: A fix for `failure`, if the way that the program ended suggests one.
    advice: str = ""


class ProcessResult(NamedTuple):
    #: None where it did not start, or was stopped.
    status: int | None
    how: str
    advice: str = ""
    #: The end of what it printed, without empty lines.
    log: tuple[str, ...] = ()


def run_probe(
    command: Sequence[str],
    request: dict[str, object],
    scratch: Path,
    folders: Sequence[Path],
    timeout: float,
    variables: dict[str, str] | None = None,
) -> ProbeResult:
    (scratch / "request.json").write_text(json.dumps(request), encoding="utf-8")
    env = (variables or {}) | make_clean_env(scratch, folders)
    ending = run([*command, str(scratch)], scratch, scratch, env, timeout)
    answer: dict[str, Any] = {"step": "start"}
    with contextlib.suppress(OSError, ValueError, TypeError):
        answer |= json.loads((scratch / "answer.json").read_bytes())
    failure = "" if answer["step"] is None else f"{ending.how}, at the step '{answer['step']}'"
    return ProbeResult(answer, failure, ending.log[-6:], ending.advice)


def _link_driver_libraries(scratch: Path) -> list[Path]:
    """Link the driver's libraries into a folder of their own, if they are on LD_LIBRARY_PATH.

    Containers and NixOS provide the driver in that way. The other libraries there must stay hidden.
    """
    entries = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    home = next(filter(_has_driver, map(Path, entries)), None)
    if home is None or host.OS != "linux":
        return []
    gathered = scratch / "driver"
    gathered.mkdir()
    for path in home.glob("*"):
        if system.is_driver(path.name):
            (gathered / path.name).symlink_to(path.absolute())
    return [gathered]


def _has_driver(folder: Path) -> bool:
    """Ignore a toolkit's stub, which is only for linking, and a driver for another machine."""
    found = try_read(folder / driver_stand_in.NAME)
    return found is not None and found.runs_here and found.path.resolve().parent.name != "stubs"


def make_clean_env(scratch: Path, folders: Sequence[Path]) -> dict[str, str]:
    env = {
        name: os.environ[name] for name in (*_INHERITED, *_DEVICE_VARIABLES) if name in os.environ
    }
    env |= dict.fromkeys(_SCRATCH, str(scratch))
    # Windows would not start a program that asks for an administrator, as with `uac_admin`.
    env["__COMPAT_LAYER"] = "RunAsInvoker"
    env[telemetry.VARIABLE] = "1"
    search = [str(folder) for folder in (*folders, *_link_driver_libraries(scratch))]
    if host.OS == "windows":
        system32 = os.path.join(env.get("SYSTEMROOT", ""), "System32")
        env["PATH"] = os.pathsep.join([*search, system32])
    elif search:
        env["LD_LIBRARY_PATH"] = os.pathsep.join(search)
    return env


def get_desktop_variables() -> dict[str, str]:
    """Return the variables that an app's own code needs. `make_clean_env` overrides them."""
    inherited = {name: os.environ[name] for name in _DESKTOP if name in os.environ}
    return {"PATH": os.defpath} | inherited


def run(
    command: list[str], cwd: Path, scratch: Path, env: dict[str, str], timeout: float
) -> ProcessResult:
    with (scratch / "log").open("w+b") as log:
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            advice = "make it executable, and copy the bundle with a tool that keeps modes"
            advice = advice if error.errno == errno.EACCES else ""
            return ProcessResult(None, f"it cannot be started ({error.strerror})", advice)
        try:
            ending = _wait(child, log.fileno(), timeout)
        finally:
            _kill_process_tree(child)
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        # On Windows, ONNX Runtime logs in UTF-16 between Python's narrow lines.
        lines = log.read().replace(b"\0", b"").decode(errors="replace").splitlines()
    return ending._replace(log=tuple(line for line in lines if line.strip()))


def _wait(child: "subprocess.Popen[bytes]", log: int, timeout: float) -> ProcessResult:
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        if os.fstat(log).st_size > _MAX_LOG_BYTES:
            return ProcessResult(None, f"it was stopped after {_MAX_LOG_BYTES >> 20} MiB of output")
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = child.wait(min(left, 0.2))
            how = f"died of signal {-status}" if status < 0 else f"exited with status {status}"
            return ProcessResult(status, f"it {how}")
    advice = "on a slow machine, run 'ortbundle verify' with a longer --timeout"
    return ProcessResult(None, f"it was stopped after {timeout:g} s", advice)


def _kill_process_tree(child: "subprocess.Popen[bytes]") -> None:
    """Kill the child and all it started, such as workers or a one-file program's second process."""
    running = child.returncode is None
    if host.OS == "windows":
        with contextlib.suppress(OSError):
            if running:
                command = ["taskkill", "/F", "/T", "/PID", str(child.pid)]
                subprocess.run(command, capture_output=True)
    elif hasattr(os, "killpg") and hasattr(signal, "SIGKILL"):
        # A descendant that has left the child's process group leads a group of its own.
        for leader in (child.pid, *(_list_descendants(child.pid) if running else ())):
            with contextlib.suppress(OSError):
                os.killpg(leader, signal.SIGKILL)
    child.kill()
    child.wait()


def _list_descendants(root: int) -> Iterator[int]:
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = (status / "stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(status.name))
    queue = children.pop(root, [])
    for process in queue:
        queue += children.pop(process, [])
        yield process

"""What happens when a session asks for the GPU and does not get it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ortbundle._app.boot import forks, output

if TYPE_CHECKING:
    from ortbundle._app.common.problem import Problem


class CudaUnavailable(RuntimeError):
    """CUDA was asked for and is not available. `problem` says why."""

    def __init__(self, problem: "Problem") -> None:
        # As the only argument, it survives the pickling that brings it back from a worker.
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"This app cannot use the GPU. {self.problem.message} {self.problem.fix}"


def make_exception(problem: "Problem", error: Exception | None) -> CudaUnavailable:
    """Return an exception that the app's handler for ONNX Runtime's own `error` catches too."""
    if error is None or issubclass(CudaUnavailable, type(error)):
        return CudaUnavailable(problem)
    # Pickle would look this class up by its name, and find another.
    members = {"__reduce__": lambda _: (CudaUnavailable, (problem,))}
    both: type[CudaUnavailable] = type("CudaUnavailable", (CudaUnavailable, type(error)), members)
    return both(problem)


_callback: "Callable[[Problem], object] | None" = None
#: The first problem of this process.
first_problem: "Problem | None" = None
_last_written: "Problem | None" = None


def on_cpu_fallback(callback: "Callable[[Problem], object] | None") -> None:
    """Have `callback` tell the user, in place of the built-in message. It is called once."""
    global _callback
    _callback = callback


def report(problem: "Problem", policy: str, error: Exception | None = None) -> None:
    """Act on the setting `on-cpu-fallback`."""
    global first_problem
    with forks.lock:
        is_first = first_problem is None
        first_problem = first_problem or problem
    if is_first and not _call_callback(problem) and policy not in ("silent", "error"):
        warn_once(problem)
        if policy == "dialog" and not output.is_worker_process():
            output.show_dialog(_format_warning(problem))
    if policy == "error":
        raise make_exception(problem, error)


def _call_callback(problem: "Problem") -> bool:
    if _callback is None:
        return False
    try:
        _callback(problem)
    except Exception as error:
        output.warn(f"the app's on_cpu_fallback callback failed: {error!r}")
        return False
    return True


def warn_once(problem: "Problem") -> None:
    """Warn of a problem, unless the choice of a GPU pack has just warned of the same one."""
    global _last_written
    if problem != _last_written:
        _last_written = problem
        output.warn(f"{_format_warning(problem)}\n({problem.code})")


def _format_warning(problem: "Problem") -> str:
    return f"This app cannot use the GPU, and will be slower. {problem.message}\n{problem.fix}"

"""Load CUDA's libraries when ONNX Runtime needs them, and find out why CUDA does not start.

`make_device`, `preload_dlls` and `allocate` wrap the calls that use CUDA without a session.
"""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import driver, host, onnx
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.providers import (
    COMPILING,
    FIRST_WITHOUT_CRASH,
    ON_GPU,
    names_cuda,
    parse_release,
)
from ortbundle._app.ort import diagnosis, fallback
from ortbundle._app.ort.diagnosis import OperatorTest
from ortbundle._app.ort.fallback import CudaUnavailable

_FIRST_TO_LINK_DRIVER = (1, 27)

_Function = Callable[..., Any]


class Cuda:
    def __init__(self, ort: ModuleType, bundle: Libraries, explain_only: bool) -> None:
        """With `explain_only`, nothing is loaded or refused, and ONNX Runtime always tries."""
        self._bundle = bundle
        self._explain_only = explain_only
        self.is_expected = bundle.expects_cuda or explain_only
        self.crashes_without_gpu = parse_release(ort) < FIRST_WITHOUT_CRASH
        self._links_driver = host.OS == "linux" and parse_release(ort) >= _FIRST_TO_LINK_DRIVER

    @property
    def override(self) -> str:
        return "force" if self._bundle.probing else diagnosis.get_override()

    @property
    def is_off(self) -> bool:
        return self.override == "off"

    def load(self) -> None:
        if self.is_expected and not self.is_off:
            self._bundle.load()

    def make_device(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        self.load()
        return original(*args, **kwargs)

    def preload_dlls(
        self,
        original: _Function,
        cuda: bool = True,
        cudnn: bool = True,
        msvc: bool = True,
        directory: object = None,
    ) -> Any:
        # Left to itself it would load from `directory`, which was meant for the author's machine.
        wanted = (cuda or cudnn) and not self.is_off
        if wanted:
            self._bundle.load()
        if not (wanted and self._bundle.manifest.supplied):
            return original(cuda=False, cudnn=False, msvc=msvc)
        try:
            return original(cuda=cuda, cudnn=cudnn, msvc=msvc, directory=directory)
        except RuntimeError:
            # This machine has no such folder.
            return original(cuda=cuda, cudnn=cudnn, msvc=msvc)

    def allocate(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """These calls have no CPU to fall back to. They run no kernel, so any GPU will do.

        The driver is asked as late as can be: that initialises CUDA, and the app may yet fork.
        """
        if problem := self.check_start(0 if self.crashes_without_gpu else None):
            raise CudaUnavailable(problem)
        try:
            return original(*args, **kwargs)
        except Exception as error:
            after_name = (number for name, number in pairwise(args) if names_cuda(name))
            device = kwargs.get("device_id", next(after_name, 0))
            if is_from_onnxruntime(error) and self.override != "force":
                manifest, device = self._bundle.manifest, device if isinstance(device, int) else 0
                if problem := diagnosis.check_driver(manifest, device, lambda _: False):
                    raise fallback.make_exception(problem, error) from error
            raise

    def check_start(self, device: int | None, model: Any = None) -> Problem | None:
        """Load the libraries, and return why CUDA cannot start, on `device` if one is given."""
        if self.is_off:
            return diagnosis.explain_turned_off()
        if self._explain_only:
            return None
        self._bundle.load()
        problem = diagnosis.check_files(self._bundle)
        if problem or device is None or self.override == "force":
            return problem
        return self._check_driver(device, model)

    def check_providers(self, devices: dict[str, int], model: Any) -> dict[str, Problem]:
        """Return the providers that are known to fail on their devices, each with the reason."""
        problems = {}
        for name, device in devices.items():
            problem = self.check_start(device, model)
            # A GPU that CUDA's provider has no code for takes the session, and fails at its first
            # run. TensorRT makes its own code.
            if not (problem or name in COMPILING or self.override or self._explain_only):
                problem = diagnosis.check_gpu(
                    self._bundle.manifest, device, _make_operator_test(model)
                )
            if problem:
                problems[name] = problem
        return problems

    def list_left_out(self) -> list[str]:
        """Return the providers beside CUDA's whose library the build has left out."""
        files = " ".join(file.name for file in self._bundle.manifest.left_out)
        return [name for name in COMPILING if f"providers_{ON_GPU[name]}" in files]

    def is_skipped_silently(self) -> bool:
        """ONNX Runtime goes on without a provider that does not load, even with no fallback."""
        return self._links_driver and not self._bundle.cuda_bad_files and not driver.is_installed()

    def raises_at_start(self, problem: Problem, device: int, model: Any) -> bool:
        """Say whether ONNX Runtime itself would raise for this problem, and not crash or go on."""
        does_not_start = self._bundle.explain_no_pack or problem == self._check_driver(
            device, model
        )
        return bool(does_not_start) and not self.crashes_without_gpu

    def explain_failure(self, devices: dict[str, int], model: Any, error: str) -> Problem:
        bundle, device = self._bundle, next(iter(devices.values()), 0)
        if problem := diagnosis.check_files(bundle):
            return problem
        if self._explain_only:
            return diagnosis.check_machine(None) or diagnosis.explain_changed_packages(bundle)
        return (
            diagnosis.check_machine(bundle.manifest, device, _make_operator_test(model))
            or diagnosis.check_supplied_libraries(bundle)
            or diagnosis.explain_unknown_failure(error)
        )

    def _check_driver(self, device: int, model: Any) -> Problem | None:
        return diagnosis.check_driver(self._bundle.manifest, device, _make_operator_test(model))


def _make_operator_test(model: Any) -> OperatorTest:
    """A model that is too large to read counts as having no operator, so that it is tried."""

    def has_any(operators: tuple[str, ...]) -> bool:
        try:
            return bool(onnx.find_used_operators(model, operators))
        except onnx.ModelTooLarge:
            return False

    return has_any


def is_from_onnxruntime(error: Exception) -> bool:
    """Its own types, such as `Fail` and `EPFail`, are no `RuntimeError`s."""
    return isinstance(error, RuntimeError) or type(error).__module__.startswith("onnxruntime")

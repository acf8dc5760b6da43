"""Stand around ONNX Runtime's calls that ask for the GPU, so that none gets the CPU in silence.

Each public method takes the original call and its arguments. The app gets the results and the types
of exception that it would get unfrozen.
"""

import re
import weakref
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import ModuleType
from typing import Any

from ortbundle.runtime import cudart, diagnosis, driver, fallback, host, onnx, trials
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.fallback import CudaUnavailable
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.providers import (
    COMPILING,
    CPU,
    ON_GPU,
    devices_of,
    is_on_cpu,
    is_policy_for_gpu,
    may_name_gpu,
    names_gpu,
    names_of,
    override,
    without,
)
from ortbundle.runtime.trimmed import Trimmed

#: Given their libraries and no usable GPU, 1.18 to 1.22 segfault and older releases raise.
FIRST_WITHOUT_CRASH = (1, 23)
_NO_PROVIDER = "no provider for the GPU was found or loaded"

_Function = Callable[..., Any]


def crashes_without_gpu(ort: ModuleType) -> bool:
    return _release(ort) < FIRST_WITHOUT_CRASH


def _release(ort: ModuleType) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", ort.__version__)[:2]))


class Sessions:
    def __init__(
        self,
        ort: ModuleType,
        bundle: Libraries,
        unaided: Callable[[Libraries], Problem] | None = None,
    ) -> None:
        """With `unaided`, ONNX Runtime always tries, and that function says why it has failed."""
        self._ort, self._bundle, self._unaided = ort, bundle, unaided
        self._trimmed = Trimmed(bundle.manifest.left_out)
        self._crashes = crashes_without_gpu(ort)
        self._links_driver = host.OS == "linux" and _release(ort) >= (1, 27)
        #: The options that ask for the GPU, with the providers and devices that they name, if any.
        self._asking: weakref.WeakKeyDictionary[Any, dict[str, int]] = weakref.WeakKeyDictionary()

    @property
    def _override(self) -> str:
        return "force" if self._bundle.probing else override()

    def load(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._override != "off":
            self._bundle.load()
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
        wanted = (cuda or cudnn) and self._override != "off"
        if wanted:
            self._bundle.load()
        if not (wanted and self._bundle.manifest.supplied):
            return original(cuda=False, cudnn=False, msvc=msvc)
        try:
            return original(cuda=cuda, cudnn=cudnn, msvc=msvc, directory=directory)
        except RuntimeError:
            # This machine has no such folder.
            return original(cuda=cuda, cudnn=cudnn, msvc=msvc)

    def need_gpu(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """These calls have no CPU to fall back to. They run no kernel, so any GPU will do.

        The driver is asked as late as can be: that initialises CUDA, and the app may yet fork.
        """
        if problem := self._obstacle(0 if self._crashes else None):
            raise CudaUnavailable(problem)
        try:
            return original(*args, **kwargs)
        except Exception as error:
            after_name = (number for name, number in pairwise(args) if names_gpu(name))
            device = kwargs.get("device_id", next(after_name, 0))
            if _is_onnxruntimes(error) and self._override != "force":
                manifest, device = self._bundle.manifest, device if isinstance(device, int) else 0
                if problem := diagnosis.of_driver(manifest, device):
                    raise fallback.unavailable(problem, error) from error
            raise

    def add_provider(self, original: _Function, options: Any, /, *args: Any, **kwargs: Any) -> None:
        if self._override != "off":
            self.need_gpu(self._trimmed.add_provider, original, options, *args, **kwargs)
            self._asking.setdefault(options, {}).update(devices_of([args], None))

    def set_policy(self, original: _Function, options: Any, /, *args: Any, **kwargs: Any) -> None:
        for_gpu = is_policy_for_gpu(*args, *kwargs.values())
        if for_gpu and self._override == "off":
            return
        self.load(self._trimmed.set_policy, original, options, *args, **kwargs)
        if for_gpu:
            self._asking.setdefault(options, {})
        elif not self._asking.get(options):
            self._asking.pop(options, None)

    def inherit(self, original: _Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A model package's options, and then its component, ask for what they were made with."""
        made = original(owner, *args, **kwargs)
        if (devices := self._asked_by(*args, *kwargs.values())) is not None:
            self._asking[owner if made is None else made] = devices
        return made

    def create_from_package(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """ONNX Runtime has no fallback for these sessions."""
        devices = self._asked_by(*args, *kwargs.values())
        if devices is None:
            return original(*args, **kwargs)
        obstacles = self._obstacles(devices, None)
        if obstacles and len(obstacles) == len(devices):
            raise CudaUnavailable(obstacles[0][1])
        return self._attempt(lambda: original(*args, **kwargs), devices, None)

    def create(
        self,
        original: _Function,
        session: Any,
        providers: Any,
        provider_options: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        def make(providers: Any, options: Any) -> Any:
            try:
                original(session, *self._trimmed.with_options(providers, options), *args, **kwargs)
            except (ValueError, RuntimeError) as error:
                # After these two, ONNX Runtime may come back here for the CPU.
                ours = may_name_gpu(providers) and not trials.named_in(self._bundle, providers)
                session._ortbundle_refusal = ours and str(error)
                raise
            session._ortbundle_on_gpu = bool(devices_of(session.get_providers(), None))
            return session

        # ONNX Runtime takes only a sequence, and would run anything else on the CPU.
        providers = list(providers) if isinstance(providers, Iterator) else providers
        try:
            self._create(make, session, providers, provider_options)
        except CudaUnavailable:
            if _is_being_constructed(session):
                # The constructor would catch it, and go on with the CPU.
                session._enable_fallback = False
            raise

    def _create(self, make: _Function, session: Any, providers: Any, options: Any) -> None:
        state, named = vars(session), bool(names_of(providers))
        refusal = state.pop("_ortbundle_refusal", None)
        model = state.get("_model_path") or state.get("_model_bytes")
        devices = devices_of(providers, options) or None
        if not named:
            devices = self._asked_by(state.get("_sess_options"))
        # Also where there is no GPU, so that the app's author meets the error before a user does.
        may_get_gpu = devices or (not named and self._trimmed.is_marked(session))
        if may_get_gpu and self._override != "off" and (problem := self._trimmed.problem(model)):
            raise CudaUnavailable(problem)

        if devices is None:
            # After a failure, ONNX Runtime makes the session again with this very list.
            retry = providers is not None and providers is state.get("_fallback_providers")
            if retry and state.pop("_ortbundle_on_gpu", False) and not refusal:
                self._explain({}, model, "CUDA failed while a model was running")
            make(providers, options)
            if retry and refusal:
                self._report(diagnosis.refused(refusal))
            return

        obstacles = self._obstacles(devices, model)
        unwanted = [name for name, _ in obstacles]
        if devices.keys() - COMPILING:
            # ONNX Runtime's own fallback would print an error, forget the app's options for CUDA,
            # and not happen at all with `enable_fallback=0`.
            unwanted += filter(self._is_left_out, COMPILING)
        providers, options = without(unwanted, providers, options)
        usable = {name: device for name, device in devices.items() if name not in unwanted}
        if usable or not obstacles:
            self._attempt(lambda: make(providers, options), usable, model)
            return

        if trials.named_in(self._bundle, providers):
            # The app has a second choice, whose own fall back is explained.
            make(providers, options)
            return
        name, problem = obstacles[0]
        self._report(problem)
        if self._is_passed_over():
            make(providers, options)
        elif self._would_raise(session, devices[name], problem):
            raise CudaUnavailable(problem)
        else:
            make(providers or [CPU], options)

    def _asked_by(self, *candidates: object) -> dict[str, int] | None:
        """Return what the last of these that asks for the GPU names."""
        return next((self._asking[c] for c in reversed(candidates) if c in self._asking), None)

    def _is_left_out(self, provider: str) -> bool:
        library = f"providers_{ON_GPU[provider]}"
        return any(library in file.name for file in self._bundle.manifest.left_out)

    def _obstacle(self, device: int | None) -> Problem | None:
        """Load the libraries, and return why no provider can start, on `device` if one is given."""
        if self._override == "off":
            return diagnosis.turned_off()
        if self._unaided:
            return None
        self._bundle.load()
        problem = diagnosis.of_files(self._bundle)
        if problem or device is None or self._override == "force":
            return problem
        return diagnosis.of_driver(self._bundle.manifest, device)

    def _obstacles(self, devices: dict[str, int], model: Any) -> list[tuple[str, Problem]]:
        """Return the providers that are known to fail, and why."""
        found = []
        for name, device in devices.items():
            problem = self._obstacle(device)
            # A GPU that CUDA's provider has no code for takes the session, and fails at its first
            # run. TensorRT makes its own code.
            if not (problem or name in COMPILING or self._override or self._unaided):
                problem = diagnosis.of_gpu(self._bundle.manifest, device, _has_any(model))
            if problem:
                found.append((name, problem))
        return found

    def _is_passed_over(self) -> bool:
        """ONNX Runtime goes on without a provider that does not load, even with no fallback."""
        return self._links_driver and not self._bundle.faults and not driver.is_installed()

    def _would_raise(self, session: Any, device: int, problem: Problem) -> bool:
        if self._override == "off":
            return False
        if not vars(session).get("_enable_fallback", True):
            return True
        # `set_providers` has no fallback either, and an app can tell by it whether CUDA starts.
        bundle = self._bundle
        does_not_start = bundle.no_pack or problem == diagnosis.of_driver(bundle.manifest, device)
        return bool(does_not_start) and not self._crashes and not _is_being_constructed(session)

    def _attempt(self, make: Callable[[], Any], devices: dict[str, int], model: Any) -> Any:
        """Let ONNX Runtime try, and explain if the session that `make` returns lacks the GPU."""
        try:
            with self._bundle.guard():
                session = make()
        except Exception as error:
            # After TensorRT has failed, ONNX Runtime comes back without it.
            comes_back = devices.keys() & COMPILING and isinstance(error, RuntimeError)
            text = str(error).replace(model, "") if isinstance(model, str) else str(error)
            of_cuda = _is_onnxruntimes(error) and re.search("cuda|cudnn|cublas", text, re.I)
            if of_cuda and not comes_back:
                self._explain(devices, model, error)
            raise
        finally:
            cudart.hide_other_major(self._ort.__version__, self._bundle.manifest.target.cuda)
        # The app or its policy may have picked the provider of another vendor.
        if is_on_cpu(session):
            self._explain(devices, model, _NO_PROVIDER)
        return session

    def _explain(self, devices: dict[str, int], model: Any, error: Exception | str) -> None:
        bundle, device = self._bundle, next(iter(devices.values()), 0)
        problem = (
            (self._unaided and self._unaided(bundle))
            or diagnosis.of_files(bundle)
            or diagnosis.of_machine(bundle.manifest, device, _has_any(model))
            or diagnosis.of_supplied(bundle)
            or diagnosis.unexplained(str(error))
        )
        self._report(problem, error if isinstance(error, Exception) else None)

    def _report(self, problem: Problem, error: Exception | None = None) -> None:
        if self._override != "off":
            fallback.report(problem, self._bundle.manifest.fallback_policy, error)


def _is_being_constructed(session: Any) -> bool:
    return "_inputs_meta" not in vars(session)


def _is_onnxruntimes(error: Exception) -> bool:
    """Its own types, such as `Fail` and `EPFail`, are no `RuntimeError`s."""
    return isinstance(error, RuntimeError) or type(error).__module__.startswith("onnxruntime")


def _has_any(model: Any) -> Callable[[tuple[str, ...]], bool]:
    """A model that is too large to read counts as having no operator, so that it is tried."""

    def has_any(operators: tuple[str, ...]) -> bool:
        try:
            return bool(onnx.used_among(model, operators))
        except onnx.TooLarge:
            return False

    return has_any

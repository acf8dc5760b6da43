"""Make ONNX Runtime's sessions, so that none that asks for a GPU gets the CPU in silence.

`patches` routes ONNX Runtime's calls to `Sessions`, to its `cuda` and to its `options`. Each such
method takes the original function and its arguments. The app gets the results and the types of
exception that it would get unfrozen.
"""

import re
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import providers as arguments
from ortbundle._app.common.left_out import check_model
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.providers import COMPILING, CPU, CUDA
from ortbundle._app.ort import cudart, diagnosis, fallback, plug_ins, trials
from ortbundle._app.ort.cuda import Cuda, is_from_onnxruntime
from ortbundle._app.ort.fallback import CudaUnavailable
from ortbundle._app.ort.plug_in_devices import PlugInDevices
from ortbundle._app.ort.provider_problems import ProviderProblems
from ortbundle._app.ort.session_options import OptionCalls, Request
from ortbundle._app.ort.trimmed import Trimmed

_NO_PROVIDER = "no provider for the GPU was found or loaded"
_CUDA_FAILED_IN_RUN = "CUDA failed while a model was running"
_FAILED_IN_RUN = "it failed while a model was running"

_Function = Callable[..., Any]


class Sessions:
    def __init__(self, ort: ModuleType, bundle: Libraries, explain_only: bool) -> None:
        self._ort = ort
        self._bundle = bundle
        self.cuda = Cuda(ort, bundle, explain_only)
        self._trimmed = Trimmed(bundle.manifest.left_out)
        self._provider_problems = ProviderProblems(ort, bundle)
        self._plug_in_devices = PlugInDevices(ort)
        self.options = OptionCalls(
            bundle, self.cuda, self._trimmed, self._provider_problems, self._plug_in_devices
        )

    def create_from_package(self, original: _Function, /, *args: Any, **kwargs: Any) -> Any:
        """ONNX Runtime has no fallback for these sessions."""
        devices = self.options.get_request(*args, *kwargs.values()).cuda
        if devices is None:
            return original(*args, **kwargs)
        problems = self.cuda.check_providers(devices, None)
        if problems and len(problems) == len(devices):
            raise CudaUnavailable(next(iter(problems.values())))
        return self._try_cuda(lambda: original(*args, **kwargs), Request(devices), None)

    def create(
        self,
        original: _Function,
        session: Any,
        providers: Any,
        provider_options: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        def call_original(providers: Any, options: Any) -> None:
            original(session, providers, options, *args, **kwargs)

        # ONNX Runtime takes only a sequence, and would run anything else on the CPU.
        providers = list(providers) if isinstance(providers, Iterator) else providers
        providers, provider_options = self._substitute_cuda(providers, provider_options)
        in_constructor = _is_being_constructed(session)
        try:
            self._create(call_original, session, providers, provider_options)
        except CudaUnavailable:
            if in_constructor:
                # The constructor would catch it, and go on with the CPU.
                session._enable_fallback = False
            raise

    def _substitute_cuda(self, providers: Any, options: Any) -> tuple[Any, Any]:
        """A CUDA pack replaces the app's own ONNX Runtime, and DirectML goes with that."""
        manifest = self._bundle.manifest
        if manifest.layout == "pack" and manifest.target.cuda is not None:
            request = self._parse_request(providers, options)
            if request.missing and request.cuda is None and not request.others:
                return arguments.replace_providers(request.missing, CUDA, providers, options)
        return providers, options

    def _parse_request(self, providers: Any, options: Any) -> Request:
        cuda = arguments.find_cuda_devices(providers, options) if self.cuda.is_expected else {}
        others = trials.find_named(self._bundle, providers)
        present = {*cuda, *map(trials.get_name, others)}
        names = arguments.list_names(providers)
        missing = (
            name for name in arguments.KNOWN_GPU_PROVIDERS if name in names and name not in present
        )
        return Request(cuda or None, tuple(others), tuple(missing))

    def _create(self, call_original: _Function, session: Any, providers: Any, options: Any) -> None:
        state = vars(session)
        model = state.get("_model_path") or state.get("_model_bytes")
        request, named = self._parse_request(providers, options), arguments.list_names(providers)
        if not named and not request.others:
            request = self.options.get_request(state.get("_sess_options"))
        # Also where there is no GPU, so that the app's author meets the error before a user does.
        may_get_cuda = request.cuda or (not named and self._trimmed.is_marked(session))
        left_out = self._bundle.manifest.left_out
        if may_get_cuda and not self.cuda.is_off and (problem := check_model(model, left_out)):
            raise CudaUnavailable(problem)

        # After a failure, ONNX Runtime makes the session again with this very list.
        is_retry = providers is not None and providers is state.get("_fallback_providers")
        previous, refusal = state.pop("_ortbundle_got", ()), state.pop("_ortbundle_refusal", "")
        lost = self._parse_request(previous if is_retry else (), None)
        if lost.cuda and request.cuda is None:
            self._report(self.cuda.explain_failure({}, model, _CUDA_FAILED_IN_RUN))

        problems = self.cuda.check_providers(request.cuda or {}, model)
        unusable = [*problems, *self._list_unusable(request)]
        providers, options = arguments.remove_providers(unusable, providers, options)
        usable = {name: n for name, n in (request.cuda or {}).items() if name not in unusable}
        if problems and not usable and not request.others:
            name, problem = next(iter(problems.items()))
            self._report(problem)
            if not self.cuda.is_skipped_silently():
                if self._would_raise(session, problem, (request.cuda or {})[name], model):
                    raise CudaUnavailable(problem)
                providers = providers or [CPU]
        elif unusable and named:
            providers = providers or [CPU]

        def make() -> Any:
            return self._make(call_original, session, providers, options, request)

        if request.cuda is not None and (usable or not problems):
            self._try_cuda(make, request._replace(cuda=usable), model)
        else:
            make()
        if is_retry and refusal and request.cuda is None:
            self._report(diagnosis.explain_refused_providers(refusal))
        self._report_other_providers(session, request, lost)

    def _list_unusable(self, request: Request) -> list[str]:
        """Return the providers that ONNX Runtime must not try, besides those with a problem."""
        # Without its own library, a provider inside ONNX Runtime would take Windows' old one.
        names = [
            trials.get_name(provider)
            for provider in request.others
            if self.cuda.is_off
            or (not provider.module and plug_ins.find_bad_files(self._bundle, provider))
        ]
        if (request.cuda or {}).keys() - COMPILING:
            # ONNX Runtime's own fallback would print an error, forget the app's options for CUDA,
            # and not happen at all with `enable_fallback=0`.
            names += self.cuda.list_left_out()
        return names

    def _would_raise(self, session: Any, problem: Problem, device: int, model: Any) -> bool:
        if self.cuda.is_off:
            return False
        if not vars(session).get("_enable_fallback", True):
            return True
        # `set_providers` has no fallback either, and an app can tell by it whether CUDA starts.
        in_set_providers = not _is_being_constructed(session)
        return in_set_providers and self.cuda.raises_at_start(problem, device, model)

    def _make(
        self,
        call_original: _Function,
        session: Any,
        providers: Any,
        options: Any,
        request: Request,
    ) -> Any:
        """Have ONNX Runtime make the session. Remember a failure, as it may retry with the CPU."""
        known, key = self._provider_problems, _identify_model(session)
        plug_in_names = [trials.get_name(each) for each in request.others if each.module]
        providers, options = self._trimmed.add_options(providers, options)
        try:
            plug_in_error = self._plug_in_devices.create_session(
                call_original, session, providers, options, plug_in_names
            )
        except CudaUnavailable:
            raise
        except Exception as error:
            if request.others and (isinstance(error, ValueError) or isinstance(providers, str)):
                known.by_model[key] = [diagnosis.explain_refused_providers(str(error))]
            elif isinstance(error, RuntimeError) or type(error).__name__ in ("EPFail", "Fail"):
                known.by_model[key] = known.explain(request.others, str(error))
            is_retried = isinstance(error, ValueError | RuntimeError)
            if is_retried and not request.others and arguments.may_name_cuda(providers):
                session._ortbundle_refusal = str(error)
            raise
        if plug_in_error:
            known.by_model[key] = known.explain(request.others, plug_in_error)
        session._ortbundle_got = session.get_providers()
        return session

    def _try_cuda(self, make: Callable[[], Any], request: Request, model: Any) -> Any:
        """Let ONNX Runtime try, and explain if the session that `make` returns lacks the GPU."""
        devices = request.cuda or {}
        try:
            with self._bundle.guard():
                session = make()
        except Exception as error:
            # After TensorRT or TensorRT-RTX has failed, ONNX Runtime retries without it.
            has_tensorrt = devices.keys() & COMPILING or any(p.cuda for p in request.others)
            is_retried = has_tensorrt and isinstance(error, RuntimeError)
            text = str(error).replace(model, "") if isinstance(model, str) else str(error)
            from_cuda = is_from_onnxruntime(error) and re.search("cuda|cudnn|cublas", text, re.I)
            if from_cuda and not is_retried:
                self._report(self.cuda.explain_failure(devices, model, str(error)), error)
            raise
        finally:
            cudart.hide_other_major(self._ort.__version__, self._bundle.manifest.target.cuda)
        # The app or its policy may have picked the provider of another vendor.
        if arguments.is_on_cpu(session):
            self._report(self.cuda.explain_failure(devices, model, _NO_PROVIDER))
        return session

    def _report_other_providers(self, session: Any, request: Request, lost: Request) -> None:
        known = self._provider_problems
        problems = known.by_model.pop(_identify_model(session), [])
        if not arguments.is_on_cpu(session):
            known.has_had_gpu = True
        elif not self.cuda.is_off:
            problems += known.explain(lost.others, _FAILED_IN_RUN)
            problems = problems or known.explain(request.others or known.list_abandoned())
            if request.missing and not problems:
                problems = [trials.explain_missing(self._bundle, request.missing[0])]
            if problem := trials.choose_problem(problems):
                self._report(problem)

    def _report(self, problem: Problem, error: Exception | None = None) -> None:
        if not self.cuda.is_off:
            fallback.report(problem, self._bundle.manifest.fallback_policy, error)


def _is_being_constructed(session: Any) -> bool:
    return "_inputs_meta" not in vars(session)


def _identify_model(session: Any) -> object:
    """Return a key that is the same for all sessions of a model, and does not keep its bytes."""
    state = vars(session)
    return state.get("_model_path") or len(state.get("_model_bytes") or b"")

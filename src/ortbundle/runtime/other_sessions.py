"""Explain a session that was meant for a provider other than CUDA, and has got the CPU.

The app gets the results and exceptions that it would get unfrozen.
"""

import os
import weakref
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from ortbundle.runtime import diagnosis, fallback, plug_ins, providers, trials
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.manifest import Provider
from ortbundle.runtime.patches import CREATE, wrap

_Function = Callable[..., Any]


def apply(ort: ModuleType, bundle: Libraries) -> None:
    sessions = _Sessions(ort, bundle)
    wrap(ort, CREATE, sessions.create)
    wrap(ort, "register_execution_provider_library", sessions.register)
    for method in ("add_provider", "add_provider_for_devices"):
        wrap(ort, f"SessionOptions.{method}", sessions.add_provider)
    wrap(ort, "SessionOptions.set_provider_selection_policy", sessions.set_policy)
    # A session is not the only call that makes ONNX Runtime load these, and Windows has old ones.
    for provider in bundle.manifest.other_providers:
        if not provider.module and not plug_ins.faults_of(bundle, provider):
            plug_ins.load(bundle, provider)


class _Sessions:
    def __init__(self, ort: ModuleType, bundle: Libraries) -> None:
        self._ort, self._bundle, self._providers = ort, bundle, bundle.manifest.other_providers
        #: The plug-ins that the app has tried to register, each with ONNX Runtime's error, if any.
        self._registered: dict[Provider, str] = {}
        #: By model: what was asked for and raised. It is to blame once the CPU takes that model.
        self._failures: dict[object, list[Problem]] = {}
        self._asking: weakref.WeakKeyDictionary[Any, list[Provider]] = weakref.WeakKeyDictionary()
        self._has_had_gpu = False

    def register(self, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        names = {os.path.basename(str(argument)) for argument in (*args, *kwargs.values())}
        own = [p for p in self._providers if names & set(map(os.path.basename, p.files))]
        self._registered |= dict.fromkeys(own, "")
        try:
            original(*args, **kwargs)
        except Exception as error:
            if "already registered" not in str(error):
                self._registered |= dict.fromkeys(own, str(error))
                raise
            # Unfrozen, `execution_providers` would not have been there first.
            if self._bundle.trials.keys().isdisjoint(own):
                raise

    def add_provider(self, original: _Function, options: Any, /, *args: Any, **kwargs: Any) -> None:
        first = next(iter((*args, *kwargs.values())), None)
        devices = first if isinstance(first, list | tuple) else [first]
        asked = trials.named_in(self._bundle, [getattr(d, "ep_name", d) for d in devices])
        if not (asked and providers.override() == "off"):
            original(options, *args, **kwargs)
            self._asking.setdefault(options, []).extend(asked)

    def set_policy(self, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        if providers.override() != "off" or not providers.is_policy_for_gpu(
            *args, *kwargs.values()
        ):
            original(*args, **kwargs)

    def create(
        self,
        original: _Function,
        session: Any,
        wanted: Any,
        options: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        wanted = list(wanted) if isinstance(wanted, Iterator) else wanted
        state, bundle, off = vars(session), self._bundle, providers.override() == "off"
        model = state.get("_model_path") or len(state.get("_model_bytes") or b"")
        asked, given = trials.named_in(bundle, wanted), state.get("_sess_options")
        # Without its own library, a provider inside ONNX Runtime would take Windows' old one.
        unwanted = [p for p in asked if off or (not p.module and plug_ins.faults_of(bundle, p))]
        if unwanted:
            wanted, options = providers.without([*map(trials.name_of, unwanted)], wanted, options)
            wanted = wanted or [providers.CPU]
        if not providers.names_of(wanted) and given in self._asking:
            asked = self._asking[given]
        had = state.pop("_ortbundle_providers", ())
        # After a failure, ONNX Runtime makes the session again with this very list.
        lost = trials.named_in(bundle, had) if wanted is state.get("_fallback_providers") else ()
        try:
            original(session, wanted, options, *args, **kwargs)
        except fallback.CudaUnavailable:
            raise
        except Exception as error:
            if asked and (isinstance(error, ValueError) or isinstance(wanted, str)):
                self._failures[model] = [diagnosis.refused(str(error))]
            elif isinstance(error, RuntimeError) or type(error).__name__ in ("EPFail", "Fail"):
                self._failures[model] = [self._problem(provider, str(error)) for provider in asked]
            raise
        session._ortbundle_providers = session.get_providers()
        problems = self._failures.pop(model, [])
        if not providers.is_on_cpu(session):
            self._has_had_gpu = True
        elif not off:
            problems += [self._problem(p, "it failed while a model was running") for p in lost]
            self._report(session, problems or [*map(self._problem, asked or self._given_up())])

    def _report(self, session: Any, problems: list[Problem]) -> None:
        if problem := trials.most_telling(problems):
            try:
                fallback.report(problem, self._bundle.manifest.fallback_policy)
            except fallback.CudaUnavailable:
                # The constructor would catch it, and go on with the CPU.
                session._enable_fallback = False
                raise

    def _problem(self, provider: Provider, error: str = "") -> Problem:
        if provider.module and not error:
            unregistered = "the app asks for it, and has not registered its library"
            error = self._registered.get(provider, unregistered)
        return (
            trials.obstacle(self._bundle, provider)
            or (None if error else trials.absent(self._ort, provider))
            or trials.failed(provider, error or "the session did not get it")
        )

    def _given_up(self) -> list[Provider]:
        """An app that has found no device, or has caught an error, asks for the CPU by itself."""
        ort, bundle, registered = self._ort, self._bundle, dict(self._registered)
        if self._has_had_gpu or fallback.told:
            return []
        unfit = [p for p, error in registered.items() if error or trials.absent(ort, p)]
        unfit += [p for p in self._providers if bundle.faults.keys() & p.files]
        ready = (p for p in bundle.manifest.providers if p in registered or not p.module)
        rest = (provider for provider in ready if provider.runs_on and provider not in unfit)
        return unfit if unfit and all(trials.trial(ort, bundle, p) for p in rest) else []

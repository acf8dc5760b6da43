"""The problems of the providers other than CUDA, kept until a session ends up on the CPU.

An app often catches the error of one provider and tries the next, so an error alone is not
reported.
"""

from collections.abc import Sequence
from types import ModuleType

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.problem import Problem
from ortbundle._app.ort import fallback, trials

_NOT_REGISTERED = "the app asks for it, and has not registered its library"


class ProviderProblems:
    def __init__(self, ort: ModuleType, bundle: Libraries) -> None:
        self._ort = ort
        self._bundle = bundle
        #: The plug-ins that the app has tried to register, each with ONNX Runtime's error, if any.
        self.registered: dict[Provider, str] = {}
        #: The problems of the last failed session for each model.
        self.by_model: dict[object, list[Problem]] = {}
        self.has_had_gpu = False

    def explain(self, providers: Sequence[Provider], error: str = "") -> list[Problem]:
        """Say for each of these why a session did not get it."""
        return [self._explain_one(provider, error) for provider in providers]

    def _explain_one(self, provider: Provider, error: str) -> Problem:
        if provider.module and not error:
            error = self.registered.get(provider, _NOT_REGISTERED)
        return (
            trials.check_without_loading(self._bundle, provider)
            or (None if error else trials.check_device_list(self._ort, provider))
            or trials.explain_failure(provider, error or "the session did not get it")
        )

    def list_abandoned(self) -> list[Provider]:
        """Return the providers that an app has given up on, if that is why it asks for the CPU.

        It does so by itself when it finds no device for a plug-in, or catches an error.
        """
        ort, bundle, registered = self._ort, self._bundle, dict(self.registered)
        if self.has_had_gpu or fallback.first_problem:
            return []
        failed = [
            provider
            for provider, error in registered.items()
            if error or trials.check_device_list(ort, provider)
        ]
        failed += [p for p in bundle.manifest.other_providers if bundle.bad_files.keys() & p.files]
        ready = (p for p in bundle.manifest.providers if p in registered or not p.module)
        rest = (provider for provider in ready if provider.runs_on and provider not in failed)
        return failed if failed and all(trials.try_provider(ort, bundle, p) for p in rest) else []

"""Wrap the calls that choose providers ahead of a session, and remember what each one asks for."""

import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import providers as arguments
from ortbundle._app.common.manifest import Provider
from ortbundle._app.ort import trials
from ortbundle._app.ort.cuda import Cuda
from ortbundle._app.ort.plug_in_devices import PlugInDevices
from ortbundle._app.ort.provider_problems import ProviderProblems
from ortbundle._app.ort.trimmed import Trimmed

_Function = Callable[..., Any]


class Request(NamedTuple):
    """The GPUs that a session or its options ask for."""

    #: The number of the device for each of CUDA's providers. It is empty for a policy, which may
    #: pick CUDA, and None where CUDA is not asked for.
    cuda: dict[str, int] | None = None
    #: The bundle's other providers.
    others: tuple[Provider, ...] = ()
    #: The names of the providers for a GPU that the bundle does not have.
    missing: tuple[str, ...] = ()


class OptionCalls:
    def __init__(
        self,
        bundle: Libraries,
        cuda: Cuda,
        trimmed: Trimmed,
        provider_problems: ProviderProblems,
        plug_in_devices: PlugInDevices,
    ) -> None:
        self._bundle = bundle
        self._cuda = cuda
        self._trimmed = trimmed
        self._provider_problems = provider_problems
        self._plug_in_devices = plug_in_devices
        #: What each `SessionOptions`, and each part of a model package, asks for.
        self._requests: weakref.WeakKeyDictionary[Any, Request] = weakref.WeakKeyDictionary()

    def register_library(self, original: _Function, /, *args: Any, **kwargs: Any) -> None:
        self._cuda.load()
        names = {os.path.basename(str(argument)) for argument in (*args, *kwargs.values())}
        others = self._bundle.manifest.other_providers
        own = [provider for provider in others if names & {*map(os.path.basename, provider.files)}]
        self._provider_problems.registered |= dict.fromkeys(own, "")
        try:
            original(*args, **kwargs)
        except Exception as error:
            if "already registered" not in str(error):
                self._provider_problems.registered |= dict.fromkeys(own, str(error))
                raise
            # Unfrozen, `execution_providers` would not have registered it first.
            if self._bundle.tried_providers.keys().isdisjoint(own):
                raise

    def add_provider(self, original: _Function, options: Any, /, *args: Any, **kwargs: Any) -> None:
        values = (*args, *kwargs.values())
        devices = values[0] if values and isinstance(values[0], list | tuple) else values[:1]
        others = trials.find_named(self._bundle, [getattr(d, "ep_name", d) for d in devices])
        for_cuda = self._cuda.is_expected and any(map(arguments.names_cuda, values))
        if self._cuda.is_off and (for_cuda or others):
            return
        self._plug_in_devices.forget(options)
        request = self._requests.get(options, Request())
        if for_cuda:
            self._cuda.allocate(self._trimmed.add_provider, original, options, *args, **kwargs)
            cuda = (request.cuda or {}) | arguments.find_cuda_devices([args], None)
            request = request._replace(cuda=cuda)
        else:
            original(options, *args, **kwargs)
        self._requests[options] = request._replace(others=(*request.others, *others))

    def has_providers(self, original: _Function, options: Any, /) -> bool:
        """Hide the providers that we have added, for which ONNX Runtime would warn the app."""
        return not self._plug_in_devices.has_changed(options) and bool(original(options))

    def set_policy(self, original: _Function, options: Any, /, *args: Any, **kwargs: Any) -> None:
        for_gpu = arguments.is_policy_for_gpu(*args, *kwargs.values())
        if for_gpu and self._cuda.is_off:
            return
        self._cuda.load()
        self._plug_in_devices.forget(options)
        self._trimmed.set_policy(original, options, *args, **kwargs)
        request = self._requests.get(options, Request())
        if self._cuda.is_expected and not request.cuda:
            self._requests[options] = request._replace(cuda={} if for_gpu else None)

    def inherit_request(self, original: _Function, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A model package's options, and then its component, ask for what they were made with."""
        made = original(owner, *args, **kwargs)
        request = self.get_request(*args, *kwargs.values())
        if request.cuda is not None:
            self._requests[owner if made is None else made] = request
        return made

    def get_request(self, *candidates: object) -> Request:
        """Return the request of the last of these that has one."""
        known = (self._requests[each] for each in reversed(candidates) if each in self._requests)
        return next(known, Request())

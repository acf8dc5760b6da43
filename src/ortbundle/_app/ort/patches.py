"""The one place where ONNX Runtime is patched. Its calls are routed to methods of `Sessions`.

Methods are replaced in place. The classes stay the same objects, so subclasses, `isinstance` and
pickling are as they were.
"""

import functools
from collections.abc import Callable
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ortbundle._app.boot import forks
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common.providers import may_name_gpu, names_cuda

if TYPE_CHECKING:
    from ortbundle._app.ort.sessions import Sessions

# The constructor, its fallback and `set_providers` all go through this one private method.
_CREATE = "InferenceSession._create_inference_session"
#: The private attributes of a session that `Sessions` reads or sets.
_SESSION_ATTRIBUTES = (
    "_enable_fallback",
    "_fallback_providers",
    "_inputs_meta",
    "_model_bytes",
    "_model_path",
    "_sess_options",
)

# For each call: the method, as an attribute of `Sessions`, and when the call is routed to it.
# Releases differ in which calls they have.
#   named: an argument names CUDA or its device
#   later: an earlier call has been routed
_PROVIDER_CALLS = {
    "SessionOptions.add_provider": ("options.add_provider", "always"),
    "SessionOptions.add_provider_for_devices": ("options.add_provider", "always"),
    "SessionOptions.has_providers": ("options.has_providers", "later"),
    "SessionOptions.set_provider_selection_policy": ("options.set_policy", "always"),
    "SessionOptions.set_provider_selection_policy_delegate": ("options.set_policy", "always"),
    "register_execution_provider_library": ("options.register_library", "always"),
}
_CUDA_CALLS = {
    "OrtDevice.make": ("cuda.make_device", "named"),
    "OrtValue.ortvalue_from_numpy": ("cuda.allocate", "named"),
    "OrtValue.ortvalue_from_shape_and_type": ("cuda.allocate", "named"),
    "SparseTensor.to_cuda": ("cuda.allocate", "always"),
    "create_and_register_allocator_v2": ("cuda.allocate", "named"),
    "ModelPackageOptions.__init__": ("options.inherit_request", "later"),
    "ModelPackageContext.select_component": ("options.inherit_request", "later"),
    "ModelPackageComponentContext.create_session": ("create_from_package", "later"),
    "preload_dlls": ("cuda.preload_dlls", "always"),
}

_Function = Callable[..., Any]


def is_needed(bundle: Libraries) -> bool:
    return bundle.expects_cuda or bool(bundle.manifest.other_providers)


def apply(ort: ModuleType, bundle: Libraries) -> None:
    """Patch the calls that lead to one of the bundle's providers for a GPU, if it has any."""
    if not is_needed(bundle):
        return
    router = _Router(ort, bundle, explain_only=False)
    calls = _PROVIDER_CALLS | (_CUDA_CALLS if bundle.expects_cuda else {})
    for name, (method, when) in calls.items():
        wrap(ort, name, functools.partial(router.route_call, method, when))
    if not wrap(ort, _CREATE, router.route_session):
        # Nothing will tell us of the first session, so the libraries cannot wait for it.
        bundle.load()
    if bundle.manifest.other_providers:
        from ortbundle._app.ort import plug_ins

        plug_ins.load_linked_providers(bundle)


def apply_explain_only(ort: ModuleType, bundle: Libraries) -> None:
    """Load nothing, and say why when a session does not get CUDA."""
    wrap(ort, _CREATE, _Router(ort, bundle, explain_only=True).route_session)


def find_renamed(session: Any) -> list[str]:
    """Return the private names that the patches rely on, and that this new session did not use."""
    state = vars(session)
    renamed = [f"InferenceSession.{name}" for name in _SESSION_ATTRIBUTES if name not in state]
    return renamed if "_ortbundle_patched" in state else [_CREATE, *renamed]


class _Router:
    """An app that never asks for the GPU does not import `sessions`, nor all that it needs."""

    def __init__(self, ort: ModuleType, bundle: Libraries, explain_only: bool) -> None:
        self._ort = ort
        self._bundle = bundle
        self._explain_only = explain_only
        self._sessions: Sessions | None = None

    def route_session(
        self, original: _Function, session: Any, providers: Any, *args: Any, **kwargs: Any
    ) -> Any:
        session._ortbundle_patched = True
        # An app that cannot import its damaged plug-in asks for the CPU, and is told why.
        if self._sessions or self._bundle.bad_files or may_name_gpu(providers):
            return self._get_sessions().create(original, session, providers, *args, **kwargs)
        return original(session, providers, *args, **kwargs)

    def route_call(
        self, method: str, when: str, original: _Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        named = when == "named" and any(map(names_cuda, (*args, *kwargs.values())))
        if named or when == "always" or (when == "later" and self._sessions):
            return attrgetter(method)(self._get_sessions())(original, *args, **kwargs)
        return original(*args, **kwargs)

    def _get_sessions(self) -> "Sessions":
        if self._sessions is None:
            with forks.lock:
                from ortbundle._app.ort.sessions import Sessions

                if self._sessions is None:
                    self._sessions = Sessions(self._ort, self._bundle, self._explain_only)
        return self._sessions


def wrap(module: ModuleType, dotted: str, wrapper: _Function) -> bool:
    """Route calls through `wrapper(original, ...)`. Return False if there is no such function."""
    class_name, _, name = dotted.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    attribute = vars(owner).get(name) if owner else None
    if attribute is None:
        return False
    kind = type(attribute) if isinstance(attribute, staticmethod | classmethod) else None
    original = attribute.__func__ if kind else attribute

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, kind(patched) if kind else patched)
    return True

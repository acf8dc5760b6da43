"""Let an app name a plug-in in `providers` on every release of ONNX Runtime.

Before 1.32, ONNX Runtime passes over the name of a plug-in, and takes one only as a device in the
`SessionOptions`. It reads the options only if `providers` is empty, so the whole list moves there.
"""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ortbundle._app.boot import forks
from ortbundle._app.common.providers import (
    CPU,
    list_fallbacks,
    pair_with_options,
    parse_release,
    remove_providers,
)

_FIRST_TO_TAKE_NAMES = (1, 32)
_REUSED = (
    "its SessionOptions already have other providers, or other options for them; "
    "give this session SessionOptions of its own"
)

#: Each provider's name with its options, in the order of preference.
_Choices = list[tuple[str, dict[str, str]]]


class PlugInDevices:
    def __init__(self, ort: ModuleType) -> None:
        self._ort = ort
        #: What we have added to the app's options. ONNX Runtime can neither copy nor clear them.
        self._added: weakref.WeakKeyDictionary[Any, _Choices] = weakref.WeakKeyDictionary()

    def has_changed(self, session_options: Any) -> bool:
        return session_options in self._added

    def forget(self, session_options: Any) -> None:
        """Call this when the app itself adds a provider, and so means the options to be used."""
        self._added.pop(session_options, None)

    def create_session(
        self,
        make: Callable[[Any, Any], object],
        session: Any,
        providers: Any,
        options: Any,
        plug_ins: list[str],
    ) -> str:
        """Call `make(providers, options)`, with the named plug-ins passed as devices if need be.

        If that fails, make the session without them and return the error. Unfrozen, these releases
        would have passed over the plug-ins too, and raised nothing.
        """
        choices, error_text = pair_with_options(providers, options), ""
        named = [name for name in plug_ins if name in dict(choices)]
        if parse_release(self._ort) < _FIRST_TO_TAKE_NAMES and any(map(self._list_devices, named)):
            try:
                self._create_with_devices(make, session, choices, named)
                return ""
            except Exception as error:
                error_text = str(error)
                providers, options = remove_providers(named, providers, options)
        if not providers and self.has_changed(vars(session).get("_sess_options")):
            providers = [CPU]
        make(providers, options)
        return error_text

    def _create_with_devices(
        self,
        make: Callable[[Any, Any], object],
        session: Any,
        choices: _Choices,
        plug_ins: list[str],
    ) -> None:
        given = session._sess_options
        session_options = given or self._ort.SessionOptions()
        with forks.lock:
            if self._added.get(session_options) != choices:
                self._add_providers(session_options, choices, plug_ins)
        session._sess_options = session_options
        try:
            make(None, None)
        except BaseException:
            session._sess_options = given
            raise
        # ONNX Runtime derives this list from `providers`, which it has not seen.
        session._fallback_providers = list_fallbacks([name for name, _ in choices])

    def _add_providers(self, session_options: Any, choices: _Choices, plug_ins: list[str]) -> None:
        if session_options in self._added or session_options.has_providers():
            raise RuntimeError(_REUSED)
        # If one of the calls below fails, the options are left with only a part of the list.
        self._added[session_options] = []
        available = self._ort.get_available_providers()
        for name, options in choices:
            if name in plug_ins:
                if devices := self._list_devices(name):
                    chosen = _choose_device(devices, options)
                    _call_unpatched(session_options, "add_provider_for_devices", [chosen], options)
            elif name in available:
                _call_unpatched(session_options, "add_provider", name, options)
        self._added[session_options] = choices

    def _list_devices(self, name: str) -> list[Any]:
        devices: list[Any] = getattr(self._ort, "get_ep_devices", list)()
        return [device for device in devices if device.ep_name == name]


def _call_unpatched(session_options: Any, method: str, *args: Any) -> None:
    """The patched method would record this as the app's request for all of its later sessions."""
    getattr(type(session_options), method).__wrapped__(session_options, *args)


def _choose_device(devices: list[Any], options: dict[str, str]) -> Any:
    wanted = options.get("device_id")
    matching = (device for device in devices if device.ep_options.get("device_id") == wanted)
    return next(matching, devices[0]) if wanted else devices[0]

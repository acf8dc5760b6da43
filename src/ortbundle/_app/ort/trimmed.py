"""Keep ONNX Runtime from asking for a library that the build left out.

It would find the end user's own copy, or cuDNN would end the process. The option that prevents
this is also passed for `add_provider_for_devices` and for a selection policy. Those pick CUDA only
where there is a GPU, and are untested.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ortbundle._app.common.manifest import LeftOut
from ortbundle._app.common.process import is_main_cudnn
from ortbundle._app.common.providers import CUDA

_NO_CUDNN = {"enable_cudnn": "0"}
#: A session option of our own, for `SessionOptions` that may lead to the provider.
_MARK = "ortbundle.cuda"
#: Where ONNX Runtime looks for the options of a provider that it has picked by itself.
_OPTION_PREFIX = f"ep.{CUDA.lower()}."


class Trimmed:
    def __init__(self, left_out: Sequence[LeftOut]) -> None:
        self._lacks_operators = any(entry.operators for entry in left_out)
        no_cudnn = any(entry.trimmed and is_main_cudnn(entry.name) for entry in left_out)
        # Without this option the provider looks for cuDNN whatever the model.
        self._options = _NO_CUDNN if no_cudnn else {}

    def add_options(self, providers: Any, options: Any) -> tuple[Any, Any]:
        """Return a session's arguments with ours added. Malformed ones stay as they are."""
        if not self._options or not isinstance(providers, Sequence):
            return providers, options
        if options is None:
            return [self._add_to_provider(item) for item in providers], None
        if isinstance(options, Sequence) and len(options) == len(providers):
            pairs = zip(providers, options, strict=True)
            options = [
                self._merge_options(given) if name == CUDA else given for name, given in pairs
            ]
        return providers, options

    def _add_to_provider(self, item: Any) -> Any:
        if isinstance(item, tuple) and len(item) == 2 and item[0] == CUDA:
            return CUDA, self._merge_options(item[1])
        return (CUDA, self._merge_options({})) if item == CUDA else item

    def _merge_options(self, options: Any) -> Any:
        return options | self._options if isinstance(options, dict) else options

    def add_provider(
        self, original: Callable[..., Any], session_options: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Wrap `add_provider` or `add_provider_for_devices`, and add our options for CUDA."""
        chosen = args[0] if args else None
        devices = chosen if isinstance(chosen, list | tuple) else ()
        if chosen == CUDA or any(getattr(device, "ep_name", "") == CUDA for device in devices):
            args = (chosen, *map(self._merge_options, args[1:]))
            self._mark(session_options, {})
        return original(session_options, *args, **kwargs)

    def set_policy(
        self, original: Callable[..., Any], session_options: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Wrap a call that lets ONNX Runtime pick the provider, and add our options for CUDA."""
        self._mark(session_options, self._options)
        return original(session_options, *args, **kwargs)

    def _mark(self, session_options: Any, options: dict[str, str]) -> None:
        if self._lacks_operators:
            entries = {_OPTION_PREFIX + key: value for key, value in options.items()}
            for key, value in (entries | {_MARK: "1"}).items():
                # Setting one twice logs a warning.
                if _get_config_entry(session_options, key) != value:
                    session_options.add_session_config_entry(key, value)

    def is_marked(self, session: Any) -> bool:
        """Say whether a session that names no provider may get CUDA through its options."""
        options = vars(session).get("_sess_options")
        return (
            self._lacks_operators
            and options is not None
            and _get_config_entry(options, _MARK) is not None
        )


def _get_config_entry(session_options: Any, key: str) -> str | None:
    try:
        return str(session_options.get_session_config_entry(key))
    except RuntimeError:
        return None

"""The public functions for an app. Their code is in `ortbundle._app`.

An app needs none of them, since the runtime starts by itself. All are safe to call outside a
bundle. Most are imported at their first use, so that importing this module costs little.
"""

from typing import TYPE_CHECKING, Any

from ortbundle._app.boot.libraries import activate

if TYPE_CHECKING:
    from ortbundle._app.offer import gpu_pack, install_gpu_pack
    from ortbundle._app.ort.fallback import CudaUnavailable, on_cpu_fallback
    from ortbundle._app.ort.trials import execution_providers

__all__ = [
    "CudaUnavailable",
    "activate",
    "execution_providers",
    "gpu_pack",
    "install_gpu_pack",
    "on_cpu_fallback",
    "status",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ortbundle._app import offer
    from ortbundle._app.ort import fallback, trials

    modules = (offer, trials, fallback)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def status() -> dict[str, Any]:
    """Return the driver, the GPUs, each library with where it loaded from, and any problem.

    It loads no library of the bundle, but it does initialise the driver: fork before, not after.
    """
    from ortbundle._app.doctor.report import make_report

    return make_report()

"""The part of ortbundle that runs inside the user's app. It uses the standard library only.

An app needs none of this: the runtime hook starts it. All of it is safe to call outside a bundle.

Every start of the app pays for the imports at the top of these modules. So what only a request for
CUDA needs is imported where it is used.
"""

from typing import Any

from ortbundle.runtime.fallback import CudaUnavailable, on_cpu_fallback
from ortbundle.runtime.libraries import activate

__all__ = ["CudaUnavailable", "activate", "on_cpu_fallback", "status"]


def status() -> dict[str, Any]:
    """Return the driver, the GPUs, each library with where it loaded from, and any problem.

    It loads no library of the bundle, but it does initialise the driver: fork before, not after.
    """
    from ortbundle.runtime.report import facts

    return facts()

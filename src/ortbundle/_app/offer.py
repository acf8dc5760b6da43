"""The public functions with which an app offers the GPU pack in its own interface."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

from ortbundle._app.boot import libraries

if TYPE_CHECKING:
    from ortbundle._app.common.pack import Offer, Progress


class _Cancelled(Exception):
    pass


def gpu_pack() -> "Offer | None":
    """Return the pack for this machine, or None if there is none. It uses no network."""
    return libraries.packs.make_offer() if libraries.packs else None


def install_gpu_pack(progress: "Callable[[Progress], object] | None" = None) -> "Offer | None":
    """Install what `gpu_pack` returns, without a question, and return it anew.

    `progress` is called on this thread, with `done` and `total` in bytes, `bytes_per_second` and
    `seconds_left`. If it returns False, the install stops, and the next one goes on from there.
    A failure raises `CudaUnavailable`.
    """

    def report(state: "Progress") -> None:
        if progress and progress(state) is False:
            raise _Cancelled

    if libraries.packs and gpu_pack():
        with contextlib.suppress(_Cancelled):
            libraries.packs.install(report)
    return gpu_pack()

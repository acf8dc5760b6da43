"""Act on the setting `gpu-pack-install`, for a pack that serves and is not installed."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

from ortbundle.gpu_pack import notes, prompts
from ortbundle.gpu_pack.model import Progress
from ortbundle.runtime import output
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.fallback import CudaUnavailable
from ortbundle.runtime.offer import Offer
from ortbundle.runtime.text import megabytes

#: For an hour after `auto` has failed, a start gives up once nothing has come for this long.
PATIENCE_SECONDS = 2.0
_REMEMBERED_SECONDS = 3600


def act(packs: Any) -> Problem | None:
    """Return what the user is to be told at once. Ctrl+C only cancels."""
    # A frozen app's imports also run in this helper of multiprocessing, which makes no session.
    if "multiprocessing.resource_tracker" in "".join(sys.argv[-1:]):
        return None
    with contextlib.suppress(KeyboardInterrupt, prompts.Cancelled):
        return _act(packs, packs.offer())
    return None


def _act(packs: Any, offer: Offer) -> Problem | None:
    if not offer.download_bytes:
        # As after an update of the app. An old file that fails its hash leads on to the download.
        with contextlib.suppress(CudaUnavailable), prompts.meter(PATIENCE_SECONDS) as show:
            packs.install(show, fetch=False)
            return None
        offer = packs.offer()
    mode = packs.app.manifest.settings.get("gpu-pack-install", "ask")
    if mode == "auto":
        return _unasked(packs, offer)
    if mode != "ask" or packs.notes.read(notes.DECLINED) is not None:
        return None
    answer = prompts.ask(_question(offer))
    if answer is None and packs.app.manifest.fallback_policy != "silent":
        hint: Problem = packs.problem()
        return hint
    if answer is False:
        packs.notes.write(notes.DECLINED)
    if answer and (problem := _install(packs)):
        # Whoever has agreed in a window would not see standard error.
        if not prompts.has_terminal():
            output.dialog(f"{problem.message}\n{problem.fix}")
        return problem
    return None


def _question(offer: Offer) -> str:
    return (
        f"{output.app_name()} can use this computer's GPU, and needs libraries for that:\n"
        f"{offer.title}\n"
        f"The download is {megabytes(offer.download_bytes)}, from {', '.join(offer.sources)}. "
        f"They take {megabytes(offer.disk_bytes)} on disk.\n"
        "Download them now?"
    )


def _unasked(packs: Any, offer: Offer) -> Problem | None:
    has_failed = packs.notes.read(notes.FAILED, _REMEMBERED_SECONDS) is not None
    problem = _install(packs, impatient=has_failed)
    if problem and packs.offer().download_bytes < offer.download_bytes:
        packs.notes.forget(notes.FAILED)
    elif problem and not has_failed:
        packs.notes.write(notes.FAILED, problem.message)
    return problem


def _install(packs: Any, impatient: bool = False) -> Problem | None:
    try:
        with prompts.meter(PATIENCE_SECONDS + 1 if impatient else 0) as show:
            packs.install(_unless_stalled(show) if impatient else show)
    except CudaUnavailable as error:
        return error.problem
    except _Stalled:
        problem: Problem = packs.problem()
        earlier = packs.notes.read(notes.FAILED) or ""
        return problem._replace(message=f"{problem.message} {earlier}")
    return None


class _Stalled(Exception):
    pass


def _unless_stalled(show: Callable[[Progress], None]) -> Callable[[Progress], None]:
    done, since = -1, 0.0

    def watch(state: Progress) -> None:
        nonlocal done, since
        if state.done != done:
            done, since = state.done, time.monotonic()
        elif time.monotonic() - since > PATIENCE_SECONDS:
            raise _Stalled
        show(state)

    return watch

"""Act on the setting `gpu-pack-install`, for a pack that serves and is not installed."""

import contextlib
import sys
import time
from collections.abc import Callable

from ortbundle._app.boot import output
from ortbundle._app.boot.libraries import PackManager
from ortbundle._app.common.pack import Offer, Progress
from ortbundle._app.common.problem import Problem
from ortbundle._app.common.text import format_megabytes
from ortbundle._app.ort.fallback import CudaUnavailable
from ortbundle._app.packs import prompts
from ortbundle._app.packs.notes import DECLINED, FAILED, Notes

#: For an hour after `auto` has failed, a start stops a download that stalls for this long.
STALL_SECONDS = 2.0
_REMEMBERED_SECONDS = 3600


def install_missing_pack(packs: PackManager, notes: Notes) -> Problem | None:
    """Return a problem that the user should hear of at once. Ctrl+C cancels only the install."""
    # A frozen app's imports also run in this helper of multiprocessing, which makes no session.
    if "multiprocessing.resource_tracker" in "".join(sys.argv[-1:]):
        return None
    mode = packs.app.manifest.settings.get("gpu-pack-install", "ask")
    with contextlib.suppress(KeyboardInterrupt, prompts.Cancelled):
        if _install_without_download(packs):
            return None
        if mode == "auto":
            return _install_without_asking(packs, notes)
        if mode == "ask" and notes.read(DECLINED) is None:
            return _ask_and_install(packs, notes)
    return None


def _make_offer(packs: PackManager) -> Offer:
    offer = packs.make_offer()
    assert offer is not None
    return offer


def _install_without_download(packs: PackManager) -> bool:
    """After an update of the app, the old packs often have all the files of the new one."""
    if not _make_offer(packs).download_bytes:
        # If an old file fails its hash, a download is needed after all.
        with contextlib.suppress(CudaUnavailable), prompts.show_progress(STALL_SECONDS) as show:
            packs.install(show, fetch=False)
            return True
    return False


def _ask_and_install(packs: PackManager, notes: Notes) -> Problem | None:
    answer = prompts.ask(_format_question(_make_offer(packs)))
    if answer is None and packs.app.manifest.fallback_policy != "silent":
        return packs.explain_no_pack()
    if answer is False:
        notes.write(DECLINED)
    if answer and (problem := _install(packs, notes)):
        # A user who has answered in a window would not see standard error.
        if not prompts.has_terminal():
            output.show_dialog(f"{problem.message}\n{problem.fix}")
        return problem
    return None


def _format_question(offer: Offer) -> str:
    return (
        f"{output.get_app_name()} needs extra files to use this computer's graphics card:\n"
        f"{offer.title}\n"
        f"The download is {format_megabytes(offer.download_bytes)}, "
        f"from {', '.join(offer.sources)}. "
        f"They take {format_megabytes(offer.disk_bytes)} on disk.\n"
        "Download them now?"
    )


def _install_without_asking(packs: PackManager, notes: Notes) -> Problem | None:
    bytes_before = _make_offer(packs).download_bytes
    has_failed = notes.read(FAILED, _REMEMBERED_SECONDS) is not None
    problem = _install(packs, notes, impatient=has_failed)
    if problem and _make_offer(packs).download_bytes < bytes_before:
        notes.forget(FAILED)
    elif problem and not has_failed:
        notes.write(FAILED, problem.message)
    return problem


def _install(packs: PackManager, notes: Notes, impatient: bool = False) -> Problem | None:
    try:
        with prompts.show_progress(STALL_SECONDS + 1 if impatient else 0) as show:
            packs.install(_watch_for_stall(show) if impatient else show)
    except CudaUnavailable as error:
        return error.problem
    except _Stalled:
        problem = packs.explain_no_pack()
        earlier = notes.read(FAILED) or ""
        return problem._replace(message=f"{problem.message} {earlier}")
    return None


class _Stalled(Exception):
    pass


def _watch_for_stall(show: Callable[[Progress], None]) -> Callable[[Progress], None]:
    done, since = -1, 0.0

    def watch(state: Progress) -> None:
        nonlocal done, since
        if state.done != done:
            done, since = state.done, time.monotonic()
        elif time.monotonic() - since > STALL_SECONDS:
            raise _Stalled
        show(state)

    return watch

"""Which GPUs and drivers get which pack, and whether that suits the author's users."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ortbundle.catalog import gpus as catalog
from ortbundle.checks.cards import extra_pack
from ortbundle.checks.requirements import span_of, unserved_by_all
from ortbundle.findings import Finding, diagnose
from ortbundle.gpu_pack.choice import first_serving, rows_for
from ortbundle.gpu_pack.model import Pack
from ortbundle.runtime.manifest import Provider
from ortbundle.runtime.text import megabytes

#: Each generation, and last any newer GPU.
_GPUS = (*catalog.GENERATIONS, catalog.FUTURE)


def chosen_somewhere(packs: Sequence[Pack]) -> set[str]:
    """Return the ids of the packs that some machine gets."""
    for_others = [pack.id for pack in packs if pack.any_gpu][:1]
    return {*for_others, *(name for sm in _GPUS for name in _by_driver(packs, sm))}


def describe(packs: Sequence[Pack], own: Sequence[Provider] = ()) -> Iterator[str]:
    """`own` are the providers of the app itself."""
    instead = "none, so " + next((row.title for row in own if row.files), "the CPU")
    for pack in packs:
        fetched = (m.packed for archive in pack.archives if archive.urls for m in archive.members)
        download, disk = megabytes(sum(fetched)), megabytes(sum(m.size for m in pack.members))
        yield f"GPU pack {pack.id}: {pack.title}; about {download} to download, {disk} on disk"
    for drivers, run in groupby(_GPUS if packs else (), lambda sm: _by_driver(packs, sm)):
        cards = span_of([sm % catalog.FUTURE for sm in run])
        steps = [f"{name} from driver {at}" if at else name for name, at in drivers.items()]
        older = ["none with an older one"] if all(drivers.values()) else []
        yield f"  {cards}: {', '.join(steps + older) if steps else instead}"
    if others := [pack.id for pack in packs if pack.any_gpu]:
        yield f"  the GPUs of AMD, Intel and Qualcomm: {others[0]}"


def _by_driver(packs: Sequence[Pack], sm: int) -> dict[str, str]:
    """Return the ids of the packs that a GPU may get, each with its first driver, newest first."""
    rows = (row for pack in packs for row in rows_for(pack, sm))
    found: dict[str, str] = {}
    for cuda, driver in sorted({(row.driver_cuda, row.driver) for row in rows}):
        if pack := first_serving(packs, sm, cuda):
            found.setdefault(pack.id, driver)
    return dict(reversed(found.items()))


def check_packs_serve(
    packs: Sequence[Pack], gpus: Sequence[str], min_driver: str, os: str
) -> Iterator[Finding]:
    if any(pack.any_gpu for pack in packs):
        return
    builds = [(None, pack.gpus) for pack in packs]
    for code, cards, targets in unserved_by_all(builds, gpus, min_driver, os):
        fix = "ask for less: no release that ortbundle knows serves that with this Python"
        if extra := extra_pack(targets):
            fix = f"add a pack that does, as with: --gpu-pack-extra {extra}"
        how = f"runs on {cards}"
        if code == "driver-not-served":
            how = f"can use {cards} with driver {targets.driver}"
        yield diagnose(code, f"no GPU pack {how}", fix)

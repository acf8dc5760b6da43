"""Which GPUs and drivers get which pack, and whether that suits the author's users."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ortbundle._app.common.choice import find_best_pack, find_pack_support
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.pack import Pack
from ortbundle._app.common.text import format_megabytes
from ortbundle.catalog import gpus as catalog
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.plan.checks.cards import suggest_extra_pack
from ortbundle.plan.checks.requirements import describe_range
from ortbundle.plan.checks.wanted_gpus import WantedGpus, find_unserved_by_all

#: Each generation, and last any newer GPU.
_GPUS = (*catalog.GENERATIONS, catalog.FUTURE)


def find_reachable_packs(packs: Sequence[Pack]) -> set[str]:
    """Return the ids of the packs that some machine gets."""
    for_others = [pack.id for pack in packs if pack.any_gpu][:1]
    return {*for_others, *(name for sm in _GPUS for name in _list_packs_by_driver(packs, sm))}


def describe(packs: Sequence[Pack], own: Sequence[Provider] = ()) -> Iterator[str]:
    """`own` are the providers of the app itself."""
    instead = "none, so " + next((row.title for row in own if row.files), "the CPU")
    for pack in packs:
        fetched = (m.packed for archive in pack.archives if archive.urls for m in archive.members)
        download, disk = (
            format_megabytes(sum(fetched)),
            format_megabytes(sum(m.size for m in pack.members)),
        )
        yield f"GPU pack {pack.id}: {pack.title}; about {download} to download, {disk} on disk"
    for drivers, run in groupby(
        _GPUS if packs else (), lambda sm: _list_packs_by_driver(packs, sm)
    ):
        cards = describe_range([sm % catalog.FUTURE for sm in run])
        steps = [f"{name} from driver {at}" if at else name for name, at in drivers.items()]
        older = ["none with an older one"] if all(drivers.values()) else []
        yield f"  {cards}: {', '.join(steps + older) if steps else instead}"
    if others := [pack.id for pack in packs if pack.any_gpu]:
        yield f"  the GPUs of AMD, Intel and Qualcomm: {others[0]}"


def _list_packs_by_driver(packs: Sequence[Pack], sm: int) -> dict[str, str]:
    """Return the ids of the packs that a GPU may get, each with its first driver, newest first."""
    rows = filter(None, (find_pack_support(pack, sm) for pack in packs))
    found: dict[str, str] = {}
    for cuda, driver in sorted({(row.driver_cuda, row.driver) for row in rows}):
        if pack := find_best_pack(packs, sm, cuda):
            found.setdefault(pack.id, driver)
    return dict(reversed(found.items()))


def check_packs_serve(packs: Sequence[Pack], wanted: WantedGpus) -> Iterator[Finding]:
    if any(pack.any_gpu for pack in packs):
        return
    builds = [(None, pack.gpus) for pack in packs]
    for code, gpu in find_unserved_by_all(builds, wanted):
        fix = "ask for less: no release that ortbundle knows serves that with this Python"
        if extra := suggest_extra_pack(gpu):
            fix = f"add a pack that does, as with: --gpu-pack-extra {extra}"
        how = f"runs on {gpu.title}"
        if code == "driver-not-served":
            how = f"can use {gpu.title} with driver {gpu.driver}"
        yield diagnose(code, f"no GPU pack {how}", fix)

"""Choose among GPU packs. `gpu_support` decides whether one of them serves a GPU."""

from collections.abc import Iterable, Sequence

from ortbundle._app.common import gpu_support
from ortbundle._app.common.manifest import GpuSupport
from ortbundle._app.common.pack import Pack


def find_best_pack(packs: Iterable[Pack], sm: int, driver_cuda: int) -> Pack | None:
    """`sm` is as 86 for 8.6, or 0 for a GPU newer than all listed. `driver_cuda` is as 12040."""
    return next(iter(rank_packs(packs, [sm], driver_cuda)), None)


def rank_packs(packs: Iterable[Pack], sms: Sequence[int], driver_cuda: int) -> list[Pack]:
    """Return the packs that serve any of several GPUs, the best first.

    The first GPU counts most, as it is the one that an app gets by default. Then a pack that is
    made for NVIDIA's GPUs beats one for any GPU, and last comes the number of GPUs served.
    """

    def list_served(pack: Pack) -> list[bool]:
        return [gpu_support.is_served(find_pack_support(pack, sm), driver_cuda) for sm in sms]

    def rank(pack: Pack) -> tuple[bool, bool, int]:
        served = list_served(pack)
        return not served[0], pack.any_gpu, -sum(served)

    return sorted((pack for pack in packs if any(list_served(pack))), key=rank)


def find_pack_support(pack: Pack, sm: int) -> GpuSupport | None:
    """Return the row by which a pack has code for a GPU, whatever the driver."""
    if pack.any_gpu:
        return GpuSupport(sm, "native")
    major = pack.id.removeprefix("cuda").partition("-")[0]
    cuda = int(major) if major.isdecimal() else None
    if not (pack.gpus or cuda):
        # Nothing is known of this pack, so it is tried on every NVIDIA GPU.
        return GpuSupport(sm, "native")
    row = gpu_support.find_support(pack.gpus, sm, cuda)
    return row if row and gpu_support.has_code(row) else None

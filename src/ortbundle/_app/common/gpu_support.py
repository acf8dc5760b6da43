"""The one answer to "does this build serve that GPU?", shared by the builder and the app.

These are pure functions of a build's table of GPUs. They ask no driver and load no library.
A GPU is its compute capability, as in 86 for 8.6, and a driver is the CUDA version that it
reports, as in 12040 for 12.4.
"""

from collections.abc import Sequence

from ortbundle._app.common.manifest import GpuSupport

#: In a table, the row for every GPU that is newer than those listed.
NEWER_GPUS = 0
_OLDEST_GPU_BY_CUDA = {11: 35, 12: 50}
_OLDEST_GPU_FROM_CUDA_13 = 75


def find_oldest_gpu(cuda: int) -> int:
    """Return the oldest GPU that the libraries of a CUDA major run on."""
    return _OLDEST_GPU_BY_CUDA.get(cuda, _OLDEST_GPU_FROM_CUDA_13)


def find_support(
    table: Sequence[GpuSupport], sm: int, cuda: int | None = None
) -> GpuSupport | None:
    """Return the row that applies to a GPU, or None if the table does not tell.

    The table is empty where the provider's code could not be read. Then the CUDA major decides.
    """
    if not table:
        return _derive_from_cuda(sm, cuda) if cuda else None
    rows = {row.sm: row for row in table}
    if sm in rows:
        return rows[sm]
    if sm == NEWER_GPUS or sm > max(rows):
        return rows.get(NEWER_GPUS)
    older = [row for row in sorted(table) if NEWER_GPUS < row.sm < sm]
    if not older:
        return GpuSupport(sm, "none")
    # A GPU between two rows runs the machine code of the earlier GPUs of its major, and older PTX.
    related = [row for row in older if row.sm // 10 == sm // 10] or older[-1:]
    return min(filter(has_code, related), key=lambda row: row.driver_cuda, default=None)


def _derive_from_cuda(sm: int, cuda: int) -> GpuSupport:
    if NEWER_GPUS < sm < find_oldest_gpu(cuda):
        return GpuSupport(sm, "none")
    return GpuSupport(sm, "native", driver_cuda=cuda * 1000)


def has_code(row: GpuSupport) -> bool:
    return row.code != "none"


def is_driver_too_old(driver_cuda: int, needed_cuda: int) -> bool:
    """A driver that does not tell its version reports 0, and counts as new enough."""
    return 0 < driver_cuda < needed_cuda


def is_served(row: GpuSupport | None, driver_cuda: int) -> bool:
    """Say whether the GPU of this row is known to work with a driver."""
    return row is not None and has_code(row) and not is_driver_too_old(driver_cuda, row.driver_cuda)

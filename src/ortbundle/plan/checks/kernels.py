"""CUDA's rules for which GPU runs which code, and with which driver."""

import re
from collections import Counter
from collections.abc import Mapping

from ortbundle._app.common.manifest import GpuSupport
from ortbundle.catalog import gpus
from ortbundle.native.binary.fatbin import GpuCode

#: How many source files were compiled for each set of targets.
Kernels = Mapping[frozenset[GpuCode], int]

# A target that fewer of the files have is a stray, such as a library built with nvcc's default.
_STRAY_SHARE = 0.1
_REQUIRED_SHARE = 0.9


def compute_support(
    kernels: Kernels, cuda: int | None, cudnn: tuple[int, ...], os: str
) -> tuple[GpuSupport, ...]:
    """Return the kind of code and the driver for each known generation, then for newer GPUs."""
    general = _select_general_kernels(kernels)
    if not general:
        return ()
    rows = []
    for sm in (*gpus.GENERATIONS, gpus.FUTURE):
        row = _compute_support_for(general, sm, cuda, os)
        if row.code == "none" or sm not in gpus.cuda_range(cuda):
            row = GpuSupport(sm, "none")
        elif sm not in gpus.cudnn_range(cudnn, cuda):
            row = GpuSupport(sm, "none", cudnn_operators=gpus.CUDNN_OPERATORS)
        rows.append(row)
    return (*rows[:-1], rows[-1]._replace(sm=0))


def list_release_kernels(release: gpus.Release, os: str) -> Kernels:
    """Return the general kernels of a release that is not installed, from the catalogue."""
    targets = re.findall(r"(sm|compute)_(\d+)([af]?)", release.targets[os])
    codes = (
        GpuCode(int(sm), x, release.ptx if kind == "compute" else None) for kind, sm, x in targets
    )
    return {frozenset(codes): 1}


def runs_on(code: GpuCode, sm: int) -> bool:
    if code.suffix == "a":
        return sm == code.sm
    if code.ptx is None or code.suffix == "f":
        return sm >= code.sm and sm // 10 == code.sm // 10
    return sm >= code.sm


def _select_general_kernels(kernels: Kernels) -> Kernels:
    """Leave out the kernels that exist only for newer GPUs, such as Hopper's attention.

    They can be most of the files, so a plain majority would misjudge every other GPU. The kernels
    that any model needs are those which were also compiled for the oldest target.
    """
    files: Counter[int] = Counter()
    for codes, count in kernels.items():
        files.update(dict.fromkeys({code.sm for code in codes}, count))
    most = max(files.values(), default=0)
    oldest = min((sm for sm, count in files.items() if count >= _STRAY_SHARE * most), default=None)
    return {codes: n for codes, n in kernels.items() if any(code.sm == oldest for code in codes)}


def _compute_support_for(kernels: Kernels, sm: int, cuda: int | None, os: str) -> GpuSupport:
    files: Counter[str] = Counter()
    needed = (cuda or 0, 0)
    for codes, count in kernels.items():
        if usable := [code for code in codes if runs_on(code, sm)]:
            # The driver takes machine code where there is any.
            best = min(usable, key=lambda code: (code.ptx is not None, _get_required_cuda(code)))
            files["ptx" if best.ptx else "native"] += count
            needed = max(needed, _get_required_cuda(best))
    if files.total() < _REQUIRED_SHARE * sum(kernels.values()):
        return GpuSupport(sm, "none")
    code = "native" if files["native"] > files["ptx"] else "ptx"
    return GpuSupport(
        sm, code, gpus.find_oldest_driver(needed, os), needed[0] * 1000 + needed[1] * 10
    )


def _get_required_cuda(code: GpuCode) -> gpus.Cuda:
    if code.ptx:
        return gpus.cuda_for_ptx(code.ptx)
    return gpus.GENERATIONS[code.sm].since if code.sm in gpus.GENERATIONS else (0, 0)

"""Which packages make a vendored Python folder stale."""

from ortbundle._app.common import packages
from ortbundle.catalog import nvidia


def watched(site, names):
    for name in names:
        (site / f"{name}-1.0.dist-info").mkdir()
    return {name.partition("-")[0] for name in packages.list_watched(site)}


def test_every_wheel_of_the_catalogue_is_watched(tmp_path):
    components = {library.component for library in nvidia.LIBRARIES.values()}
    names = {nvidia.wheel_name(c, cuda).replace("-", "_") for c in components for cuda in (12, 13)}
    assert watched(tmp_path, names) == names


def test_wheel_with_nothing_to_vendor_is_not_watched(tmp_path):
    names = ("cudnn_frontend", "cutlass_dsl", "cuda_nvcc_cu12", "cuda_cccl", "cublasmp_cu12")
    assert watched(tmp_path, [f"nvidia_{name}" for name in names]) == set()

import pytest

from ortbundle._app.common.choice import find_best_pack, rank_packs
from ortbundle._app.common.manifest import GpuSupport
from ortbundle._app.common.pack import Pack


def pack(cuda, rows):
    gpus = (GpuSupport(sm, "native" if need else "none", "", need) for sm, need in rows.items())
    return Pack(f"cuda{cuda}-0", "", tuple(gpus), (), ())


NEW = pack(13, {61: 0, 70: 0, 75: 13000, 86: 13000, 87: 0, 89: 13000, 120: 13000, 0: 0})
OLD = pack(12, {61: 12000, 70: 12000, 75: 12000, 86: 12000, 87: 0, 89: 12000, 120: 0, 0: 12080})


@pytest.mark.parametrize(
    ("sm", "driver", "expected"),
    [
        (86, 13000, NEW),
        (86, 12020, OLD),
        (86, 11080, None),
        (61, 13000, OLD),
        (120, 12080, None),
        (87, 13000, None),
        (35, 13000, None),
        # Between the rows.
        (72, 13000, OLD),
        (88, 13000, NEW),
        # Newer than all.
        (130, 13000, OLD),
        (0, 13000, OLD),
        (130, 12040, None),
    ],
)
def test_first_pack_that_serves_the_gpu_and_its_driver_wins(sm, driver, expected):
    assert find_best_pack([NEW, OLD], sm, driver) is expected


def test_pack_whose_code_is_unknown_goes_by_its_cuda_major():
    packs = [pack(13, {}), pack(12, {})]
    assert [find_best_pack(packs, 86, cuda) for cuda in (13000, 12040, 11080)] == [*packs, None]


@pytest.mark.parametrize(
    ("sms", "expected"),
    [([86, 61], [OLD, NEW]), ([120, 61, 61], [NEW, OLD]), ([35, 120], [NEW]), ([], [])],
)
def test_of_several_gpus_the_first_counts_most_and_then_how_many_are_served(sms, expected):
    assert rank_packs([NEW, OLD], sms, 13000) == expected


def test_pack_for_any_gpu_does_not_displace_one_that_serves_the_first_card():
    directml = Pack("directml-0", "", (), (), (), any_gpu=True)
    assert rank_packs([NEW, directml], [89, 61], 13000) == [NEW, directml]
    assert rank_packs([NEW, directml], [61, 89], 13000) == [directml, NEW]


def test_pack_whose_code_is_unknown_is_not_for_a_card_that_its_cuda_has_dropped():
    packs = [pack(13, {}), pack(12, {})]
    assert [find_best_pack(packs, sm, 13000) for sm in (75, 61, 35)] == [*packs, None]

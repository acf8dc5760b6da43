import pytest

from ortbundle._app.common.manifest import GpuSupport
from ortbundle.native.binary.fatbin import GpuCode
from ortbundle.plan.checks.kernels import compute_support

PTX = (8, 7)


def served(kernels, cuda=12, cudnn=(9, 10)):
    rows = compute_support(
        {frozenset(codes): n for codes, n in kernels.items()}, cuda, cudnn, "linux"
    )
    return {row.sm: row for row in rows if row.code != "none"}


@pytest.mark.parametrize(
    ("code", "gpus"),
    [
        (GpuCode(86), [86, 87, 89]),
        (GpuCode(120), [120, 121]),
        (GpuCode(120, "a"), [120]),
        (GpuCode(90, "a", PTX), [90]),
        (GpuCode(120, "f", PTX), [120, 121]),
        (GpuCode(110, "", PTX), [110, 120, 121, 0]),
    ],
)
def test_machine_code_stays_in_its_major_and_only_plain_ptx_reaches_newer_gpus(code, gpus):
    assert list(served({(code,): 1})) == gpus


def test_machine_code_is_preferred_and_needs_no_newer_driver():
    rows = served({(GpuCode(80), GpuCode(80, "", PTX)): 1})
    assert rows[86] == GpuSupport(86, "native", "525.60.13", 12000)
    assert rows[90] == GpuSupport(90, "ptx", "570", 12080)


def test_machine_code_for_a_new_gpu_needs_a_driver_that_knows_it():
    rows = served({(GpuCode(75), GpuCode(100), GpuCode(120, "a")): 1})
    assert [rows[sm].driver for sm in (75, 100, 120)] == ["525.60.13", "570", "570"]


def test_cuda_13_serves_nothing_before_turing():
    assert list(served({(GpuCode(70),): 1}, cuda=13, cudnn=(9,))) == [75]


def test_kernels_for_one_new_gpu_do_not_outvote_the_general_ones():
    assert list(served({(GpuCode(75), GpuCode(90, "a")): 200, (GpuCode(90, "a"),): 300})) == [
        75,
        90,
    ]


def test_a_few_files_do_not_make_a_gpu_served():
    kernels = {(GpuCode(75),): 180, (GpuCode(75), GpuCode(120, "", PTX)): 40, (GpuCode(52),): 2}
    assert list(served(kernels)) == [75]

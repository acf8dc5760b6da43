import pytest

from ortbundle.catalog import gpus, operators


@pytest.mark.parametrize(
    ("isa", "driver"),
    [((7, 8), "520"), ((8, 2), "535"), ((8, 5), "555"), ((8, 7), "570"), ((8, 8), "575")],
)
def test_ptx_needs_the_driver_of_the_cuda_that_brought_it(isa, driver):
    assert gpus.find_oldest_driver(gpus.cuda_for_ptx(isa), "linux") == driver


@pytest.mark.parametrize("cuda", [(13, 40), (14, 0)])
def test_cuda_past_the_table_gets_its_last_driver_as_a_lower_bound(cuda):
    assert (
        gpus.find_oldest_driver(cuda, "linux") == gpus.find_oldest_driver((13, 2), "linux") == "595"
    )


@pytest.mark.parametrize(
    ("cudnn", "cuda", "served"),
    [
        ((8, 9), 11, [50, 70, 75, 90]),
        ((8, 9), 12, [50, 70, 75, 90]),
        ((9, 10), 11, [50, 70, 75, 90]),
        ((9, 10), 12, [50, 70, 75, 90, 120]),
        ((9, 11), 12, [75, 90, 120]),
    ],
)
def test_cudnn_has_its_own_range(cudnn, cuda, served):
    assert [sm for sm in (35, 50, 70, 75, 90, 120) if sm in gpus.cudnn_range(cudnn, cuda)] == served


def test_operators_that_always_call_cudnn_are_among_those_that_may():
    assert set(gpus.CUDNN_OPERATORS) < operators.find_part("libcudnn.so.9").operators

import pytest

from ortbundle.api import dependencies
from ortbundle.catalog import nvidia
from ortbundle.catalog.licences import find_grant
from ortbundle.catalog.nvidia import Library, Stack
from support import elf, pe
from support.reports import named, record


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("stack", [Stack(11, 8), Stack(12, 9), Stack(13, 9), Stack()], ids=str)
def test_every_name_that_the_table_spells_leads_back_to_its_row(stack, windows):
    rows = nvidia.LIBRARIES.values()
    names = ((nvidia.format_file_name(row.stem, stack, windows=windows), row) for row in rows)
    spelled = [(name, row) for name, row in names if name]
    assert len(spelled) > 10
    for name, row in spelled:
        assert nvidia.identify(name) is row, name


def test_cudnn_8_opens_cublas_and_nvrtc_from_ops_infer():
    edges = nvidia.list_loaded_by_name("cudnn_ops_infer64_8.dll", Stack(11, 8))
    assert [edge.name for edge in edges] == [
        "cublas64_11.dll",
        "cublasLt64_11.dll",
        "nvrtc64_112_0.dll",
    ]


def test_the_passengers_of_cuda_11s_runtime_wheel_are_unused():
    assert nvidia.why_unused("cudart32_110.dll") and nvidia.why_unused("libOpenCL.so.1")
    assert not nvidia.why_unused("cudart64_110.dll")


@pytest.mark.parametrize(
    ("name", "stack", "expected"),
    [
        ("libcublasLt.so.12", Stack(), "nvidia-cublas-cu12"),
        ("cufft64_12.dll", Stack(), "nvidia-cufft==12.*"),
        ("libcudnn_ops.so.9", Stack(13), "nvidia-cudnn-cu13==9.*"),
        ("libnvrtc-builtins.so.12.*", Stack(), "nvidia-cuda-nvrtc-cu12"),
        ("libcurand.so.10", Stack(), None),
    ],
)
def test_a_file_name_leads_to_its_wheel_where_the_cuda_major_is_known(name, stack, expected):
    assert nvidia.find_requirement(name, stack) == expected


def test_every_opener_is_a_row_or_the_provider():
    rows = nvidia.LIBRARIES.values()
    openers = {stem for row in rows for stem in f"{row.opened_by} {row.maybe_opened_by}".split()}
    assert openers - {row.stem for row in rows} == {nvidia.PROVIDER}


@pytest.mark.parametrize(
    ("make", "opener", "name"),
    [
        pytest.param(elf.library, "libcublas.so.12", "libcuNovel.so.2", marks=elf.needs_glibc),
        (pe.dll, "cublas64_12.dll", "cuNovel64_2.dll"),
    ],
)
def test_one_row_is_all_that_a_new_library_needs(tmp_path, monkeypatch, make, opener, name):
    root = make(tmp_path / "nvidia/cublas" / opener)
    record(tmp_path, "nvidia-cublas-cu12", "12.9", root)
    assert dependencies(root).ok
    assert not nvidia.is_toolkit_library(name) and find_grant(name) is None

    row = Library("cuNovel", "cunovel", "Novel licence, section 1", "2", opened_by="cublas")
    monkeypatch.setitem(nvidia.LIBRARIES, "cunovel", row)
    assert nvidia.identify(name) is row and nvidia.is_toolkit_library(name)
    assert find_grant(name).terms == "Novel licence, section 1"
    (missing,) = dependencies(root).findings
    assert missing.message.startswith(f"{name} is missing")
    assert missing.fix == 'pip install "nvidia-cunovel-cu12"'

    record(tmp_path, "nvidia-cunovel-cu12", "2.0", make(tmp_path / "nvidia/cunovel" / name))
    library = named(dependencies(root), name)
    assert (library.status, library.required) == ("wheel", True)
    assert [(edge.library, edge.how) for edge in library.needed_by] == [(opener, "by-name")]

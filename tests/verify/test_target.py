"""`verify` advises for the bundle's Python, which need not be the one that runs."""

import pytest

from ortbundle.verify import Request, verify
from support import elf

pytestmark = elf.needs_glibc


@pytest.mark.parametrize("minor", [10, 11])
def test_python_of_a_module_without_a_tag_is_read_from_the_rest_of_the_bundle(tmp_path, minor):
    elf.library(tmp_path / "onnxruntime/capi/onnxruntime_pybind11_state.so")
    elf.library(tmp_path / f"libpython3.{minor}.so.1.0")
    assert verify(Request(tmp_path), print).target.python == (3, minor)

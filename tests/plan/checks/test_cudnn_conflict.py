"""The cuDNN wheels for CUDA 12 and 13 write the same files, so only their hashes tell who won."""

import pytest

from ortbundle.env.environment import Environment
from ortbundle.plan.checks.environment import check_environment
from support import elf, stand_ins
from support.folders import small_site
from support.plans import wanted

pytestmark = elf.needs_glibc


@pytest.mark.parametrize("installer", ["pip", "conda"])
def test_overwritten_cudnn_is_an_error_whoever_installed_it(tmp_path, installer):
    def severity():
        findings = check_environment(Environment.of([site]), wanted()).findings
        return next(finding.severity for finding in findings if finding.code == "cudnn-conflict")

    site = small_site(tmp_path / "site")
    (site / "onnxruntime/__init__.py").touch()
    stand_ins.library(site / "onnxruntime/capi/onnxruntime_pybind11_state.so")
    (next(site.glob("nvidia_cudnn_cu12-*.dist-info")) / "INSTALLER").write_text(f"{installer}\n")
    library = site / "nvidia/cudnn/lib/libcudnn.so.9"
    stand_ins.record(site, "nvidia-cudnn-cu13", "9.29.0.40", [library])
    assert severity() == "warning"

    # The size stays, as a change of size would be noticed without the hash.
    content = library.read_bytes()
    library.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert severity() == "error"

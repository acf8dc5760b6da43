"""Which of a process's libraries count as CUDA's."""

import os
import sys

import pytest

from ortbundle._app.common import host, manifest, process
from support import stand_ins
from support.process import run

STATUS = """
import ctypes, os, sys
from ortbundle._app import startup
from ortbundle.runtime import status
startup.start(os.getcwd())
for path in sys.argv[1:]:
    ctypes.CDLL(path)
print(*sorted(row["name"] for row in status()["libraries"] if row["loaded_from"]))
"""


def listed(folder, *names):
    paths = [stand_ins.library(folder / "theirs" / name) for name in names]
    return run(sys.executable, "-c", STATUS, *paths, cwd=folder).stdout.split()


def test_status_lists_the_whole_toolkit_outside_a_bundle(tmp_path):
    names = ["libcudart.so.12.4.127", "libcufile.so.0", "libcupti.so.12", "libnccl.so.2"]
    assert listed(tmp_path, *names, "libother.so.1") == names


def test_name_in_the_manifest_counts_with_no_entry_in_the_runtime(tmp_path):
    target = manifest.BuiltFor("linux", "x86_64", 13, 9)
    content = manifest.Manifest(target, {}, (), ("nvidia/libnew.so.1",), (), (), ())
    (tmp_path / manifest.NAME).write_text(content.dumps())
    assert listed(tmp_path, "libnew.so.1.2", "libnew.so.10") == ["libnew.so.1.2"]


@pytest.mark.parametrize(
    "path",
    [
        "System32/cudart_hybrid64.dll",
        "System32/nvcudart_hybrid64.dll",
        "System32/nvcuda.dll",
        "System32/DriverStore/FileRepository/nv_dispi.inf_amd64/nvvm64.dll",
        "lib/libnvidia-nvvm.so.4",
    ],
)
def test_drivers_own_file_does_not_count(monkeypatch, path):
    toolkits = os.path.normpath("CUDA/bin/NVVM64.dll")
    monkeypatch.setattr(host, "list_loaded_files", lambda: [os.path.normpath(path), toolkits])
    assert process.list_cuda_libraries() == [toolkits]

"""What a Windows bundle holds."""

import filecmp
import json
import re

import pytest

from ortbundle._app.common.content import hash_content
from ortbundle.native.binary import read
from support.windows import lane
from support.windows.bundles import MSVC, NVIDIA, dlls
from support.windows.small_wheels import NEEDED, PROVIDER

pytestmark = [pytest.mark.wine, pytest.mark.xdist_group("wine")]
WITH_CUDA = ["by_build", "by_hook", "by_hook_from_pythonpath"]


@pytest.mark.parametrize("way", WITH_CUDA)
def test_each_needed_dll_is_there_once_and_is_the_wheels(request, way, built):
    shipped = dlls(request.getfixturevalue(way).folder, NVIDIA)
    assert sorted(path.name for path in shipped) == sorted(NEEDED)
    assert [p for p in shipped if not filecmp.cmp(p, built / p.name, shallow=False)] == []


def test_toolkit_on_the_authors_path_was_within_pyinstallers_reach(by_build):
    assert re.search(r"leak-removed.*cublas64_12\.dll \(from [^\n]*toolkit\)", by_build.log, re.S)


def test_build_keeps_the_wheels_layout(by_build):
    assert (by_build.contents / "nvidia/cudnn/bin/cudnn64_9.dll").is_file()


def test_onnxruntimes_dlls_are_there_once_although_the_spec_adds_them_again(by_build):
    shipped = dlls(by_build.folder, re.compile("onnxruntime"))
    capi = by_build.contents / "onnxruntime" / "capi"
    assert shipped == [capi / PROVIDER, capi / "onnxruntime_providers_shared.dll"]
    assert "spec-collects-by-hand" in by_build.log


def test_driver_dll_that_the_spec_names_is_left_out_with_a_warning(by_build):
    assert list(by_build.folder.rglob("nvcuda*")) == []
    assert re.search(r"warning\[spec-files-dropped\].*nvcuda\.dll", by_build.log, re.S)


def test_upx_packs_other_files_but_no_vendored_one(by_build):
    files = by_build.contents.rglob("*.dll")
    packed = {path.name for path in files if path.read_bytes().endswith(b"packed by UPX")}
    assert "Qt5Core.dll" in packed
    assert [name for name in packed if NVIDIA.match(name) or MSVC.match(name)] == []
    assert [name for name in packed if name.startswith("onnxruntime")] == []


def test_hook_warns_of_upx_only_where_it_is_installed(by_hook, by_hook_from_pythonpath):
    assert "UPX will damage" in by_hook_from_pythonpath.log
    assert "needs-ortbundle-build" not in by_hook.log


@pytest.mark.parametrize("way", [*WITH_CUDA, "without_cuda"])
def test_every_copy_of_the_msvc_runtime_is_of_one_release_that_is_new_enough(request, way):
    contents = request.getfixturevalue(way).contents
    versions = {path: read(path).file_version for path in dlls(contents, MSVC)}
    assert any(path.parent == contents / "oldqt" / "bin" for path in versions)
    (version,) = set(versions.values())
    assert version[:2] >= tuple(map(int, lane.NEW_RUNTIME.split(".")))


def test_build_names_the_copies_that_it_replaced(by_build):
    assert re.search(r"oldqt/bin/msvcp140\.dll 14\.29", by_build.log, re.I)
    assert re.search(r"  msvcp140_1\.dll 14\.29.* \(from .*msvc-14\.29\)", by_build.log, re.I)


@pytest.mark.parametrize("way", [*WITH_CUDA, "without_cuda"])
def test_manifest_describes_the_files_as_they_are(request, way):
    contents = request.getfixturevalue(way).contents
    manifest = json.loads((contents / "ortbundle.json").read_text())
    assert "msvcp140.dll" in [file["path"] for file in manifest["files"]]
    for file in manifest["files"]:
        assert hash_content(contents / file["path"]) == (file["size"], file["sha256"]), file["path"]


def test_directml_build_keeps_its_own_library_and_has_nothing_of_nvidias(without_cuda):
    assert (without_cuda.contents / "onnxruntime/capi/DirectML.dll").is_file()
    assert dlls(without_cuda.folder, NVIDIA) == []


def test_bundle_has_no_symbolic_link(frozen):
    assert [path for path in frozen.folder.rglob("*") if path.is_symlink()] == []
    assert json.loads((frozen.contents / "ortbundle.json").read_text())["links"] == []

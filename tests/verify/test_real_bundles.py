"""`ortbundle verify` on bundles of the real wheels, ours and others'."""

import os

import pytest

from support import real, stand_ins
from support.bundles import cut_off, replaced
from support.prerequisites import tool
from support.verdicts import verify

pytestmark = real.MARKS
TOP = real.top_level()


@pytest.mark.parametrize("release", ["1.26", "1.32"])
def test_build_ends_with_a_verify_and_says_what_the_bundle_demands(real_bundle, release):
    output = real_bundle(release).build_output
    assert f"level reached: {TOP}" in output
    assert "needs glibc 2." in output
    assert "native code: sm_75" in output


@pytest.mark.parametrize("release", [pytest.param("1.26", marks=pytest.mark.slow), "1.32"])
def test_load_needs_no_compiler_ignores_the_callers_paths_and_leaves_no_trace(
    real_bundle, release, tmp_path
):
    (tmp_path / "ldd").symlink_to(tool("ldd"))
    bundle = real_bundle(release, "pyinstaller")
    before = sorted(bundle.folder.rglob("*"))
    env = {**os.environ, "PATH": str(tmp_path), "LD_LIBRARY_PATH": str(bundle.machines.decoys)}
    assert verify(bundle.program, "--require", "load", env=env)["level"] == TOP
    assert sorted(bundle.folder.rglob("*")) == before


def test_level_that_is_required_and_not_reached_fails_with_the_reason(real_bundle):
    if real.has_gpu():
        pytest.skip("this machine reaches every level")
    verdict = verify(real_bundle("1.32").folder, "--require", "compute", status=1)
    assert verdict["level"] == "load"
    assert "no NVIDIA driver" in verdict.errors["level-not-reached"]
    waiving = ("--require", "compute", "--waive", "level-not-reached")
    assert verify(real_bundle("1.32").folder, *waiving)["level"] == "load"


def test_spoiled_files_are_named_with_who_loads_them(real_bundle):
    bundle = real_bundle("1.32")
    cudnn, older = "nvidia/cudnn/lib", real_bundle("1.26").contents
    with (
        replaced(bundle.contents / cudnn / "libcudnn_cnn.so.9"),
        replaced(next(bundle.contents.glob("nvidia/*/lib/libnvrtc-builtins*")), cut_off),
        replaced(
            bundle.contents / cudnn / "libcudnn_ops.so.9",
            lambda _, path: os.link(older / cudnn / path.name, path),
        ),
    ):
        errors = verify(bundle.folder, status=1).errors
    assert "libcudnn_cnn.so.9 is missing\nloaded by name by libcudnn.so.9" in errors["file-missing"]
    assert "libnvrtc-builtins" in errors["file-damaged"]
    assert "libcudnn_ops.so.9" in errors["file-damaged"]


def test_plain_pyinstaller_lacks_cublaslt(real_bundle):
    verdict = verify(real_bundle("1.26", "without").folder, status=1)
    assert verdict["level"] == "none"
    assert "libcublasLt.so.12 is missing" in verdict.errors["library-missing"]


@pytest.mark.parametrize(
    ("release", "code", "library"),
    [
        pytest.param("1.26", "not-on-search-path", "libcurand.so.10", marks=pytest.mark.slow),
        ("1.32", "library-shadowed", "libcudart"),
    ],
)
def test_collect_all_fails_for_its_own_reason(session_scratch, scratch, release, code, library):
    bundle = real.freeze(real.machines(release, session_scratch), "collect-all", scratch)
    assert library in verify(bundle.folder, status=1).errors[code]


@pytest.mark.parametrize(
    ("release", "driver", "said"),
    [
        ("1.32", {"version": "470.82", "cuda": 11040}, "is too old"),
        ("1.26", {"gpus": (61,)}, "does not support the"),
    ],
)
def test_unfit_stand_in_driver_on_the_library_path_is_seen_and_is_no_fault_of_the_bundle(
    real_bundle, tmp_path, release, driver, said
):
    env = {**os.environ, "LD_LIBRARY_PATH": str(stand_ins.driver(tmp_path, **driver))}
    verdict = verify(real_bundle(release).folder, env=env)
    assert verdict["level"] == "load" and said in verdict["stopped"]

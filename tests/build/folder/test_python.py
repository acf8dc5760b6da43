"""`ortbundle vendor` on a Python with the real ONNX Runtime, and tiny libraries for NVIDIA's."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest

from support import stand_ins
from support.bundles import RIGHT_RESULT, out_of_reach, probe, project, run_bare
from support.environments import uv
from support.folders import linked_copy, rewrite, snapshot, vendor, verify
from support.stand_ins import MINIATURE_CLOSURE

pytestmark = pytest.mark.wheels

VERSION = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{VERSION}/site-packages"


@pytest.fixture(scope="module")
def _plain(miniature, module_scratch):
    """It has neither ortbundle nor the nvidia wheels."""
    folder = module_scratch / "plain"
    uv("venv", "--python", sys.executable, folder)
    for pattern in ("onnxruntime*", "numpy*"):
        for part in miniature.site.glob(pattern):
            linked_copy(part, folder / SITE / part.name)
    return project(folder)


@pytest.fixture
def plain(_plain, scratch):
    return linked_copy(_plain, scratch / "plain")


@pytest.fixture(scope="module")
def _filled(_plain, miniature, module_scratch):
    folder = linked_copy(_plain, module_scratch / "filled")
    miniature.run("ortbundle", "vendor", folder, "--no-verify", cwd=module_scratch)
    return folder


@pytest.fixture
def filled(_filled, scratch):
    return linked_copy(_filled, scratch / "Müller 测试 (x86)")


def app(folder, way="session", **options):
    return probe(folder / "bin/python", "-B", folder / "app.py", way, **options)


def doctor(folder, status):
    command = (folder / "bin/python", "-B", folder / "app.py", "--ortbundle-doctor", "--json")
    return json.loads(run_bare(*command, status=status).stdout)


def assert_loads_its_own(folder):
    assert app(folder, "on_cpu")["libraries"] == []
    report = app(folder)
    assert {Path(path).name for path in report["libraries"]} == MINIATURE_CLOSURE
    assert all(Path(path).is_relative_to(folder / SITE) for path in report["libraries"])
    assert "This app cannot use the GPU" in report.output
    assert not report["environment_changed"]
    # The provider is no real one, so this is as far as the probe gets.
    assert "cannot load the CUDA provider" in verify(folder, status=1).errors["load-failed"]


def test_moved_python_loads_its_libraries_when_asked_with_no_ortbundle_installed(filled, miniature):
    before = snapshot(filled)
    with out_of_reach(miniature.root):
        assert_loads_its_own(filled)
    assert snapshot(filled) == before


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Linux has ._pth files from Python 3.11")
def test_python_that_does_not_import_site_is_started_without_an_edit(plain, miniature):
    stdlib = sysconfig.get_path("stdlib")
    (plain / "bin/python._pth").write_text(
        f"{stdlib}\n{stdlib}/lib-dynload\n../{SITE}\n#import site\n"
    )
    (plain / f"bin/python{VERSION}._pth").symlink_to("python._pth")
    rewrite(plain / SITE / "onnxruntime/capi/_ld_preload.py", b"marker = 'ran'")
    before = snapshot(plain)
    vendor(plain, "--from", miniature.site, "--no-verify")
    assert before.items() <= snapshot(plain).items()
    assert_loads_its_own(plain)
    assert doctor(plain, 0)["bundle"]["cuda"] == 12
    code = "import onnxruntime.capi._ld_preload as m, sys; print(m.marker, sys.flags.no_site)"
    assert run_bare(plain / "bin/python", "-c", code).stdout == "ran 1\n"
    vendor(plain, "--remove")
    assert not (plain / SITE / "onnxruntime/capi/_ld_preload").exists()


def test_end_users_cudnn_does_not_answer_to_the_full_version(filled, scratch):
    name = "libcudnn_heuristic.so.9.29.0"
    decoy = stand_ins.library(scratch / "decoys" / name, "int decoy;")
    code = f"""import ctypes, ortbundle.runtime
print(ortbundle.runtime.activate(), hasattr(ctypes.CDLL({name!r}), "decoy"))"""
    command = (filled / "bin/python", "-c", code)
    assert run_bare(*command, library_path=[decoy.parent]).stdout == "True False\n"
    next(filled.rglob("libortbundle-aliases.so")).unlink()
    assert run_bare(*command, library_path=[decoy.parent]).stdout == "True True\n"


def test_doctor_answers_before_the_app_runs_and_sees_damage(filled):
    assert len(doctor(filled, 0)["libraries"]) == len(MINIATURE_CLOSURE) + 2
    rewrite(filled / SITE / "nvidia/cudnn/lib/libcudnn_ops.so.9", b"")
    assert doctor(filled, 1)["problem"]["code"] == "file-damaged"


def test_start_up_code_is_not_compiled_at_every_start(filled):
    code = "import ortbundle._app.startup as module; print(module.__file__)"
    assert run_bare(filled / "bin/python", "-c", code).stdout.endswith("startup.pyc\n")


def test_start_up_code_has_the_same_bytes_from_every_run(filled, plain, miniature, scratch):
    miniature.run("ortbundle", "vendor", plain, "--no-verify", cwd=scratch)
    archives = (folder / SITE / "ortbundle-runtime.zip" for folder in (filled, plain))
    assert len({archive.read_bytes() for archive in archives}) == 1


def test_damaged_manifest_does_not_stop_the_python(filled):
    rewrite(filled / "ortbundle.json", b"{")
    result = run_bare(filled / "bin/python", "-c", "print('ran')")
    assert (result.stdout, "is damaged" in result.stderr) == ("ran\n", True)


def test_verify_misses_the_start_up_code(filled):
    (filled / SITE / "ortbundle-runtime.pth").unlink()
    assert "ortbundle-runtime.pth" in verify(filled, status=1).errors["file-missing"]


def pip_installs_cudart(folder):
    cudart = folder / SITE / "nvidia/cuda_runtime/lib/libcudart.so.12"
    stand_ins.record(folder / SITE, "nvidia-cuda-runtime-cu12", "12.9", [cudart])
    return cudart


@pytest.mark.parametrize("change", ["onnxruntime_gpu-1.32.0", "nvidia_cuda_runtime_cu12-12.9"])
def test_after_pip_nothing_is_forced_and_nothing_is_called_damage(filled, scratch, change):
    if change.startswith("nvidia"):
        rewrite(pip_installs_cudart(filled), b"another release")
    else:
        next((filled / SITE).glob("onnxruntime_gpu-*")).rename(
            filled / SITE / f"{change}.dist-info"
        )
    report = app(filled, library_path=[stand_ins.driver(scratch / "driver")])
    assert (report["libraries"], report["result"]) == ([], RIGHT_RESULT)
    assert f"{change} is new" in report.output and "(packages-changed)" in report.output
    assert doctor(filled, 0)["problem"]["code"] == "packages-changed"
    assert list(verify(filled, status=1).errors) == ["packages-changed"]


def test_package_that_has_nothing_to_do_with_cuda_changes_nothing(filled):
    for name in ("nvidia-ml-py", "onnxruntime-extensions", "torch"):
        stand_ins.record(filled / SITE, name, "2.0", [])
    assert app(filled)["libraries"]


def test_what_pip_has_taken_over_is_neither_removed_nor_claimed_again(filled, plain, miniature):
    pip_installs_cudart(filled)
    again = linked_copy(filled, filled.with_name("again"))
    vendor(again, "--from", miniature.site, "--no-verify")
    ledger = json.loads((again / "ortbundle-vendor.json").read_text())
    assert "libcudart" in str(ledger.pop("other_files")) and "libcudart" not in str(ledger)
    assert app(again)["libraries"]
    assert vendor(filled, "--remove").stderr == ""
    added = snapshot(filled).keys() - snapshot(plain).keys()
    files = {Path(path).name for path in added if (filled / path).is_file()}
    assert files == {"libcudart.so.12", "METADATA", "RECORD"}


def test_folders_own_wheels_come_before_any_other_source_and_are_not_copied(plain, miniature, site):
    for part in miniature.site.glob("nvidia*"):
        linked_copy(part, plain / SITE / part.name)
    result = vendor(plain, "--from", site, "--from", site / "nvidia", "--no-verify")
    assert "has 0.0 MB vendored" in result.stdout
    assert f"all from {plain / SITE}" in result.stdout
    assert "warning[python-not-portable]" in result.stderr


def test_advice_is_for_the_folders_python_and_not_for_ours(plain):
    error = vendor(plain, status=1).stderr
    assert "error[wheels-missing]" in error
    assert f"fix: uv pip install --python {plain}/bin/python{VERSION} nvidia-cublas-cu12" in error


def test_python_too_old_for_the_start_up_code_is_refused(plain):
    (module,) = plain.glob(f"{SITE}/onnxruntime/capi/*pybind11_state*.so")
    # Older releases have no tag in this name.
    module.rename(module.with_name("onnxruntime_pybind11_state.so"))
    (plain / SITE).parent.rename(plain / "lib/python3.9")
    assert "has Python 3.9" in vendor(plain, status=1).stderr


@pytest.mark.parametrize(("customers", "expected"), [("", "1"), ("0", "0")])
def test_telemetry_is_off_unless_the_customer_wants_it(filled, customers, expected):
    code = "import os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    env = {"ORT_DISABLE_TELEMETRY": customers}
    assert run_bare(filled / "bin/python", "-c", code, env=env).stdout == f"{expected}\n"

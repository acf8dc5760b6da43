"""The closure level covers every binary of the app, and not only ONNX Runtime's."""

import pytest

from support import elf, pe
from support.folders import verify
from support.process import ortbundle

pytestmark = elf.needs_glibc
EXTENSION = "fast/core.cpython-311-x86_64-linux-gnu.so"
QT_XCB = "PySide6/Qt/plugins/platforms/libqxcb.so"
FOR_THE_CPU = ("--waive", "no-cuda-provider")


def frozen_folder(tmp_path):
    contents = tmp_path / "app/_internal"
    contents.mkdir(parents=True)
    (contents / "base_library.zip").touch()
    return contents


@pytest.fixture
def linux(tmp_path):
    contents = frozen_folder(tmp_path)
    elf.library(contents / "libpython3.11.so.1.0")
    elf.library(contents / "onnxruntime/capi/onnxruntime_pybind11_state.so")
    return contents


@pytest.fixture
def windows(tmp_path):
    contents = frozen_folder(tmp_path)
    pe.dll(contents / "python311.dll")
    pe.dll(contents / "onnxruntime/capi/onnxruntime_pybind11_state.pyd")
    return contents


def findings(contents, status=0, code="system-library-needed"):
    """Return the text of the findings with a code, by their severities."""
    found = verify(contents.parent, *FOR_THE_CPU, status=status)["findings"]
    return {
        f["severity"]: "\n".join((f["message"], *f["details"], f["fix"]))
        for f in found
        if f["code"] == code
    }


def test_extension_module_whose_library_is_absent_is_an_error(linux):
    elf.library(linux / EXTENSION, ["libhelper.so.1", "libc.so.6"])
    assert f"libhelper.so.1 is linked by {EXTENSION}" in findings(linux, 1)["error"]
    assert verify(linux.parent, *FOR_THE_CPU, status=1)["level"] == "none"
    waived = verify(linux.parent, *FOR_THE_CPU, "--waive", "system-library-needed")
    assert waived["level"] == "closure"


def test_library_for_another_machine_does_not_count(windows):
    pe.dll(windows / "fast/core.pyd", {"Helper.dll": ["f"]})
    pe.dll(windows / "helper.dll", bits=32)
    assert "Helper.dll is linked by fast/core.pyd" in findings(windows, 1)["error"]


def test_qt_platform_plug_in_names_its_library_and_that_librarys_package(linux):
    elf.library(linux / QT_XCB, ["libQt6XcbQpa.so.6"])
    elf.library(linux / "PySide6/Qt/lib/libQt6XcbQpa.so.6", ["libxcb-cursor.so.0"])
    error = findings(linux, 1)["error"]
    assert "libxcb-cursor.so.0 (libxcb-cursor0) is linked by PySide6/Qt/lib/libQt6XcbQpa" in error
    assert error.endswith("apt install libxcb-cursor0")


def test_what_only_an_optional_plug_in_needs_is_a_note(linux):
    elf.library(linux / "PySide6/Qt/plugins/platformthemes/libqgtk3.so", ["libtheme.so.1"])
    elf.library(linux / "libtheme.so.1", ["libgtk-3.so.0"])
    elf.library(linux / "numba/np/ufunc/tbbpool.cpython-311-x86_64-linux-gnu.so", ["libtbb.so.12"])
    ((severity, text),) = findings(linux).items()
    assert severity == "note" and "libgtk-3.so.0, libtbb.so.12" in text


def test_library_that_nothing_links_gets_a_warning(linux):
    elf.library(linux / "tool/libopened.so", ["libhelper.so.1"])
    assert list(findings(linux)) == ["warning"]


def test_what_a_desktop_has_is_named_and_is_no_fault(linux):
    elf.library(linux / EXTENSION, ["libGL.so.1", "libcuda.so.1"])
    ((severity, text),) = findings(linux).items()
    assert severity == "note" and text.strip().endswith(": libGL.so.1 (libgl1)")


def test_library_that_its_package_loads_by_path_counts_as_present(linux):
    elf.library(linux / EXTENSION, ["libtorch.so", "libalias.so"])
    elf.library(linux / "elsewhere/lib/libtorch.so")
    (linux / "libalias.so").symlink_to("elsewhere/lib/libtorch.so")
    assert findings(linux) == {}


def test_dll_in_an_added_folder_or_delay_loaded_is_no_fault(windows):
    imports = {"OpenBLAS.dll": ["f"], "KERNEL32.dll": ["f"]}
    pe.dll(windows / "numpy/core.pyd", imports, delayed={"optional.dll": ["f"]})
    pe.dll(windows / "numpy.libs/openblas.dll")
    assert findings(windows) == {}


def test_folder_of_whole_packages_gets_only_a_warning(linux):
    (linux / "base_library.zip").unlink()
    elf.library(linux / EXTENSION, ["libhelper.so.1"])
    assert list(findings(linux)) == ["warning"]


def test_opencvs_qt_is_reported_only_beside_another_qt(linux):
    elf.library(linux / "cv2/qt/plugins/platforms/libqxcb.so")
    assert findings(linux, code="qt-plug-ins-clash") == {}
    elf.library(linux / QT_XCB)
    assert "opencv-python-headless" in findings(linux, code="qt-plug-ins-clash")["warning"]


def test_old_cxx_library_in_qts_folder_is_an_error_with_the_cpu_wheel(windows):
    module = windows / "onnxruntime/capi/onnxruntime_pybind11_state.pyd"
    with pe.edited(pe.dll(module, {"msvcp140.dll": ["f"]})) as image:
        image.OPTIONAL_HEADER.MajorLinkerVersion, image.OPTIONAL_HEADER.MinorLinkerVersion = 14, 40
    pe.dll(windows / "msvcp140.dll", version=(14, 44, 1, 0))
    assert findings(windows, code="msvc-runtime-too-old") == {}
    pe.dll(windows / "PyQt6/Qt6/bin/msvcp140.dll", version=(14, 26, 1, 0))
    error = findings(windows, 1, "msvc-runtime-too-old")["error"]
    assert "PyQt6/Qt6/bin/msvcp140.dll is 14.26.1" in error


def test_folder_whose_lack_of_cuda_is_waived_is_proved_for_the_cpu(windows):
    output = ortbundle("verify", windows.parent, *FOR_THE_CPU).stdout
    assert "has errors" not in output and "level reached: closure" in output


def test_waived_lack_of_onnxruntime_is_not_called_an_error(windows):
    (windows / "onnxruntime/capi/onnxruntime_pybind11_state.pyd").write_text("damaged")
    verdict = verify(windows.parent, *FOR_THE_CPU, "--waive", "no-onnxruntime")
    assert verdict["level"] == "none" and "waived" in verdict["stopped"]


def test_app_for_the_cpu_has_a_glibc_floor(linux):
    libc = {"libc.so.6": ["GLIBC_2.36"]}
    elf.library(linux / EXTENSION, list(libc), requires=libc)
    assert verify(linux.parent, *FOR_THE_CPU)["demands"]["glibc"] == "2.36"
    output = ortbundle("verify", linux.parent, *FOR_THE_CPU).stdout
    assert "needs glibc 2.36 or newer (for core." in output and "GPUs: unknown" not in output


def test_variables_for_a_smoke_test_that_is_not_asked_for_are_refused(linux):
    assert "--smoke=" in ortbundle("verify", linux.parent, "--smoke-env", "A=1", status=2).stderr

"""`ortbundle build` on specs of every shape."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import stand_ins
from support.bundles import (
    ANALYSIS,
    EXAMPLE,
    FOLDER,
    RIGHT_RESULT,
    manifest_of,
    probe,
    project,
    regular_files,
)
from support.process import ortbundle, run
from support.stand_ins import MINIATURE_CLOSURE

pytestmark = pytest.mark.wheels

ONEFILE = ANALYSIS + 'EXE(PYZ(a.pure), a.scripts, a.binaries, a.datas, name="app")\n'


def build(environment, folder, *arguments, **options):
    """The miniature's provider is no real one, and could not pass the verify that ends a build."""
    return environment.run("ortbundle", "build", "--no-verify", *arguments, cwd=folder, **options)


def loaded(program):
    report = probe(program, "session")
    assert report["result"] == RIGHT_RESULT
    assert {Path(path).name for path in report["libraries"]} == MINIATURE_CLOSURE
    return [Path(path) for path in report["libraries"]]


def test_example_builds_with_progress_and_a_table(miniature, scratch):
    result = build(miniature, scratch, EXAMPLE / "app.spec")
    assert "analysing" in result.stderr
    assert "WARNING" not in result.stderr
    rows = [line.split(None, 5) for line in result.stdout.splitlines()]
    assert rows[0] == ["library", "size", "wheel", "reason"]
    cudart = ["libcudart.so.12", "0.0", "MB", "nvidia-cuda-runtime-cu12", "12.9"]
    assert [*cudart, "linked by the provider"] in rows
    assert run(scratch / "dist/hello/hello", env={}).stdout.splitlines()[-2:] == [
        "provider: CPUExecutionProvider",
        "result: [207.0, 306.0, 351.0, 522.0]",
    ]


def test_script_takes_pyinstallers_options_and_spares_the_users_spec(miniature, scratch):
    for folder in (scratch, scratch / "build"):
        project(folder, spec="# edited by hand\n")
    options = ("--add-data", "model.onnx:.", "--contents-directory", "lib", "--distpath", "out")
    build(miniature, scratch, "app.py", "--", *options, env={"ORTBUNDLE_DISABLE": "1"})
    assert (scratch / "build/app.spec").read_text() == "# edited by hand\n"
    contents = scratch / "out/app/lib"
    assert all(path.is_relative_to(contents) for path in loaded(scratch / "out/app/app"))
    assert (scratch / "app.spec").read_text() == "# edited by hand\n"

    # Only the program itself says which of the folders beside it is its own.
    for folder in ("_internal", "lib"):
        stand_ins.library(scratch / "out/app" / folder / "libz.so.1")
        (scratch / "out/app" / folder / "base_library.zip").touch()
    libraries = json.loads(ortbundle("deps", "--json", scratch / "out/app/app").stdout)["libraries"]
    assert [row["path"] for row in libraries if row["name"] == "libz.so.1"] == [
        str(contents / "libz.so.1")
    ]


BY_HAND = """\
from PyInstaller.building.api import COLLECT
from PyInstaller.utils.hooks import collect_dynamic_libs

binaries = collect_dynamic_libs("nvidia.cublas", search_patterns=["*.so*"])
binaries += [("{site}/nvidia/cudnn/lib/libcudnn.so.9", ".")]
binaries += [("{toolkit}/libcuda.so.1", "."), ("{toolkit}/libplugin.so", ".")]
a = Analysis(["app.py"], binaries=binaries, datas=[("model.onnx", ".")])
a.binaries += [("extra/libcudart.so.12", "{toolkit}/libcudart.so.12", "BINARY")]
a.binaries = [entry for entry in a.binaries if "providers_shared" not in entry[0]]
b = Analysis(["app.py"], datas=[("model.onnx", ".")])
MERGE((a, "first", "first"), (b, "second", "second"))
options = dict(exclude_binaries=True, contents_directory=".")
first = EXE(PYZ(a.pure), a.scripts, a.dependencies, name="first", **options)
second = EXE(PYZ(b.pure), b.scripts, b.dependencies, name="second", **options)
COLLECT(first, a.binaries, a.datas, second, b.binaries, b.datas, name="app", upx=True)
"""


@pytest.fixture(scope="module")
def by_hand(miniature, module_scratch):
    """Two programs in one folder, from a spec that collects CUDA files in every wrong way."""
    toolkit = module_scratch / "toolkit"
    for name in ("libcudart.so.12", "libcuda.so.1", "libcusparse.so.12"):
        stand_ins.library(toolkit / name)
    needs = [toolkit / "libcusparse.so.12", toolkit / "libcudart.so.12"]
    stand_ins.library(toolkit / "libplugin.so", needs=needs)
    # The TensorRT provider links this, and nothing else does.
    stand_ins.library(toolkit / "libnvinfer.so.10")
    folder = project(
        module_scratch / "by-hand", BY_HAND.format(site=miniature.site, toolkit=toolkit)
    )
    result = build(miniature, folder, "app.spec", env={"LD_LIBRARY_PATH": str(toolkit)})
    return folder / "dist/app", result.stderr


def test_several_programs_share_one_copy_and_one_manifest(by_hand):
    bundle, log = by_hand
    assert "note[merge-ignored]" in log
    assert loaded(bundle / "first") == loaded(bundle / "second")
    assert all(path.is_relative_to(bundle / "nvidia") for path in loaded(bundle / "second"))
    assert regular_files(bundle, "ortbundle.json") == [bundle / "ortbundle.json"]
    assert all(len(regular_files(bundle, name)) == 1 for name in MINIATURE_CLOSURE)


def test_no_file_that_the_spec_names_is_dropped_in_silence(by_hand):
    bundle, log = by_hand
    warning = log.partition("warning[spec-files-dropped]")[2].partition("fix:")[0]
    dropped = [line.split()[0] for line in warning.splitlines()[1:-1]]
    assert dropped == [
        "extra/libcudart.so.12",
        "libcuda.so.1",
        "libcudnn.so.9",
        "nvidia/cublas/lib/libnvblas.so.12",
    ]
    assert not any(os.path.lexists(bundle / path) for path in dropped)


def test_lines_that_can_go_are_named(by_hand):
    note = by_hand[1].partition("note[spec-collects-by-hand]")[2].partition("fix:")[0]
    assert [line.split(":")[1] for line in note.splitlines()[1:-1]] == ["4", "5", "6", "8"]


def test_leaked_library_stays_only_if_another_binary_links_it(by_hand):
    bundle, log = by_hand
    assert (bundle / "libcusparse.so.12").is_file()
    assert "warning[build-machine-library]" in log
    assert not list(bundle.rglob("libnvinfer*"))
    assert "libnvinfer.so.10" in log.partition("note[leak-removed]")[2]


def test_other_binaries_get_the_wheels_copy_in_place_of_a_leak(by_hand):
    bundle, _ = by_hand
    assert os.readlink(bundle / "libcudart.so.12") == "nvidia/cuda_runtime/lib/libcudart.so.12"


def test_onefile_works_with_a_warning_and_onedir_unpacks_the_same_spec(miniature, scratch):
    project(scratch, ONEFILE)
    assert "warning[onefile]" in build(miniature, scratch, "app.spec").stderr
    assert all("/_MEI" in str(path) for path in loaded(scratch / "dist/app"))

    assert "warning[onefile]" not in build(miniature, scratch, "app.spec", "--onedir").stderr
    contents = scratch / "dist/app/_internal"
    assert all(path.is_relative_to(contents) for path in loaded(scratch / "dist/app/app"))
    assert os.listdir(scratch / "dist") == ["app"]


def test_upx_never_sees_a_vendored_file(miniature, scratch):
    upx = scratch / "tools" / "upx"
    upx.parent.mkdir()
    upx.write_text(f'#!/bin/sh\necho "$@" >> {scratch}/packed\necho "upx 4.2.4"\n')
    upx.chmod(0o755)
    project(scratch, ANALYSIS + FOLDER.replace('name="app"', 'name="app", upx=True'))
    env = {"PYINSTALLER_FORCE_UPX": "1", "PYINSTALLER_CONFIG_DIR": str(scratch / "cache")}
    build(miniature, scratch, "app.spec", "--", "--upx-dir", upx.parent, env=env)
    packed = {Path(word).name for word in (scratch / "packed").read_text().split()}
    vendored = {Path(f["path"]).name for f in manifest_of(scratch / "dist/app/_internal")["files"]}
    assert any(name.startswith("libpython") for name in packed)
    assert not packed & vendored


@pytest.fixture
def restored(miniature):
    """Let a test replace files of the miniature."""
    saved = miniature.root.with_name("saved")
    shutil.copytree(miniature.site, saved, copy_function=os.link, symlinks=True)
    site = miniature.site
    yield miniature
    shutil.rmtree(site)
    saved.rename(site)


def upgrade_with_old_file_times(site):
    """Add a part to cuDNN and change a Python module, as an upgrade by uv might."""
    stand_ins.library(site / "nvidia/cudnn/lib/libcudnn_novel.so.9")
    module = site / "onnxruntime/capi/_ld_preload.py"
    module.unlink()
    module.write_text('print("the upgraded module")\n')
    cudnn = sorted(site.glob("nvidia/cudnn/lib/*"))
    stand_ins.record(site, "nvidia-cudnn-cu12", "9.29.0.40", cudnn)
    for path in (module, *cudnn):
        os.utime(path, (1e9, 1e9))


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [("ortbundle", "build", "--no-verify"), ("pyinstaller", "-y")], ids=" ".join
)
def test_changed_wheel_is_not_masked_by_the_cache(restored, scratch, command):
    project(scratch)
    restored.run(*command, "app.spec", cwd=scratch)
    upgrade_with_old_file_times(restored.site)
    restored.run(*command, "app.spec", cwd=scratch)
    report = probe(scratch / "dist/app/app", "session")
    assert "libcudnn_novel.so.9" in [Path(path).name for path in report["libraries"]]
    if command[0] == "ortbundle":
        assert "the upgraded module" in report.output


def test_failed_build_keeps_the_last_good_bundle(miniature, scratch):
    project(scratch)
    build(miniature, scratch, "app.spec")
    project(scratch, ANALYSIS + 'a.datas += [("zz", SPECPATH, "DATA")]\n' + FOLDER)
    log = build(miniature, scratch, "app.spec", status=1).stderr
    assert "error[build-failed]" in log
    assert "app.spec:5: COLLECT(" in log
    assert "Traceback" not in log
    assert os.listdir(scratch / "dist") == ["app"]
    assert loaded(scratch / "dist/app/app")


def test_app_without_onnxruntime_gets_nothing_and_foreign_output_is_refused(miniature, scratch):
    (scratch / "app.py").write_text("print('plain')\n")
    notes = scratch / "dist/app/notes.txt"
    notes.parent.mkdir(parents=True)
    notes.write_text("mine")
    assert "error[output-not-ours]" in build(miniature, scratch, "app.py", status=1).stderr
    assert notes.read_text() == "mine"

    log = build(miniature, scratch, "app.py", "--", "--noconfirm").stderr
    assert "warning[onnxruntime-not-collected]" in log
    assert not list(scratch.glob("dist/app/_internal/nvidia"))
    assert run(scratch / "dist/app/app").stdout == "plain\n"


TWO_OUTPUTS = """
for name, cuda in (("gpu", True), ("cpu", False)):
    config = {"ortbundle": {"cuda": cuda, "on-cpu-fallback": "dialog"}}
    a = Analysis(["app.py"], hooksconfig=config, datas=[("model.onnx", ".")], hookspath=["."])
    exe = EXE(PYZ(a.pure), a.scripts, exclude_binaries=True, name=name)
    COLLECT(exe, a.binaries, a.datas, name=name)
"""


def test_each_output_has_its_own_settings_and_packages_keep_their_own_libraries(miniature, scratch):
    project(scratch, TWO_OUTPUTS)
    own = [stand_ins.library(scratch / name) for name in ("libOpenCL.so.1", "libcusparse.so.12")]
    (scratch / "hook-pickle.py").write_text(f"binaries = {[(str(p), 'pkg') for p in own]}")
    build(miniature, scratch, "app.spec")
    assert loaded(scratch / "dist/gpu/gpu")
    assert manifest_of(scratch / "dist/gpu/_internal")["settings"]["on-cpu-fallback"] == "dialog"
    assert sorted(os.listdir(scratch / "dist/gpu/_internal/pkg")) == [p.name for p in own]
    assert not list(scratch.glob("dist/cpu/**/*cuda*.so*"))
    assert probe(scratch / "dist/cpu/cpu", "on_cpu")["result"] == RIGHT_RESULT


def test_dry_run_shows_the_plan_and_runs_nothing(miniature, scratch):
    project(scratch, "open('ran', 'w')\n" + ANALYSIS + FOLDER)
    before = sorted(scratch.iterdir())
    plan = build(miniature, scratch, "app.spec", "--dry-run").stdout
    assert {line.split()[0] for line in plan.splitlines()} > MINIATURE_CLOSURE
    assert "left out: libnvblas.so.12" in plan
    assert sorted(scratch.iterdir()) == before


def test_flags_beat_the_spec_which_beats_pyproject(miniature, scratch):
    def keeps_nvblas(*flags):
        plan = build(miniature, scratch, "app.spec", "--dry-run", *flags).stdout
        return "left out: libnvblas" not in plan

    project(scratch)
    (scratch / "pyproject.toml").write_text('[tool.ortbundle]\nkeep = ["*nvblas*"]\n')
    assert keeps_nvblas()
    project(scratch, ANALYSIS.replace("datas=", 'hooksconfig={"ortbundle": {"keep": []}}, datas='))
    assert not keeps_nvblas()
    assert keeps_nvblas("--keep", "libnvblas.so.12")


def test_pyinstaller_that_has_changed_inside_gives_the_hooks_result(restored, scratch):
    module = restored.site / "PyInstaller/building/build_main.py"
    renamed = module.read_text().replace("_input_datas", "_given_datas")
    module.unlink()
    module.write_text(renamed)
    log = build(restored, project(scratch), "app.spec").stderr
    assert "not found: Analysis._input_datas" in log.partition("warning[pyinstaller-changed]")[2]
    assert loaded(scratch / "dist/app/app")

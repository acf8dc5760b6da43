"""The wheels of NVIDIA that an app does not list, and GPU packs for another system."""

import shutil

import pytest

from ortbundle.build.collect.portable.dependencies import install_dependencies
from ortbundle.build.early_plans import EarlyPlans
from ortbundle.build.reporter import Reporter
from ortbundle.build.write.workspace import Workspace
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault, Findings
from ortbundle.env import installer
from ortbundle.env.target import Target
from ortbundle.plan.planner import make_plan
from support import elf, uv_projects
from support.resolving import ON_LINUX, ON_WINDOWS, WINDOWS, App, list_versions, read_notes


@pytest.fixture(scope="module")
def gpu_index(tmp_path_factory):
    return uv_projects.make_index(tmp_path_factory.mktemp("index"))


@pytest.fixture
def app(tmp_path, monkeypatch, gpu_index):
    app = App(tmp_path, monkeypatch)
    shutil.copytree(gpu_index, app.index, dirs_exist_ok=True)
    return app


@pytest.mark.parametrize(
    ("release", "cuda", "locked"), [("1.26.0", 12, True), ("1.32.0", 13, False)]
)
def test_the_provider_decides_which_wheels_are_added(app, release, cuda, locked):
    app.project([f"onnxruntime-gpu=={release}", f"nvidia-cudnn-cu{cuda}==9.10.2"])
    if locked:
        app.uv("lock")
    resolved = app.resolve(using=install_dependencies)
    assert make_plan(resolved.environment, Settings()).stack.cuda == cuda
    assert list_versions(resolved)[f"nvidia-cudnn-cu{cuda}"] == "9.10.2"
    notes = read_notes(resolved)
    assert "have been added" in notes and "nvidia-cublas" in notes and "cudnn" not in notes

    again = app.resolve(using=install_dependencies)
    assert not app.has_installed and again.findings == resolved.findings
    assert again.list_files() == resolved.list_files()
    assert sum(path.is_dir() for path in (app.work / "dependencies").iterdir()) == 1


def test_what_another_package_links_is_added_too(app, tmp_path):
    library = elf.library(tmp_path / "libfft.so", needs=["libcufft.so.11"])
    app.publish("signals", files={"signals/libfft.so": library.read_bytes()})
    app.project(["onnxruntime-gpu[cuda,cudnn]==1.26.0", "signals"])
    assert "nvidia-cufft-cu12" in app.installed(using=install_dependencies)


@pytest.mark.parametrize("settings", [{"cuda": False}, {"waive": ("wheels-missing",)}])
def test_nothing_is_added_where_the_author_does_without(app, settings):
    app.project(["onnxruntime-gpu"])
    assert app.installed(using=install_dependencies, **settings).keys() == {"onnxruntime-gpu"}


@pytest.mark.parametrize("cuda", [True, False])
def test_app_that_declares_no_onnxruntime_is_told_where_to_declare_it(app, cuda):
    app.project([])
    environment = app.resolve(cuda=cuda).environment
    with pytest.raises(Fault) as caught:
        Findings((), *make_plan(environment, Settings(cuda=cuda)).findings).stop_at_errors()
    assert "not installed in the portable app" in str(caught.value)
    assert 'in the dependencies of pyproject.toml, require "onnxruntime' in str(caught.value)


def test_a_pack_gets_the_wheels_of_the_target(app, tmp_path):
    for tag in (ON_LINUX, ON_WINDOWS):
        app.publish("fast", tag=tag)
    app.project([])
    environment = app.resolve(WINDOWS).environment
    installer.install_into(tmp_path / "pack", ["fast"], environment, app.root)
    assert "win_amd64" in (tmp_path / "pack/fast.py").read_text()
    urls = installer.resolve_urls(["fast==1"], environment, app.root)
    assert ON_WINDOWS in urls and ON_LINUX not in urls


def test_extra_pack_gets_the_releases_that_a_clean_build_would(app):
    app.project(["onnxruntime"])
    environment = app.resolve(cuda=False).environment
    wanted = "onnxruntime-gpu[cuda,cudnn]==1.26.0"
    settings = Settings(
        portable=True, gpu_pack=True, gpu_pack_extra=(wanted,), gpu_pack_url="https://127.0.0.1/"
    )

    def find_cudnn():
        app.progress.clear()
        with Workspace(app.work, app.root, app.root, app.progress.append, False, False) as work:
            packs = EarlyPlans(environment, Reporter(print, print)).resolve_packs(settings, work)
        return {file.origin.version for file in packs.files if "libcudnn" in file.path}

    newer = next(app.index.glob("nvidia_cudnn_cu12-9.29*"))
    hidden = newer.rename(app.root / newer.name)
    assert find_cudnn() == {"9.10.2"}
    assert find_cudnn() == {"9.10.2"} and not app.has_installed
    hidden.rename(newer)
    assert find_cudnn() == {"9.29.0"}


@pytest.mark.wheels
def test_the_real_wheels_for_windows_are_completed_from_any_machine(tmp_path):
    (tmp_path / "requirements.txt").write_text("onnxruntime-gpu==1.26.0\nfaster-whisper\n")
    (script := tmp_path / "app.py").write_text("")
    target = Target("windows", "x86_64", (3, 11))
    resolved = install_dependencies(
        script, target, Settings(), tmp_path / "work", print, glibc_is_named=False
    )
    places = {file.place for file in resolved.list_files()}
    assert {"nvidia/cudnn/bin/cudnn64_9.dll", "nvidia/cublas/bin/cublas64_12.dll"} <= places
    assert [wheel.name for wheel in resolved.environment.onnxruntime_wheels] == ["onnxruntime-gpu"]
    assert "colorama" in list_versions(resolved)

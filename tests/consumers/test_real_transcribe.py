"""The example on faster-whisper, built from the real wheels in each way."""

import json
import shutil
import sys

import pytest
import tomlkit

from support import speech, stand_ins
from support.bundles import manifest_of, out_of_reach, run_bare
from support.environments import PROJECT, Environment
from support.process import ortbundle
from support.server import Answer, Server

pytestmark = [
    pytest.mark.wheels,
    pytest.mark.skipif(sys.platform != "linux", reason="runs Linux's loader"),
]
EXAMPLE = PROJECT / "examples/transcribe"
#: cuBLAS, and the compiler that it opens by name.
OPENED = {"cublas", "cublasLt", "nvrtc", "nvrtc-builtins"}


@pytest.fixture(scope="module")
def environment(module_scratch):
    project = tomlkit.parse((EXAMPLE / "pyproject.toml").read_text()).unwrap()["project"]
    return Environment.create(module_scratch / "env", *project["dependencies"])


@pytest.fixture(scope="module")
def sound_and_model(module_scratch):
    tools = speech.install_tools(module_scratch / "tools")
    voice = speech.fetch_voice(tools, module_scratch / "voice")
    sound = speech.speak(tools, voice, module_scratch / "speech.wav")
    return sound, "--model", speech.convert_whisper(tools, module_scratch / "whisper")


def build_portable(project, *options, ctranslate2=""):
    """The project no longer names cuBLAS, so the build has to add it."""
    text = (EXAMPLE / "pyproject.toml").read_text()
    assert ', "nvidia-cublas-cu12"' in text
    text = text.replace(', "nvidia-cublas-cu12"', "")
    shutil.copytree(EXAMPLE, project)
    (project / "pyproject.toml").write_text(text.replace(">=4.6.3,<5", ctranslate2 or "<5"))
    result = ortbundle("build", ".", "--portable", "--hardlink", *options, cwd=project)
    assert "were not listed, and have been added\n  nvidia-cublas-cu12==" in result.stderr
    return result.stdout


def build(way, environment, project, *options):
    if way == "portable":
        return build_portable(project, *options)
    shutil.copytree(EXAMPLE, project)
    return environment.run("ortbundle", "build", ".", "--hardlink", *options, cwd=project).stdout


def list_nvidias(folder):
    libraries = (p for pattern in ("*.so.*", "*.dll") for p in folder.rglob(f"nvidia/**/{pattern}"))
    return {p.name.removeprefix("lib").partition(".")[0].partition("64_")[0] for p in libraries}


def read_doctor(program, **options):
    return json.loads(run_bare(program, "--ortbundle-doctor", "--json", **options).stdout)


def assert_heard_on_the_cpu(result):
    assert "smooth planks" in result.stdout and "Device: cpu" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("way", ["frozen", "portable"])
def test_self_contained_app_has_only_cublas(way, environment, sound_and_model, scratch):
    assert "level reached: load" in build(way, environment, scratch / "project")
    app = (scratch / "project/dist/transcribe").rename(scratch / "Müller 测试")
    shutil.rmtree(scratch / "project")
    assert list_nvidias(app) == OPENED
    with out_of_reach(environment.root):
        assert_heard_on_the_cpu(run_bare(app / "transcribe", *sound_and_model))
        report = read_doctor(app / "transcribe", library_path=[stand_ins.driver(scratch / "gpu")])
    assert [(row["title"], row["problem"]) for row in report["consumers"]] == [
        ("CTranslate2", None)
    ]


@pytest.fixture(scope="module", params=["frozen", "portable"])
def released(request, environment, module_scratch):
    """The app with a pack, and the server that has its archive and the pack's."""
    folder = module_scratch / request.param
    with Server(folder / "release") as server:
        options = ("--gpu-pack", f"--gpu-pack-url={server.url}", "--gpu-pack-install=auto")
        assert "level reached: load" in build(
            request.param, environment, folder / "project", *options
        )
        app = folder / "project/dist/transcribe"
        ortbundle("pack", app, "-o", server.folder)
        app = app.rename(folder / "Müller 测试")
        shutil.rmtree(folder / "project")
        with out_of_reach(environment.root):
            yield app, server
    shutil.rmtree(folder)


@pytest.fixture
def on_a_gpu(scratch):
    driver = stand_ins.driver(scratch / "driver", more=stand_ins.OF_THE_DRIVER)
    decoy = stand_ins.library(scratch / "decoys/libcublas.so.12")
    return {"library_path": [driver, decoy.parent], "env": {"HOME": str(scratch / "home")}}


@pytest.mark.slow
def test_archive_is_a_small_part_of_the_whole_download(released):
    app, server = released
    (archive,) = (path.stat().st_size for path in server.folder.glob("transcribe*.tar.zst"))
    pack = sum(path.stat().st_size for path in server.folder.rglob("nvidia-*.zip"))
    print(f"archive {archive}, pack {pack}, ratio {archive / (archive + pack):.3f}")
    # PyInstaller follows optional imports into what ortbundle has installed, such as Pillow.
    limit = 0.15 if (app / "_internal/pyvenv.cfg").exists() else 0.17
    assert archive <= limit * (archive + pack) and not list_nvidias(app)


@pytest.mark.slow
def test_machine_without_a_gpu_transcribes_and_downloads_nothing(
    released, sound_and_model, scratch
):
    app, server = released
    server.forget()
    result = run_bare(app / "transcribe", *sound_and_model, env={"HOME": str(scratch)})
    assert_heard_on_the_cpu(result)
    assert not server.requests


@pytest.mark.slow
def test_without_its_pack_auto_takes_the_cpu_and_cuda_says_why(
    released, sound_and_model, on_a_gpu, monkeypatch
):
    app, server = released
    monkeypatch.setattr(server, "fault", lambda request: Answer(404))
    result = run_bare(app / "transcribe", *sound_and_model, **on_a_gpu)
    assert_heard_on_the_cpu(result)
    assert result.stderr.count("cannot use the GPU") == 1 and "(download-failed)" in result.stderr
    # The example catches the error, and exits with its text.
    result = run_bare(app / "transcribe", *sound_and_model, "--device=cuda", status=1, **on_a_gpu)
    assert result.stderr.splitlines()[-1].startswith("This app cannot use the GPU.")
    (row,) = read_doctor(app / "transcribe", **on_a_gpu)["consumers"]
    assert (row["title"], row["problem"]["code"]) == ("CTranslate2", "pack-not-installed")


@pytest.mark.slow
def test_first_import_installs_the_pack_and_loads_it(released, sound_and_model, on_a_gpu, scratch):
    app, _ = released
    on_a_gpu["env"]["LD_DEBUG"] = "files"
    result = run_bare(app / "transcribe", *sound_and_model, "--device=cuda", status=1, **on_a_gpu)
    del on_a_gpu["env"]["LD_DEBUG"]
    (pack,) = (scratch / "home").rglob(manifest_of(app / "_internal")["packs"][0]["id"])
    assert list_nvidias(pack) == OPENED
    # CTranslate2 was let through to the stand-in driver, which cannot compute.
    assert "CUDA failed with error" in result.stderr and "cannot use the GPU" not in result.stderr
    assert f"calling init: {pack}/nvidia/cublas/lib/libcublas.so.12" in result.stderr
    assert f"calling init: {scratch}/decoys" not in result.stderr
    report = read_doctor(app / "transcribe", **on_a_gpu)
    assert report["problem"] is None and report["consumers"][0]["problem"] is None


@pytest.mark.parametrize(
    "options",
    [
        pytest.param((), marks=pytest.mark.slow),
        ("--gpu-pack", "--gpu-pack-url=http://127.0.0.1"),
    ],
)
def test_windows_app_holds_closure(scratch, options):
    assert "level reached: closure" in build_portable(scratch / "p", "--target=windows", *options)
    app = scratch / "p/dist/transcribe-windows"
    assert list_nvidias(app.parent) == OPENED and bool(list_nvidias(app)) != bool(options)
    assert (app / "transcribe.exe").is_file()


@pytest.mark.slow
def test_release_that_links_cudnn_gets_that_too(scratch):
    options = ("--gpu-pack", "--gpu-pack-url=http://127.0.0.1")
    assert "level reached: load" in build_portable(scratch / "p", *options, ctranslate2="==4.6.2")
    assert list_nvidias(scratch / "p/dist") > {*OPENED, "cudnn_ops", "cudnn_cnn"}

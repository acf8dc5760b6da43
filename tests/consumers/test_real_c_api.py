"""Real sherpa-onnx, GenAI and custom operators. All is real but the driver, which has no GPU."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from ortbundle.verify.probe import OWN_MODEL
from support import c_api, portable, real, stand_ins
from support.bundles import manifest_of, run_bare
from support.cudart import look_up_of
from support.environments import CUDA_WHEELS, RELEASES, Environment, install_site
from support.process import ortbundle

pytestmark = [*real.MARKS, pytest.mark.slow]
RESULTS = {"sherpa": False, "genai": [2, 3, 4, 5, 6], "custom_operator": ["ABC"]}
FOR_CUDA = (*RELEASES["1.32"], "onnxruntime-genai-cuda", "sherpa-onnx")
PROVIDER = "libonnxruntime_providers_cuda.so"
RTX_4090 = {"gpus": (89,), "version": "590.44.01", "cuda": 13010}
#: The apps use the packs where the build left them, and fetch nothing.
WITH_PACK = ("--gpu-pack", "--gpu-pack-install=manual", "--gpu-pack-url=https://packs.invalid")
each_way = pytest.mark.parametrize("way", ["frozen", "portable"])


def build(scratch, way, requirements, *options, status=0):
    """Return the output of the build. Its environment is gone afterwards."""
    folder, options = c_api.project(scratch / "project", requirements), (*c_api.DATA, *options)
    if way == "portable":
        result = portable.build(folder, "app.py", "--hardlink", *options, status=status)
    else:
        environment = Environment.create(scratch / "env", *requirements)
        command = ("ortbundle", "build", "app.py", "--hardlink", *options)
        result = environment.run(*command, cwd=folder, timeout=1500, status=status)
        shutil.rmtree(environment.root)
    return result.stdout + result.stderr


def use(scratch, *uses, env=None, **options):
    env = {"ORT_DISABLE_TELEMETRY": "", "HOME": str(scratch), **(env or {})}
    result = run_bare(scratch / "project/dist/app/app", *uses, env=env, **options)
    facts = json.loads(result.stdout.splitlines()[-1])
    assert facts["telemetry_is_off"] and "Multiple libcudart" not in result.stderr
    assert all(facts[name] == RESULTS[name] for name in uses if name in RESULTS)
    return facts


def ask_for_cuda(scratch, home, **env):
    """Use GenAI on a stand-in GPU, where the customer has cudart 12. All must come from `home`."""
    theirs = install_site(scratch / "theirs", ["nvidia-cuda-runtime-cu12"], "linux")
    driver = stand_ins.driver(scratch / "driver", more=stand_ins.OF_THE_DRIVER, **RTX_4090)
    path = [driver, theirs / "nvidia/cuda_runtime/lib"]
    env["LOOK_UP"] = str(look_up_of(next((scratch / "project/dist").rglob(PROVIDER))))
    facts = use(
        scratch, "genai", "genai_on_cuda", "front_end", "sherpa", library_path=path, env=env
    )
    assert (
        "Failed to load" not in facts["genai_on_cuda"] and "cuda" in facts["genai_on_cuda"].lower()
    )
    assert Path(facts["front_end"]).name == "libcudart.so.13"
    names = (
        PROVIDER,
        "libonnxruntime-genai-cuda.so",
        "libonnxruntime.so.1.32.0",
        "libcudart.so.13",
    )
    assert all(Path(facts["loaded"][name]).is_relative_to(home) for name in names)
    return path


@each_way
def test_sherpa_onnx_alone(scratch, way):
    output = build(scratch, way, ["sherpa-onnx"])
    assert "level reached: load" in output and "sherpa-onnx runs its models on the CPU" in output
    use(scratch, "sherpa")


@each_way
def test_all_of_them_on_the_cpu(scratch, way):
    wheels = ["sherpa-onnx", "onnxruntime-genai", "onnxruntime-extensions"]
    assert "level reached: load" in build(scratch, way, wheels, "--no-cuda")
    use(scratch, *RESULTS)
    use(scratch, *reversed(RESULTS))


@each_way
def test_genai_and_sherpa_onnx_beside_onnxruntime_gpu(scratch, way):
    output = build(scratch, way, (*FOR_CUDA, "onnxruntime-extensions"))
    assert f"level reached: {real.top_level()}" in output
    app = scratch / "project/dist/app"
    assert [path.parent.name for path in app.rglob(PROVIDER)] == ["capi"]
    use(scratch, *RESULTS)
    ask_for_cuda(scratch, app)


@each_way
def test_genai_reaches_load_with_a_pack(scratch, way):
    output = build(scratch, way, (*FOR_CUDA, "onnxruntime-extensions"), *WITH_PACK)
    assert f"level reached: {real.top_level()}" in output
    app, packs = scratch / "project/dist/app", scratch / "project/dist/app.gpu-packs"
    assert not list(app.rglob("*cuda.so")) and not list(packs.rglob("sherpa_onnx"))
    use(scratch, *RESULTS)

    path = ask_for_cuda(scratch, packs, ORTBUNDLE_GPU_DIR=str(packs))
    use(scratch, *reversed(RESULTS), library_path=path, env={"ORTBUNDLE_GPU_DIR": str(packs)})
    shutil.rmtree(packs)
    facts = use(scratch, "genai", "genai_on_cuda", library_path=path)
    assert "--ortbundle-gpu install" in facts["genai_on_cuda"]


@pytest.mark.parametrize("options", [(), WITH_PACK])
def test_sherpa_onnx_for_cuda_reaches_load(scratch, options):
    """That build is not on PyPI. Like it, this has ONNX Runtime's build for CUDA inside."""
    environment = Environment.create(scratch / "env", "sherpa-onnx==1.12.28", *CUDA_WHEELS[12])
    site, own = environment.site, environment.site / "sherpa_onnx/lib"
    capi = install_site(scratch / "gpu", ["onnxruntime-gpu==1.23.2"], "linux") / "onnxruntime/capi"
    (own / "libonnxruntime.so").unlink()
    (own / "libonnxruntime.so").hardlink_to(capi / "libonnxruntime.so.1.23.2")
    for provider in capi.glob("*_providers_*"):
        (own / provider.name).hardlink_to(provider)
    stand_ins.record(site, "sherpa-onnx-core", "1.12.28", [*own.glob("lib*")])

    folder = c_api.project(scratch / "project")
    command = ("ortbundle", "build", "app.py", "--hardlink", *c_api.DATA, *options)
    assert "level reached: load" in environment.run(*command, cwd=folder, timeout=1500).stdout
    shutil.rmtree(environment.root)
    use(scratch, "sherpa")
    home = folder / "dist" / ("app.gpu-packs" if options else "app")
    driver = stand_ins.driver(scratch / "driver", more=stand_ins.OF_THE_DRIVER, **RTX_4090)
    env = {"ORTBUNDLE_GPU_DIR": str(home)} if options else {}
    facts = use(scratch, "sherpa_on_cuda", library_path=[driver], env=env)
    assert "CUDA failure" in facts["sherpa_on_cuda"]
    assert all(Path(facts["loaded"][n]).is_relative_to(home) for n in (PROVIDER, "libcudnn.so.9"))


def test_release_whose_provider_cannot_be_guarded_is_refused_for_genai(scratch):
    wheels = ["onnxruntime-gpu[cuda,cudnn]==1.29.0", "onnxruntime-genai-cuda"]
    output = build(scratch, "frozen", wheels, "--dry-run", status=1)
    assert "error[cudart-unguarded]" in output and "1.27 or older, or 1.30 or newer" in output


def test_windows_apps_hold_closure(scratch):
    output = build(scratch, "portable", FOR_CUDA, "--target=windows", "--gpu-pack")
    assert "level reached: closure" in output
    dist = scratch / "project/dist"
    (pack,) = dist.glob("app-windows.gpu-packs/cuda13-*")
    assert (pack / "onnxruntime_genai/onnxruntime-genai-cuda.dll").is_file()
    assert (pack / "onnxruntime/capi/onnxruntime.dll").is_file()
    app = dist / "app-windows/_internal"
    rows = {row["package"]: row for row in manifest_of(app)["c_api_users"]}
    assert rows["onnxruntime_genai"]["preload"] and not rows["sherpa_onnx"]["is_shared"]
    assert all((app / row["library"]).is_file() for row in rows.values())


def test_python_folder_with_sherpa_onnx_alone_is_vendored(scratch):
    folder = c_api.project(scratch / "project")
    environment = Environment.create(scratch / "python", "sherpa-onnx")
    environment.uninstall("ortbundle")
    assert "level reached: load" in ortbundle("vendor", environment.root).stdout
    env = {"ORT_DISABLE_TELEMETRY": ""}
    result = run_bare(environment.scripts / "python", folder / "app.py", "sherpa", env=env)
    assert json.loads(result.stdout)["telemetry_is_off"]


def test_probe_fails_a_copy_whose_provider_is_gone(scratch):
    site = install_site(scratch / "site", ["onnxruntime-gpu==1.26.0"], "linux")
    library = str(next(site.rglob("libonnxruntime.so*")))
    next(site.rglob(PROVIDER)).unlink()
    code = "from ortbundle._app.doctor.c_api import try_library\n"
    code += f"try_library({library!r}, {str(OWN_MODEL)!r}, with_cuda=True)"
    assert PROVIDER in run_bare(sys.executable, "-c", code, status=1).stderr

"""Real torch, CTranslate2, onnxruntime-genai and conda. They take 25 GB."""

import collections
import json
import os
from pathlib import Path

import pytest

from support import real, stand_ins
from support.bundles import (
    FORCE,
    RIGHT_RESULT,
    out_of_reach,
    probe,
    project,
    regular_files,
    run_bare,
)
from support.environments import PROJECT, RELEASES, Environment, from_conda_forge, install_site, uv
from support.verdicts import verify

pytestmark = [*real.MARKS, pytest.mark.slow]
# The app imports the other package before or after its session, and then reports once more.
BEFORE = 'import os\nif os.environ.get("FIRST"):\n    import {package}\n'
AFTER = "import {package}\n{use}\nmain(*sys.argv[1:])\n"


def frozen(environment, scratch, package=None, use="", *options):
    app = project(scratch / "project")
    if package:
        script = (BEFORE + "{app}" + AFTER).format(
            package=package, use=use, app=(app / "app.py").read_text()
        )
        (app / "app.py").write_text(script)
    environment.run("ortbundle", "build", "app.spec", *options, cwd=app, timeout=2400)
    return (app / "dist/app").rename(scratch / "Müller 测试")


def assert_loads(environment, bundle, scratch, *hidden, **env):
    provider = bundle / "_internal/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    driver = stand_ins.absent_driver(scratch / "driver", provider)
    with out_of_reach(environment.root, *hidden):
        report = probe(bundle / "app", "session", library_path=[driver], env=env | FORCE)
        assert verify(bundle, "--require", "load")["level"] == real.top_level()
    assert report.reached_the_driver, report.output
    assert report["result"] == pytest.approx(RIGHT_RESULT)
    assert all(Path(path).is_relative_to(bundle) for path in report["libraries"])
    names = [Path(path).name for path in report["libraries"]]
    assert len(names) == len(set(names)) > 10
    large = [path for path in regular_files(bundle, "lib*.so*") if path.stat().st_size > 1 << 20]
    assert [name for name, n in collections.Counter(p.name for p in large).items() if n > 1] == []
    return report


def test_torch_in_either_order(scratch):
    environment = Environment.create(scratch / "env", "onnxruntime-gpu==1.26.0", "torch==2.10.0")
    use = "print('torch:', torch.backends.cudnn.version(), torch.ones(2).sum().item())"
    bundle = frozen(environment, scratch, "torch", use)
    for first in ("", "1"):
        assert " 2.0\n" in assert_loads(environment, bundle, scratch, FIRST=first).output
    # torch opens these by path, and only on a GPU.
    for name in ("libtorch_cuda_linalg.so", "libcaffe2_nvrtc.so"):
        assert regular_files(bundle, name)


def test_ctranslate2_finds_cublas_by_name(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.26"], "ctranslate2")
    bundle = frozen(environment, scratch, "ctranslate2", "ctranslate2.get_cuda_device_count()")
    assert_loads(environment, bundle, scratch, FIRST="1")
    # With no session on CUDA, the import alone must make the name resolve.
    report = probe(bundle / "app", "on_cpu", env={"FIRST": "1"})
    assert any(path.endswith("nvidia/cublas/lib/libcublas.so.12") for path in report["libraries"])


def test_onnxruntime_genai_has_its_cuda_part(scratch):
    environment = Environment.create(scratch / "env", *RELEASES["1.32"], "onnxruntime-genai-cuda")
    use = (
        "folder = os.path.dirname(onnxruntime_genai.__file__)\n"
        "ctypes.CDLL(os.path.join(folder, 'libonnxruntime-genai-cuda.so'))"
    )
    bundle = frozen(environment, scratch, "onnxruntime_genai", use)
    for first in ("", "1"):
        assert_loads(environment, bundle, scratch, FIRST=first)
    assert regular_files(bundle, "libonnxruntime.so*")


def test_libraries_from_a_named_folder(scratch):
    environment = Environment.create(scratch / "env", "onnxruntime-gpu==1.26.0")
    site = install_site(scratch / "site", RELEASES["1.26"], "linux")
    toolkit = scratch / "toolkit"
    (toolkit / "lib64").mkdir(parents=True)
    for path in site.glob("nvidia/*/lib/*.so*"):
        os.link(path, toolkit / "lib64" / path.name)
    bundle = frozen(environment, scratch, None, "", "--from", toolkit)
    assert_loads(environment, bundle, scratch, toolkit, site)


def test_conda_environment(scratch):
    environment = Environment(scratch / "env")
    packages = ("onnxruntime >=1.28 *cuda129*",)
    env = {**os.environ, "CONDA_OVERRIDE_CUDA": "12.9"}
    from_conda_forge(environment.root, *packages, env=env)
    uv("pip", "install", "--python", environment.scripts / "python", PROJECT)
    bundle = frozen(environment, scratch)
    assert_loads(environment, bundle, scratch)
    report = json.loads(run_bare(bundle / "app", "--ortbundle-doctor", "--json").stdout)
    assert len(report["libraries"]) > 10

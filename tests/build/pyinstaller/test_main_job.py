"""The real wheels, frozen both ways, moved, and run with nothing of the build within reach."""

import filecmp
import json
from pathlib import Path

import pytest

from support import real
from support.bundles import EXAMPLE, RIGHT_RESULT, manifest_of, regular_files
from support.process import run
from support.real import stem

pytestmark = real.MARKS

CUDNN_PARTS = (
    "graph ops cnn adv ext heuristic engines_precompiled engines_runtime_compiled engines_tensor_ir"
)
STEMS = {
    *("cudart", "cublas", "cublasLt", "cufft", "curand", "nvrtc", "nvrtc-builtins", "nvJitLink"),
    *("cudnn", *(f"cudnn_{part}" for part in CUDNN_PARTS.split())),
}


@pytest.fixture(params=["1.26", "1.32"])
def release(request):
    return request.param


@pytest.fixture(
    params=[
        ("1.26", "ortbundle build"),
        ("1.32", "ortbundle build"),
        pytest.param(("1.26", "pyinstaller"), marks=pytest.mark.slow),
        ("1.32", "pyinstaller"),
    ],
    ids="-".join,
)
def bundle(request, real_bundle):
    return real_bundle(*request.param)


def assert_load_level(report, bundle):
    assert report.reached_the_driver, report.output
    assert sorted(map(stem, report["libraries"])) == sorted(STEMS)
    assert all(
        Path(path).is_relative_to(bundle.contents / "nvidia") for path in report["libraries"]
    )
    assert report["cudnn"] == {"Ops": 0, "Cnn": 0, "Adv": 0}
    assert report["nvrtc"]
    assert report["result"] == pytest.approx(RIGHT_RESULT)


def test_moved_bundle_reaches_the_load_level(bundle):
    assert_load_level(bundle.probe_deeply(), bundle)


def test_bundle_wins_over_decoys_on_the_library_path(bundle):
    assert_load_level(bundle.probe_deeply(decoys=True), bundle)


@pytest.mark.parametrize("release", ["1.26", pytest.param("1.32", marks=pytest.mark.slow)])
def test_pyinstaller_alone_fails_the_same_test(release, real_bundle):
    bundle = real_bundle(release, "without")
    report = bundle.probe_deeply()
    assert "Failed to load library" in report.output
    with pytest.raises(AssertionError):
        assert_load_level(report, bundle)


@pytest.mark.parametrize(
    "way", ["subclass", "every_provider", "set_providers", "ort_value", "threads"]
)
def test_each_way_of_asking_gets_to_cuda(bundle, way):
    report = bundle.probe(way, decoys=True)
    assert report.reached_the_driver, report.output
    assert "TensorRT" not in report.output
    assert sorted(map(stem, report["libraries"])) == sorted(STEMS)
    assert not report["environment_changed"]


def test_preload_dlls_loads_the_bundles_copies_and_says_nothing(bundle):
    report = bundle.probe("preload", decoys=True)
    assert sorted(map(stem, report["libraries"])) == sorted(STEMS)
    assert all(Path(path).is_relative_to(bundle.contents) for path in report["libraries"])
    assert "Failed" not in report.output


def test_app_that_never_asks_for_cuda_maps_none_of_it(bundle):
    report = bundle.probe("on_cpu")
    assert report["libraries"] == []
    assert report["result"] == RIGHT_RESULT


def test_no_driver_library_ships(bundle):
    assert [*bundle.folder.rglob("libcuda.so*"), *bundle.folder.rglob("libnvidia-*")] == []


def test_each_vendored_file_is_there_once_and_equals_the_wheels(bundle):
    shipped = [p for p in regular_files(bundle.folder, "lib*.so*") if stem(p) in STEMS]
    assert sorted(map(stem, shipped)) == sorted(STEMS)
    listed = [file["path"] for file in manifest_of(bundle.contents)["files"]]
    assert set(shipped) < {bundle.contents / path for path in listed}
    for path in listed:
        original = bundle.machines.environment.site / path
        assert filecmp.cmp(bundle.contents / path, original, shallow=False), path


def test_dead_weight_stays_out(bundle):
    dead = ["*nvblas*", "*cufftw*", "*.alt.*"]
    if bundle.way == "ortbundle build":
        dead += ["*providers_tensorrt*", "libonnxruntime.so*"]
    assert [path for pattern in dead for path in bundle.folder.rglob(pattern)] == []


def test_each_vendored_wheel_has_its_licence_and_its_place_in_the_sbom(bundle):
    wheels = {(f["wheel"], f["version"]) for f in manifest_of(bundle.contents)["files"]}
    sbom = json.loads((bundle.contents / "ortbundle.cdx.json").read_text())
    assert wheels < {(part["name"], part.get("version")) for part in sbom["components"]}
    for name, version in wheels:
        assert regular_files(bundle.contents / "ortbundle-licences" / f"{name}-{version}")
    parts = {part["name"]: part for part in sbom["components"]}
    for name in ("python", "pyinstaller", "numpy", "ortbundle"):
        assert (bundle.contents / parts[name]["externalReferences"][0]["url"]).is_file()
    assert "pyelftools" not in parts
    is_complete = sbom["compositions"][0]["aggregate"] == "complete"
    assert is_complete == (bundle.way == "ortbundle build")
    assert "licence-" not in bundle.build_output
    assert "wheel-modified" not in bundle.build_output


def test_manifest_holds_no_path_of_the_build_machine(bundle, session_scratch):
    for name in ("ortbundle.json", "ortbundle.cdx.json"):
        assert session_scratch.name not in (bundle.contents / name).read_text()


@pytest.mark.gpu
def test_example_computes_on_the_gpu(release, session_scratch, scratch):
    if not real.has_gpu():
        pytest.skip("no NVIDIA GPU")
    environment = real.machines(release, session_scratch).environment
    built = environment.run("ortbundle", "build", EXAMPLE / "app.spec", cwd=scratch)
    assert "level reached: compute" in built.stdout
    assert "provider: CUDAExecutionProvider" in run(scratch / "dist/hello/hello", env={}).stdout

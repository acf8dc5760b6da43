"""`build --gpu-pack`, `verify` and `pack`, with the real ONNX Runtime and a miniature CUDA."""

import base64
import hashlib
import json
import shutil
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from ortbundle.verify import Request, verify
from support import stand_ins
from support.bundles import (
    ANALYSIS,
    FOLDER,
    RIGHT_RESULT,
    cut_off,
    manifest_of,
    one_bit_changed,
    out_of_reach,
    probe,
    project,
    replaced,
    run_bare,
)
from support.server import Answer, Server

pytestmark = pytest.mark.wheels
BY_HAND = ANALYSIS.replace(
    "datas=", "binaries=collect_dynamic_libs('nvidia', search_patterns=['*.so*']), datas="
)
SPEC = f"from PyInstaller.utils.hooks import collect_dynamic_libs\n{BY_HAND}{FOLDER}"
CUDNN = "nvidia/cudnn/lib/libcudnn_ops.so.9"
PROVIDER = "onnxruntime/capi/libonnxruntime_providers_cuda.so"


def publish(site, folder):
    """Make wheels of what is installed, as it is now."""
    folder.mkdir(exist_ok=True)
    for info in (*site.glob("nvidia_*.dist-info"), *site.glob("onnxruntime_gpu-*.dist-info")):
        paths = [row.partition(",")[0] for row in (info / "RECORD").read_text().splitlines()]
        files = {p: (site / p).read_bytes() for p in paths if not p.startswith(("..", info.name))}
        name, version = info.stem.split("-")
        files[f"{info.name}/METADATA"] = (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n".encode()
        )
        files[f"{info.name}/WHEEL"] = (
            b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        with zipfile.ZipFile(folder / f"{info.stem}-py3-none-any.whl", "w") as wheel:
            record = f"{info.name}/RECORD,,\n"
            for path, content in files.items():
                digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
                record += f"{path},sha256={digest.decode()},{len(content)}\n"
                wheel.writestr(path, content)
            wheel.writestr(f"{info.name}/RECORD", record)


class Project:
    def __init__(self, environment, folder, server):
        self.environment, self.folder, self.server = environment, project(folder, SPEC), server
        self.app, self.packs = folder / "dist/app", folder / "dist/app.gpu-packs"
        self.machine = stand_ins.driver(folder / "driver")
        self.lock()

    def lock(self, base=None):
        urls = (
            f"{base or self.server.url}/{path.name}" for path in self.server.folder.glob("*.whl")
        )
        (self.folder / "uv.lock").write_text("".join(f'{{ url = "{url}" }},\n' for url in urls))

    def ortbundle(self, *arguments, env=None, **options):
        # The installer is not to ask any index about these made-up wheels.
        env = {"UV": find_uv_bin(), "UV_NO_INDEX": "1", "UV_OFFLINE": "1", **(env or {})}
        return self.environment.run("ortbundle", *arguments, cwd=self.folder, env=env, **options)

    def build(self, *arguments, **options):
        flags = ("--gpu-pack", "--gpu-pack-wheel-host=127.0.0.1", "--no-verify")
        return self.ortbundle("build", "app.spec", *flags, *arguments, **options)

    def verify(self, *arguments, status=1):
        """The miniature provider is no provider, so it does not load."""
        command = ("verify", self.app, "--json", "--waive", "load-failed", *arguments)
        return json.loads(self.ortbundle(*command, status=status).stdout)

    @property
    def manifest(self):
        return manifest_of(self.app / "_internal")

    def install(self, home, **options):
        self.server.forget()
        arguments = (self.app / "app", "--ortbundle-gpu", "install")
        run_bare(*arguments, library_path=[self.machine], env={"HOME": str(home)}, **options)
        return set(self.server.sent)


@pytest.fixture(scope="module")
def built(miniature, module_scratch):
    publish(miniature.site, module_scratch / "served")
    with Server(module_scratch / "served") as server:
        made = Project(miniature, module_scratch / "project", server)
        made.output = made.build().stdout
        yield made


def errors(report):
    return [(f["code"], f["message"]) for f in report["findings"] if f["severity"] == "error"]


def test_app_has_no_cuda_even_where_its_spec_collects_it_and_runs_by_itself(built, scratch):
    names = [path.name for path in built.app.rglob("*")]
    assert [n for n in names if n.startswith(("libcu", "libnv")) or "providers_cuda" in n] == []
    with out_of_reach(built.packs, built.environment.root):
        report = probe(built.app / "app", "session", env={"HOME": str(scratch)})
    assert (report["provider"], report["result"]) == ("CPUExecutionProvider", RIGHT_RESULT)
    assert "(no-driver)" in report.output


def test_pack_has_the_whole_package_and_the_closure_from_their_wheels(built):
    (pack,) = built.manifest["packs"]
    assert f"GPU pack {pack['id']}: ONNX Runtime 1.26.0, CUDA 12, cuDNN 9.29" in built.output
    paths = {member["path"] for archive in pack["archives"] for member in archive["members"]}
    assert {Path(p).name for p in paths if p.startswith("nvidia/")} == {
        *stand_ins.MINIATURE_CLOSURE,
        "libortbundle-aliases.so",
    }
    assert {PROVIDER, "onnxruntime/__init__.py", "onnxruntime/quantization/__init__.py"} < paths
    assert not any("tensorrt.so" in path or "__pycache__" in path for path in paths)
    assert {url for archive in pack["archives"] for url in archive["urls"]} == {
        f"{built.server.url}/{path.name}" for path in built.server.folder.glob("*.whl")
    }
    assert str(built.folder.parent) not in json.dumps(built.manifest)


def test_what_the_app_installs_is_what_the_build_verified(built, scratch):
    built.install(scratch)
    (installed,) = scratch.glob(".local/share/ortbundle/app-*/ortbundle-gpu/cuda12-*")

    def files(folder):
        paths = (p for p in folder.rglob("*") if p.is_file() and p.suffix != ".pyc")
        return {p.relative_to(folder): (p.is_symlink(), p.read_bytes()) for p in paths}

    ours, theirs = files(built.packs / installed.name), files(installed)
    assert {path for path, file in ours.items() if theirs.get(path) != file} <= {
        Path("ortbundle-pack.json")
    }


def test_build_with_a_pack_states_its_glibc_floor(built):
    assert f"needs glibc {built.verify(status=0)['demands']['glibc']} or newer" in built.output


def test_verify_tries_the_app_alone_and_with_its_pack_and_says_when_it_cannot(built):
    report = built.verify(status=0)
    assert [pack["level"] for pack in report["packs"]] == ["closure"] == [report["level"]]
    (waived,) = (f["message"] for f in report["findings"] if f["code"] == "load-failed")
    assert waived.startswith("with cuda12-")
    with out_of_reach(built.packs):
        report = built.verify("--require", "load")
    assert (
        report["packs"][0]["level"] is None and "nor where the build left it" in report["stopped"]
    )
    assert [code for code, _ in errors(report)] == ["level-not-reached"]


@pytest.mark.parametrize(
    ("pattern", "write", "code"),
    [
        (f"app.gpu-packs/*/{CUDNN}", None, "file-missing"),
        (f"app.gpu-packs/*/{CUDNN}", cut_off, "file-damaged"),
        ("app.gpu-packs/*/onnxruntime/__init__.py", cut_off, "file-damaged"),
        ("app.gpu-packs/*/ortbundle.json", None, "file-missing"),
        ("app/_internal/ortbundle-packs/*.zip", None, "file-missing"),
        ("app/_internal/ortbundle-packs/*.zip", cut_off, "file-damaged"),
    ],
)
def test_verify_names_a_spoilt_file(built, pattern, write, code):
    (path,) = built.app.parent.glob(pattern)
    with replaced(path, write):
        ((found, message),) = errors(built.verify())
    assert found == code and path.name in message


@pytest.mark.slow
def test_verify_names_any_single_file_of_the_app_or_of_its_pack(built):
    files = (p for p in built.app.parent.glob("app*/**/*") if p.is_symlink() or p.is_file())
    # These two notes are for a later build and a later install. No app is made of them.
    notes = (built.packs / "ortbundle-files.json", *built.packs.glob("*/ortbundle-pack.json"))
    paths = [path for path in files if "__pycache__" not in path.parts and path not in notes]
    # The pack's modules are some hundreds, and all alike.
    paths = [p for p in paths if p.suffix != ".py" or p.parent.name in ("onnxruntime", "capi")]
    assert {"app", "app.gpu-packs"} == {p.relative_to(built.app.parent).parts[0] for p in paths}
    request, unnamed = Request(built.app, waive=("load-failed",)), []
    for path in paths:
        for write in (None, one_bit_changed):
            with replaced(path, write):
                findings = verify(request, lambda _: None).findings
            if not any(path.name in str(f) for f in findings if f.severity == "error"):
                unnamed.append(f"{path} {'changed' if write else 'removed'}")
    assert not unnamed, "\n".join(unnamed)


def test_doctor_names_a_file_of_the_app_itself(built, scratch):
    doctor = (built.app / "app", "--ortbundle-doctor")
    options = {"library_path": [built.machine], "env": {"HOME": str(scratch)}}
    run_bare(*doctor, **options)
    with replaced(built.app / "_internal/model.onnx", one_bit_changed):
        report = run_bare(*doctor, **options, status=1).stdout
    assert report.startswith("verdict: This app is damaged. Its file model.onnx ")


def test_verify_fails_an_app_that_does_not_run_alone(built):
    (module,) = built.app.rglob("_multiarray_umath*.so")
    with replaced(module):
        command = ("verify", built.app, "--json", "--waive", "app-file-missing")
        report = json.loads(built.ortbundle(*command, status=1).stdout)
    assert errors(report) == [("load-failed", "the bundle does not load")]


def test_wheel_with_no_public_address_stops_the_build_early_and_names_the_other_way(built):
    before = built.manifest
    built.lock(built.server.url.replace("//", "//me:secret@") + "/private")
    try:
        output = built.build(status=1).stderr
    finally:
        built.lock()
    assert "error[wheel-not-published]" in output and "--gpu-pack-url URL" in output
    assert "nvidia-cublas-cu12 12.9: " in output and "analysing" not in output
    assert "(nvidia_cublas_cu12-12.9-py3-none-any.whl): the answer was 404" in output
    assert "secret" not in output and "/private" not in output and built.manifest == before


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_without_a_lock_file_the_installer_tells_the_addresses(built, installer):
    before, index = built.manifest, f"{built.server.url}/index.html"
    links = "".join(f'<a href="{p.name}">wheel</a>' for p in built.server.folder.glob("*.whl"))
    page = Answer(200, links.encode(), [("Content-Type", "text/html")])
    built.server.fault = lambda request: page if request.path == "index.html" else None
    env = {"UV_FIND_LINKS": index, "UV_OFFLINE": "0", "UV_NO_CACHE": "1"}
    if installer == "pip":
        built.environment.install("pip")
        env = {
            "UV": "absent",
            "PIP_FIND_LINKS": index,
            "PIP_NO_INDEX": "1",
            "PIP_NO_CACHE_DIR": "1",
        }
    with replaced(built.folder / "uv.lock"):
        built.build(env=env)
    assert built.manifest == before


def test_file_that_differs_from_the_published_wheel_stops_the_build(built):
    site = built.environment.site
    with replaced(site / CUDNN, lambda _, path: stand_ins.library(path, "int patched;")):
        output = built.build(status=1).stderr
    assert "the installed nvidia-cudnn-cu12 9.29.0.40 differs from the wheel at" in output
    assert CUDNN in output and "--gpu-pack-url URL" in output


@pytest.mark.slow
def test_hosted_zips_keep_their_names_and_bytes_while_their_libraries_do(built, scratch):
    site, served, home = built.environment.site, built.server.folder, scratch / "home"

    def release(version, *options):
        (built.folder / "pyproject.toml").write_text(f"[project]\nname='a'\nversion='{version}'")
        built.build("--gpu-pack-url", f"{built.server.url}/hosted/", "--on-cpu-fallback", *options)
        out = scratch / version
        # As under another umask.
        next(built.packs.glob("*/nvidia/cublas/lib/libcublas.so.12")).chmod(0o640 + int(version))
        printed = built.ortbundle(
            "pack", built.app, "-o", out / "app.tar.zst", f"--level={version}"
        )
        assert set(printed.stdout.splitlines()) == set(map(str, out.iterdir()))
        shutil.copytree(out, served / "hosted", dirs_exist_ok=True)
        return {path.name: path.read_bytes() for path in out.glob("*.zip")}, built.install(home)

    first, fetched = release("1", "warn")
    assert len(first) == 5 and fetched == {f"hosted/{name}" for name in first}
    assert release("2", "silent") == (first, set())
    with replaced(site / CUDNN, lambda _, path: stand_ins.library(path, "int newer;")):
        third, fetched = release("3", "silent")
    (new,) = third.keys() - first.keys()
    assert new.startswith("nvidia-cudnn-cu12-") and fetched == {f"hosted/{new}"}
    assert len(list(home.glob(".local/share/ortbundle/*/ortbundle-gpu/cuda12-*"))) == 1

    (library,) = built.packs.glob(f"*/{CUDNN}")
    with replaced(library, cut_off):
        refusal = built.ortbundle("pack", built.app, "-o", scratch / "x", status=1).stderr
    assert "error[file-damaged]" in refusal and not list(scratch.glob("x/*.tar.zst"))
    with out_of_reach(built.packs):
        refusal = built.ortbundle("pack", built.app, "-o", scratch / "x", status=1).stderr
    assert "keep that folder beside the app" in refusal


def test_app_that_links_cuda_by_itself_cannot_have_a_pack(built, scratch):
    cublas = built.environment.site / "nvidia/cublas/lib/libcublas.so.12"
    library = stand_ins.library(scratch / "libmine.so", needs=[cublas])
    spec = ANALYSIS.replace("datas=", f"binaries=[({str(library)!r}, '.')], datas=") + FOLDER
    with replaced(built.folder / "app.spec", lambda _, path: path.write_text(spec)):
        output = built.build(status=1).stderr
    assert "error[gpu-pack-unfit]" in output and "libcublas.so.12 is linked by libmine.so" in output


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (
            ["--no-gpu-pack", "--gpu-pack-url=https://127.0.0.1/"],
            2,
            "is for a build with --gpu-pack",
        ),
        (["--no-cuda"], 2, "--no-cuda turns off"),
        (["--gpu-pack-extra", "onnxruntime-gpu==1.2.3"], 1, "==1.2.3 cannot be installed"),
        (["--gpu", "sm_61"], 1, "--gpu-pack-extra pascal-to-blackwell"),
    ],
)
def test_what_cannot_be_built_is_refused_before_the_slow_part(built, options, status, words):
    output = built.build(*options, status=status).stderr
    assert words in output and "analysing" not in output

"""Packs for the users of CUDA besides ONNX Runtime: libraries alone, or a package's GPU build."""

import hashlib
import json

import pytest

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import Consumer, GpuSupport
from ortbundle._app.common.pack import OWN_ARCHIVES
from support import consumers, gpu_packs
from support.pack_apps import GPUS, LIBRARY, WHERE
from support.released.inputs import write

SPEECH = Consumer("speech", "Speech", "speech", "count_gpus")
AUTO = "import speech; print(speech.Model('m', 'auto').device, speech.count_gpus())"
CUDA = """import speech
try: speech.Model('m', device='cuda')
except RuntimeError as error: print(error)"""
TORCH = "import torch.version as v; print(v.BUILD)"


def torch(build, code=""):
    return {"torch/__init__.py": code.encode(), "torch/version.py": f"BUILD = {build!r}".encode()}


def offer(app, row, packages=None, users=(SPEECH,), install="auto"):
    """Give the app one pack, which has no ONNX Runtime."""
    gpus = tuple(GpuSupport(*each) for each in GPUS[12])
    file = manifest.File(LIBRARY, len(app.library), hashlib.sha256(app.library).hexdigest(), *"w1r")
    own = manifest.Manifest(
        manifest.BuiltFor("linux", "x86_64"), {}, (file,), (LIBRARY,), (row.package,), (), ()
    )._replace(layout="pack", consumers=(row._replace(cuda=12, gpus=gpus),))
    served = {LIBRARY: app.library, **(packages or {})}
    pack = gpu_packs.pack(
        gpu_packs.archive(
            app.contents / OWN_ARCHIVES / "own.zip", {manifest.NAME: own.dumps().encode()}
        ),
        gpu_packs.archive(app.server.folder / "pack.whl", served, app.server.url),
        gpus=gpus,
    )
    app.packs = {12: pack}
    app.set(gpu_pack_install=install)
    found = manifest.read(app.contents)._replace(consumers=users)
    write(app.contents, {manifest.NAME: found.dumps().encode(), **torch("cpu")})
    write(app.contents, {"speech/__init__.py": consumers.SPEECH % b"libcudart.so.12"})
    return app


@pytest.fixture
def speech(app):
    return lambda **options: offer(app, SPEECH._replace(opens=("libcudart.so.12",)), **options)


def test_first_import_of_any_user_chooses_the_pack(speech):
    app = speech()
    assert app.run(AUTO).stdout == "cuda 1\n"
    assert app.run(f"{WHERE}; {AUTO}").stdout == "app\ncuda 1\n"


def test_without_its_pack_auto_takes_the_cpu_and_says_why(speech):
    result = speech(install="manual").run(AUTO)
    assert result.stdout == "cpu 0\n"
    assert result.stderr.count("(pack-not-installed)") == 1


def test_without_its_pack_cuda_raises_with_the_reason(speech):
    assert "--ortbundle-gpu install" in speech(install="manual").run(CUDA).stdout


def test_failed_download_leaves_the_app_on_the_cpu(speech):
    app = speech()
    (app.server.folder / "pack.whl").unlink()
    result = app.run(f"{AUTO}\n{CUDA}")
    assert result.stdout.startswith("cpu 0\nThis app cannot use the GPU.")
    assert result.stderr.count("cannot use the GPU") == 1


def test_number_of_a_gpu_is_dropped_with_the_gpu(speech):
    code = "import speech; print(speech.Model('m', 'auto', device_index=[0, 1]).device_index)"
    result = speech().run(code)
    assert result.stdout == "0\n" and "GPU number 1" in result.stderr


def test_customer_can_turn_the_gpu_off_without_a_warning(speech):
    result = speech().run(AUTO, ORTBUNDLE_GPU="off")
    assert (result.stdout, result.stderr) == ("cpu 0\n", "")


def test_second_thread_waits_for_the_choice_that_the_first_has_begun(speech):
    code = f"""import threading, time
from ortbundle._app.boot import libraries
threading.Thread(target=lambda: __import__("onnxruntime")).start()
while not libraries.packs.has_chosen: time.sleep(0.001)
{AUTO}"""
    assert speech().run(code).stdout == "cuda 1\n"


def test_onnxruntime_is_not_told_to_install_a_pack_that_has_nothing_for_it(speech):
    code = "import onnxruntime as o; print(o.InferenceSession._create_inference_session is print)"
    assert speech(install="manual").run(code).stdout == "True\n"


def test_doctor_reports_each_user(speech):
    app, doctor = speech(install="manual"), {"arguments": ("--ortbundle-doctor", "--json")}
    (row,) = json.loads(app.run(**doctor).stdout)["consumers"]
    assert (row["title"], row["problem"]["code"]) == ("Speech", "pack-not-installed")
    app.command("install")
    report = json.loads(app.run(**doctor).stdout)
    assert (report["consumers"], report["problem"]) == ([row | {"problem": None}], None)


def test_package_that_differs_comes_from_the_pack_after_its_libraries(app, machine):
    opens = "import ctypes; ctypes.CDLL('libcudart.so.12')"
    offer(app, Consumer("torch", "PyTorch"), torch("cuda", opens), users=())
    assert app.run(TORCH, LD_LIBRARY_PATH=machine(120)).stdout == "cpu\n"
    assert app.run(TORCH).stdout == "cuda\n"


def test_pack_whose_package_ends_the_process_is_set_aside_for_the_apps_own(app):
    offer(app, Consumer("torch", "PyTorch"), torch("cuda", "import os; os.abort()"), users=())
    result = app.run(TORCH)
    assert result.stdout == "cpu\n" and "(pack-set-aside)" in result.stderr

"""Which GPU is refused, by the catalogue's releases and a stand-in driver that has every card."""

import json
import os
import sys

import pytest

from ortbundle._app.common import manifest
from ortbundle.catalog.gpus import RELEASES
from ortbundle.plan.checks.kernels import compute_support, list_release_kernels
from support import stand_ins
from support.models import model_of
from support.process import run

#: Maxwell, Pascal, Volta, Turing, Ampere, Ada, Hopper, Blackwell, and one that is yet to come.
CARDS = (52, 61, 70, 75, 80, 86, 89, 90, 100, 120, 130)
CHECK_EACH_CARD = """
import json, sys
from ortbundle._app.ort import diagnosis
from ortbundle._app.common import manifest, onnx
found = manifest.read(".")
def has(operators):
    return bool(onnx.find_used_operators("model.onnx", operators))
print(json.dumps([diagnosis.check_machine(found, n, has) for n in range(int(sys.argv[1]))]))
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_ins.driver(tmp_path_factory.mktemp("driver"), gpus=CARDS, cuda=13000)


def problems(folder, driver, version, model, system="linux", cudnn=None, **variables):
    release = next(release for release in RELEASES if release.version == version)
    rows = compute_support(
        list_release_kernels(release, system), release.cuda, cudnn or release.cudnn, system
    )
    target = manifest.BuiltFor(system, "x86_64", release.cuda, release.cudnn[0])
    content = manifest.Manifest(target, {}, (), (), (), (), (), gpus=rows)
    (folder / manifest.NAME).write_text(content.dumps())
    (folder / "model.onnx").write_bytes(model)
    env = {**os.environ, "LD_LIBRARY_PATH": str(driver), **variables}
    result = run(sys.executable, "-c", CHECK_EACH_CARD, str(len(CARDS)), cwd=folder, env=env)
    return {sm: found for sm, found in zip(CARDS, json.loads(result.stdout), strict=True) if found}


@pytest.mark.parametrize(
    ("version", "system", "cudnn", "never", "not_with_cudnn"),
    [
        ("1.18.1", "linux", None, [], [100, 120, 130]),
        ("1.26.0", "linux", None, [52], [61, 70]),
        ("1.26.0", "linux", (9, 10), [52], []),
        ("1.26.0", "windows", None, [70, 80], [52, 61]),
        ("1.32.0", "linux", None, [52, 61, 70, 100, 130], []),
        ("1.32.0", "windows", None, [52, 61, 70, 90, 100, 130], []),
    ],
)
def test_card_is_refused_only_for_what_the_model_needs(
    tmp_path, driver, version, system, cudnn, never, not_with_cudnn
):
    for operator, refused in (("MatMul", never), ("Conv", sorted(never + not_with_cudnn))):
        found = problems(tmp_path, driver, version, model_of("Relu", operator), system, cudnn)
        assert list(found) == refused
        for sm, (code, message, fix, facts) in found.items():
            assert (code, facts["sm"]) == ("gpu-not-supported", sm)
            assert ("cuDNN" in message) == (sm in not_with_cudnn)
            assert "ORTBUNDLE_GPU=force" in fix


@pytest.mark.parametrize("model", [model_of("Softmax"), model_of("my.Own"), b"\xff"])
def test_model_whose_needs_are_unknown_is_tried(tmp_path, driver, model):
    assert list(problems(tmp_path, driver, "1.26.0", model)) == [52]


def test_old_driver_is_named_with_the_way_round_unless_that_was_taken(tmp_path):
    driver = stand_ins.driver(tmp_path, gpus=CARDS, cuda=12020)
    for value in ("", "force"):
        found = problems(tmp_path, driver, "1.26.0", model_of("Conv"), ORTBUNDLE_GPU=value)
        assert [sm for sm in found if found[sm][0] == "driver-too-old"] == [100, 120, 130]
        assert ("ORTBUNDLE_GPU=force" in found[120][2]) == (not value)


@pytest.mark.parametrize(
    ("version", "sm", "driver_cuda", "code"),
    [
        # A GT 730, of Kepler and of Fermi, with the last driver that there is for each.
        ("1.26.0", 35, 11040, "gpu-not-supported"),
        ("1.26.0", 21, 9010, "gpu-not-supported"),
        # A GTX 1080.
        ("1.32.0", 61, 12020, "gpu-not-supported"),
        ("1.32.0", 86, 12020, "driver-too-old"),
    ],
)
@pytest.mark.parametrize("code_is_known", [True, False])
def test_newer_driver_is_advised_only_where_it_would_help(
    tmp_path, version, sm, driver_cuda, code, code_is_known
):
    release = next(release for release in RELEASES if release.version == version)
    rows = compute_support(
        list_release_kernels(release, "linux"), release.cuda, release.cudnn, "linux"
    )
    target = manifest.BuiltFor("linux", "x86_64", release.cuda, 9)
    content = manifest.Manifest(target, {}, *[()] * 5, gpus=rows if code_is_known else ())
    (tmp_path / manifest.NAME).write_text(content.dumps())
    driver = stand_ins.driver(tmp_path / "driver", gpus=(sm,), cuda=driver_cuda)
    script = "import ortbundle._app.startup as s, ortbundle.runtime as r; s.start('.'); "
    script += "print(r.status()['problem'])"
    env = {**os.environ, "LD_LIBRARY_PATH": str(driver)}
    problem = run(sys.executable, "-c", script, cwd=tmp_path, env=env).stdout
    assert f"'code': '{code}'" in problem
    assert ("Update it" in problem) == (code == "driver-too-old")

"""The settings of GPU packs, and what the build says of who gets which."""

import pytest

from ortbundle._app.common.choice import find_best_pack
from ortbundle._app.common.manifest import Provider
from ortbundle._app.common.pack import Pack
from ortbundle.build.collect.pyinstaller import imports
from ortbundle.catalog import gpus
from ortbundle.catalog.gpus import expand_preset
from ortbundle.config.pack_settings import select_requirements
from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.target import Target
from ortbundle.plan.checks import gpu_packs
from ortbundle.plan.checks.kernels import compute_support, list_release_kernels
from support import plans

PINS = "onnxruntime-gpu[cuda,cudnn]==1.26.0 nvidia-cudnn-cu12<9.11"


def setting(name, value):
    return getattr(Settings().updated({name: value}, "the test"), name.replace("-", "_"))


def of_catalogue(name, version, os="linux", cudnn=None):
    release = next(release for release in gpus.RELEASES if release.version == version)
    rows = compute_support(
        list_release_kernels(release, os), release.cuda, cudnn or release.cudnn, os
    )
    return Pack(name, version, rows, (), ())


def preset(os, python=11):
    packs = []
    for requirements in expand_preset("pascal-to-blackwell", python):
        version = requirements[0].partition("==")[2]
        cudnn = (9, 10) if requirements[-1].endswith("<9.11") else None
        packs.append(of_catalogue(version, version, os, cudnn))
    return packs


@pytest.mark.parametrize(
    "written",
    [
        PINS,
        "  onnxruntime-gpu[cuda, cudnn] == 1.26.0,  nvidia-cudnn-cu12 < 9.11\n",
        [["onnxruntime-gpu[cuda,cudnn]==1.26.0", "nvidia-cudnn-cu12<9.11; python_version > '3'"]],
        [[PINS, "nvidia-curand-cu12; sys_platform == 'nowhere'"]],
    ],
)
def test_a_pack_is_the_same_however_its_requirements_are_written(written):
    (entry,) = setting("gpu-pack-extra", written)
    assert select_requirements(entry, Target.of_host().marker_variables()) == PINS


@pytest.mark.parametrize(("os", "chosen"), [("linux", ""), ("windows", "onnxruntime-directml")])
def test_a_packs_markers_are_for_the_target(os, chosen):
    written = "onnxruntime-directml; sys_platform == 'win32' and python_version >= '3.12'"
    (entry,) = setting("gpu-pack-extra", written)
    assert select_requirements(entry, Target(os, "x86_64", (3, 12)).marker_variables()) == chosen


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (PINS.split(), "names no ONNX Runtime; each entry is a whole pack"),
        ("pascal-to-blackwel", "or the preset pascal-to-blackwell"),
        ("--index-url x onnxruntime-gpu", "no requirement"),
        ("onnxruntime-gpu @ https://me:secret@127.0.0.1/x.whl", "takes no address"),
        ([1], "must be a list of strings"),
    ],
)
def test_what_is_no_pack_is_refused(written, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        setting("gpu-pack-extra", written)
    assert "secret" not in str(refusal.value)


def test_an_address_keeps_its_case_and_is_made_fit_to_request():
    urls = setting("gpu-pack-url", [" https://127.0.0.1/My App/v1,2/ ", "http://127.0.0.1:81"])
    assert urls == ("https://127.0.0.1/My%20App/v1,2", "http://127.0.0.1:81")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:secret@127.0.0.1/packs",
        "https://127.0.0.1/packs?token=secret",
        "127.0.0.1/secret",
        "file:///secret",
        "https://127.0.0.1:secret/",
        "https://[secret/",
        "https://127.0.0.1/\x1bsecret",
    ],
)
def test_an_address_that_cannot_ship_is_refused_and_not_repeated(url):
    with pytest.raises(BadInput, match="gpu-pack-url") as refusal:
        setting("gpu-pack-url", url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("os", ["linux", "windows"])
@pytest.mark.parametrize("python", [10, 11, 14])
def test_preset_serves_every_consumer_card_from_pascal_to_blackwell(os, python):
    packs = preset(os, python)
    assert [sm for sm in (61, 75, 86, 89, 120) if not find_best_pack(packs, sm, 13000)] == []
    assert [sm for sm in (61, 75, 86, 89) if not find_best_pack(packs, sm, 12000)] == []


def test_table_names_the_apps_own_provider_for_the_cards_that_get_no_pack():
    own = [Provider("DirectML", "", files=("DirectML.dll",)), Provider("CPU", "")]
    assert list(gpu_packs.describe(preset("windows"), own))[2].endswith(": none, so DirectML")


def test_table_says_which_cards_and_drivers_get_which_pack_and_which_get_none():
    assert list(gpu_packs.describe(preset("linux")))[2:] == [
        "  sm_35 to sm_52 (Kepler to Maxwell): none, so the CPU",
        "  sm_60 to sm_70 (Pascal to Volta): 1.26.0 from driver 525.60.13, none with an older one",
        "  sm_75 to sm_90 (Turing to Hopper): 1.32.0 from driver 580, "
        "1.26.0 from driver 525.60.13, none with an older one",
        "  sm_100 to sm_110 (Blackwell): 1.26.0 from driver 570, none with an older one",
        "  sm_120 (Blackwell): 1.32.0 from driver 580, "
        "1.26.0 from driver 570, none with an older one",
        "  sm_121 (Blackwell) and newer: 1.26.0 from driver 570, none with an older one",
    ]


def test_a_pack_that_others_hide_is_chosen_nowhere():
    wide, narrow = of_catalogue("wide", "1.26.0", cudnn=(9, 10)), of_catalogue("narrow", "1.26.0")
    assert gpu_packs.find_reachable_packs([wide, narrow]) == {"wide"}
    assert gpu_packs.find_reachable_packs([narrow, wide]) == {"narrow", "wide"}


@pytest.mark.parametrize(
    ("cards", "driver", "codes"),
    [
        (["sm_61", "sm_120"], "", []),
        (["sm_61", "sm_86"], "535", []),
        (["sm_52", "sm_86"], "", ["gpu-not-served"]),
        (["sm_61"], "470", ["driver-not-served"]),
        ([], "470", ["driver-not-served"]),
    ],
)
def test_targets_are_for_the_packs_together_to_serve(cards, driver, codes):
    findings = gpu_packs.check_packs_serve(preset("linux"), plans.wanted(cards, driver))
    assert [finding.code for finding in findings] == codes


def test_what_only_another_release_imports_is_frozen_too(tmp_path):
    sources = {
        "own/onnxruntime/__init__.py": "import json",
        "other/onnxruntime/__init__.py": "import json, colorsys, absent\nfrom .capi import a",
        "other/onnxruntime/capi/__init__.py": "",
        "other/onnxruntime/capi/a.py": "from xml.dom import minidom, Node\nfrom .. import tools",
        "other/onnxruntime/tools.py": "import wave",
        "other/onnxruntime/unused.py": "import this",
    }
    for path, source in sources.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(source)
    other, own = tmp_path / "other/onnxruntime", tmp_path / "own/onnxruntime"
    found = imports.find_extra_imports(other, own, "onnxruntime".__eq__)
    assert found == ["colorsys", "wave", "xml.dom", "xml.dom.minidom"]

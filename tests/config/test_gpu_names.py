import re

import pytest

from ortbundle.catalog.cards import CARDS
from ortbundle.config.gpu_names import parse_driver, parse_gpu
from ortbundle.diagnostics.findings import BadInput


@pytest.mark.parametrize(
    ("sm", "spellings"),
    [
        (61, ["sm_61", "sm61", "SM_61", "61", "6.1", " sm_61\n", "sm-61", "SM 6.1", "compute_61"]),
        (100, ["sm_100", "100", "10.0"]),
        (120, ["sm_120", "120", "12.0"]),
        (130, ["sm_130", "13.0"]),
    ],
)
def test_gpu_is_read_as_people_write_it(sm, spellings):
    assert {parse_gpu(text) for text in spellings} == {sm}


@pytest.mark.parametrize(
    ("sm", "names"),
    [
        (35, "Tesla K40m; GTX Titan; GeForce GTX TITAN Black"),
        (50, "GTX 750 Ti; GeForce GTX 960M; GeForce 940MX; MX130; Quadro M2000M"),
        (52, "970; GTX 960 4GB; GeForce GTX TITAN X; Quadro M2000; Tesla M40 24GB"),
        (60, "Tesla P100-PCIE-16GB"),
        (61, "GTX 1080; 1080ti; MX150; NVIDIA TITAN X (Pascal); titanxp; GT 1030; GTX-1060 6 GB"),
        (70, "Tesla V100-SXM2-32GB; Tesla V100S-PCIE-32GB; NVIDIA TITAN V"),
        (75, "Tesla T4; Quadro RTX 4000; TITAN RTX; GeForce GTX 1650 Ti with Max-Q Design"),
        (80, "A100-SXM4-80GB; NVIDIA A100 80GB PCIe; A100-SXM4-40GB MIG 1g.5gb; Tesla A100"),
        (86, "GeForce RTX 3060 Ti; rtx3060ti; RTX A4000; rtxa4000; A10G; NVIDIA A10-24Q; RTX 2050"),
        (86, " GeForce\N{REGISTERED SIGN}\xa0RTX(TM)  3090\r\n; rtx_3060_12gb; 3060 12G"),
        (89, "NVIDIA GeForce RTX 4060 Laptop GPU; RTX 4000 Ada Generation; 4070tisuper; L40S"),
        (89, "NVIDIA RTX 4000 SFF Ada Generation; RTX 4090 D; GPU 0: NVIDIA L4 (UUID: GPU-1a-2b)"),
        (90, "NVIDIA H100 80GB HBM3; H100 NVL; NVIDIA GH200 480GB"),
        (100, "NVIDIA B200; GB200"),
        (120, "RTX 5070 Ti; RTX 6000 Pro; NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition"),
    ],
)
def test_card_is_known_as_people_and_nvidia_smi_name_it(sm, names):
    assert [name for name in names.split("; ") if parse_gpu(name) != sm] == []


def test_no_card_of_the_catalogue_hides_another():
    usable = {name: sm for name, sm in CARDS.items() if sm >= 35}
    assert {name: parse_gpu(name) for name in usable} == usable


@pytest.mark.parametrize(
    ("name", "sms"),
    [("RTX 4000", {75, 89, 120}), ("Titan", {35, 52, 61, 70, 75}), ("TITAN X", {52, 61})],
)
def test_ambiguous_card_is_refused_with_choices_that_are_accepted(name, sms):
    with pytest.raises(BadInput, match="could be one of several") as refusal:
        parse_gpu(name)
    assert set(map(parse_gpu, re.findall(r"'([^']+)' \(sm_", str(refusal.value)))) == sms


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sm_90a", "a compiler's target"),
        ("12", "lacks its minor number"),
        ("sm_68", "the nearest are sm_61 and sm_70"),
        ("sm_30", "the nearest is sm_35"),
        ("RTX 1080", r"\(nearest: GeForce GTX 1080.*nvidia-smi --query-gpu=compute_cap"),
        ("ASUS RTX 3060", "nearest: GeForce RTX 3060"),
        ("RTX 3060 RTX 4060", "that ortbundle knows"),
        ("Radeon RX 6000", "that ortbundle knows"),
        ("GTX 680", "is sm_30, older than any"),
        ("sm_61,sm_86", "one at a time"),
        ("6.1 8.6", "one at a time"),
        ("7.5;8.6", "one at a time"),
        ("", "not a compute capability"),
        ("pascal", "not a compute capability"),
        ("\N{FULLWIDTH DIGIT SIX}1", "not a compute capability"),
        pytest.param("9" * 10_000, "not a compute capability", id="long"),
    ],
)
def test_wrong_gpu_is_refused_in_one_line_with_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        parse_gpu(text)
    assert len(str(refusal.value)) < 250


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("535", (535,)),
        ("R535", (535,)),
        (" 535.104.05 ", (535, 104, 5)),
        ("576.02", (576, 2)),
    ],
)
def test_driver_is_read_as_people_write_it(text, version):
    assert parse_driver(text) == version


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12.4", "version of CUDA"),
        ("12.4.1", "version of CUDA"),
        ("31.0.15.3623", "Device Manager"),
        (">=535", "not a version"),
        ("535.", "not a version"),
        ("", "not a version"),
    ],
)
def test_wrong_driver_is_refused_with_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_driver(text)
